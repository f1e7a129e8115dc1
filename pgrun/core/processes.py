"""Worker processes, each with a connection to its parent.

loky starts a fresh interpreter on any platform: a fork of a process with JAX's threads can
deadlock, and `multiprocessing`'s spawn would run the user's main script again.
"""

import contextlib
import ctypes
import importlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait

DISCONNECT_ERRORS = (EOFError, ConnectionError)
"""What a connection raises once the process at its other end has died."""
_SAFE_PATH = "PYTHONSAFEPATH"
_PR_SET_PDEATHSIG = 1
_environment_lock = threading.Lock()


def can_start_workers() -> bool:
    """Return False in a daemonic process, such as one of `multiprocessing.Pool`."""
    return not multiprocessing.current_process().daemon


def _exit_with_parent(parent_sentinel: Connection) -> None:
    """End this process when its parent dies, even if its main thread is blocked."""

    def wait_and_exit() -> None:
        wait([parent_sentinel])
        os._exit(1)

    threading.Thread(target=wait_and_exit, daemon=True).start()
    if sys.platform == "linux":  # That thread cannot run while native code holds the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _restore_safe_path(value: str | None) -> None:
    del os.environ[_SAFE_PATH]
    os.environ.update({_SAFE_PATH: value} if value else {})


def _run_worker(
    module: str, parent: Connection, parent_sentinel: Connection, safe_path: str | None
) -> None:
    # A terminal signals the whole process group, and the parent needs its workers to checkpoint.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    _exit_with_parent(parent_sentinel)
    _restore_safe_path(safe_path)
    with contextlib.suppress(*DISCONNECT_ERRORS):
        importlib.import_module(module).serve(parent)


@contextlib.contextmanager
def start_worker(module: str) -> Iterator[Connection]:
    """Yield a connection to a process that runs `serve(connection)` of `module`, then kill it."""
    from loky.backend import get_context

    connection, worker_connection = multiprocessing.Pipe()
    sentinel, sentinel_writer = multiprocessing.Pipe(duplex=False)
    with connection, sentinel_writer:
        with worker_connection, sentinel, _environment_lock:
            safe_path = os.environ.get(_SAFE_PATH)
            arguments = module, worker_connection, sentinel, safe_path
            process = get_context("loky").Process(target=_run_worker, args=arguments)
            # Otherwise loky's interpreters import a user's `queue.py` from the working directory.
            os.environ[_SAFE_PATH] = "1"
            try:
                process.start()
            finally:
                _restore_safe_path(safe_path)
        try:
            yield connection
        finally:
            # loky's process has no `kill`, and its `terminate` sends the SIGTERM that is ignored.
            with contextlib.suppress(ProcessLookupError):
                if process.is_alive():
                    os.kill(process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            process.join()
