"""Two independent jobs, on a core each or one after the other, with the same bits either way."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgrun.core.node import Node
from pgrun.kernels.choice import twin_of

A = TypeVar("A")
B = TypeVar("B")
Axes = tuple[int, ...]


class Cores(Node):
    """This core does the jobs numbered `first` to `last`; by default, both."""

    first: Array | float = 0
    last: Array | float = 1

    def exchange(self, results: Array) -> Array:
        """Fill in the row of the job that another core did."""
        return results

    @contextlib.contextmanager
    def assigned(self) -> Iterator[None]:
        """For all that is traced meanwhile."""
        token = _cores.set(self)
        try:
            yield
        finally:
            _cores.reset(token)


_cores: contextvars.ContextVar[Cores | None] = contextvars.ContextVar("cores", default=None)


def _run(job: Callable[[Array], Array], length: int) -> Array:
    """The loop's body is compiled apart from what surrounds it, and no sum crosses the cores.

    So where a job runs cannot change a result.
    """
    cores, run = _cores.get() or Cores(), lambda index, results: results.at[index].set(job(index))
    return cores.exchange(
        jax.lax.fori_loop(cores.first, cores.last + 1, run, jnp.zeros((2, length)))
    )


@twin_of(lambda first, second: (first(), second()))
def side_by_side(first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
    """`first(), second()`, each of which gives a pytree of arrays."""
    jobs = [jax.jit(first), jax.jit(second)]
    shapes = [job.eval_shape() for job in jobs]
    length = max(map(_size, shapes))
    branches = [lambda job=job: _pack(job(), length) for job in jobs]
    packed = _run(lambda index: jax.lax.switch(index, branches), length)
    return _unpack(packed[0], shapes[0]), _unpack(packed[1], shapes[1])


@twin_of(lambda function, arguments, *_, **__: function(*arguments))
def across_environments(
    function: Callable[..., A],
    arguments: tuple[object, ...],
    axes: tuple[Axes, Axes],
    shape: tuple[int, ...],
    group_size: int = 1,
    in_order: bool = True,
) -> A:
    """`function(*arguments)`, which treats each run of `group_size` environments apart.

    `axes` say where the environments lie in each argument and in each result, and `shape` is
    [step, environment]. Large work is done in halves. If the steps are taken `in_order`, each must
    be large too.
    """
    steps, count = shape
    if (in_order and count < 64) or steps * count < 4096 or count % (2 * group_size):
        return function(*arguments)

    @jax.jit
    def job(index: Array) -> A:
        def half(x: Array, axis: int) -> Array:
            return jax.lax.dynamic_slice_in_dim(x, index * (size := x.shape[axis] // 2), size, axis)

        return function(*_along(half, axes[0], arguments))

    shapes = job.eval_shape(jnp.int32(0))
    packed = _run(lambda index: _pack(job(index), _size(shapes)), _size(shapes))
    joined = lambda first, second, axis: jnp.concatenate([first, second], axis)
    return _along(joined, axes[1], _unpack(packed[0], shapes), _unpack(packed[1], shapes))


def _along(function: Callable[..., Array], axes: Axes, *trees: object) -> Any:
    each = lambda axis, *parts: jax.tree.map(lambda *leaves: function(*leaves, axis), *parts)
    return jax.tree.map(each, axes, *trees)


def _in_fours(x: Array | jax.ShapeDtypeStruct) -> bool:
    return x.dtype == jnp.uint8


def _words(x: jax.ShapeDtypeStruct) -> int:
    return -(-x.size // 4) if _in_fours(x) else x.size


def _size(shapes: object) -> int:
    return sum(map(_words, jax.tree.leaves(shapes)))


def _pack(tree: object, length: int) -> Array:
    """A float32 holds four bytes of an image, any other narrower value, or the bits of the rest."""

    def word(x: Array) -> Array:
        if _in_fours(x):
            x = jnp.pad(x.ravel(), (0, -x.size % 4)).reshape(-1, 4)
        elif x.dtype.itemsize < 4:
            return x.astype(jnp.float32)
        return jax.lax.bitcast_convert_type(x, jnp.float32)

    words = [word(x).ravel() for x in jax.tree.leaves(tree)]
    return jnp.concatenate([*words, jnp.zeros(length - sum(map(len, words)))])


def _unpack(words: Array, shapes: A) -> A:
    def leaf(part: Array, like: jax.ShapeDtypeStruct) -> Array:
        narrow = like.dtype.itemsize < 4 and not _in_fours(like)
        x = part.astype(like.dtype) if narrow else jax.lax.bitcast_convert_type(part, like.dtype)
        return x.ravel()[: like.size].reshape(like.shape)

    leaves, structure = jax.tree.flatten(shapes)
    parts = jnp.split(words, np.cumsum(list(map(_words, leaves))))
    return jax.tree.unflatten(structure, list(map(leaf, parts, leaves)))
