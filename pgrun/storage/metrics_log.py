"""metrics.csv, and the same rows as TensorBoard events."""

import codecs
import contextlib
import csv
import io
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pgrun.core.imports import import_deferring
from pgrun.storage.files import check_readable, csv_bytes, write_atomically
from pgrun.storage.folder import METRICS, Notes, RunFolder

EVENTS = "events.out.tfevents.pgrun"
SET_ASIDE = "metrics.damaged.csv"
DISCOUNTED_RETURN = "return_greedy_discounted"
"""Evaluations log it if the objective is discounted, and it is then the learning curve.

The undiscounted `episode_return` can fall as such a policy improves.
"""
_COUNTS = ("iteration", "env_steps")
Row = dict[str, float]


def _events(rows: list[Row]) -> bytes:
    # It would import the clients of two cloud stores, if they are installed.
    import_deferring("tensorboardX", "boto3", "google.cloud", "google.cloud.storage")
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import RecordWriter

    # The writer's own constructor would truncate the file, which a resumed run must append to.
    writer: Any = RecordWriter.__new__(RecordWriter)
    writer._writer = buffer = io.BytesIO()
    for row in rows:
        event = Event(wall_time=time.time(), step=int(row["env_steps"] or row["iteration"]))
        for name, value in row.items():
            if name not in _COUNTS and not math.isnan(value):
                event.summary.value.add(tag=name, simple_value=value)
        writer.write(event.SerializeToString())
    return buffer.getvalue()


def _cell(value: float) -> str:
    return str(value) if isinstance(value, int) else "" if math.isnan(value) else f"{value:.7g}"


def _lines(rows: list[Row], columns: list[str]) -> bytes:
    lines = (",".join(_cell(row.get(name, math.nan)) for name in columns) for row in rows)
    return "".join(f"{line}\n" for line in lines).encode()


def _header(columns: list[str]) -> bytes:
    return csv_bytes([columns]) if columns else b""


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _readable_rows(content: bytes, columns: list[str]) -> list[Row]:
    """The rows that have all their cells, however a spreadsheet saved them."""
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if wide else "utf-8-sig", "replace")
    separator = next((char for char in text if char in ",;\t|"), ",")
    titles = next(csv.reader(io.StringIO(_header(columns).decode())), [])
    rows = []
    with contextlib.suppress(csv.Error):
        for cells in csv.DictReader(io.StringIO(text, newline=None), delimiter=separator):
            if None in cells or None in cells.values():
                continue
            with contextlib.suppress(ValueError, OverflowError):
                row: Row = {
                    name: float(cells.get(title, "").replace(",", ".") or "nan")
                    for name, title in zip(columns, titles, strict=True)
                }
                rows.append(row | {name: int(row.get(name, math.nan)) for name in _COUNTS})
    return rows


def _salvage_rows(content: bytes, notes: Notes) -> tuple[bytes, str | None]:
    """For a checkpoint of format 1, which has only the file's size: its rows, and what is gone."""
    columns, last = notes["log"]["columns"], notes["iterations"]
    size = notes["log"]["bytes"][0] - len(_header(columns))

    def rows_of(part: bytes) -> list[Row]:
        found = {row["iteration"]: row for row in _readable_rows(part, columns)}
        return [found[iteration] for iteration in sorted(found) if iteration <= last]

    if len(body := _lines(rows_of(content), columns)) == size:
        return body, None
    # A last line with no end may have been cut inside a number.
    rows = rows_of(content[: max(map(content.rfind, b"\r\n")) + 1])
    gone = f"all its rows up to iteration {last} are gone"
    if rows:
        gone = (
            f"of its rows up to iteration {last}, {len(rows)} are left, from iteration "
            f"{rows[0]['iteration']} to {rows[-1]['iteration']}, and any others are gone"
        )
    return _lines(rows, columns), gone


class MetricsLog:
    """A checkpoint holds `mark` and `body`, from which a resumed run restores both files."""

    def __init__(self, folder: RunFolder) -> None:
        self._csv, self._events = folder.file(METRICS), folder.file(EVENTS)
        self._set_aside = folder.file(SET_ASIDE)
        self._columns: list[str] = []
        self.body = b""
        """metrics.csv without its header."""

    @property
    def mark(self) -> Notes:
        return {"columns": self._columns, "bytes": [len(self._content), _size(self._events)]}

    @property
    def _content(self) -> bytes:
        return _header(self._columns) + self.body

    def restore(self, notes: Notes, say: Callable[[str], None]) -> None:
        """Put both files as they were at the checkpoint with these notes, or at the start."""
        mark = notes.get("log", {"columns": [], "bytes": [0, 0]})
        found = check_readable(self._csv, 2**40).read_bytes() if self._csv.exists() else b""
        self._columns, self.body, gone = mark["columns"], notes.get("rows", b""), None
        if self._columns and "rows" not in notes:
            self.body, gone = _salvage_rows(found, notes)
        changed = not found.startswith(self._content)
        if changed and found:
            write_atomically(self._set_aside, found)
        if gone:
            say(f"{self._csv} was changed or deleted, and the checkpoint has no copy: {gone}.")
        elif changed:
            say(f"{self._csv} was changed or deleted, and has been rebuilt.")
        if found != self._content:
            write_atomically(self._csv, self._content)
        if _size(self._events) < mark["bytes"][1]:
            write_atomically(self._events, _events(_readable_rows(self._content, self._columns)))
        elif _size(self._events) > mark["bytes"][1]:
            with self._events.open("ab") as file:
                file.truncate(mark["bytes"][1])

    def append(self, rows: list[Row]) -> None:
        """A new column is empty in the rows before it."""
        if not rows:
            return
        columns = list(dict.fromkeys([*self._columns, *(name for row in rows for name in row)]))
        added, lines = len(columns) - len(self._columns), _lines(rows, columns)
        if added or _size(self._csv) != len(_header(columns)) + len(self.body):
            self._columns, self.body = columns, self.body.replace(b"\n", b"," * added + b"\n")
            write_atomically(self._csv, self._content)
        self.body += lines
        for path, content in ((self._csv, lines), (self._events, _events(rows))):
            with path.open("ab") as file:
                file.write(content)
