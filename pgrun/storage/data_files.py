"""Which files are a user's data, and their hashes."""

import functools
import hashlib
import os
import re
import sys
import sysconfig
import time
from pathlib import Path

_CREDENTIAL_NAME = re.compile(
    r"secret(?![a-z])|credential|passw(or)?d|(api|access|private)[\W_]?key|service[\W_]?account"
    r"|(^|[\W_])(token|auth|cookies)(\.\w+)?$|secrets|^id_(rsa|dsa|ecdsa|ed25519)"
    r"|[._](key|pem|pfx|p12)$|\.env$"
    r"|^\.(env|netrc|pgpass|pypirc|npmrc)|^(kaggle\.json|keys?\.\w+|kubeconfig)$",
    re.IGNORECASE,
)
_SYSTEM_DIRECTORIES = (
    *("/proc", "/sys", "/etc", "/run/secrets", "/var/run", "/usr/share", "/usr/lib"),
    *("/System", "/Library", os.path.join(sys.prefix, "share")),
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
)
_LIBRARY_DIRECTORY_NAMES = {"site-packages", "dist-packages", "__pycache__"}
_TIMESTAMP_RESOLUTION_NS = 2 * 10**9


def is_credential(name: str) -> bool:
    """Return whether the `name` of a file or an environment variable suggests a secret."""
    return bool(_CREDENTIAL_NAME.search(name))


def is_data_path(path: str, code_directory: str) -> bool:
    """Return False if `path` is a credential, or belongs to a library, a cache or the system."""
    parts = Path(path).parts
    if is_credential(os.path.basename(path)) or _LIBRARY_DIRECTORY_NAMES.intersection(parts):
        return False
    if Path(path).is_relative_to(code_directory):
        return True
    relative_parts = (part for part in parts if part not in Path(code_directory).parts)
    return not (
        any(part.startswith(".") or is_credential(part) for part in relative_parts)
        or any(map(Path(path).is_relative_to, _SYSTEM_DIRECTORIES))
    )


def get_change_time(path: str | Path) -> int:
    """Return the time in nanoseconds at which `path` was last written, created or renamed."""
    status = os.stat(path)
    return max(status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(2**16)
def _hash_version(path: str, *_version: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_file(path: str | Path) -> str | None:
    """Return the SHA-256 of the file at `path`, or None if there is no regular file."""
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    # A second write within the timestamp's resolution would leave the status unchanged.
    if abs(time.time_ns() - status.st_ctime_ns) < _TIMESTAMP_RESOLUTION_NS:
        return _hash_version.__wrapped__(str(path))
    version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return _hash_version(os.path.abspath(path), *version)


def hash_text(*values: object) -> str:
    """Return the SHA-256 of the `repr` of `values`."""
    return hashlib.sha256(repr(values).encode()).hexdigest()
