"""One run to a folder, and one writer at a time."""

import contextlib
import errno
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pgrun.core.errors import BadInput, RunFailed

if TYPE_CHECKING:
    import filelock

_CLAIM, _OWNER = ".lock", ".owner"
_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 3500
"""Linux allows 4,096, and a run's own files need the rest."""


def check_length(folder: Path) -> None:
    whole = folder.expanduser().absolute()
    names = [("name", part, _MAX_NAME_BYTES) for part in whole.parts]
    for what, text, limit in (*names, ("path", str(whole), _MAX_PATH_BYTES)):
        if len(os.fsencode(text)) > limit:
            raise BadInput(f"The folder {what} {text[:60]}… is longer than {limit:,} bytes.")


def claim(wanted: Path, exactly: bool) -> Path:
    """A folder that nothing else has: `wanted`, or else, if that may vary, a numbered sibling."""
    check_length(wanted)
    for attempt in itertools.count(1):
        path = wanted.with_name(f"{wanted.name}-{attempt}") if attempt > 1 else wanted
        with contextlib.suppress(FileExistsError):
            path.mkdir(parents=True, exist_ok=True)
            if not any(path.iterdir()):
                (path / _CLAIM).touch(exist_ok=False)
                return path
        if exactly or not wanted.parent.is_dir():
            break
    raise BadInput(
        f"{wanted} is already in use, and pgrun never overwrites. Choose another folder, or "
        "finish what is there with `pgrun resume`."
    )


def _acquire_lock(path: Path) -> "filelock.BaseFileLock":
    """Lock the directory `path` with flock, which the operating system releases on exit.

    Network and cluster file systems may lack flock. There a file names the holder, and is taken
    over if that process on this host is dead.
    """
    import filelock

    message = f"Another process is writing to {path}."
    try:
        # filelock's own fallback covers only ENOSYS, and would take `claim`'s file for a holder.
        return filelock.FileLock(path / _CLAIM, fallback_to_soft=False).acquire(timeout=0).lock
    except filelock.Timeout as error:
        raise RunFailed(message) from error
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
    try:
        # Taking over from a dead holder needs a second attempt.
        return filelock.SoftFileLock(path / _OWNER).acquire(timeout=0.5).lock
    except filelock.Timeout as error:
        hint = f"If it has died on another host, delete {path / _OWNER}."
        raise RunFailed(f"{message} {hint}") from error


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the write lock of the directory `path`, or raise `RunFailed`."""
    lock = _acquire_lock(path)
    try:
        yield
    finally:
        lock.release()
