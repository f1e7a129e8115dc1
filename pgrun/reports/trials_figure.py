"""The trials of `find`: each moment against each key, or a market's supply and demand."""

import csv

import numpy as np

from pgrun.core.errors import BadInput
from pgrun.runs.build import build
from pgrun.runs.run import Run
from pgrun.runs.targets import Find
from pgrun.storage.files import check_readable
from pgrun.storage.folder import TRIALS
from pgrun.tasks.figure import Figure, Panel, Series

_MOST_PANELS = 12


def trials_figures(run: Run) -> list[Figure]:
    if "found" not in run.summary or not (path := run.folder.file(TRIALS)).exists():
        return []
    find, panels = build(Find, run.folder.config()["find"], "find."), []
    names = [*find.keys, *find.names]
    try:
        _, *rows = csv.reader(check_readable(path).read_text("utf-8").splitlines())
        table = np.array([row[1 : 1 + len(names)] for row in rows if not row[-1]], float)
        columns = dict(zip(names, table.T, strict=True))
    except ValueError as cause:
        raise BadInput(f"{path} is damaged.") from cause
    for key in find.keys:
        order, answer = np.argsort(columns[key]), [run.summary["found"][key]]
        x = columns[key][order]
        for target in find.parsed:
            own = columns[target.name][order]
            tried = Series(
                target.name, x, own, "line" if len(find.keys) == 1 else "points", colour=0
            )
            goal = Series("target", x, 0 * x + target.goal(run.summary), "reference")
            if isinstance(target.value, str):
                goal = Series(target.value, x, columns[target.value][order], tried.style, colour=1)
            final = Series("the final run", answer, [run.summary[target.name] or 0.0], "points")
            spans_much = own.min() > 0 and own.max() > 30 * own.min()
            panels.append(Panel(key, target.name, [tried, goal, final], log_y=spans_much))
    caption = "The trials, of which the early ones are rough, and the final run at the answer."
    return [Figure("trials", caption, panels[:_MOST_PANELS])]
