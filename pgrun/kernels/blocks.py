"""Means over many rows, taken in blocks that fit in a core's cache."""

from collections.abc import Callable
from typing import TypeVar

import jax

from pgrun.kernels.choice import twin_of

T = TypeVar("T")
Rows = TypeVar("Rows")
_CACHED_ROWS = 2048
"""The activations of about this many rows fit in a core's cache."""
_CACHED_PIXELS, _FEWEST_IMAGES = 2**16, 32
"""The same for images in bytes, whose patches and feature maps are far larger."""


def _block_size(rows: object, group_size: int = 1) -> int:
    count, most = _count(rows), _CACHED_ROWS
    if pixels := sum(x.size for x in jax.tree.leaves(rows) if x.dtype == "uint8"):
        most = min(most, max(_CACHED_PIXELS * count // pixels, _FEWEST_IMAGES))
    if count <= 2 * most:
        return count
    sizes = range(most, most // 8, -1)
    return next((n for n in sizes if count % n == 0 == n % group_size), count)


def _count(rows: object) -> int:
    return len(jax.tree.leaves(rows)[0])


@twin_of(lambda mean, rows, group_size=1: mean(rows))
def mean_by_blocks(mean: Callable[[Rows], T], rows: Rows, group_size: int = 1) -> T:
    """`mean(rows)` for a pytree of rows, in equal blocks that keep runs of `group_size` whole."""
    count = _count(rows)
    size = _block_size(rows, group_size)
    if size == count:
        return mean(rows)

    def add(total: T, block: Rows) -> tuple[T, None]:
        return jax.tree.map(lambda x, y: x + y * (size / count), total, traced(block)), None

    traced = jax.jit(mean)
    blocks = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), rows)
    shapes = traced.eval_shape(jax.tree.map(lambda x: x[0], blocks))
    return jax.lax.scan(add, jax.tree.map(jax.numpy.zeros_like, shapes), blocks)[0]


@twin_of(lambda prepare, rows: prepare(rows))
def operator_by_blocks(prepare: Callable[[Rows], Callable[[T], T]], rows: Rows) -> Callable[[T], T]:
    """`prepare(rows)`, a map that is a mean over the rows and will be applied many times.

    Preparing each block anew costs less than fetching a large batch's preparation from memory.
    """
    if _block_size(rows) == _count(rows):
        return prepare(rows)
    return lambda x: mean_by_blocks(lambda block: prepare(block)(x), rows)
