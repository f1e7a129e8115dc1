"""A compiled program as bytes, which any thread's client, or a later process, can load.

This is `jax.experimental.serialize_executable`, taught about callbacks to the host. A program is
cached by its text. One that is all pgrun's own code is also found by its signature, untraced.
"""

import contextlib
import hashlib
import io
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Device
from jax.experimental.serialize_executable import _JaxPjrtPickler, _JaxPjrtUnpickler
from jax.stages import Compiled, Lowered
from jaxlib.xla_client import CompileOptions

from pgrun.xla import cache, machine
from pgrun.xla.options import allow_backend_options, cpu_options, without_jax_cache
from pgrun.xla.settings import get_compiler_options

# Read on import, so that it describes the code that is running and not a later edit.
_SOURCE = machine.source_sha256(), machine.library_stamp()


class _Pickler(_JaxPjrtPickler):
    callbacks: list[object]

    def persistent_id(self, obj: object) -> object:
        index = next((i for i, callback in enumerate(self.callbacks) if obj is callback), None)
        return super().persistent_id(obj) if index is None else ("callback", index)


class _Unpickler(_JaxPjrtUnpickler):
    callbacks: list[object]

    def persistent_load(self, pid: tuple[str, Any]) -> object:
        if pid[0] == "exec" and self.callbacks:
            devices = self.execution_devices
            return self.backend.deserialize_executable(pid[1], devices, None, self.callbacks)
        return self.callbacks[pid[1]] if pid[0] == "callback" else super().persistent_load(pid)


class _Trace(NamedTuple):
    """What a load needs besides the machine code, which the cache holds under `key`."""

    key: str
    callbacks: list[object]
    arguments: Any
    results: Any


class Portable(NamedTuple):
    program: bytes
    trace: _Trace

    def loaded(self, devices: list[Device]) -> Compiled:
        reader = _Unpickler(io.BytesIO(self.program), devices[0].client, devices)
        reader.callbacks = self.trace.callbacks
        executable = reader.load().load()
        return Compiled(executable, [], self.trace.arguments, self.trace.results)


def _key(devices: list[Device], *description: object) -> str:
    setting = (
        get_compiler_options(),
        # XLA parses XLA_FLAGS once, so the variable may no longer hold the flags in effect.
        CompileOptions().SerializeAsString(),
        [device.device_kind for device in devices],
        devices[0].client.platform_version,
        machine.versions(),
        machine.processor(),
    )
    return hashlib.sha256(repr((description, setting)).encode()).hexdigest()


def _from_text(lowered: Any, devices: list[Device], afresh: bool) -> Portable:
    internals = lowered._lowering.compile_args
    # The text leaves out unused arguments, but the executable lists them.
    inputs = jax.tree.leaves(lowered.in_avals), sorted(internals["kept_var_idx"])
    options = cpu_options(leaf.shape for leaf in inputs[0]) if devices[0].platform == "cpu" else {}
    key = _key(devices, lowered.as_text(), inputs, options)
    callbacks = list(internals["host_callbacks"])
    trace = _Trace(key, callbacks, lowered.args_info, lowered.out_tree)
    if not afresh and (program := cache.load(key)):
        return Portable(program, trace)
    allow_backend_options()
    writer = _Pickler(buffer := io.BytesIO())
    writer.callbacks = callbacks
    with without_jax_cache():
        writer.dump(lowered.compile(options)._executable._unloaded_executable)
    cache.store(key, buffer.getvalue())
    return Portable(buffer.getvalue(), trace)


def compiled(
    lower: Callable[[], Lowered], devices: list[Device], signature: str | None, afresh: bool
) -> Portable:
    """Give a `signature` only if it, pgrun's source and its libraries' determine the program."""
    if signature is None:
        return _from_text(lower(), devices, afresh)
    key = _key(devices, signature, _SOURCE, jax.config.values)
    with contextlib.suppress(Exception):
        if not afresh and (saved := cache.load(key)):
            trace = pickle.loads(saved)
            if program := cache.load(trace.key):
                return Portable(program, trace)
    import cloudpickle

    portable = _from_text(lower(), devices, afresh)
    # JAX wraps each callback in a closure, which `pickle` cannot write.
    cache.store(key, cloudpickle.dumps(portable.trace))
    return portable
