"""One chunk of training on two cores: two threads make the same call, and swap their halves."""

import concurrent.futures
import functools
import queue
import threading
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax import Array

from pgrun.kernels.callback import on_host
from pgrun.kernels.choice import chosen, using
from pgrun.kernels.cores import Cores
from pgrun.xla import devices

T = TypeVar("T")
_inboxes: dict[int, list[queue.SimpleQueue[np.ndarray | None]]] = {}


def _swap(pair: np.ndarray, index: np.ndarray, mine: np.ndarray, both: np.ndarray) -> None:
    inboxes, core = _inboxes[int(pair)], int(index)
    inboxes[1 - core].put(mine[core].copy())
    both[core], theirs = mine[core], inboxes[core].get()
    if theirs is None:
        raise RuntimeError("The other core has failed.")
    both[1 - core] = theirs


class LinkedCores(Cores):
    pair: Array | float

    def exchange(self, results: Array) -> Array:
        shapes = (jax.ShapeDtypeStruct(results.shape, results.dtype),)
        call = lambda: on_host(_swap, shapes, self.pair, self.first, results)[0]
        return jax.lax.cond(self.first == self.last, call, lambda: results)


ALONE = devices.as_arrays(LinkedCores(first=0, last=1, pair=0))
"""Both halves on this core, by the very program that two cores would run."""


@functools.cache
def _helper(pair: int) -> concurrent.futures.ThreadPoolExecutor:
    """Kept, with the programs that it has loaded."""
    return concurrent.futures.ThreadPoolExecutor(1)


def launch_on_two_cores(function: Callable[..., T], *calls: tuple[object, ...]) -> tuple[T, T]:
    """`function(*arguments, cores)` on each core, with equal arguments and so equal results."""
    pair = threading.get_native_id()
    inboxes = _inboxes[pair] = [queue.SimpleQueue(), queue.SimpleQueue()]

    @using("tuned")
    def half(core: int) -> T:
        cores = devices.as_arrays(LinkedCores(first=core, last=core, pair=pair))
        try:
            return devices.launch(function, *calls[core], cores)
        finally:
            inboxes[1 - core].put(None)

    load = using("tuned")(lambda: devices.executable(function, (*calls[0], ALONE)))
    with devices.counted_as_compiling():
        loading = _helper(pair).submit(load)
        load()
        loading.result()
    second = _helper(pair).submit(half, 1)
    try:
        return half(0), second.result()
    finally:
        concurrent.futures.wait([second])


def map_on_two_cores(function: Callable[[int], T], first: int, second: int) -> list[T]:
    """`function` of each, at once."""
    other = _helper(threading.get_native_id()).submit(using(chosen())(function), second)
    try:
        return [function(first), other.result()]
    finally:
        concurrent.futures.wait([other])
