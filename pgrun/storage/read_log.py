"""The files, directory listings and environment variables that a user's code has read.

A run stores them beside the code's copy, in `inputs/KEY.reads/`: `reads.jsonl` has a header and
then one entry a line, and `root/` has each file's copy under its absolute path. While the originals
are unchanged, the code's `__file__` is the original path, so that it finds a file which it first
opens late in training. Otherwise `__file__` lies under `root/`. A read that `__file__` does not
redirect is checked against its hash.
"""

import contextlib
import dataclasses
import glob
import os
import re
import shutil
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import msgspec

from pgrun.core.errors import BadInput
from pgrun.storage.data_files import get_change_time, hash_file, hash_text, is_data_path
from pgrun.storage.files import MAX_FILE_BYTES, check_readable, write_atomically
from pgrun.storage.own_marks import is_marked, mark_as_own

_LOG_NAME, _COPIES_NAME = "reads.jsonl", "root"
_NOT_CREATED = 2**63 - 1
_lock = threading.RLock()


class Header(msgspec.Struct, frozen=True):
    id: str
    """Equal for runs that were created from one import of the code."""
    code_directory: str
    working_directory: str
    created_ns: int


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Literal["file", "listing", "output", "variable"]
    name: str
    """An absolute path, an absolute glob pattern, or a variable's name."""
    content: str = ""
    """A file's hash, or a variable's value or hash."""
    literal_path: str | None = None
    """The path as the code gave it, if it is known not to depend on `__file__`."""
    matches: tuple[str, ...] = ()
    """A listing's absolute paths. That of a directory ends in a separator."""
    is_late: bool = False
    """Whether it was first read after the run was created, and so may depend on the seed."""


def get_log_directory(source: Path) -> Path:
    """Return where a run stores the reads of the code whose copy is `source`."""
    return Path(f"{os.path.realpath(source.parent)}.reads")


def has_saved_log(source: Path) -> bool:
    return os.path.isfile(get_log_directory(source) / _LOG_NAME)


def _get_copy_path(log_directory: Path, path: str) -> Path:
    drive, rest = os.path.splitdrive(os.path.normpath(path))
    return log_directory / _COPIES_NAME / drive.strip(":\\/") / rest.lstrip("\\/")


@dataclasses.dataclass(eq=False)
class ReadLog:
    header: Header
    entries: dict[str, Entry] = dataclasses.field(default_factory=dict)
    saved_directory: Path | None = None
    """The log directory that it was loaded from."""
    uses_copies: bool = False
    is_planning: bool = False
    """Whether the code is preparing a new run, which may read any file."""
    argument_hashes: dict[str, str | None] = dataclasses.field(default_factory=dict)
    """Files that the config names, which are recorded with their keys."""
    subscribers: dict[Path, int] = dataclasses.field(default_factory=dict)
    """The log directories of the runs in training, each with the bytes copied to it."""

    @classmethod
    def create(cls, code_directory: Path) -> "ReadLog":
        header = Header(uuid.uuid4().hex, str(code_directory.resolve()), os.getcwd(), _NOT_CREATED)
        return cls(header)

    @classmethod
    def load(cls, log_directory: Path) -> "ReadLog":
        path = log_directory / _LOG_NAME
        # A kill can leave the last line incomplete.
        lines = check_readable(path).read_bytes().split(b"\n")[:-1]
        try:
            header = msgspec.json.decode(lines[0], type=Header)
            entries = [msgspec.json.decode(line, type=Entry) for line in lines[1:]]
        except (msgspec.DecodeError, IndexError) as error:
            raise BadInput(f"{path} is damaged: {error}") from error
        return cls(header, {entry.name: entry for entry in entries}, log_directory)

    def merge(self, saved: "ReadLog") -> None:
        """Take the entries that only `saved` has, and its copies if this log has none."""
        with _lock:
            self.entries = saved.entries | self.entries
            self.saved_directory = self.saved_directory or saved.saved_directory

    def _select(self, kind: str) -> list[Entry]:
        return [entry for entry in list(self.entries.values()) if entry.kind == kind]

    def _describe_origin(self) -> str:
        return f"code in {self.header.code_directory}"

    def is_own(self) -> bool:
        """Return whether this user's code made every entry, which a stranger could have forged."""
        return all(map(is_marked, [self._describe_origin(), *map(repr, self.entries.values())]))

    def mark_origin_as_own(self) -> None:
        mark_as_own(self._describe_origin())

    @property
    def file_directory(self) -> Path:
        """The directory of the code's `__file__`."""
        return self._redirect(self.header.code_directory)

    def _redirect(self, path: str) -> Path:
        if self.uses_copies and self.saved_directory:
            return _get_copy_path(self.saved_directory, path)
        return Path(path)

    def _to_original(self, path: str) -> str:
        """Invert `_redirect` for a `path` under the copies, and return any other unchanged."""
        anchor = Path(self.header.code_directory).anchor
        with contextlib.suppress(ValueError):
            return str(anchor / Path(path).relative_to(self._redirect(anchor)))
        return path

    def _list_matches(self, pattern: str) -> tuple[str, ...]:
        """Return the data files and directories that `pattern` matches, by their original paths."""
        matches = []
        for path in map(os.path.abspath, glob.glob(pattern, recursive=True)):
            if is_data_path(original := self._to_original(path), self.header.code_directory):
                matches.append(original + os.sep * os.path.isdir(path))
        return tuple(sorted(matches))

    def _filter_inputs(self, pattern: str, matches: Iterable[str]) -> set[str]:
        """Return the files among `matches`. For a bare `*`, only those of a type that was read."""
        suffixes = {os.path.splitext(entry.name)[1] for entry in self._select("file")}
        outputs = {entry.name for entry in self._select("output")}
        return {
            path
            for path in matches
            if not (path.endswith(os.sep) or path in outputs)
            and (os.path.splitext(path)[1] in suffixes or not pattern.endswith("*"))
        }

    def _find_change(self, entry: Entry, path: str) -> str | None:
        """Return the file in which `path`, a file or a pattern, differs from `entry`, if any."""
        if entry.kind == "file":
            return None if hash_file(path) == entry.content else os.path.abspath(path)
        expected, actual = (
            {os.path.basename(match): match for match in self._filter_inputs(entry.name, matches)}
            for matches in (entry.matches, self._list_matches(path))
        )
        return min(((expected | actual)[n] for n in expected.keys() ^ actual.keys()), default=None)

    def find_changes(self) -> Iterator[tuple[Entry, str]]:
        """Yield each entry that the code would now read differently, and the file that differs."""
        for entry in self._select("file") + self._select("listing"):
            path = entry.literal_path or str(self._redirect(entry.name))
            if changed_path := self._find_change(entry, path):
                yield entry, changed_path

    def _has_copy(self, entry: Entry) -> bool:
        directory = self.saved_directory
        return bool(directory and _get_copy_path(directory, entry.name).is_file())

    def _explain_change(self, entry: Entry, changed_path: str) -> BadInput:
        message = (
            f"The run's code reads {changed_path}, which has been changed, added or removed since "
            "the run was created."
        )
        if entry.literal_path and os.getcwd() != self.header.working_directory:
            message += f" The working directory was {self.header.working_directory}."
        if self.saved_directory and entry.kind == "file" and self._has_copy(entry):
            copy = _get_copy_path(self.saved_directory, entry.name)
            message += f" Restore it from {copy}." * (str(copy) != changed_path)
        return BadInput(message)

    def select_files(self, uses_file_attribute: bool) -> None:
        """Choose between the originals and the copies, or raise `BadInput` if neither will do.

        Only code that `uses_file_attribute` can reach the copies.
        """
        changes = list(self.find_changes())
        for entry, changed_path in () if uses_file_attribute else changes:
            # The working directory may have moved with its data. A module is checked on import.
            relative_path = os.path.relpath(entry.name, self.header.working_directory)
            if self._find_change(entry, relative_path) and not entry.name.endswith(".py"):
                raise self._explain_change(entry, changed_path)
        if changes or not os.path.isdir(self.header.code_directory):
            self.uses_copies = True
            listed = (path for entry in self._select("listing") for path in entry.matches)
            # Directories with no recorded file, which `..` or a listing can still pass through.
            for path in (self.header.code_directory, *(p for p in listed if p.endswith(os.sep))):
                with contextlib.suppress(OSError):
                    self._redirect(path).mkdir(parents=True, exist_ok=True)
            if unresolved := dict(self.find_changes()):
                # Prefer to name an original, which is what the user can restore.
                named = [change for change in changes if change[0] in unresolved] or changes
                raise self._explain_change(*(named or list(unresolved.items()))[0])

    def _add(self, entry: Entry) -> None:
        entry = msgspec.structs.replace(entry, is_late=not self.is_planning)
        self.entries[entry.name] = entry
        mark_as_own(repr(entry))
        for log_directory in self.subscribers:
            self._append(log_directory, [entry])

    def _append(self, log_directory: Path, entries: Iterable[Entry]) -> None:
        """Write `entries` to a subscriber, with copies of their files up to the size limit."""
        lines = []
        for entry in entries:
            lines.append(msgspec.json.encode(entry) + b"\n")
            sources = [Path(entry.name), self._redirect(entry.name)] * (entry.kind == "file")
            if source := next((path for path in sources if hash_file(path) == entry.content), None):
                total_bytes = self.subscribers[log_directory] + source.stat().st_size
                if total_bytes <= MAX_FILE_BYTES:
                    copy = _get_copy_path(log_directory, entry.name)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(source, copy)
                    self.subscribers[log_directory] = total_bytes
        with open(log_directory / _LOG_NAME, "ab") as file:
            file.write(b"".join(lines))

    @contextlib.contextmanager
    def subscribe(self, log_directory: Path) -> Iterator[None]:
        """Add to the saved log in `log_directory` all that the code has read, and goes on to."""
        with _lock:
            saved = ReadLog.load(log_directory)
            copies = [_get_copy_path(log_directory, entry.name) for entry in saved._select("file")]
            self.subscribers[log_directory] = sum(p.stat().st_size for p in copies if p.is_file())
            unsaved = [e for e in self.entries.values() if saved.entries.get(e.name) != e]
            self._append(log_directory, unsaved)
        try:
            yield
        finally:
            with _lock:
                self.subscribers.pop(log_directory, None)

    def save(self, log_directory: Path) -> None:
        """Write the log and its copies for a new run."""
        if self.is_planning or self.header.created_ns == _NOT_CREATED:
            self.header = msgspec.structs.replace(self.header, created_ns=time.time_ns())
        log_directory.mkdir(parents=True, exist_ok=True)
        write_atomically(log_directory / _LOG_NAME, msgspec.json.encode(self.header) + b"\n")
        with self.subscribe(log_directory):
            pass

    def get_fingerprint(self) -> list[tuple[str, str]]:
        """Return the base name and content of all that was read before the run was created."""
        entries = self._select("file") + self._select("variable")
        return sorted({(os.path.basename(e.name), e.content) for e in entries if not e.is_late})

    def get_late_hashes(self) -> dict[str, str]:
        """Return the hashes of the other files, by their paths relative to the code."""
        return {
            e.literal_path or os.path.relpath(e.name, self.header.code_directory): e.content
            for e in self._select("file")
            if e.is_late
        }

    def _resolve(self, path: str) -> tuple[str, str, str | None]:
        """Return `path` as an absolute path, as an original path, and as a `literal_path`."""
        absolute = os.path.abspath(path)
        # Code that changes the directory usually derives the new one from `__file__`.
        is_literal = not os.path.isabs(path) and os.getcwd() == self.header.working_directory
        return absolute, self._to_original(absolute), path if is_literal else None

    def _add_file(self, path: str, literal_path: str | None) -> None:
        """Record the unrecorded file at the absolute `path`, if it predates the run."""
        entry = Entry("file", path, str(hash_file(path)), literal_path)
        if not self.is_planning:
            name = os.path.basename(path)
            if any(
                e.content == entry.content and os.path.basename(e.name) == name
                for e in self._select("file")
            ):
                return
            if self._to_original(path) != path:
                if is_marked(repr(Entry("output", path, is_late=True))):
                    return
                raise BadInput(f"The run's code reads {path}, which the run did not record.")
            moved = os.getcwd() != self.header.working_directory and self.saved_directory
            if moved and Path(path).is_relative_to(os.getcwd()):
                raise BadInput(
                    f"The run's code reads {path}, which the run did not record. Run this command "
                    f"in the run's working directory, {self.header.working_directory}."
                )
            if get_change_time(path) > self.header.created_ns:
                raise self._explain_change(entry, path)
        self._add(entry)

    def _add_listed_files(self) -> None:
        for listing in self._select("listing"):
            for path in sorted(self._filter_inputs(listing.name, listing.matches)):
                if path not in self.entries and not self.uses_copies and os.path.isfile(path):
                    self._add_file(path, listing.literal_path and os.path.relpath(path))

    def observe_read(self, path: str, is_literal: bool = False) -> None:
        """Record or check the file at `path`, which the code is about to read."""
        absolute, original, literal_path = self._resolve(path)
        with _lock:
            entry = self.entries.get(absolute) or self.entries.get(original)
            if entry and entry.kind == "output" and entry.name == absolute:
                return
            if absolute in self.argument_hashes:
                entry = Entry("file", absolute, str(self.argument_hashes[absolute]))
            if entry and entry.kind == "file":
                if changed_path := self._find_change(entry, absolute):
                    raise self._explain_change(entry, changed_path)
            elif os.path.isfile(absolute) and is_data_path(original, self.header.code_directory):
                suffix = os.path.splitext(absolute)[1]
                is_new_type = not any(e.name.endswith(suffix) for e in self._select("file"))
                self._add_file(absolute, path if is_literal else literal_path)
                if is_new_type or not suffix:
                    self._add_listed_files()

    def observe_write(self, path: str) -> None:
        """Record that the file at `path` is the code's output, and so is not an input."""
        absolute, original, _ = self._resolve(path)
        with _lock:
            is_known = absolute in self.entries and self.entries[absolute].kind == "output"
            if not is_known and is_data_path(original, self.header.code_directory):
                self._add(Entry("output", absolute))

    def observe_listing(self, pattern: str) -> None:
        """Record or check the files that the glob `pattern` matches."""
        absolute, original, literal_path = self._resolve(pattern)
        with _lock:
            if (entry := self.entries.get(original)) and entry.kind == "listing":
                if changed_path := self._find_change(entry, absolute):
                    raise self._explain_change(entry, changed_path)
                return
            matches = self._list_matches(absolute)
            if self.argument_hashes.keys() & matches or not glob.has_magic(pattern):
                return
            if original != absolute:
                raise BadInput(f"The run's code lists {original}, which the run did not record.")
            if is_data_path(original, self.header.code_directory):
                self._add(Entry("listing", original, "", literal_path, matches))
                self._add_listed_files()

    def find_changed_variable(self, names: Iterable[str]) -> Entry | None:
        """Return the entry of the first of the variables `names` that now has another value."""
        entries = (self.entries[name] for name in names if name in self.entries)
        return next((e for e in entries if e.content != _describe_variable(e.name)), None)

    def observe_variables(self, names: list[str]) -> None:
        """Record or check the environment variables `names`."""
        with _lock:
            if entry := self.find_changed_variable(names):
                raise BadInput(
                    f"The run's code reads the environment variable {entry.name}, which was "
                    f"{entry.content} and is {_describe_variable(entry.name)}. Restore it. A new "
                    f"run can carry its own value, with +hydra.job.env_set.{entry.name}=VALUE."
                )
            for name in names:
                if self.is_planning and name not in self.entries:
                    self._add(Entry("variable", name, _describe_variable(name)))


def _describe_variable(name: str) -> str:
    """Return the value if it is short, and otherwise its hash, since it may hold a secret."""
    if (value := os.environ.get(name)) is None:
        return "unset"
    is_short = re.fullmatch(r"[\w.+-]{0,12}", value)
    return repr(value) if is_short else f"the value with hash {hash_text(value)[:12]}"
