"""The trials of `find`: each trains from the last policy, is measured, and is saved.

The search is a pure function of the trials' results, so it resumes by reading them again.
"""

import dataclasses
import functools
import math
import time
from typing import Any

import numpy as np

from pgrun.core.errors import RunFailed
from pgrun.learning.algorithm import Learner
from pgrun.learning.budget import Count
from pgrun.learning.loop import Program, State, start
from pgrun.policies.actor import Actor
from pgrun.runs.agent import CompiledAgent
from pgrun.runs.evaluation import Evaluator
from pgrun.runs.plan import Plan, make_plan
from pgrun.runs.progress import Monitor
from pgrun.runs.training import train
from pgrun.storage import arrays
from pgrun.storage.config import put, without_derived
from pgrun.storage.files import csv_bytes, write_atomically
from pgrun.storage.folder import TRIALS, RunFolder, Summary
from pgrun.storage.ownership import locked
from pgrun.studies.crowd import Crowd
from pgrun.studies.population import Population
from pgrun.studies.roots import Answer, NoAnswer, RootSearch, Trial
from pgrun.xla.devices import call

_SAVED = "trials.safetensors"
_FIRST_EFFORT = 0.25
_FEWEST_ITERATIONS = 200
"""With fewer, a policy would not follow its world from one trial to the next."""
_WARM_FROM = 0.2
"""A trial that starts from a policy skips this share of the schedules, in which a run explores."""
_BLOCK = 512
"""Agents. A trial simulates more blocks for more effort, so that none compiles anything."""
_OTHER_SHOCKS = 2**31
"""Added to the seed, so that the final run checks the answer on fresh shocks."""
Record = dict[str, Any]


class _Stopped(Exception):
    pass


@dataclasses.dataclass
class _Trials:
    folder: RunFolder
    plan: Plan
    monitor: Monitor
    spare_core: bool

    def __post_init__(self) -> None:
        self.find, self.seed = self.plan.settings.find, self.plan.settings.seed ^ _OTHER_SHOCKS
        self.records: list[Record] = []
        self._learner: Learner | None = None
        self._asked = 0
        if (path := self.folder.file(_SAVED)).exists():
            saved, notes = arrays.load(path)
            self.records = notes["trials"]
            if saved and self.plan.program:
                self._learner = arrays.filled(call(start, self.plan.program).learner, saved, path)

    def plan_at(self, x: np.ndarray) -> Plan:
        config, values = without_derived(self.plan.job.config), self.find.at(x)
        for key, value in values.items():
            put(config, key, value)
        return make_plan(dataclasses.replace(self.plan.job, config=config))

    def _trained(self, program: Program, effort: float) -> tuple[Actor, int]:
        assert self.plan.program is not None
        budget, warm = program.budget, self._learner
        whole, batch = (
            int(budget.total),
            1 if budget.in_iterations else program.algorithm.batch_steps,
        )
        total = round(whole * (effort if warm else _FIRST_EFFORT))
        total = max(total, min(_FEWEST_ITERATIONS * batch, whole))
        # The pilot at the middle of the intervals gives every trial networks of one shape.
        program = program.replace(
            seed=np.uint32(self.seed),
            fitted=self.plan.program.fitted,
            budget=budget.replace(total=Count.of(total), rows=1.0, evaluations=8.0),
        )

        def watch(_: State) -> None:
            if self.monitor.stop.is_set():
                raise _Stopped

        state = train(program, warm, self.spare_core, _WARM_FROM if warm else 0.0, watch)
        self._learner = state.learner
        return state.learner.policy, int(state.steps)

    def _measured(self, plan: Plan, actor: Actor, effort: float) -> Record:
        """From the cheapest source that has all the numbers."""
        task, names = plan.task, self.find.names
        numbers, influence = task.statistics(CompiledAgent(actor, task)), {}
        if set(names) - set(numbers) - set(task.moment_names):
            numbers = Evaluator(task, self.seed).final(actor, plan.settings)
            numbers = {k: x for k, x in numbers.items() if isinstance(x, float)}
            errors = np.diag([numbers.get(f"{name}_se", 0.0) for name in names])
            influence = dict(zip(names, errors, strict=True))
        elif set(names) - set(numbers):
            # An exact solution costs little, and its search needs one smooth function.
            blocks = math.ceil(
                2 * (effort if plan.program else 1) * plan.settings.population / _BLOCK
            )
            crowd, first = Crowd.of(task, actor, _BLOCK), -len(task.moment_names)
            means = []
            for block in range(blocks):
                population = Population.of(crowd, self.seed + block)
                means.append(population.means)
                if population.unsettled:
                    drifting = ", ".join(population.unsettled[:5])
                    return {"problem": f"{drifting} grows without bound, or never settles"}
            values = np.mean([part.value[first:] for part in means], 0)
            parts = np.hstack([part.influence[first:] for part in means]) / blocks
            influence = {
                k: x for k, x in zip(task.moment_names, parts, strict=True) if k not in numbers
            }
            numbers = dict(zip(task.moment_names, values, strict=True)) | numbers
        if not np.isfinite(self.find.misses(numbers)).all():
            return {"problem": f"{', '.join(names)} is not finite"}
        nothing = 0 * next(iter(influence.values()), np.zeros(1))
        rows = np.array(
            [
                influence.get(t.name, nothing) - influence.get(str(t.value), nothing)
                for t in self.find.parsed
            ]
        )
        covariance = rows @ rows.T + np.diag([target.error**2 for target in self.find.parsed])
        return {
            "numbers": {name: float(numbers[name]) for name in names},
            "covariance": covariance.tolist(),
        }

    def _new_record(self, x: np.ndarray, effort: float) -> Record:
        plan, before = self.plan_at(x), self._learner
        if problem := plan.task.unbounded():
            return {"problem": problem}
        try:
            actor, steps = (
                self._trained(plan.program, effort) if plan.program else (plan.task.solve(), 0)
            )
            record = {"steps": steps} | self._measured(plan, actor, effort)
        except RunFailed as error:
            record = {"problem": str(error).rstrip(".")}
        if "problem" in record:
            self._learner = before
        return record

    def run(self, x: np.ndarray, effort: float) -> Trial:
        if self.monitor.stop.is_set():
            raise _Stopped
        is_new, self._asked = self._asked == len(self.records), self._asked + 1
        if is_new:
            began = time.perf_counter()
            record = {"x": x.tolist()} | self._new_record(x, effort)
            self.records.append(record | {"seconds": time.perf_counter() - began})
            self._save()
        record, count = self.records[self._asked - 1], len(self.find.targets)
        miss = (
            self.find.misses(record["numbers"]) if "numbers" in record else np.full(count, np.nan)
        )
        trial = Trial(
            np.array(record["x"]),
            effort,
            miss,
            np.array(record.get("covariance")),
            record.get("problem"),
        )
        if is_new:
            self.monitor.tried(self.folder, f"Trial {self._asked}: {self.describe(trial)}")
        return trial

    def describe(self, trial: Trial) -> str:
        record = next(r for r in reversed(self.records) if r["x"] == trial.x.tolist())
        listed = lambda numbers: ", ".join(f"{name}={x:.6g}" for name, x in numbers.items())
        outcome = record.get("problem") or listed(record["numbers"])
        return f"{listed(self.find.at(trial.x))}, where {outcome}"

    def weights(self) -> np.ndarray:
        return self.find.weights_given(next(r["numbers"] for r in self.records if "numbers" in r))

    def _save(self) -> None:
        arrays.save(self.folder.file(_SAVED), arrays.named(self._learner), {"trials": self.records})
        rows = [
            [
                number,
                *self.find.at(np.array(record["x"])).values(),
                *(record.get("numbers", {}).get(name, "") for name in self.find.names),
                record.get("steps", 0),
                record.get("problem", ""),
            ]
            for number, record in enumerate(self.records, 1)
        ]
        header = ["trial", *self.find.keys, *self.find.names, "env_steps", "problem"]
        write_atomically(self.folder.file(TRIALS), csv_bytes([header, *rows]))

    def describe_failure(self, cause: str) -> Summary:
        """Return the summary keys of a search that has no answer."""
        return {"status": "diverged", "divergence": cause, "trials": len(self.records)}

    def findings(self, search: RootSearch, answer: Answer, summary: Summary) -> Summary:
        """The keys to add to the final run's `summary`. They fail the run if it is off target."""
        miss, found = self.find.misses(summary), self.find.at(answer.x)
        checks = ", ".join(
            f"{t.name} is {summary[t.name]:.6g} for {t.goal(summary):.6g}" for t in self.find.parsed
        )
        if not search.confirms(answer, miss):
            point = ", ".join(f"{key}={value:.6g}" for key, value in found.items())
            advice = ", or total_steps may be too small" * search.learned
            return self.describe_failure(
                f"No answer: the search ended at {point}, where a fresh run misses the target: "
                f"{checks}. A moment may jump past its target there{advice}."
            )
        errors = self.find.widths * answer.errors(miss)
        found_se = dict(zip(found, errors.tolist(), strict=True))
        values = ", ".join(f"{key}={found[key]:.6g} ± {found_se[key]:.2g}" for key in found)
        return (
            {"found": found, "found_se": found_se}
            | found
            | {f"{key}_se": error for key, error in found_se.items()}
            | {
                "trials": len(self.records),
                "trial_steps": sum(record.get("steps", 0) for record in self.records),
                "trial_seconds": sum(record["seconds"] for record in self.records),
                "find": f"Found {values}. Checked there by a fresh run, {checks}.",
            }
        )


def at_the_answer(folder: RunFolder, plan: Plan, monitor: Monitor, spare_core: bool) -> Plan | None:
    """The plan of an ordinary run there, now in the folder's config. None if there is none yet."""
    with locked(folder.path):
        trials = _Trials(folder, plan, monitor, spare_core)
        search = RootSearch(
            trials.run, trials.describe, trials.find.keys, trials.weights, plan.program is not None
        )
        try:
            answer = search.answer()
        except _Stopped:
            return None
        except NoAnswer as error:
            failure = trials.describe_failure(str(error))
            folder.write_summary(failure | {"params_sha256": None, "env_steps": 0})
            return None
        final = trials.plan_at(answer.x)
        folder.write_config(final.config)
    return dataclasses.replace(final, findings=functools.partial(trials.findings, search, answer))
