"""Runs, grouped by the keys that differ between them."""

import collections
import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from pgrun.storage.config import Config, experiment_keys, get, method_name
from pgrun.storage.folder import RunFolder, Summary
from pgrun.storage.inputs import get_late_hashes

REPEAT = "repeat"
_CHOICES = ("algo.name", "env.name", "hparams")
_BUDGETS = ("total_steps", "total_iterations")
_HASHES = {"algo.path", "extends"}
"""The method's name and the budget nearly always say the same."""


class Result(NamedTuple):
    folder: RunFolder
    summary: Summary

    def last_tenth(self, column: str) -> float | None:
        """The mean of a column of metrics.csv over the end of the run."""
        curve = self.folder.curve(column, "iteration")
        late = [y for x, y in curve if x > 0.9 * curve[-1][0]] or [y for _, y in curve[-1:]]
        return float(np.mean(late)) if late else None

    @property
    def ended(self) -> bool:
        return self.summary.get("status") in ("completed", "diverged")

    @property
    def outcome(self) -> Summary:
        """What the same keys and seed should give again."""
        return {
            name: value
            for name, value in self.summary.items()
            if (isinstance(value, float) and not name.endswith("_seconds"))
            or name in ("status", "params_sha256")
        }


@dataclasses.dataclass
class Group:
    """Runs that differ in their seed alone."""

    keys: Config
    runs: list[Result]
    identical: int = 0
    """How many more runs only repeated one of these."""

    @functools.cached_property
    def config(self) -> Config:
        return self.runs[0].folder.config()

    @property
    def completed(self) -> list[Result]:
        return [run for run in self.runs if run.summary.get("status") == "completed"]

    def values(self, metric: str) -> np.ndarray:
        """With NaN for each run that failed, since the survivors alone would flatter a setting."""
        found = [run.summary[metric] for run in self.completed if metric in run.summary]
        diverged = [None for run in self.runs if run.summary.get("status") == "diverged"]
        return np.array(found + diverged, float)

    def failed(self, metric: str) -> bool:
        return not np.isfinite(self.values(metric)).all()

    def label(self, names: list[str]) -> str:
        return ", ".join(f"{short(name)}={self.keys[name]}" for name in names if name in self.keys)


def short(name: str) -> str:
    return name.removesuffix(".name")


def _canonical(value: object) -> object:
    """1.0 and 1 are one setting."""
    if isinstance(value, list):
        return list(map(_canonical, value))
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return value


def _without_repeats(keys: Config, seeds: list[list[Result]]) -> list[Group]:
    """A seed counts once in a group. If its runs disagree, each repeat gets a group of its own."""
    ended = [runs for seed in seeds if (runs := [run for run in seed if run.ended])]
    unfinished = [run for seed in seeds for run in seed if not run.ended]
    if all(run.outcome == runs[0].outcome for runs in ended for run in runs[1:]):
        identical = sum(len(runs) - 1 for runs in ended)
        return [Group(keys, [runs[0] for runs in ended] + unfinished, identical)]
    groups = [
        Group(keys | {REPEAT: index + 1}, [runs[index] for runs in ended if index < len(runs)])
        for index in range(max(map(len, ended)))
    ]
    groups[0].runs += unfinished
    return groups


def _select_data_set(data_sets: list[dict[str, str]], hashes: dict[str, str]) -> int:
    """Merge a run's file `hashes` into the first of `data_sets` that agrees, and return its index.

    Seeds of one setting may read different files in training, but not different versions of one.
    """
    for index, known in enumerate(data_sets):
        if all(known.get(name, sha256) == sha256 for name, sha256 in hashes.items()):
            known |= hashes
            return index
    data_sets.append(hashes)
    return len(data_sets) - 1


def group_runs(folders: list[RunFolder]) -> tuple[list[Group], list[str]]:
    """The groups, in the order of their paths, and the keys that name them.

    Those are the budget and the keys that were chosen or typed. One that a preset changed along
    with them is added only if two groups would otherwise have the same name.
    """
    by_path = {folder.path.resolve(): folder for folder in folders}
    settings: dict[str, tuple[Config, dict[str, list[Result]]]] = {}
    data_sets: dict[str, list[dict[str, str]]] = collections.defaultdict(list)
    shown = {*_CHOICES, *_BUDGETS}
    for path in sorted(by_path, key=lambda path: [(len(part), part) for part in path.parts]):
        folder = by_path[path]
        config = folder.config()
        keys = {name: _canonical(value) for name, value in experiment_keys(config).items()}
        keys |= {"name": config["name"]} if config["name"] else {}
        keys["algo.name"] = method_name(config)
        seed = str(keys.pop("seed", None))
        identity = repr(
            sorted(pair for pair in keys.items() if pair[1] is not None and pair[0] != "name")
        )
        if index := _select_data_set(data_sets[identity], get_late_hashes(folder, config)):
            keys["data_set"], identity = index + 1, f"{identity} {index}"
        first, seeds = settings.setdefault(identity, (keys, collections.defaultdict(list)))
        if first.get("name") != keys.get("name"):
            first.pop("name", None)
        seeds[seed].append(Result(folder, folder.summary()))
        shown.update(map(str, get(config, "provenance.typed") or []))
    groups = []
    for keys, seeds in settings.values():
        groups += _without_repeats(keys, list(seeds.values()))

    def distinct(names: list[str]) -> int:
        return len({repr([group.keys.get(name) for name in names]) for group in groups})

    every = dict.fromkeys(["name", *_CHOICES, *(name for group in groups for name in group.keys)])
    differing = [name for name in every if distinct([name]) > 1]
    names = [name for name in differing if name in shown - _HASHES]
    for name in differing:
        if distinct([*names, name]) > distinct(names):
            names.append(name)
    return groups, names
