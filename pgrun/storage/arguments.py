"""Arguments of a user's model, method or Gymnasium environment that name a file or directory.

Each is copied to `inputs/KEY/`, unless it exceeds the size limit. `inputs/KEY.json` holds its
original path and its hash.
"""

import copy
import dataclasses
import json
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pgrun.core.errors import BadInput
from pgrun.storage.config import CUSTOM, Config, Job, get, leaves, put
from pgrun.storage.data_files import hash_file, hash_text, is_credential
from pgrun.storage.files import MAX_FILE_BYTES, check_readable
from pgrun.storage.folder import INPUTS, RunFolder

TABLE_REFERENCE = re.compile(r"(.+\.(?:csv|tsv|txt))(:.+)?", re.IGNORECASE)
"""A table's path, and optionally `:COLUMN`."""
_RESERVED_KEY = re.compile(r"(env|algo)\.(name|_target_|id|path)|algo\.(demonstrations|behaviour)")
_PATH_KEY = re.compile(r"path|file|dir|folder|data|root|source", re.IGNORECASE)
_OUTPUT_KEY = re.compile(r"[._](log|out|output|save|video|cache|result)s?_?(dir|folder|file|path)")
_FORMATS_WITH_INCLUDES = (".xml", ".urdf", ".sdf", ".json", ".yaml", ".yml", ".toml")


def is_table_key(config: Config, key: str) -> bool:
    """Return whether `key` is an `env.GROUP.file`, which pgrun itself reads as a table."""
    return "id" not in config["env"] and bool(re.fullmatch(r"env\.\w+\.file", key))


def _hash_files(path: Path) -> dict[Path, str | None]:
    """Return the hash of the file `path`, or of each visible file in the directory `path`."""
    if not path.is_dir():
        return {path: hash_file(path)}
    files = []
    # A run's copy has no links, unless a stranger added one that leads outside it.
    is_copy = path.parent.parent.name == INPUTS
    for parent, directories, names in os.walk(path, followlinks=not is_copy):
        directories[:] = [name for name in directories if not name.startswith((".", "__pycache__"))]
        files += [Path(parent, n) for n in names if not (n.startswith(".") or is_credential(n))]
    return {file: hash_file(file) for file in sorted(files) if file.is_file()}


def _hash_content(path: Path) -> str | None:
    if not path.is_dir():
        return hash_file(path)
    hashes = _hash_files(path).items()
    return hash_text(*((file.relative_to(path).as_posix(), sha256) for file, sha256 in hashes))


@dataclasses.dataclass(frozen=True)
class PathArgument:
    name: str
    """The config key, with the indices that lead to the value inside a list."""
    path: Path
    """The typed path, or the copy in a run directory."""
    column: str
    """`:COLUMN`, or empty."""

    @property
    def _record_path(self) -> Path:
        return self.path.parent.with_name(f"{self.name}.json")

    @property
    def has_record(self) -> bool:
        return self.path.parent.parts[-2:] == (INPUTS, self.name) and self._record_path.is_file()

    def _read_record(self) -> tuple[Path, str | None]:
        """Return the original's path, and its hash when the run was created."""
        if not self.has_record:
            return self.path.absolute(), _hash_content(self.path)
        try:
            record = json.loads(check_readable(self._record_path).read_bytes())
            return Path(record["path"]), record["sha256"]
        except (ValueError, KeyError, TypeError) as error:
            raise BadInput(f"{self._record_path} is damaged.") from error

    def hash_content(self) -> str:
        """Return the hash of the copy or the typed path, or else the recorded hash."""
        return str(_hash_content(self.path) or self._read_record()[1])

    def locate(self, reads_are_checked: bool) -> Path:
        """Return an absolute path that has the recorded content.

        An unchanged original is preferred where the reader may need the files beside it: in a
        format with includes, and in the user's code, whose `reads_are_checked` while it runs.
        """
        original, expected_hash = self._read_record()
        may_need_neighbours = reads_are_checked or original.suffix in _FORMATS_WITH_INCLUDES
        if may_need_neighbours or not self.path.exists():
            actual_hash = _hash_content(original)
            if actual_hash and actual_hash == expected_hash:
                return original
        if self.path.exists():
            return self.path.absolute()
        if not self.has_record:
            raise BadInput(f"The run's copy of its input {self.name}={self.path} does not exist.")
        raise BadInput(
            f"{self.name}={original} is missing or has changed since the run was created, and the "
            f"run has no copy of it (the limit is {MAX_FILE_BYTES // 2**20} MB). Restore it."
        )

    def hash_files(self) -> dict[str, str | None]:
        """Return the hash of each file that user code can reach through this argument."""
        return {os.path.abspath(f): sha256 for f, sha256 in _hash_files(self.locate(True)).items()}

    def save(self, run_directory: Path) -> str:
        """Record the argument in `run_directory`, and return its value for the saved config."""
        source, original = self.locate(False), self._read_record()[0]
        saved_path = Path(INPUTS, self.name, self.path.name)
        saved = dataclasses.replace(self, path=run_directory / saved_path)
        files = _hash_files(source)
        record = {"path": str(original), "sha256": _hash_content(source)}
        saved._record_path.parent.mkdir(parents=True, exist_ok=True)
        saved._record_path.write_text(json.dumps(record))
        if sum(file.stat().st_size for file in files) <= MAX_FILE_BYTES:
            for file in files:
                target = saved.path / file.relative_to(source)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)
        return saved_path.as_posix() + self.column

    def get_fingerprint(self) -> str:
        """Return the value by which `compare` tells runs apart."""
        return f"{self.path.name}@{self.hash_content()[:8]}{self.column}"


def _parse_argument(job: Job, name: str, value: str) -> PathArgument | None:
    table = TABLE_REFERENCE.fullmatch(value)
    text, column = (table[1], table[2] or "") if table else (value, "")
    if job.origin and not any(f"{name}.".startswith(f"{key}.") for key in job.typed):
        if not text.startswith(f"{INPUTS}/{name}/"):
            return None
        return PathArgument(name, RunFolder(job.origin, job.trust).file(text), column)
    path = Path(os.path.abspath(os.path.expanduser(text)))
    argument = PathArgument(name, path, column)
    # A word such as env.mode=train is not a path merely because a directory has that name.
    is_word = os.path.isdir(path) and not (re.search(r"[./\\]", text) or _PATH_KEY.search(name))
    if is_word or _OUTPUT_KEY.search(name) or Path.cwd().is_relative_to(path):
        return None
    exists = os.path.isfile(path) or os.path.isdir(path) or argument.has_record
    return argument if exists and (table or not is_credential(path.name)) else None


def map_path_arguments(job: Job, convert: Callable[[PathArgument], object]) -> Config:
    """Return, by key, the values that contain a path argument, each replaced by `convert`."""
    converted: Config = {}

    def visit(name: str, value: Any, found: list[str]) -> Any:
        if isinstance(value, list):
            return [visit(f"{name}.{index}", item, found) for index, item in enumerate(value)]
        if isinstance(value, dict):
            return {key: visit(f"{name}.{key}", item, found) for key, item in value.items()}
        if isinstance(value, str) and (argument := _parse_argument(job, name, value)):
            found.append(name)
            return convert(argument)
        return value

    groups = ["env"] * ("path" in job.config["env"])
    groups += ["algo"] * (get(job.config, "algo.name") == CUSTOM)
    for key, value in leaves({group: job.config[group] for group in groups}):
        if not (_RESERVED_KEY.fullmatch(key) or is_table_key(job.config, key)):
            found: list[str] = []
            result = visit(key, value, found)
            converted |= {key: result} if found else {}
    return converted


def list_path_arguments(job: Job) -> list[PathArgument]:
    arguments: list[PathArgument] = []
    map_path_arguments(job, arguments.append)
    return arguments


def locate_path_arguments(job: Job, group: str) -> Config:
    """Return the config of `group`, with each path argument as an absolute path."""
    has_user_code = get(job.config, f"{group}.path") is not None
    config = {group: copy.deepcopy(job.config[group])}
    located = map_path_arguments(job, lambda x: f"{x.locate(has_user_code)}{x.column}")
    for key, value in located.items():
        put(config, key, value)
    return config[group]
