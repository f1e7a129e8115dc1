"""Where a policy is off, from the audit's table of states."""

import csv

import numpy as np

from pgrun.audit.verdict import TABLE
from pgrun.core.errors import BadInput
from pgrun.storage.files import check_readable
from pgrun.storage.folder import RunFolder
from pgrun.tasks.figure import Figure, Panel, Series
from pgrun.tasks.task import Task

_BINS, _MOST_PANELS = 12, 4


def _binned(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Rows of mean x, mean y and its standard error, over about equally full bins of x."""
    edges = np.unique(np.quantile(x, np.arange(1, _BINS) / _BINS, method="lower"))
    bins = np.searchsorted(edges, x)
    members = (bins == index for index in np.unique(bins))
    return np.array([(x[m].mean(), y[m].mean(), y[m].std() / np.sqrt(m.sum())) for m in members]).T


def audit_figures(folder: RunFolder, task: Task) -> list[Figure]:
    """Each entry of the action against the state variables along which it is off the most."""
    if not (path := folder.file(TABLE)).exists():
        return []
    size, names = task.observation_size, task.action_names
    try:
        _, *rows = csv.reader(check_readable(path).read_text("utf-8").splitlines())
        columns = np.array(rows, float).reshape(-1, size + 2 * len(names)).T
    except ValueError as cause:
        raise BadInput(f"{path} is damaged. `pgrun audit` writes it again.") from cause
    amounts, panels = names[: task.action_space.amounts], []
    for action, off in list(zip(names, 100 * columns[size + 1 :: 2], strict=True))[:_MOST_PANELS]:
        continuous = action in amounts
        y_label = "best − chosen, % of its size" if continuous else "visits with a better choice, %"
        curves = [
            (name, _binned(x, off))
            for name, x in zip(task.observation_names, columns, strict=False)
            if np.ptp(x)
        ]
        curves.sort(key=lambda named: -named[1][1].var())
        for name, (x, mean, error) in curves[: max(1, _MOST_PANELS // len(names))]:
            series = [
                Series(
                    "audit",
                    x,
                    mean,
                    colour=0,
                    band=(
                        np.maximum(mean - 2 * error, -np.inf if continuous else 0),
                        mean + 2 * error,
                    ),
                    in_legend=False,
                ),
                Series("optimal", x, 0 * x, "reference", in_legend=False),
            ]
            panels.append(Panel(name, y_label, series, action))
    caption = "Where the policy is off: means over the states that it visits, with 95% bands."
    return [Figure("audit", caption, panels)] if panels else []
