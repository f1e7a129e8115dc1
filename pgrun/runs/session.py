"""One run's host side: what happens between two chunks of training."""

import contextlib
import functools
import math
import operator
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pgrun.core.errors import BadInput
from pgrun.envs import gymnasium_info
from pgrun.learning.budget import Count
from pgrun.learning.loop import Chunk, Program, State, divergence, start
from pgrun.learning.metrics import GLOSSARY, OWN_PREFIX, PER_EPISODE
from pgrun.policies.actor import Actor
from pgrun.runs.audit import audited
from pgrun.runs.evaluation import Evaluator
from pgrun.runs.extension import joined
from pgrun.runs.plan import Plan
from pgrun.runs.progress import Monitor
from pgrun.runs.saved_policy import params_sha256, save_actor
from pgrun.storage import arrays, weights_and_biases
from pgrun.storage.checkpoints import last_notes, restore_checkpoint, save_checkpoint
from pgrun.storage.files import remove_torn_writes
from pgrun.storage.folder import BEST, METRICS, POLICY, SNAPSHOTS, RunFolder, Summary
from pgrun.storage.metrics_log import DISCOUNTED_RETURN, MetricsLog, Row
from pgrun.storage.ownership import locked
from pgrun.tasks.task import Headline
from pgrun.xla import devices, machine
from pgrun.xla.settings import get_compiler_options


def _summary(plan: Plan, status: str, actor: Actor, facts: dict[str, Any]) -> dict[str, Any]:
    provenance = {
        "source_sha256": facts.get("source_sha256", machine.source_sha256()),
        "versions": machine.versions(),
        "device": devices.device_name(plan.task.on_host),
        "compiler_options": get_compiler_options(),
    }
    return {"status": status} | facts | {"params_sha256": params_sha256(actor)} | provenance


def describe_non_finite_return(scores: Summary) -> Summary:
    """Return the summary keys of a failure if the greedy return in `scores` is not finite."""
    if math.isfinite(value := scores["return_greedy"]):
        return {}
    cause = f"return_greedy is {value}: the noise-free policy meets a reward that is not finite."
    return {"status": "diverged", "divergence": cause}


def solve(folder: RunFolder, plan: Plan) -> None:
    """The exact solution, recorded like a run that needed no steps."""
    with locked(folder.path):
        began, compiling = time.perf_counter(), devices.compile_seconds()
        actor = plan.task.solve()
        seconds = time.perf_counter() - began
        scores = Evaluator(plan.task, plan.settings.seed).final(actor, plan.settings)
        scores |= describe_non_finite_return(scores) or plan.findings(scores)
        save_actor(folder.file(POLICY), actor, 0)
        numbers = {name: value for name, value in scores.items() if isinstance(value, float)}
        log = MetricsLog(folder)
        log.restore({}, print)
        log.append([{"iteration": 0, "env_steps": 0} | numbers])
        timing = {
            "compile_seconds": devices.compile_seconds() - compiling,
            "train_seconds": seconds,
        }
        folder.write_summary(_summary(plan, "completed", actor, {"env_steps": 0} | scores | timing))


def restore_metrics(folder: RunFolder, monitor: Monitor) -> None:
    """Of a run that has ended, and so has no other writer."""
    if "iterations" not in folder.summary() and folder.summary()["status"] == "diverged":
        return  # A find that failed before its final run has logged nothing.
    if notes := last_notes(folder):
        MetricsLog(folder).restore(notes, monitor.say)
        return
    with contextlib.suppress(BadInput):
        if folder.metrics().get("iteration", [])[-1:] == [folder.summary().get("iterations", 0)]:
            return
    monitor.say(
        f"Rows of {folder.file(METRICS)} are gone, and no checkpoint has them. "
        "`pgrun reproduce` makes the run again."
    )


class Session:
    def __init__(
        self, folder: RunFolder, plan: Plan, program: Program, monitor: Monitor, wandb: Any
    ) -> None:
        self.folder, self.settings, self.monitor = folder, plan.settings, monitor
        self._plan, self.program, self.over = plan, program, False
        self._wandb = wandb
        self._evaluator = Evaluator(plan.task, plan.settings.seed)
        self._is_discounted = plan.task.states_discount and plan.task.discount < 1
        self._compile_mark = devices.compile_seconds()

        fresh = devices.call(start, program)
        self.state, notes = restore_checkpoint(folder, fresh, program.env, monitor.say)
        if plan.settings.extends and not notes:
            state, notes = joined(plan.job, folder, program, fresh, monitor.say)
            self.state = devices.as_arrays(state)
        self._log = MetricsLog(folder)
        self._log.restore(notes, monitor.say)
        earlier = notes.get("source_sha256", "unrecorded").split("+") if notes else []
        self._sources = "+".join(dict.fromkeys([*earlier, machine.source_sha256()]))
        self._earlier_compiling = notes.get("compile_seconds", 0.0)
        self._train_seconds = notes.get("train_seconds", 0.0)
        self._saved_at = time.monotonic()

    @classmethod
    @contextlib.contextmanager
    def opened(cls, folder: RunFolder, plan: Plan, monitor: Monitor) -> Iterator["Session"]:
        assert plan.program is not None
        logging = (
            weights_and_biases.opened(folder, plan.config)
            if plan.settings.wandb
            else contextlib.nullcontext()
        )
        with locked(folder.path), plan.task.opened() as env, logging as wandb:
            remove_torn_writes(folder.path)
            program = devices.as_arrays(plan.program.replace(env=env))
            yield cls(folder, plan, program, monitor, wandb)

    @property
    def _fraction(self) -> float:
        return int(self.state.spent) / int(self.program.budget.total)

    def _env_steps(self, steps: Count) -> int:
        return int(steps) if self.program.algorithm.steps_environment else 0

    def absorb(self, chunk: Chunk, seconds: float) -> None:
        self._train_seconds += seconds
        if problem := divergence(chunk, self._plan.task):
            self._checkpoint()
            self._end("diverged", {"divergence": problem})
            return
        before, self.state = self.state, chunk.state
        self._log.append(rows := self._rows(before, chunk))
        if self._wandb:
            weights_and_biases.send(self._wandb, rows)
        curve = DISCOUNTED_RETURN if self._is_discounted else "episode_return"
        returns = [row[curve] for row in rows if not math.isnan(row.get(curve, math.nan))]
        steps = int(self.state.steps) - int(before.steps)
        self.monitor.advanced(
            self, self._fraction, steps, seconds, returns[-1] if returns else None
        )
        if chunk.evaluate and not self.state.done and self._is_hopeless():
            self._checkpoint()
            headline = self._evaluations()[0]._asdict()
            self._end("pruned", {"headline": headline})
            return
        due = time.monotonic() - self._saved_at >= self.settings.checkpoint_seconds
        if due or self.state.done:
            self._checkpoint()

    def _evaluations(self) -> tuple[Headline, list[tuple[float, float]]]:
        """The headline, and the iteration and the score of each evaluation that has one."""
        headline = self._evaluator.headline(self.state.learner.policy)
        return headline, self.folder.curve(headline.metric, "iteration")

    def _is_hopeless(self) -> bool:
        if not (cutoffs := self.settings.search.cutoffs):
            return False
        headline, scores = self._evaluations()
        if not 0 < len(scores) <= len(cutoffs) or (cutoff := cutoffs[len(scores) - 1]) is None:
            return False
        return scores[-1][1] < cutoff if headline.higher_is_better else scores[-1][1] > cutoff

    def _keep_best(self, final: dict[str, Any]) -> dict[str, Any]:
        """The policy of the best evaluation, and its score on the final policy's episodes."""
        (metric, higher), scores = self._evaluations()
        policy, steps, found = self.state.learner.policy, int(self.state.steps), final
        kept = [(y if higher else -y, i) for i, y in scores if self._snapshot(i).exists()]
        if kept and (iteration := max(kept)[1]) != int(self.state.learner.iteration):
            saved, notes = arrays.load(self._snapshot(iteration))
            policy, steps = arrays.filled(policy, saved, self.folder.path), notes["env_steps"]
            found = self._evaluator.tracked(policy, self.settings.eval_episodes)
        save_actor(self.folder.file(BEST), policy, steps)
        best = {f"best_{name}": found[name] for name in (metric, f"{metric}_se") if name in found}
        return best | {"best_env_steps": self._env_steps(Count.of(steps))}

    def _snapshot(self, iteration: float) -> Path:
        return self.folder.file(f"{SNAPSHOTS}/{int(iteration):010d}.safetensors")

    def _rows(self, before: State, chunk: Chunk) -> list[Row]:
        names = [self._get_column_name(name) for name in chunk.names if name]
        iterations, steps, tally = devices.as_arrays(chunk.rows)
        with np.errstate(invalid="ignore"):
            means = (tally.total / tally.weight)[:, list(map(bool, chunk.names))].tolist()
        rows: list[Row] = [
            {
                "iteration": int(iterations[i]),
                "env_steps": self._env_steps(jax.tree.map(operator.itemgetter(i), steps)),
            }
            | dict(zip(names, means[i], strict=True))
            for i in range(int(chunk.row_count))
        ]
        if self.state.learner.probe_state:
            # Probes splice and cut their episodes, so `_evaluate` supplies the return.
            rows = [row | dict.fromkeys(PER_EPISODE, math.nan) for row in rows]
        if rows:
            rows[-1] |= self._info()
        if chunk.evaluate:
            rows[-1] |= self._evaluate(chunk.state)
        if int(before.learner.iteration) == 0:
            untrained = {"iteration": 0, "env_steps": 0} | dict.fromkeys(names, math.nan)
            rows.insert(0, untrained | self._evaluate(before))
        return rows

    def _get_column_name(self, metric: str) -> str:
        """A method's own `metric` gets a prefix if the run logs another column of that name."""
        if metric in GLOSSARY:
            return metric
        is_taken = metric in self._host_columns or metric.startswith(gymnasium_info.PREFIX)
        return OWN_PREFIX * is_taken + metric

    @functools.cached_property
    def _host_columns(self) -> set[str]:
        scores = self._evaluator.during_training(self.state.learner.policy, include_return=True)
        return {"iteration", "env_steps", gymnasium_info.SUCCESS, DISCOUNTED_RETURN, *scores}

    def _info(self) -> Row:
        """An environment that makes up new names cannot widen the file without limit."""
        info, known = self.program.env.take_info(), self._log.mark["columns"]
        room = gymnasium_info.MAX_NAMES - sum(
            name.startswith(gymnasium_info.PREFIX) for name in known
        )
        new = [name for name in info if name not in (*known, gymnasium_info.SUCCESS)]
        return {name: value for name, value in info.items() if name not in new[max(room, 0) :]}

    def _evaluate(self, state: State) -> Row:
        self.folder.file(SNAPSHOTS).mkdir(exist_ok=True)
        path = self._snapshot(int(state.learner.iteration))
        save_actor(path, state.learner.policy, int(state.steps))
        probes = state.learner.probe_state is not None
        scores = self._evaluator.during_training(
            state.learner.policy, include_return=probes or self._is_discounted
        )
        if probes:
            scores["episode_return"] = scores[self._plan.task.simulated_headline.metric]
        return scores

    def _facts(self) -> dict[str, Any]:
        compiling = devices.compile_seconds() - self._compile_mark
        return {
            "env_steps": self._env_steps(self.state.steps),
            "iterations": int(self.state.learner.iteration),
            "compile_seconds": self._earlier_compiling + compiling,
            "train_seconds": self._train_seconds,
            "source_sha256": self._sources,
        }

    def _checkpoint(self) -> None:
        notes = self._facts() | {"log": self._log.mark}
        save_checkpoint(self.folder, self.state, self.program.env, notes, self._log.body)
        save_actor(self.folder.file(POLICY), self.state.learner.policy, int(self.state.steps))
        self._saved_at = time.monotonic()

    def _end(self, status: str, findings: dict[str, Any]) -> None:
        self.folder.write_summary(
            _summary(self._plan, status, self.state.learner.policy, findings | self._facts())
        )
        if self._wandb:
            self._wandb.summary.update(
                {"status": status} | {k: v for k, v in findings.items() if isinstance(v, float)}
            )
        self.over = True
        self.monitor.finished(self)

    def complete(self) -> None:
        policy = self.state.learner.policy
        save_actor(self.folder.file(POLICY), policy, int(self.state.steps))
        horizon = int(self.program.algorithm.episode_steps)
        findings = self._evaluator.final(policy, self.settings, horizon)
        if int(self.state.learner.iteration) == 1 and self._fraction > 1:
            findings["remarks"].append("total_steps is less than the one iteration that was run.")
        findings |= self._keep_best(findings)
        findings |= describe_non_finite_return(findings) or self._plan.findings(findings)
        status = findings.pop("status", "completed")
        if self._plan.audits and status == "completed":
            findings |= {"env_steps": self._facts()["env_steps"]}
            findings = audited(self.folder, self._plan.task, policy, self.settings.seed, findings)
        self._end(status, findings)

    def interrupt(self) -> None:
        self._checkpoint()
        self._end("interrupted", {})
