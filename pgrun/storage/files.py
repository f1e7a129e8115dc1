"""Files: bounded reads, and writes that a kill or a full disk cannot tear."""

import contextlib
import csv
import fnmatch
import io
import json
import math
import os
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path

from pgrun.core.errors import BadInput

MAX_FILE_BYTES = 256 * 2**20


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name[:40]}.{os.getpid()}.{threading.get_ident()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def remove_torn_writes(directory: Path) -> None:
    """What a kill left of `write_atomically`. The caller must be the only writer."""
    for parent, _, names in os.walk(directory):
        for name in fnmatch.filter(names, ".*.partial"):
            Path(parent, name).unlink()


def check_readable(path: Path, limit: int = MAX_FILE_BYTES) -> Path:
    if not path.is_file():
        raise BadInput(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    if path.stat().st_size > limit:
        raise BadInput(f"{path} is larger than the limit of {limit // 2**20} MB.")
    return path


def write_json(path: Path, content: Mapping[str, object]) -> None:
    """JSON has no NaN or infinity, so they become null."""

    def plain(value: object) -> object:
        value = value.item() if hasattr(value, "item") else value
        return None if isinstance(value, float) and not math.isfinite(value) else value

    text = json.dumps({key: plain(value) for key, value in content.items()}, indent=2)
    write_atomically(path, f"{text}\n".encode())


def _as_text(cell: object) -> object:
    """Keep a spreadsheet from running a label as a formula."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell


def csv_bytes(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_as_text, row) for row in rows)
    return text.getvalue().encode()
