"""Compiles pure functions once, and runs them on pytrees. Only public JAX is used here."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pgrun.core.errors import RunFailed
from pgrun.kernels.choice import chosen, on_cpu, twin_of
from pgrun.xla import machine
from pgrun.xla.settings import enable_optimizations, pin_options

T = TypeVar("T")
Shapes = tuple[Any, tuple[tuple[tuple[int, ...], np.dtype], ...]]
_MAX_LOADED = 8
"""For each thread. Every kernel of a program maps memory, and Linux allows 65,530 maps in all."""
_VERSIONED = ("builtins", *machine.PACKAGES)
_NARROWED = {"f": np.float32, "i": np.int32}


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.executables: dict[Hashable, jax.stages.Compiled] = {}
        self.compile_seconds = 0.0


_thread = _ThreadState()


def device_name(on_host: bool = False) -> str:
    """Return the name of the default device, or of the CPU for a job that runs `on_host`."""
    is_cpu = on_host or on_cpu()
    return f"cpu: {machine.processor()['name']}" if is_cpu else jax.devices()[0].device_kind


def compile_seconds() -> float:
    """All the time that this thread has spent tracing, compiling and loading."""
    return _thread.compile_seconds


@contextlib.contextmanager
def counted_as_compiling() -> Iterator[None]:
    zero = time.perf_counter() - _thread.compile_seconds
    yield
    _thread.compile_seconds = time.perf_counter() - zero


def as_arrays(tree: T) -> T:
    """Every leaf as a 32-bit NumPy array, so that `1` and `1.5` have one compiled form."""

    def narrowed(leaf: object) -> np.ndarray:
        array = np.asarray(leaf)
        return array.astype(_NARROWED.get(array.dtype.kind, array.dtype), copy=False)

    return jax.tree.map(narrowed, tree)


def shape_key(tree: object) -> Shapes:
    """Equal for two pytrees of arrays exactly when one compiled program serves both."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)


class _Call(NamedTuple):
    function: Callable[..., object]
    shapes: Shapes
    batched: bool

    @property
    def arguments(self) -> tuple[object, ...]:
        return self.shapes[0].unflatten(jax.ShapeDtypeStruct(*leaf) for leaf in self.shapes[1])

    def _any_part(self, test: Callable[[object], bool]) -> bool:
        return any(map(test, jax.tree.leaves(self.arguments, is_leaf=test)))

    @property
    def devices(self) -> list[jax.Device]:
        on_host = self._any_part(lambda part: getattr(part, "on_host", False))
        devices = jax.local_devices(backend="cpu" if on_host else None)
        return devices if self.batched else devices[:1]

    @property
    def signature(self) -> str | None:
        """None if a user's code may take part, which only tracing can tell apart."""
        foreign = lambda part: type(part).__module__.partition(".")[0] not in _VERSIONED
        given = lambda part: foreign(part) or getattr(part, "has_user_code", False)
        if not machine.own_process or self._any_part(given):
            return None
        return repr((self.function.__module__, self.function.__qualname__, on_cpu(), *self[1:]))

    def lowered(self, devices: list[jax.Device]) -> jax.stages.Lowered:
        mesh, spec = Mesh(np.array(devices), ("runs",)), PartitionSpec(*["runs"] * self.batched)
        function, sharding = self.function, NamedSharding(mesh, spec)
        if self.batched:
            mapped = jax.vmap(function)
            function = jax.shard_map(
                mapped, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False
            )
        # JAX keeps a function's executables for as long as the function lives, so it gets a copy.
        copy = jax.jit(lambda *x: function(*x), in_shardings=sharding, out_shardings=sharding)
        return copy.lower(*self.arguments)


@twin_of(functools.lru_cache(_MAX_LOADED)(lambda call: call.lowered(call.devices).compile()))
def _load(call: _Call) -> jax.stages.Compiled:
    try:
        from pgrun.xla import clients
    except (ImportError, AttributeError) as error:
        raise RunFailed(
            f"This JAX lacks what kernels=tuned needs ({error}). Use kernels=plain."
        ) from error
    devices = call.devices
    if devices[0].platform == "cpu" and not call.batched:
        devices = clients.own_devices()
    return clients.load(call, lambda: call.lowered(devices), devices, call.signature)


def executable(
    function: Callable[..., object], arrays: object, batched: bool = False
) -> jax.stages.Compiled:
    """For arguments of these shapes. The most recently used ones stay loaded."""
    call, loaded = _Call(function, shape_key(arrays), batched), _thread.executables
    key = call, chosen()
    if key not in loaded:
        with counted_as_compiling(), pin_options(), enable_optimizations():
            loaded[key] = _load(call)
    loaded[key] = loaded.pop(key)
    if len(loaded) > _MAX_LOADED:
        del loaded[next(iter(loaded))]
    return loaded[key]


def launch(function: Callable[..., T], *arrays: object, batched: bool = False) -> T:
    """The results stay on the device, and this thread may pass them back in."""
    with pin_options():
        return jax.block_until_ready(executable(function, arrays, batched)(*arrays))


def call(function: Callable[..., T], *arguments: object) -> T:
    """From NumPy to NumPy."""
    return as_arrays(launch(function, *as_arrays(arguments)))
