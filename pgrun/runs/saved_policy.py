"""A run's policy, on disk and back."""

from pathlib import Path

import jax

from pgrun.core.errors import BadInput
from pgrun.policies.actor import Actor
from pgrun.policies.fitted import Fitted
from pgrun.policies.policy import Policy
from pgrun.runs.environments import build_task
from pgrun.runs.networks import policy_settings
from pgrun.storage import arrays
from pgrun.storage.config import EXACT, get
from pgrun.storage.folder import BEST, POLICY, SUMMARY, RunFolder
from pgrun.storage.inputs import input_run
from pgrun.tasks.task import Task
from pgrun.xla.devices import as_arrays


def params_sha256(actor: Actor) -> str:
    learned: object = (
        (actor.params, actor.scales.normalizer) if isinstance(actor, Policy) else actor
    )
    if isinstance(actor, Policy) and actor.scales.fitted:
        learned = actor.params, actor.scales.fitted
    if isinstance(actor, Policy) and actor.scales.ranges:
        learned = learned, actor.scales.ranges
    return arrays.digest(arrays.named(as_arrays(learned)))


def save_actor(path: Path, actor: Actor, steps: int) -> None:
    arrays.save(path, arrays.named(as_arrays(actor)), {"env_steps": steps})


def exact_solution(task: Task, wanted_for: str) -> Actor:
    if not task.solvable:
        raise BadInput(f"{wanted_for}, but this environment has no exact solution.")
    return task.solve()


def load_actor(folder: RunFolder, task: Task | None = None, best: bool = False) -> Actor:
    """`task` is the folder's own, if the caller has built it already."""
    summary = folder.summary() if folder.file(SUMMARY).exists() else {}
    if summary.get("status") == "diverged" and "trials" in summary:
        raise BadInput(
            f"{folder.path} has no policy, because its find failed. {summary['divergence']}"
        )
    job, path = folder.job(), folder.file(BEST if best else POLICY)
    task = task or build_task(job)
    if get(job.config, "algo.name") == EXACT:
        return exact_solution(task, f"{folder.path} is a solution")
    if best and not path.exists():
        raise BadInput(
            f"{folder.path} has no {BEST}. A run that completes writes one, since 0.2.0."
        )
    if not path.exists():
        raise BadInput(f"{folder.path} has no policy yet. Finish it with `pgrun resume`.")
    saved, _ = arrays.load(path)
    settings = policy_settings(job, job.config, task)
    forecasts, values = (f"params.{name}.kernel" in saved for name in ("forecast", "value"))
    fitted = None
    if "scales.fitted.noise_factors" in saved:
        skeleton = Fitted.skeleton(with_actions="scales.fitted.actions.centre" in saved)
        leaves = [saved.get(f"scales.fitted.{name}") for name in arrays.named(skeleton)]
        fitted = jax.tree.unflatten(jax.tree.structure(skeleton), leaves)
    template = jax.eval_shape(
        lambda env: Policy.create(jax.random.key(0), settings, env, forecasts, fitted, values),
        as_arrays(task),
    )
    if job.config["init"] and get(job.config, "provenance.aids_from_init"):
        source = load_actor(input_run(job, "init"))
        aids = source.scales.training_env if isinstance(source, Policy) else None
        template = template.replace(scales=template.scales.replace(training_env=aids))
    return arrays.filled(template, saved, path)
