"""A run's folder: what lies in it, and opening one that a stranger may have made."""

import csv
import dataclasses
import functools
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from pgrun.core.errors import BadInput
from pgrun.storage.config import Config, Job, get
from pgrun.storage.files import check_readable, write_atomically, write_json
from pgrun.storage.migration import FORMAT_VERSION, current_config

CONFIG, SUMMARY, METRICS = "config.yaml", "summary.json", "metrics.csv"
POLICY, INPUTS, SWEEP = "policy.safetensors", "inputs", "sweep.json"
TRIALS, BEST = "trials.csv", "best.safetensors"
SNAPSHOTS, CHECKPOINTS = "snapshots", "checkpoints"
UNMADE = ".unmade"
"""In a sweep, until every job has its folder."""
_MAX_CONFIG_BYTES = 2**20
Summary = dict[str, Any]
Notes = dict[str, Any]
"""What is saved as JSON beside the arrays of a checkpoint or a policy."""


def _check_format(folder: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise BadInput(
            f"{folder} has format {version}, and this pgrun reads up to {FORMAT_VERSION}. "
            "Upgrade pgrun to open it."
        )


def _expands(event: yaml.Event) -> bool:
    """Aliases can blow a small file up without limit, and interpolations read variables."""
    return isinstance(event, yaml.AliasEvent) or "${" in getattr(event, "value", "")


class Damaged(BadInput):
    """A file that is not as pgrun wrote it."""


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(check_readable(path, _MAX_CONFIG_BYTES).read_bytes())
        _check_format(path.parent, content["format_version"])
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
        raise Damaged(f"{path} is damaged, or pgrun did not write it.") from error
    return content


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: Path
    trust: bool = False
    config_name: str = CONFIG

    @classmethod
    def open(cls, path: Path | str, trust: bool = False) -> "RunFolder":
        """A run folder, or a saved config and whatever lies beside it."""
        path = Path(path).expanduser()
        if path.is_file():
            folder = cls(path.parent, trust, path.name)
        elif (path / CONFIG).exists():
            folder = cls(path, trust)
        elif (path / SWEEP).exists():
            raise BadInput(f"{path} is a sweep. Name one of its runs, such as {path / '0'}.")
        else:
            problem = f"it has no {CONFIG}" if path.exists() else "it does not exist"
            raise BadInput(f"{path} is not a run folder: {problem}.")
        if (folder.path / SUMMARY).exists():
            folder.summary()
        return folder

    def file(self, name: str | Path) -> Path:
        """A path that, links and all, stays inside the folder."""
        path = self.path / name
        if not (self.trust or Path(os.path.realpath(path)).is_relative_to(self._real_path)):
            raise BadInput(f"{path} leads outside its run folder. Pass --trust to follow it.")
        return path

    @functools.cached_property
    def _real_path(self) -> Path:
        return self.path.resolve()

    def config(self) -> Config:
        path = check_readable(self.file(self.config_name), _MAX_CONFIG_BYTES)
        content = path.read_bytes()
        try:
            # Both are written with one of these, and most files need no second reading.
            suspect = any(sign in content for sign in b"*$\\")
            if suspect and any(map(_expands, yaml.parse(content, yaml.CSafeLoader))):
                raise BadInput(f"{path} holds an interpolation or alias; a saved config has none.")
            config = yaml.load(content, yaml.CSafeLoader)
        except yaml.YAMLError as error:
            raise BadInput(f"{path} is not a saved config: {error}") from error
        groups = ("algo", "env", "policy")
        if not (isinstance(config, dict) and all(isinstance(config.get(g), dict) for g in groups)):
            raise BadInput(f"{path} is not a saved config: it needs algo, env and policy.")
        if {"hydra", "defaults"} & set(config):
            raise BadInput(f"{path} is not a saved config: it has a hydra or defaults key.")
        if isinstance(version := get(config, "provenance.format"), int):
            _check_format(self.path, version)
        return current_config(config)

    def job(self) -> Job:
        return Job(self.config(), origin=self.path, trust=self.trust)

    def summary(self) -> Summary:
        path = self.file(SUMMARY)
        try:
            summary = read_json(path) if path.exists() else {}
        except Damaged:
            summary = {}
        status = summary.get("status")
        ended = status in ("completed", "diverged", "pruned") and "params_sha256" in summary
        if not (ended or status == "interrupted"):
            raise Damaged(f"{path} is damaged or missing. `pgrun resume` writes it again.")
        return summary

    def metrics(self) -> dict[str, list[float]]:
        """The columns of metrics.csv, with NaN for an empty cell. A torn last row is left out."""
        path = self.file(METRICS)
        text = check_readable(path).read_text("utf-8", "replace") if path.exists() else ""
        names, *rows = list(csv.reader(text.split("\n")[:-1])) or [[]]
        try:
            return {name: [float(row[i] or "nan") for row in rows] for i, name in enumerate(names)}
        except (ValueError, IndexError) as error:
            raise BadInput(f"{path} is damaged: {error}. `pgrun resume` rebuilds it.") from error

    def curve(self, column: str, axis: str = "env_steps") -> list[tuple[float, float]]:
        """The rows of metrics.csv in which a column has a number, as (axis, column)."""
        metrics = self.metrics()
        rows = zip(metrics.get(axis, []), metrics.get(column, []), strict=False)
        return [(x, y) for x, y in rows if not math.isnan(y)]

    def numbered(self, name: str) -> list[Path]:
        """The snapshots or the checkpoints, oldest first."""
        found = sorted(self.file(name).glob("[0-9]*.safetensors"))
        return [self.file(Path(name, path.name)) for path in found]

    def write_summary(self, summary: Summary) -> None:
        write_json(self.file(SUMMARY), {"format_version": FORMAT_VERSION} | summary)

    def mark_unfinished(self) -> None:
        self.write_summary({"status": "interrupted", "env_steps": 0})

    def create(self, config: Config) -> None:
        """The config comes last: a folder that has one can be resumed."""
        self.mark_unfinished()
        self.write_config(config)

    def write_config(self, config: Config) -> None:
        # The round trip unshares equal lists, which YAML would write as aliases.
        plain = json.loads(json.dumps(config))
        text = yaml.dump(plain, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True)
        write_atomically(self.path / CONFIG, text.encode())


def walk_runs(path: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder that has a config, with its files, in numeric order. None lies inside another."""
    for parent, folders, files in os.walk(path):
        visible = (name for name in folders if not name.startswith("."))
        folders[:] = sorted(visible, key=lambda name: (len(name), name))
        if CONFIG in files:
            if SUMMARY in files or POLICY in files:
                folders.clear()
            yield Path(parent), files


def find_runs(path: Path, trust: bool = False) -> list[RunFolder]:
    """The runs at or below `path`. Their files are checked as they are read."""
    found = [
        RunFolder(run, trust) for run, files in walk_runs(path) if {SUMMARY, POLICY} & set(files)
    ]
    if not found:
        raise BadInput(f"{path} holds no runs." if path.exists() else f"{path} does not exist.")
    return found
