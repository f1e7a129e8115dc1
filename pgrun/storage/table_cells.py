"""Convert the cells of a table to numbers, and find those that are invalid or ambiguous."""

import array
import enum
import math
import re
from itertools import chain

import numpy as np

_MAX_MAGNITUDE = 1e38
"""Larger values overflow float32."""


class CellFormat(enum.IntEnum):
    INVALID = 0
    INTEGER = 1
    POINT_OR_THOUSANDS = 2
    COMMA_OR_THOUSANDS = 3
    ZERO_PADDED = 4
    """Such as `01.2026`, which may be a date and so does not establish the decimal mark."""
    POINT = 5
    COMMA = 6


_EXPONENT = r"(?:[eE][-+]?\d+)?"
# The number of each group is its `CellFormat`.
_NUMBER = re.compile(
    rf"[-+]?(?:(\d+{_EXPONENT})|([1-9]\d{{0,2}}\.\d{{3}})|([1-9]\d{{0,2}},\d{{3}})|(0\d+\.\d+)"
    rf"|((?:\d+\.\d*|\.\d+){_EXPONENT})|(\d*,\d+{_EXPONENT}))"
)
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}([,.\s'’])\d{3}(?:\1\d{3})*(?:(?!\1)([,.])\d+|(?<![,.]\d{3}))"
)
"""`2,000.5`, `2.000,5` and `2 000`, in which the thousands separator is unambiguous."""
_FORMATS_BY_DECIMAL_MARK = {".": CellFormat.POINT, ",": CellFormat.COMMA, None: CellFormat.INTEGER}


def parse_cell(cell: str) -> tuple[float, int]:
    """Return the value of `cell` and its `CellFormat`. The value is NaN if it is not a number."""
    cell = cell.strip().replace("−", "-")
    if match := _NUMBER.fullmatch(cell):
        cell_format = match.lastindex or 0
    elif match := _GROUPED.fullmatch(cell):
        cell, cell_format = cell.replace(match[1], ""), _FORMATS_BY_DECIMAL_MARK[match[2]]
    else:
        return math.nan, CellFormat.INVALID
    value = float(cell.replace(",", "."))
    return (value, cell_format) if abs(value) < _MAX_MAGNITUDE else (math.nan, CellFormat.INVALID)


class CellParser:
    """Accumulates the values of a table, and the first cell of each format in each column."""

    def __init__(self, column_count: int) -> None:
        self._column_count = column_count
        self._values = array.array("d")
        self._has_format = np.zeros((len(CellFormat), column_count), bool)
        self._first_cells: dict[tuple[int, int], tuple[int, str]] = {}

    @property
    def values(self) -> np.ndarray:
        return np.frombuffer(self._values).reshape(-1, self._column_count)

    def append_rows(self, cells: list[str]) -> None:
        """Parse `cells`, which holds whole rows in row-major order."""
        first_row = len(self._values) // self._column_count
        distinct = {cell: index for index, cell in enumerate(set(cells))}
        parsed = np.fromiter(chain.from_iterable(map(parse_cell, distinct)), float).reshape(-1, 2)
        values, formats = parsed[np.fromiter(map(distinct.get, cells), np.intp)].T
        self._values.frombytes(values.tobytes())
        for cell_format in CellFormat:
            mask = formats.reshape(-1, self._column_count) == cell_format
            for column in np.flatnonzero(mask.any(0) & ~self._has_format[cell_format]).tolist():
                row = int(mask[:, column].argmax())
                cell = cells[row * self._column_count + column].strip()[:40]
                self._first_cells[cell_format, column] = first_row + row, cell
                self._has_format[cell_format, column] = True

    def find_errors(self, assume_point: bool, check_points: bool) -> dict[int, tuple[int, str]]:
        """Return the row index and the cause of the first unreadable cell in each column.

        `assume_point` makes `1.000` a decimal unless the file has a decimal comma. With
        `check_points=False` it is always one.
        """
        has_format = self._has_format @ ~self._has_format[CellFormat.ZERO_PADDED]
        has_point, has_comma = has_format[CellFormat.POINT], has_format[CellFormat.COMMA]
        both_marks = "the file uses both points and commas in numbers"
        reasons = {}
        if has_point or has_format[CellFormat.POINT_OR_THOUSANDS]:
            reasons[CellFormat.COMMA_OR_THOUSANDS] = both_marks
        elif not has_comma:
            reasons[CellFormat.COMMA_OR_THOUSANDS] = "its comma may mark decimals or thousands"
        if has_point:
            reasons[CellFormat.COMMA] = both_marks
        if check_points and has_comma:
            reasons[CellFormat.POINT_OR_THOUSANDS] = both_marks
        elif check_points and not (assume_point or has_point):
            reasons[CellFormat.POINT_OR_THOUSANDS] = "its point may mark decimals or thousands"

        errors: dict[int, tuple[int, str]] = {}
        by_row = sorted(self._first_cells.items(), key=lambda item: item[1])
        for (cell_format, column), (row, cell) in by_row:
            if cell_format == CellFormat.INVALID:
                cause = f"{cell!r} is not a number." if cell else "a cell is empty."
                errors.setdefault(column, (row, cause))
            elif reason := reasons.get(CellFormat(cell_format)):
                cause = (
                    f"{cell!r} is ambiguous, because {reason}. Write 1250 for thousands, and "
                    "1.25 or 1.2500 for decimals."
                )
                errors.setdefault(column, (row, cause))
        return errors
