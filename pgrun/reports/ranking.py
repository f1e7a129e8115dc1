"""Settings beside each other: across environments, head to head, and in the time to a score."""

import collections
import itertools
import math
from collections.abc import Callable

import numpy as np

from pgrun.core.errors import BadInput, suggestion
from pgrun.reports.groups import Group, short
from pgrun.reports.tables import Grid, declared, shown
from pgrun.storage.config import environment_name, get

_RESAMPLES, _MOST_RIVALS = 2000, 5
Scores = list[np.ndarray]
"""For each environment, a score for each seed, along the last axis."""


def setting_of(group: Group, names: list[str]) -> str:
    """Its name, or else its method and typed keys. What presets choose varies by environment."""
    chosen = ["algo.name", "hparams", *(get(group.config, "provenance.typed") or [])]
    own = [
        name for name in names if name in chosen and not name.startswith("env.") and name != "name"
    ]
    return group.keys.get("name") or group.label(own) or group.label(["algo.name"])


def world_of(group: Group, names: list[str]) -> str:
    keys = [
        name
        for name in names
        if name.startswith("env.") and short(name) not in ("env", "env.id", "env.path")
    ]
    typed = [name for name in keys if name in (get(group.config, "provenance.typed") or [])]
    return ", ".join(filter(None, [environment_name(group.config), group.label(typed)]))


def _interval(statistic: Callable[[Scores], np.ndarray], scores: Scores) -> str:
    """By a bootstrap within each environment. With all the seeds drawn, it is too narrow."""
    value = f"{statistic(scores):.2f}"
    if min(map(len, scores)) < 3:
        return value
    rng = np.random.default_rng(0)
    samples = statistic([rng.choice(x, (_RESAMPLES, len(x) - 1)) for x in scores])
    return "{} [{:.2f}, {:.2f}]".format(value, *np.quantile(samples, [0.025, 0.975]))


def _mean(scores: Scores) -> np.ndarray:
    return np.mean([x.mean(-1) for x in scores], 0)


def _interquartile_mean(scores: Scores) -> np.ndarray:
    pooled = np.sort(np.concatenate(scores, -1))
    cut = pooled.shape[-1] // 4
    return pooled[..., cut : pooled.shape[-1] - cut].mean(-1)


def beats(scores: Scores) -> np.ndarray:
    """The chance that a run of the first half's beats one of the second's. A tie is half."""
    pairs = zip(scores[: len(scores) // 2], scores[len(scores) // 2 :], strict=True)
    wins = [np.sign(a[..., None] - b[..., None, :]).mean((-2, -1)) for a, b in pairs]
    return (1 + np.mean(wins, 0)) / 2


def _normalised(groups: list[Group], metric: str | None) -> list[np.ndarray] | None:
    """From 0 for the worst run or the untrained policy to 1 for the best. A failed run has 0."""
    runs = [run for group in groups for run in group.completed]
    metric = metric or (get(runs[0].summary, "headline.metric") if runs else None)
    higher = declared(runs[0].summary, metric, "higher_is_better") if runs and metric else None
    if metric is None or (
        higher is None and not metric.startswith(("return_", "episode_return", "best_return"))
    ):
        return None
    sign = -1 if higher is False else 1
    scores = [sign * group.values(metric) for group in groups]
    known = [x for values in scores for x in values if math.isfinite(x)]
    if not known:
        return None
    untrained = [
        sign * y for run in groups[0].completed for x, y in run.folder.curve(metric)[:1] if x == 0
    ]
    low, high = min(*known, np.median(untrained or known)), max(known)
    return [
        np.where(np.isfinite(x), (x - low) / (high - low) if high > low else 1.0, 0.0)
        for x in scores
    ]


def rankings(groups: list[Group], names: list[str], metric: str | None) -> dict[str, Grid]:
    """By the stem of their files. With no `metric`, each environment has its own headline."""
    worlds = collections.defaultdict(list)
    for group in groups:
        worlds[world_of(group, names)].append(group)
    if max(map(len, worlds.values())) < 2:
        return {}
    table: dict[str, dict[str, np.ndarray]] = collections.defaultdict(dict)
    for world, members in worlds.items():
        for group, scores in zip(members, _normalised(members, metric) or [], strict=False):
            row = table[setting_of(group, names)]
            if len(scores):
                row[world] = np.append(row.get(world, []), scores)
    whole = {
        name: [row[world] for world in worlds]
        for name, row in table.items()
        if len(row) == len(worlds)
    }
    order, grids = sorted(whole, key=lambda name: -_mean(whole[name])), {}
    if len(worlds) > 1 and len(order) > 1:
        rows = [
            [
                name,
                sum(map(len, whole[name])),
                *(_interval(f, whole[name]) for f in (_mean, _interquartile_mean)),
            ]
            for name in order
        ]
        missing = len(table) - len(whole)
        grids["normalised"] = Grid(
            ["setting", "runs", "mean [95% interval]", "IQM [95% interval]"],
            rows,
            f"Scores over {len(worlds)} environments, each from 0 (untrained, or the worst run) "
            "to 1 (the best run)."
            + f" {missing} settings that lack an environment are left out."
            * (missing > 0),
        )
    rivals = [name for name in order if sum(map(len, whole[name])) > 1][:_MOST_RIVALS]
    if len(rivals) > 1:
        grids["head_to_head"] = Grid(
            ["setting", "against", "probability [95% interval]"],
            [
                [a, b, _interval(beats, whole[a] + whole[b])]
                for a, b in itertools.combinations(rivals, 2)
            ],
            "The probability that a run of one setting beats one of another, in one environment.",
        )
    return grids


def time_to_reach(groups: list[Group], names: list[str], goal: str, metric: str) -> Grid:
    """Medians over all runs, in which one that never got there counts as for ever."""
    column, _, number = goal.rpartition("=")
    column, runs = column or metric, [run for group in groups for run in group.completed]
    try:
        target = float(number)
    except ValueError:
        target = math.nan
    if not math.isfinite(target):
        raise BadInput(f"--reach {goal} must be NUMBER or NAME=NUMBER.")
    if not any(column in run.folder.metrics() for run in runs):
        known = {name for run in runs for name in run.folder.metrics()}
        raise BadInput(
            f"--reach needs a column of metrics.csv, not {column}. {suggestion(column, known)}"
        )
    falls = column.endswith("_loss") or any(
        declared(s, column, "higher_is_better") is False for _, s in runs
    )
    rows = []
    for group in groups:
        costs = []
        for folder, summary in (run for run in group.runs if run.ended):
            hits = (x for x, y in folder.curve(column) if (y <= target if falls else y >= target))
            steps = next(hits, math.inf)
            costs.append((steps, steps * summary["train_seconds"] / max(summary["env_steps"], 1)))
        steps, seconds = np.median(costs, 0) if costs else (math.inf, math.inf)
        reached = f"{sum(cost[0] < math.inf for cost in costs)} of {len(costs)}"
        times = [round(steps), float(f"{seconds:.3g}")] if steps < math.inf else [None, None]
        rows.append([*(group.keys.get(name) for name in names), reached, *times])
    condition = f"{column} is at {'most' if falls else 'least'} {shown(target)}"
    caption = f"The median steps and seconds of training until {condition}."
    return Grid([*map(short, names), "reached", "steps", "seconds"], rows, caption)
