"""Training in memory, a chunk at a time. The state stays on the device from one to the next."""

import dataclasses
import functools
from collections.abc import Callable, Generator

import jax
import numpy as np
from jax import Array

from pgrun.core.errors import RunFailed
from pgrun.kernels.choice import chosen, on_cpu
from pgrun.kernels.cores import Cores
from pgrun.learning.algorithm import Learner
from pgrun.learning.budget import Count
from pgrun.learning.loop import Chunk, Program, State, advance, divergence, start
from pgrun.xla.devices import as_arrays, call, launch
from pgrun.xla.partner import ALONE, launch_on_two_cores

Chunks = Generator[list[Chunk], int, None]
"""After `next`, send it the most iterations to run, and it gives a chunk for each of its runs."""


def _advance_on(program: Program, state: State, iterations: Array, cores: Cores) -> Chunk:
    with cores.assigned():
        return advance(program, state, iterations)


def one_run(program: Program, state: State, spare_core: bool) -> Chunks:
    split = spare_core and on_cpu() and chosen() == "tuned"
    states, iterations = [state, state], (yield [])
    while True:
        calls = [(program, state, np.int32(iterations)) for state in states]
        chunks = (
            launch_on_two_cores(_advance_on, *calls)
            if split
            else [launch(_advance_on, *calls[0], ALONE)]
        )
        states, iterations = [chunk.state for chunk in chunks], (yield [chunks[0]])


@dataclasses.dataclass(frozen=True)
class _Lane:
    """One run's part of an array, which leaves the device only if it is read."""

    lane: int
    array: Array

    def __array__(self, *_: object, **__: object) -> np.ndarray:
        return np.asarray(self.array)[self.lane, ...]

    def __int__(self) -> int:
        return int(self.__array__())

    def __bool__(self) -> bool:
        return bool(self.__array__())


def in_lanes(runs: list[tuple[Program, State]], lanes: int) -> Chunks:
    """Runs of one shape, vmapped over all devices."""
    padded = runs + runs[-1:] * (lanes - len(runs))
    program, state = jax.tree.map(lambda *leaves: np.stack(leaves), *padded)
    iterations = yield []
    while True:
        chunk = launch(advance, program, state, np.full(lanes, iterations, np.int32), batched=True)
        state = chunk.state
        iterations = yield [
            jax.tree.map(functools.partial(_Lane, i), chunk) for i in range(len(runs))
        ]


def train(
    program: Program,
    warm_start: Learner | None = None,
    spare_core: bool = False,
    skipped: float = 0.0,
    watch: Callable[[State], None] = lambda state: None,
) -> State:
    """A whole run with no folder, to the bits that the command would give.

    A warm start brings its weights, scales, critic and optimiser. The schedules begin again, after
    the `skipped` share of the budget.
    """
    with program.env.opened() as env:
        program = as_arrays(program.replace(env=env))
        state = call(start, program, warm_start)
        spent = int(skipped * int(program.budget.total))
        iteration = spent // (1 if program.budget.in_iterations else program.algorithm.batch_steps)
        learner = state.learner.replace(iteration=iteration)
        state = as_arrays(state.replace(spent=Count.of(spent), learner=learner))
        chunks = one_run(program, state, spare_core)
        next(chunks)
        while not state.done:
            [chunk] = chunks.send(10**6)
            if problem := divergence(chunk, program.env):
                raise RunFailed(problem)
            watch(state := chunk.state)
    return as_arrays(state)
