"""Curves with bands, and comparative statics."""

import collections
import dataclasses

import numpy as np

from pgrun.envs.gymnasium_info import SUCCESS
from pgrun.reports.groups import REPEAT, Group
from pgrun.reports.statistics import Estimate, mean
from pgrun.storage.config import EXACT, environment_name
from pgrun.storage.metrics_log import DISCOUNTED_RETURN
from pgrun.tasks.figure import Figure, Panel, Series

_MAX_LINES = 10
_MAX_PANELS = 12
_MAX_STATICS = 3
_CURVE_POINTS = 100


def with_exact_twins(metrics: list[str]) -> list[str]:
    return [metric for metric in metrics if f"{metric}_exact" in metrics]


def _band(label: str, x: np.ndarray, estimate: Estimate, colour: int) -> Series:
    return Series(label, x, estimate.value, colour=colour, band=(estimate.low, estimate.high))


@dataclasses.dataclass(frozen=True)
class ComparisonFigures:
    groups: list[Group]
    names: list[str]
    """The keys that tell the groups apart."""
    metrics: list[str]
    known: list[str]
    """Every metric that some run has."""
    directions: dict[str, bool | None]
    """Whether higher is better, where a task has declared it."""

    def all(self) -> list[Figure]:
        keys = [name for name in self.names if name not in (REPEAT, "name")]
        statics = [figure for key in keys for figure in self._statics(key)]
        return self._curves() + statics[:_MAX_STATICS]

    def _not_drawn(self) -> str:
        failed = [g.label(self.names) for g in self.groups if any(map(g.failed, self.metrics))]
        more = f"; and {len(failed) - _MAX_LINES} more" if len(failed) > _MAX_LINES else ""
        listed = "; ".join(failed[:_MAX_LINES]) + more
        return f" Not drawn where a run diverged or was not finite: {listed}." if listed else ""

    def _best(self, groups: list[Group], metric: str) -> list[Group]:
        scored = [g for g in groups if len(g.values(metric)) and not g.failed(metric)]
        if len(scored) > _MAX_LINES:
            best_last = self.directions[metric] is not False
            scored.sort(key=lambda group: group.values(metric).mean(), reverse=best_last)
        return scored[:_MAX_LINES]

    def _curves(self) -> list[Figure]:
        """Several environments, whose scores have their own scales, get a panel each."""
        worlds = collections.defaultdict(list)
        for group in self.groups:
            worlds[environment_name(group.config)].append(group)
        apart, colours, panels = len(worlds) > 1, dict[str, int](), []
        for world, members in list(worlds.items())[:_MAX_PANELS]:
            metrics = [m for m in self.metrics if any(len(group.values(m)) for group in members)]
            groups = self._best(members, metrics[0]) if metrics else []
            by_iteration = all(group.keys.get("total_iterations") for group in groups)
            axis, x_label = ("iteration", "iteration") if by_iteration else ("env_steps", "steps")
            logs = [[folder.metrics() for folder, _ in group.completed] for group in groups]
            varied = [n for n in self.names if len({repr(g.keys.get(n)) for g in members}) > 1]
            is_discounted = any(DISCOUNTED_RETURN in log for runs in logs for log in runs)
            learning_curve = DISCOUNTED_RETURN if is_discounted else "episode_return"
            for metric in metrics[:1] if apart else dict.fromkeys([*metrics, learning_curve]):
                series = []
                for group, runs in zip(groups, logs, strict=True):
                    label = group.keys.get("name") if "name" in varied else None
                    label = (
                        label if [g.keys.get("name") for g in members].count(label) == 1 else None
                    )
                    label = label or group.label(varied)
                    colour = colours.setdefault(label, len(colours))
                    if not group.failed(metric) and (aligned := _aligned(runs, axis, metric)):
                        series.append(_band(label, aligned[0], mean(aligned[1]).of(metric), colour))
                if series:
                    log_y = self.directions.get(metric) is False
                    y_label = metric.replace("_", " ") + " in training" * (metric == SUCCESS)
                    panels.append(Panel(x_label, y_label, series, world * apart, log_y=log_y))
        left_out = max(map(len, worlds.values())) > _MAX_LINES
        which = f" for the best {_MAX_LINES} groups" if left_out else ""
        caption = f"Means over seeds{which}, with 95% bands.{self._not_drawn()}"
        return [Figure("curves", caption, panels)] if panels else []

    def _statics(self, name: str) -> list[Figure]:
        """Each metric against one numeric key, with a line for each setting of the others."""
        lines = collections.defaultdict(list)
        for group in self.groups:
            if type(group.keys.get(name)) in (int, float):
                lines[
                    group.label([other for other in self.names if other not in (name, "name")])
                ].append(group)
        drawn = [(label, line) for label, line in lines.items() if len(line) > 1]
        for _, line in drawn:
            line.sort(key=lambda group: group.keys[name])
        twinned = with_exact_twins(self.known)[:5]
        panels = []
        for metric in dict.fromkeys(self.metrics + (twinned if name.startswith("env.") else [])):
            series = []
            for colour, (label, line) in enumerate(drawn[:_MAX_LINES]):
                x = np.array([group.keys[name] for group in line], float)
                solved = line[0].keys.get("algo.name") == EXACT
                name_alone = "exact" if solved else "learned"
                series.append(_band(label or name_alone, x, _means(line, metric), colour))
                if metric in twinned and not solved:
                    exact = _means(line, f"{metric}_exact").value
                    series.append(Series("exact", x, exact, "reference", in_legend=colour == 0))
            if any(np.isfinite(one.y).any() for one in series):
                log_x = 0 < 30 * x[0] <= x[-1]
                panels.append(Panel(name, metric.replace("_", " "), series, log_x=log_x))
        left_out = len(drawn) > _MAX_LINES
        which = f", for the first {_MAX_LINES} settings of the other keys" if left_out else ""
        caption = f"Means against {name}{which}, with 95% bands.{self._not_drawn()}"
        return [Figure(f"against_{name.replace('.', '_')}", caption, panels)] if panels else []


def _means(groups: list[Group], metric: str) -> Estimate:
    return Estimate(*np.transpose([mean(group.values(metric)).of(metric) for group in groups]))


def _aligned(
    runs: list[dict[str, list[float]]], axis: str, metric: str
) -> tuple[np.ndarray, np.ndarray] | None:
    """The runs' curves at common points, [point, run]. Episodic runs log at different steps."""
    curves = [np.array([run[axis], run[metric]]) for run in runs if metric in run]
    curves = [curve[:, ~np.isnan(curve[1])] for curve in curves]
    if not curves or min(len(set(curve[0])) for curve in curves) < 2:
        return None
    first, last = max(curve[0, 0] for curve in curves), min(curve[0, -1] for curve in curves)
    x = np.linspace(first, last, min(curves[0].shape[1], _CURVE_POINTS))
    return x, np.column_stack([np.interp(x, *curve) for curve in curves])
