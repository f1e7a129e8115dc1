"""Going on from the last checkpoint of a finished run, to a larger budget."""

import shutil
from collections.abc import Callable

import jax
import numpy as np

from pgrun.core.errors import BadInput
from pgrun.learning.budget import Count
from pgrun.learning.loop import Program, State, start
from pgrun.storage.checkpoints import last_state
from pgrun.storage.config import EXACT, Job, get
from pgrun.storage.folder import METRICS, SNAPSHOTS, Notes, RunFolder
from pgrun.storage.inputs import input_run
from pgrun.xla.devices import as_arrays


def check_extendable(source: RunFolder) -> None:
    config, status = source.config(), source.summary()["status"]
    if get(config, "algo.name") == EXACT:
        raise BadInput(f"{source.path} is an exact solution, which has no training to extend.")
    if get(config, "find.keys"):
        raise BadInput(
            f"More training would move {source.path} off its targets. Search again, with: pgrun "
            "reproduce RUN total_steps=…"
        )
    if status != "completed":
        advice = " Finish it with `pgrun resume`." * (status == "interrupted")
        raise BadInput(f"{source.path} cannot be extended, since its status is {status}.{advice}")


def extending(job: Job, program: Program) -> Program:
    """The program with the earlier run's part of its budget, if the two fit together."""
    source, budget = input_run(job, "extends"), program.budget
    check_extendable(source)
    template = jax.eval_shape(start, as_arrays(program))
    try:
        state, _ = last_state(source, template, None, print)
    except BadInput as error:
        if "does not fit" not in str(error):
            raise
        raise BadInput(
            f"An extension keeps the shapes of its run, which these keys change: {error}"
        ) from error
    spent = int(state.learner.iteration if budget.in_iterations else state.steps)
    if int(budget.total) < spent + (
        1 if budget.in_iterations else spent // int(state.learner.iteration)
    ):
        key = "total_iterations" if budget.in_iterations else "total_steps"
        raise BadInput(
            f"{key} is the new total, and the run has already taken {spent:,}. To double it, "
            f"type {key}={2 * spent}."
        )
    return program.replace(budget=budget.replace(joined=Count.of(spent)))


def joined(
    job: Job, folder: RunFolder, program: Program, template: State, warn: Callable[[str], None]
) -> tuple[State, Notes]:
    """The state at the join. The folder gets the earlier run's snapshots and metrics."""
    source = input_run(job, "extends")
    state, notes = last_state(source, template, program.env, warn)
    folder.file(SNAPSHOTS).mkdir(exist_ok=True)
    for path in [*source.numbered(SNAPSHOTS), source.file(METRICS)]:
        if path.exists():
            shutil.copyfile(path, folder.file(path.relative_to(source.path)))
    return state.replace(spent=program.budget.joined, done=np.array(False)), notes
