"""Gradient descent over shuffled minibatches."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array

from pgrun.core.errors import BadInput
from pgrun.kernels.blocks import mean_by_blocks
from pgrun.learning.algorithm import Fit
from pgrun.learning.metrics import Metrics
from pgrun.policies.networks import Params

Rows = TypeVar("Rows")
Loss = Callable[[Params, Rows], tuple[Array, Metrics]]
"""The loss and its metrics must be means over the steps that it is given."""
_ROUNDS = 6


def _mixed(x: Array) -> Array:
    """MurmurHash3's finaliser."""
    x = (x ^ x >> 16) * jnp.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * jnp.uint32(0xC2B2AE35)
    return x ^ x >> 16


def permutations(key: Array, count: int, size: int) -> Array:
    """`count` random orders of range(size), without the sort that is slow on a CPU.

    A Feistel network permutes the next power of two. An index that lands beyond `size` is sent
    through again until it is back inside.
    """
    bits = max((size - 1).bit_length(), 6)
    keys = jax.random.bits(key, (_ROUNDS, count, 1))

    def permuted(index: Array) -> Array:
        for turn in range(_ROUNDS):
            kept = (bits + turn % 2) // 2
            low, high = index & 2**kept - 1, index >> kept
            index = low << bits - kept | (high + _mixed(low ^ keys[turn])) & 2 ** (bits - kept) - 1
        return index

    order = permuted(jnp.tile(jnp.arange(size, dtype=jnp.uint32), (count, 1)))
    if size < 2**bits:
        walk = lambda order: jnp.where(order < size, order, permuted(order))
        order = jax.lax.while_loop(lambda order: (order >= size).any(), walk, order)
    return order.astype(jnp.int32)


def check_enough(steps: int, episodes: int, minibatches: int, sequences: bool) -> None:
    """For padded episodes, whose last few an uneven split may leave out."""
    count, unit = (episodes, "episodes") if sequences else (steps * episodes, "steps")
    if minibatches > count:
        raise BadInput(f"algo.minibatches must be at most the batch's {count} {unit}.")


def check_split(
    steps: int, envs: int, minibatches: int, sequences: bool, group_size: int = 1
) -> None:
    groups = (1 if sequences else steps) * envs // group_size
    if groups % minibatches:
        valid = [str(n) for n in range(1, min(groups, 64) + 1) if groups % n == 0]
        unit = "sequences" if sequences else "steps"
        unit = unit if group_size == 1 else f"groups of {group_size} {unit}"
        source = "algo.num_envs" + " × algo.rollout_steps" * (not sequences)
        raise BadInput(
            f"algo.minibatches={minibatches} does not divide the batch of {groups} {unit} "
            f"({source}). Valid: {', '.join(valid)}."
        )


class Passes(NamedTuple):
    """How to go over a batch. The members of a group stay side by side in a minibatch."""

    key: Array
    epochs: int
    minibatches: int
    group_size: int = 1
    sequences: bool = False
    """Whether a minibatch is [step, environment], with each environment's steps kept whole."""

    def descend(
        self,
        loss: Loss[Rows],
        fit: Fit,
        optimizer: optax.GradientTransformation,
        samples: Rows,
        stop: Callable[[Metrics], Array] | None = None,
    ) -> tuple[Fit, Metrics]:
        """Take a step on each minibatch of `samples`, [step, environment], until `stop` holds."""
        time = lambda x: len(x) if self.sequences else 1
        groups = jax.tree.map(
            lambda x: x.reshape(time(x), -1, self.group_size, *x.shape[2:]), samples
        )
        count = jax.tree.leaves(groups)[0].shape[1]
        size = count // self.minibatches
        order = None
        if self.minibatches > 1:
            order = permutations(self.key, self.epochs, count)[:, : size * self.minibatches]
            order = order.reshape(-1, size)

        def taken(rows: Array | None, x: Array) -> Array:
            if self.sequences:
                return (x if rows is None else x[:, rows]).reshape(len(x), -1, *x.shape[3:])
            return (x[0] if rows is None else x[0][rows]).reshape(-1, *x.shape[3:])

        def step(carry: tuple[Fit, Array], rows: Array | None) -> tuple[tuple[Fit, Array], Metrics]:
            fit, stopped = carry
            minibatch = jax.tree.map(functools.partial(taken, rows), groups)
            slope = functools.partial(jax.grad(loss, has_aux=True), fit.params)
            gradient, metrics = (
                slope(minibatch)
                if self.sequences
                else mean_by_blocks(slope, minibatch, self.group_size)
            )
            moved = fit.descended(optimizer, gradient)
            if stop is not None:
                stopped |= stop(metrics)
                moved = jax.tree.map(lambda old, new: jnp.where(stopped, old, new), fit, moved)
            return (moved, stopped), metrics

        length = self.epochs * self.minibatches
        (fit, _), metrics = jax.lax.scan(step, (fit, jnp.bool(False)), order, length)
        return fit, jax.tree.map(jnp.mean, metrics)
