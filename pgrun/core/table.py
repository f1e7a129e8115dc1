"""A table of numbers from a user's file, with the line of each row for error messages."""

import collections
import dataclasses

import numpy as np

from pgrun.core.errors import BadInput


def column_name(cell: str) -> str:
    """Without letter case, or the marks that spreadsheets and NumPy put before a header."""
    return "_".join(cell.strip().lstrip("'#").lower().split())


def describe_missing_column(name: str, header_names: list[str], expected_names: list[str]) -> str:
    """Return the error message for a `name` that is not in `header_names` exactly once."""
    problem = "more than one column" if column_name(name) in header_names else "no column"
    listed = ", ".join(repr(header_name[:40]) for header_name in header_names[:30])
    return (
        f"the header has {problem} named {name}. It has {listed}, "
        f"and needs {', '.join(expected_names[:30])}."
    )


@dataclasses.dataclass(frozen=True)
class Table:
    source: str
    names: list[str]
    values: np.ndarray
    """NaN where a cell is not a number."""
    lines: np.ndarray
    complaints: dict[int, str]
    """For each column with a cell that is not a number, what is wrong with the first."""

    def columns(self, expected_names: list[str]) -> np.ndarray:
        """Return the columns in `expected_names`. Others, such as an index, are ignored."""
        indices_by_name = collections.defaultdict(list)
        for index, name in enumerate(self.names):
            indices_by_name[name].append(index)
        indices = []
        for name in expected_names:
            matches = indices_by_name[column_name(name)]
            if len(matches) != 1:
                cause = describe_missing_column(name, self.names, expected_names)
                raise BadInput(f"{self.source}: {cause}")
            indices += matches
        for index in indices:
            if index in self.complaints:
                raise BadInput(f"{self.source}, {self.complaints[index]}")
        # A copy of every column would double the peak memory.
        return self.values if indices == list(range(len(self.names))) else self.values[:, indices]

    def refuse(self, bad_rows: np.ndarray | np.bool_, problem: str) -> None:
        if bad_rows.any():
            raise BadInput(f"{self.source}, line {self.lines[bad_rows.argmax()]}: {problem}")
