"""A run and a list of runs as Python users get them, which show themselves in a notebook."""

from collections.abc import Sequence
from pathlib import Path
from typing import overload

import numpy as np

from pgrun.reports.page import fragment
from pgrun.reports.run_report import learning_figures, remarks_on, title_of
from pgrun.reports.tables import records_grid, summary_grid
from pgrun.runs import run
from pgrun.storage.catalogue import record
from pgrun.storage.folder import RunFolder
from pgrun.tasks.task import Columns

_SHOWN = 50


class Run(run.Run):
    """A run folder: its `config`, `summary` and `metrics`, and its policy."""

    def _repr_html_(self) -> str:
        remarks = [*remarks_on(self.summary), f"{self.summary['status']}, in {self.path}"]
        return fragment(
            title_of(self), remarks, [summary_grid(self.summary)], learning_figures(self)[:1]
        )


def _column(values: list[object]) -> np.ndarray:
    if all(type(value) in (int, float, type(None)) for value in values) and any(
        v is not None for v in values
    ):
        return np.array(values, float if None in values else None)
    return np.fromiter(values, object, len(values))


class Runs(Sequence[Run]):
    def __init__(self, folders: list[RunFolder], path: Path) -> None:
        self._folders, self.path = folders, path

    def __len__(self) -> int:
        return len(self._folders)

    @overload
    def __getitem__(self, index: int) -> Run: ...
    @overload
    def __getitem__(self, index: slice) -> "Runs": ...
    def __getitem__(self, index: int | slice) -> "Run | Runs":
        chosen = self._folders[index]
        return Runs(chosen, self.path) if isinstance(chosen, list) else Run(chosen)

    def table(self) -> Columns:
        """A row for each run, with its keys and scores as columns. `pandas.DataFrame` takes it."""
        records = list(map(record, self._folders))
        names = dict.fromkeys(name for one in records for name in one)
        return {name: _column([one.get(name) for one in records]) for name in names}

    def __repr__(self) -> str:
        return f"Runs({str(self.path)!r}, {len(self):,} runs)"

    def _repr_html_(self) -> str:
        records = list(map(record, self._folders[:_SHOWN]))
        keys = dict.fromkeys(name for one in records for name in one if "." in name)
        varied = [key for key in keys if len({repr(one.get(key)) for one in records}) > 1]
        more = [f"The first {_SHOWN} are shown."] * (len(self) > _SHOWN)
        return fragment(
            f"{len(self):,} runs in {self.path}", more, [records_grid(records, varied[:6])], []
        )
