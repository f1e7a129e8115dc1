"""Finishes run folders: in chunks, and on as much of the machine as helps."""

import collections
import concurrent.futures
import contextlib
import functools
import time
from collections.abc import Callable

import jax

from pgrun.kernels.choice import on_cpu, using
from pgrun.learning.loop import Program, State
from pgrun.runs.env_set import apply_env_set
from pgrun.runs.evaluation import Evaluator
from pgrun.runs.finding import at_the_answer
from pgrun.runs.plan import Plan, make_plan
from pgrun.runs.progress import Monitor
from pgrun.runs.session import Session, restore_metrics, solve
from pgrun.runs.training import Chunks, in_lanes, one_run
from pgrun.runs.user_code import record_reads
from pgrun.runs.workers import spread_over
from pgrun.storage.config import get_env_set
from pgrun.storage.folder import RunFolder
from pgrun.xla import devices, machine
from pgrun.xla.settings import pin_options

_CHUNK_SECONDS = 0.5
_MAX_WORKERS = 16
"""Each loads its own copy of the programs, which counts against the limit on memory maps."""
_MAX_LANES = 256
"""Each lane holds an open lock, and systems commonly allow 1,024 open files."""


def _train(
    members: list[tuple[RunFolder, Plan]],
    begin: Callable[[list[tuple[Program, State]]], Chunks],
    monitor: Monitor,
) -> None:
    """Advance runs of one shape together, until each is over."""
    if monitor.stop.is_set():
        return
    with using(members[0][1].settings.kernels), contextlib.ExitStack() as stack:
        sessions = [stack.enter_context(Session.opened(*member, monitor)) for member in members]
        chunks, iterations = begin([(session.program, session.state) for session in sessions]), 1
        next(chunks)
        while True:
            for session in (session for session in sessions if not session.over):
                if session.state.done:
                    session.complete()
                elif monitor.stop.is_set():
                    session.interrupt()
            if all(session.over for session in sessions):
                return
            began = time.perf_counter() - devices.compile_seconds()
            live = [
                pair
                for pair in zip(sessions, chunks.send(iterations), strict=True)
                if not pair[0].over
            ]
            seconds = time.perf_counter() - devices.compile_seconds() - began
            taken = max(
                int(chunk.state.learner.iteration) - int(session.state.learner.iteration)
                for session, chunk in live
            )
            iterations = max(1, min(int(taken * _CHUNK_SECONDS / seconds), 10**6))
            for session, chunk in live:
                session.absorb(chunk, seconds)


def _finish_alone(folder: RunFolder, monitor: Monitor, cores: int, alone: bool) -> None:
    if monitor.stop.is_set():
        return
    plan, spare_core = make_plan(folder.job()), cores > 1
    if plan.settings.find:
        with using(plan.settings.kernels):
            found = at_the_answer(
                folder, plan, monitor, spare_core and bool(plan.size and plan.size.splits)
            )
        if found is None:
            monitor.finished(folder)
            return
        plan = found
    if plan.size is None or plan.program is None:
        with using(plan.settings.kernels):
            solve(folder, plan)
        monitor.finished(folder)
        return
    split = spare_core and plan.size.splits
    algorithm, budget = plan.program.algorithm, plan.program.budget
    steps = int(budget.total) * (algorithm.batch_steps if budget.in_iterations else 1)
    with (
        spread_over(plan.task, cores, algorithm.num_envs, steps, alone),
        concurrent.futures.ThreadPoolExecutor(1) as meanwhile,
    ):

        def begin(runs: list[tuple[Program, State]]) -> Chunks:
            if split:
                # Compiling one program leaves a core idle half the time.
                rehearse = using(plan.settings.kernels)(Evaluator(plan.task, 0).rehearse)
                meanwhile.submit(rehearse, runs[0][1].learner.policy, plan.settings.population)
            return one_run(*runs[0], split)

        _train([(folder, plan)], begin, monitor)


def _finish_on_threads(folders: list[RunFolder], monitor: Monitor, workers: int | None) -> None:
    cores = machine.usable_cores()
    workers = min(workers or min(cores, _MAX_WORKERS), len(folders))
    finish = functools.partial(
        _finish_alone, monitor=monitor, cores=max(cores // workers, 1), alone=workers == 1
    )
    if workers == 1:
        failures = [_caught(finish, folder) for folder in folders]
    else:
        failures = list(_pool(workers).map(functools.partial(_caught, finish), folders))
    for failure in filter(None, failures):
        raise failure


@functools.cache
def _pool(workers: int) -> concurrent.futures.ThreadPoolExecutor:
    """Kept between a search's batches, with the programs that its threads have loaded."""
    return concurrent.futures.ThreadPoolExecutor(workers)


def _caught(finish: Callable[[RunFolder], None], folder: RunFolder) -> Exception | None:
    """One job's failure does not stop the others."""
    try:
        with pin_options(), record_reads(folder.job()):
            finish(folder)
    except Exception as error:
        return error
    return None


def _lanes_that_fit(plan: Plan) -> int:
    assert plan.size is not None
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 2**31)
    return max(1, int(memory) // (3 * plan.size.bytes))


def _finish_in_batches(
    folders: list[RunFolder], monitor: Monitor, workers: int | None, batch: int | None
) -> None:
    cohorts, on_host = collections.defaultdict(list), []
    for folder in folders:
        plan = make_plan(folder.job())
        if plan.task.on_host:
            on_host.append(folder)
        elif plan.program is None or plan.settings.find:
            with record_reads(plan.job):
                _finish_alone(folder, monitor, cores=1, alone=True)
        else:
            shape = devices.shape_key(devices.as_arrays(plan.program))
            cohorts[shape, plan.settings.kernels].append((folder, plan))
    count = jax.local_device_count()
    for members in cohorts.values():
        each = min(batch or _lanes_that_fit(members[0][1]), -(-len(members) // count))
        lanes = count * max(1, min(each, _MAX_LANES // count))
        step = functools.partial(in_lanes, lanes=lanes)
        for first in range(0, len(members), lanes):
            with contextlib.ExitStack() as stack:
                for _, plan in (cohort := members[first : first + lanes]):
                    stack.enter_context(record_reads(plan.job))
                _train(cohort, step, monitor)
    if on_host:
        _finish_on_threads(on_host, monitor, workers)


def finish(
    folders: list[RunFolder], monitor: Monitor, workers: int | None = None, batch: int | None = None
) -> None:
    """Run, or resume, each folder that has not ended: one a core, or vmapped on accelerators."""
    # Variables belong to the process, so only jobs with the same ones run at the same time.
    pending_by_variables = collections.defaultdict(list)
    for folder in folders:
        if folder.summary()["status"] == "interrupted":
            pending_by_variables[repr(get_env_set(folder.config()))].append(folder)
        else:
            restore_metrics(folder, monitor)
            monitor.finished(None)
    failures = []
    for pending in pending_by_variables.values():
        try:
            with apply_env_set(pending[0].job()), pin_options():
                if len(pending) > 1 and (batch or not on_cpu()):
                    _finish_in_batches(pending, monitor, workers, batch)
                else:
                    _finish_on_threads(pending, monitor, workers)
        except Exception as error:
            failures.append(error)
    if failures:
        raise failures[0]
