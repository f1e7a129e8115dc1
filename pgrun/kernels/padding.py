"""Work on padded episodes, [step, episode], that spends no time on the padding."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from pgrun.kernels.choice import twin_of

T = TypeVar("T")
Steps = TypeVar("Steps")
Fold = Callable[[T, Steps, Array], T]
"""Adds a block of steps, with their weights, to what it has so far."""
_ROWS, _STEPS = 512, 50


def _lengths(weight: Array) -> Array:
    return jnp.where(weight != 0, jnp.arange(1, len(weight) + 1)[:, None], 0).max(0)


def _in_runs(add: Callable[[T, Array], T], start: T, size: int, count: Array) -> T:
    """`add(so_far, positions)` for runs of `size` positions, until `count` is passed."""
    add_run = lambda index, so_far: add(so_far, index * size + jnp.arange(size))
    return jax.lax.fori_loop(0, -(-count // size), add_run, start)


def _picked(steps: Steps, at: Array | tuple[Array, Array]) -> Steps:
    return jax.tree.map(lambda x: x[at], steps)


def _end_to_end(add: Fold[T, tuple[Array, Array]], start: T, weight: Array) -> T:
    """`add(so_far, (step, episode), weight)` for blocks of the episodes laid end to end."""
    lengths = _lengths(weight)
    ends = jnp.cumsum(lengths)

    def add_rows(so_far: T, rows: Array) -> T:
        inside = jnp.minimum(rows, ends[-1] - 1)
        episode = jnp.searchsorted(ends, inside, side="right")
        at = inside - (ends - lengths)[episode], episode
        return add(so_far, at, (rows == inside) * weight[at])

    return _in_runs(add_rows, start, min(_ROWS, weight.size), ends[-1])


def all_at_once(add: Fold[T, Steps], start: T, steps: Steps, weight: Array) -> T:
    return add(start, steps, weight)


@twin_of(all_at_once)
def fold_over_steps(add: Fold[T, Steps], start: T, steps: Steps, weight: Array) -> T:
    """Blocks of steps that pay no heed to where episodes end."""
    return _end_to_end(lambda so_far, at, w: add(so_far, _picked(steps, at), w), start, weight)


@twin_of(lambda function, steps, valid: jnp.where(valid, function(steps), 0.0))
def at_each_step(function: Callable[[Steps], Array], steps: Steps, valid: Array) -> Array:
    """`function(steps)`, one number a step, and 0 on the padding."""
    fill = lambda values, at, _: values.at[at].set(function(_picked(steps, at)))
    return _end_to_end(fill, jnp.zeros(valid.shape), valid)


@twin_of(all_at_once)
def fold_over_time(add: Fold[T, Steps], start: T, steps: Steps, weight: Array) -> T:
    """Stretches of all the episodes side by side, until the longest has ended."""

    def add_times(so_far: T, times: Array) -> T:
        at = jnp.minimum(times, len(weight) - 1)
        return add(so_far, _picked(steps, at), (times == at)[:, None] * weight[at])

    return _in_runs(add_times, start, min(_STEPS, len(weight)), _lengths(weight).max())


@twin_of(lambda function, values, successors, breaks: function(successors))
def at_successors(
    function: Callable[[Steps], Array], values: Array, successors: Steps, breaks: Array
) -> Array:
    """`function(successors)`, given its `values` at each step.

    A successor is the next step, except at `breaks` and in the last row. Only those are computed.
    """
    step = jnp.arange(len(values))[:, None]

    def patch(loop: tuple[Array, Array]) -> tuple[Array, Array]:
        pending, found = loop
        first = pending.argmax(0)[None]
        here = pending & (step == first)
        picked = jax.tree.map(lambda x: jnp.take_along_axis(x, first[..., None], 0), successors)
        computed = function(picked)
        return pending & ~here, jnp.where(here, computed, found)

    start = breaks | (step == len(values) - 1), jnp.roll(values, -1, 0)
    return jax.lax.while_loop(lambda loop: loop[0].any(), patch, start)[1]
