"""Loads a program on a CPU client of the thread's own: the tuned way to compile.

The size of XLA's thread pool changes the order of some sums, and handing small kernels between its
threads wastes time. So each thread has a client with a pool of one, and the bits are the same in
any process on any number of cores.
"""

import collections
import os
import threading
from collections.abc import Callable, Hashable
from typing import Any

from jax import Device
from jax.stages import Compiled, Lowered
from jaxlib import xla_client

from pgrun.xla import executables

_creating = threading.Lock()
_compiling: dict[Hashable, threading.Lock] = collections.defaultdict(threading.Lock)
_thread = threading.local()
_serialised: dict[Hashable, executables.Portable] = {}


def own_devices() -> list[Device]:
    if not hasattr(_thread, "devices"):
        with _creating:
            before = os.environ.get("PJRT_NPROC")
            os.environ["PJRT_NPROC"] = "1"
            client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
            del os.environ["PJRT_NPROC"]
            os.environ.update({} if before is None else {"PJRT_NPROC": before})
        _thread.devices = client.devices()
    return _thread.devices


def load(
    key: Hashable, lower: Callable[[], Lowered], devices: list[Device], signature: str | None
) -> Compiled:
    """Compiled once for all threads, and loaded by each."""
    with _compiling[key]:
        if key not in _serialised:
            _serialised[key] = executables.compiled(lower, devices, signature, afresh=False)
    try:
        return _serialised[key].loaded(devices)
    except Exception:
        # An entry of the cache that does not load, for whatever reason, counts as absent.
        _serialised[key] = executables.compiled(lower, devices, signature, afresh=True)
        return _serialised[key].loaded(devices)
