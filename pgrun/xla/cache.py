"""Compiled programs on disk, by the hash of their text.

JAX's own cache writes in place and never repairs a truncated entry. Here an entry appears whole
or not at all, a damaged one is compiled again, and an unwritable cache only costs time.
"""

import contextlib
import hashlib
import os
from pathlib import Path

import platformdirs

from pgrun.storage.files import write_atomically

MAX_BYTES = 512 * 2**20
_DIGEST_BYTES = 32


def _directory() -> Path:
    return Path(os.environ.get("PGRUN_CACHE") or platformdirs.user_cache_dir("pgrun")) / "compiled"


def load(key: str) -> bytes | None:
    with contextlib.suppress(OSError):
        entry = (_directory() / key).read_bytes()
        if hashlib.sha256(entry[_DIGEST_BYTES:]).digest() == entry[:_DIGEST_BYTES]:
            os.utime(_directory() / key)
            return entry[_DIGEST_BYTES:]
    return None


def store(key: str, program: bytes) -> None:
    with contextlib.suppress(OSError):
        _directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(_directory() / key, hashlib.sha256(program).digest() + program)
        kept = 0
        for entry in sorted(os.scandir(_directory()), key=lambda e: -e.stat().st_mtime):
            kept += entry.stat().st_size
            if kept > MAX_BYTES:
                os.unlink(entry)
