"""From a job's config to the objects that run it. All that can be refused is refused here."""

import copy
import dataclasses
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pgrun.audit.auditor import check_auditable
from pgrun.core.errors import BadInput, require_extra
from pgrun.core.node import Node
from pgrun.envs.derivative import check_derivative
from pgrun.envs.observations import packed
from pgrun.kernels.choice import chosen, using
from pgrun.learning.algorithm import Algorithm
from pgrun.learning.budget import Budget, Count
from pgrun.learning.loop import Program
from pgrun.learning.pilot import pilot
from pgrun.policies.actor import Actor
from pgrun.policies.policy import Policy
from pgrun.policies.settings import NOISE_KEYS
from pgrun.runs.build import build, parameters, settable
from pgrun.runs.demonstrations import read_demonstrations
from pgrun.runs.environments import build_task
from pgrun.runs.extension import extending
from pgrun.runs.library_tasks import calibrate_gymnasium_task
from pgrun.runs.methods import base_method, check_own_method, method_class
from pgrun.runs.networks import policy_settings, preset_of
from pgrun.runs.saved_policy import exact_solution, load_actor
from pgrun.runs.settings import RunSettings, run_settings
from pgrun.runs.size import Size, measure
from pgrun.runs.targets import Find
from pgrun.runs.user_code import own_class
from pgrun.storage.arguments import locate_path_arguments
from pgrun.storage.config import CUSTOM, EXACT, Config, Job, get, leaves, put
from pgrun.storage.folder import CONFIG, RunFolder, Summary
from pgrun.storage.inputs import copy_inputs, input_keys, input_run, locate
from pgrun.storage.migration import FORMAT_VERSION
from pgrun.storage.trust import check_trust
from pgrun.tasks.task import Task
from pgrun.xla.devices import call


class NoKeys(Node):
    pass


@dataclasses.dataclass(frozen=True)
class Plan:
    job: Job
    config: Config
    """As it will be saved, but for the paths of inputs."""
    settings: RunSettings
    task: Task
    idle: dict[str, str] = dataclasses.field(default_factory=dict)
    """Keys outside `env` that cannot act, each with the reason."""
    program: Program | None = None
    """None for the exact solution."""
    size: Size | None = None
    findings: Callable[[Summary], Summary] = lambda summary: {}
    """What to add to the scores at the run's end."""

    @property
    def audits(self) -> bool:
        own_model = "_target_" not in self.config["env"] and not self.task.has_images
        return own_model if self.settings.audit is None else self.settings.audit

    @property
    def problem(self) -> str:
        """The discount and the horizon, for the user to see as the run starts."""
        task, gamma = self.task, get(self.config, "algo.gamma")
        if task.time_limit:
            length = f"a time limit of {task.time_limit:,} steps"
        else:
            length = "episodes that run to their own end" if task.can_end else "endless"
        discount = float(task.discount) if gamma is None else gamma
        return f"Discount: {discount}. Horizon: {length}."

    def save(self, path: Path) -> RunFolder:
        folder, config = RunFolder(path, trust=True), copy.deepcopy(self.config)
        for key, value in copy_inputs(self.job, path).items():
            put(config, key, value)
        folder.create(config)
        return folder


def refuse_idle_keys(plans: list[Plan], searching: bool = False) -> None:
    """A typed key must act in at least one job."""

    def reason(plan: Plan, key: str) -> str | None:
        name = key.removeprefix("env.")
        return plan.idle.get(key) if name == key else plan.task.idle_keys([name]).get(name)

    for key in sorted(set().union(*(plan.job.typed for plan in plans))):
        if key.startswith("search.") and not searching:
            raise BadInput(f"{key} would have no effect: it needs -m hydra/sweeper=search.")
        if all(reason(plan, key) for plan in plans):
            raise BadInput(f"{key} would have no effect: {reason(plans[0], key)}.")


def _prefixed(prefix: str, idle: dict[str, str]) -> dict[str, str]:
    return {prefix + key: reason for key, reason in idle.items()}


def _actor_for(job: Job, key: str, task: Task) -> Actor:
    """Another run's policy, which must see and act as this environment does."""
    folder = input_run(job, key)
    theirs = build_task(folder.job())
    if theirs.interface != task.interface:
        raise BadInput(f"{key}={folder.path} was made for another environment.")
    return load_actor(folder, theirs)


def _same_bounds(old: Task, new: Task) -> jax.Array:
    starts = jax.vmap(new.training_reset)(jax.random.split(jax.random.key(0), 64))
    obs = new.observe_batch(starts)
    before, after = (packed((0, env.feasible(obs).bounds)) for env in (old, new))
    return jnp.array_equal(before, after)


def _initial_policy(job: Job, config: Config, task: Task) -> Policy | None:
    """The source's architecture replaces the preset's."""
    if config["init"] is None:
        return None
    source = _actor_for(job, "init", task)
    if not isinstance(source, Policy):
        raise BadInput("init names an exact solution, which has no weights. Clone it with algo=bc.")
    for name, value in input_run(job, "init").config()["policy"].items():
        if name not in NOISE_KEYS:
            if f"policy.{name}" in job.typed and config["policy"][name] != value:
                raise BadInput(f"policy.{name} must stay {value}, as in the run that init names.")
            # The copy of that run holds its module.
            config["policy"][name] = None if name == "path" else value
    if job.origin is None or job.typed:
        # A model's own maps may be built on its old bounds, and would never reach past them.
        tied = task.gives("to_action", "features") and not call(
            _same_bounds, source.scales.training_env, task
        )
        put(config, "provenance.aids_from_init", not tied)
    if get(config, "provenance.aids_from_init"):
        return source
    return source.replace(scales=source.scales.replace(training_env=task))


def _algorithm(job: Job, task: Task) -> Algorithm:
    ready: dict[str, Any] = {}
    for key in set(input_keys(job)) & {"algo.behaviour", "algo.demonstrations"}:
        path = locate(job, key)
        is_run = key == "algo.behaviour" or path.is_dir() or path.name == CONFIG
        if is_run:
            ready[key] = _actor_for(job, key, task)
        else:
            ready[key] = read_demonstrations(path, task, job.origin is None or key in job.typed)
    for key in ("algo.behaviour", "algo.demonstrations"):
        if get(job.config, key) == EXACT:
            ready[key] = exact_solution(task, f"{key} is {EXACT} (give a CSV file or a run folder)")
    if "algo.demonstrations" not in ready and "demonstrations" in job.config["algo"]:
        raise BadInput(f"algo.demonstrations must be a CSV file, a run folder or {EXACT}.")
    arguments = parameters(locate_path_arguments(job, "algo"))
    section = {key: value for key, value in arguments.items() if key != "path"}
    return build(method_class(job), section, "algo.", {"algo.behaviour": None} | ready)


def _record_derived(config: Config, algorithm: Algorithm) -> None:
    """Write out what was left null, and note it, so that `reproduce` can derive it afresh."""
    for key, value in list(leaves(config["algo"])):
        if (
            value is None
            and key != "path"
            and (found := operator.attrgetter(key)(algorithm)) is not None
        ):
            put(config, f"algo.{key}", found)
            put(config, f"provenance.derived.algo.{key}", found)


def _unused_code(job: Job) -> dict[str, str]:
    """In a sweep such as algo=ppo,custom, a path is for some of the jobs."""
    groups = [g for g in ("algo", "policy") if job.config[g]["name"] != CUSTOM]
    return {f"{g}.path": f"it needs {g}=custom" for g in groups if job.config[g].get("path")}


def make_plan(job: Job) -> Plan:
    if job.with_base:
        return make_plan(job.with_base(str(base_method(method_class(job)))))
    config = copy.deepcopy(job.config)
    if unused := _unused_code(job):
        for key in unused:
            put(config, key, None)
        plan = make_plan(dataclasses.replace(job, config=config))
        return dataclasses.replace(plan, idle=plan.idle | unused)
    settings = run_settings(job, config)
    if settings.wandb:
        require_extra("wandb", "wandb", "wandb")
    if settings.kernels is None:
        with using(None):
            config["kernels"] = chosen(on_host=get(config, "env.name") == "gymnasium")
        put(config, "provenance.derived.kernels", config["kernels"])
    with using(config["kernels"]):
        return _plan(job, config, settings)


def _refuse_array_keys(job: Job, find: Find) -> None:
    """Raise `BadInput` if one of `find.keys` is an array parameter of the user's model."""
    if "_target_" in job.config["env"]:
        return
    check_trust(job)
    for field in settable(own_class(job, "env.path", Task, "pgrun.Task")):
        if f"env.{field.name}" not in find.keys:
            continue
        factory = field.default_factory
        default: Any = field.default if factory is dataclasses.MISSING else factory()
        if shape := np.shape(default):
            raise BadInput(
                f"env.{field.name} is an array of shape {shape}, and find takes only keys that are "
                "one number. Add a float parameter that scales it."
            )


def _with_keys_to_find(job: Job, config: Config, find: Find) -> Job:
    """In a new run they start in the middle of their intervals, whose ends must be valid too."""
    find.check()

    def at(values: dict[str, Any]) -> Job:
        changed = copy.deepcopy(job.config)
        for key, value in values.items():
            put(changed, key, value)
        return dataclasses.replace(job, config=changed)

    values = {key: get(config, key) for key in find.keys}
    if job.origin is None or None in values.values():
        for key in set(find.keys) & job.typed:
            if values[key] is not None:
                raise BadInput(
                    f"{key} is to be found. Give it an interval, as in '{key}=interval(0,1)'."
                )
        _refuse_array_keys(job, find)
        values = find.at(0.5)
        # Whole numbers set shapes, and nothing lies between them.
        for x in (0.0, 0.371, 1.0):
            build_task(at(find.at(x)))
    for key, value in values.items():
        put(config, key, value)
        put(config, f"provenance.derived.{key}", value)
    return at(values)


def _plan(job: Job, config: Config, settings: RunSettings) -> Plan:
    task = build_task(_with_keys_to_find(job, config, settings.find) if settings.find else job)
    if settings.audit:
        check_auditable(task)
    if task.on_host:
        task = calibrate_gymnasium_task(job, config, task)
    put(config, "provenance.format", FORMAT_VERSION)
    put(config, "provenance.typed", sorted({*job.typed, *(get(config, "provenance.typed") or [])}))

    if get(config, "algo.name") == EXACT:
        build(NoKeys, parameters(config["algo"]), "algo.")
        if not task.solvable:
            raise BadInput(f"env={get(config, 'env.name')} has no exact solution.")
        config["policy"]["name"] = config["policy"]["name"] or "mlp"
        learning = [
            key
            for key, _ in leaves(config)
            if key.startswith(("policy.", "total_", "init", "audit", "extends", "wandb"))
        ]
        return Plan(job, config, settings, task, dict.fromkeys(learning, "nothing is learned"))

    initial = _initial_policy(job, config, task)
    policy = policy_settings(job, config, task)
    if job.with_preset and (preset := preset_of(policy, config, task)):
        return make_plan(job.with_preset(preset))
    policy.check(task)
    algorithm = _algorithm(job, task).prepared(task, policy)
    _record_derived(config, algorithm)
    # pgrun's own models are checked by its tests, and a saved run was checked when it was new.
    if algorithm.uses_derivative and job.origin is None and {"id", "path"} & set(config["env"]):
        check_derivative(task, call)
    fitted = initial.scales.fitted if initial else None
    if not initial and policy.fits_scales(task):
        fitted = pilot(task, policy, call)
    total = settings.total_steps or settings.total_iterations or 0
    program = Program(
        env=task,
        algorithm=algorithm,
        policy=policy,
        initial_policy=initial,
        fitted=fitted,
        seed=np.uint32(settings.seed),
        budget=Budget(
            total=Count.of(total),
            in_iterations=settings.total_steps is None,
            rows=float(settings.log_rows),
            evaluations=float(settings.evaluations),
        ),
    )
    size = measure(program)
    if get(config, "algo.name") == CUSTOM and (job.origin is None or "algo.path" in job.typed):
        check_own_method(program)
    if settings.extends:
        program = extending(job, program)
    idle = _prefixed("policy.", policy.idle_keys(task))
    idle |= _prefixed("algo.", algorithm.idle_keys(task, policy))
    if not get(config, "algo.probe"):
        # Turning probes off may be what chose a preset under which they cannot act.
        idle.pop("algo.probe", None)
    return Plan(job, config, settings, task, idle, program, size)
