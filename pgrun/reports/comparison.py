"""A table of means over seeds, for the terminal and as files."""

import collections
import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pgrun.core.errors import BadInput, suggestion
from pgrun.reports.comparison_figures import ComparisonFigures, with_exact_twins
from pgrun.reports.groups import REPEAT, Group, group_runs, short
from pgrun.reports.page import write_page
from pgrun.reports.ranking import rankings, time_to_reach
from pgrun.reports.statistics import Estimate, interquartile_mean, mean
from pgrun.reports.tables import Grid, declared, numbers_in, shown, with_error
from pgrun.storage.config import EXACT, get
from pgrun.storage.files import write_atomically
from pgrun.storage.folder import RunFolder

_ABOUT_INTERVALS = (
    "A setting has no score if any run diverged or was not finite. Brackets hold 95% intervals "
    "of the mean or IQM over seeds, and ± is one run's own standard error."
)
_EQUAL_STEPS = 1.02
_MOST_MOMENTS = 8


def _steps(group: Group) -> int | None:
    steps = [run.summary.get("env_steps", 0) for run in group.completed]
    return round(sum(steps) / len(steps)) if steps else None


def _notes(group: Group, metric: str) -> str:
    counts = collections.Counter(run.summary.get("status") for run in group.runs)
    del counts["completed"]
    counts["not finite"] = int((~np.isfinite(group.values(metric))).sum()) - counts["diverged"]
    counts["without this metric"] = sum(metric not in run.summary for run in group.completed)
    counts["identical, counted once"] = group.identical
    notes = [f"{count} {what}" for what, count in counts.items() if count]
    if REPEAT in group.keys:
        notes.append(f"same keys and seed, other results: see {group.runs[0].folder.path}")
    return "; ".join(notes)


def _decimals(error: float) -> int:
    """For two digits of the error."""
    return max(1 - math.floor(math.log10(error)), 0)


def _with_interval(estimate: Estimate, percent: bool | None) -> str:
    value, low, high = (shown(float(part), percent) for part in estimate)
    if not percent and 1e-6 < (reach := float(estimate.high - estimate.low) / 2) < 1e7:
        value, low, high = (f"{part:.{_decimals(reach)}f}" for part in estimate)
    return value if np.isnan(estimate.low) else f"{value} [{low}, {high}]"


class Comparison:
    def __init__(
        self, folders: list[RunFolder], metrics: list[str] | None = None, reach: str | None = None
    ) -> None:
        self.groups, self.names = group_runs(folders)
        self._summaries = summaries = [s for group in self.groups for _, s in group.completed]
        for metric in metrics or []:
            self._take_from_log(metric)
        self._known = list(dict.fromkeys(name for s in summaries for name in numbers_in(s)))
        # An exact solution's distance from itself says nothing, so its statistics are shown.
        solved = all(group.keys.get("algo.name") == EXACT for group in self.groups)
        described = with_exact_twins(self._known)[:3] if solved else []
        headlines = list(dict.fromkeys(str(get(s, "headline.metric")) for s in summaries))
        self._moments = list(
            dict.fromkeys(name for s in summaries for name in s.get("moments", []))
        )
        # Where the world varies, what it does to the model's moments is the point.
        varied = any(name.startswith("env.") for name in self.names)
        moments = self._moments[:_MOST_MOMENTS] * (varied and not with_exact_twins(self._known))
        found = list(dict.fromkeys(key for s in summaries for key in s.get("found", {})))
        self.metrics = metrics or found or described or headlines + moments or ["env_steps"]
        self._estimates = [
            (
                group,
                metric,
                [f(group.values(metric)).of(metric) for f in (mean, interquartile_mean)],
            )
            for group in self.groups
            for metric in [m for m in self.metrics if len(group.values(m))] or self.metrics[:1]
        ]

        self._is_wide = len(self._estimates) > len(self.groups) or self.metrics == found
        self._more = (
            {}
            if found or solved
            else rankings(self.groups, self.names, metrics[0] if metrics else None)
        )
        if reach is not None:
            self._more["time_to_reach"] = time_to_reach(
                self.groups, self.names, reach, self.metrics[0]
            )

    def _take_from_log(self, metric: str) -> None:
        """A metric that the summaries lack may be a column of metrics.csv."""
        runs = [run for group in self.groups for run in group.completed]
        for run in runs:
            if metric not in run.summary and (value := run.last_tenth(metric)) is not None:
                run.summary[metric] = value
        if runs and not any(metric in numbers_in(run.summary) for run in runs):
            known = {
                name for run in runs for name in (*numbers_in(run.summary), *run.folder.metrics())
            }
            raise BadInput(f"No run has the metric {metric}. {suggestion(metric, known)}")

    def _declared(self, metric: str, aspect: str) -> bool | None:
        found = (declared(summary, metric, aspect) for summary in self._summaries)
        return next((value for value in found if value is not None), None)

    def _grid(self, header: list[str], cells: Callable[[Estimate, str], Sequence[object]]) -> Grid:
        """`cells` shows one estimate of a metric."""
        rows = [
            [
                *(group.keys.get(name) for name in self.names),
                metric,
                int(np.isfinite(group.values(metric)).sum()),
                *(cell for estimate in estimates for cell in cells(estimate, metric)),
                _steps(group),
                _notes(group, metric),
            ]
            for group, metric, estimates in self._estimates
        ]
        return Grid([*map(short, self.names), "metric", "runs", *header, "steps", "notes"], rows)

    def _cell(self, group: Group, metric: str) -> str:
        """The mean over seeds with its interval, or a lone run's number with its standard error."""
        percent, runs = self._declared(metric, "percent"), group.completed
        if len(group.runs) != 1 or not runs:
            return _with_interval(mean(group.values(metric)).of(metric), percent)
        value, error = (runs[0].summary.get(metric + end) for end in ("", "_se"))
        if percent or not (isinstance(value, float) and error and 1e-7 < error < 1e7):
            return with_error(value, error, percent)
        decimals = _decimals(error)
        return f"{value:.{decimals}f} ± {error:.{decimals}f}"

    @property
    def remarks(self) -> list[str]:
        audits = [s["audit_accurate"] for s in self._summaries if "audit_accurate" in s]
        doubt = f"The audit calls {sum(audits)} of {len(audits)} runs accurate."
        return [doubt] * (not all(audits))

    def _wide(self) -> Grid:
        rows = [
            [
                *(group.keys.get(name) for name in self.names),
                len(group.completed),
                *(self._cell(group, metric) for metric in self.metrics),
                _steps(group),
                _notes(group, self.metrics[0]),
            ]
            for group in self.groups
        ]
        return Grid([*map(short, self.names), "runs", *self.metrics, "steps", "notes"], rows)

    def readable(self) -> Grid:
        """With several metrics, each has a column."""
        cells = lambda estimate, name: [_with_interval(estimate, self._declared(name, "percent"))]
        grid = self._grid(["mean [95% interval]", "IQM [95% interval]"], cells)
        grid = self._wide() if self._is_wide else grid
        steps = [row[-2] for row in grid.rows if row[-2] is not None]
        unequal = max(steps, default=0) > _EQUAL_STEPS * min(steps, default=0)
        wanted = [True] * (len(grid.header) - 2) + [unequal, any(row[-1] for row in grid.rows)]
        if self._is_wide:
            wanted[len(self.names)] = any(len(group.runs) > 1 for group in self.groups)
        # The only floats are keys' values, which rounding could make look alike.
        header, *rows = (
            [repr(x) if isinstance(x, float) else x for x in itertools.compress(row, wanted)]
            for row in (grid.header, *grid.rows)
        )
        return Grid(header, rows, _ABOUT_INTERVALS)

    def text(self) -> str:
        more = (f"{grid.caption}\n{grid.text()}" for grid in self._more.values())
        return "\n\n".join([self.readable().text(), *more])

    def _numbers(self) -> Grid:
        header = [name + part for name in ("mean", "iqm") for part in ("", "_low", "_high")]
        return self._grid(header, lambda estimate, _: list(map(float, estimate)))

    def write(self, directory: Path, page: bool = True) -> None:
        write_atomically(directory / "comparison.csv", self._numbers().csv())
        write_atomically(directory / "comparison.tex", self.readable().latex())
        for name, grid in self._more.items():
            write_atomically(directory / f"{name}.csv", grid.csv())
            write_atomically(directory / f"{name}.tex", grid.latex())
        if page:
            title = f"Comparison of {sum(len(group.runs) for group in self.groups):,} runs"
            directions = {m: self._declared(m, "higher_is_better") for m in self.metrics}
            figures = ComparisonFigures(
                self.groups, self.names, self.metrics, self._known, directions
            )
            write_page(
                directory,
                title,
                self.remarks,
                [self.readable(), *self._more.values()],
                figures.all(),
            )
