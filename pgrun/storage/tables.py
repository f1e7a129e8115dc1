"""The reader of users' CSV files. A table is read exactly, or refused with the cause."""

import array
import csv
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pgrun.core.errors import BadInput
from pgrun.core.table import Table, column_name, describe_missing_column
from pgrun.storage import table_layout as layout
from pgrun.storage.files import check_readable
from pgrun.storage.table_cells import CellFormat, CellParser, parse_cell

# The first of these that fits. Left to judge how much the text looks like prose, the library takes
# UTF-8 numbers with typographic minus signs for another code page.
_DECODING: dict[str, Any] = {
    "cp_isolation": ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"],
    "steps": 1,
    "chunk_size": 1,
    "threshold": math.inf,
    "preemptive_behaviour": False,
}
_HEADER_SEARCH_LINES = 100
_MAX_LINE_LENGTH = 2**22
_CELLS_PER_CHUNK = 2**16
_SUMMARY_LABEL = re.compile(
    r"\W*(grand |sub-?)?(totals?|totale|totaal|sum|summe|(ins)?gesamt|mean|average|avg|median|all)"
    r"(?![\w-])",
    re.IGNORECASE,
)
Row = tuple[int, list[str]]
"""A line number and the cells of that line."""


def _detect_encoding(path: Path) -> str:
    import charset_normalizer

    match = charset_normalizer.from_bytes(check_readable(path).read_bytes(), **_DECODING).best()
    if match is None:
        raise BadInput(f"{path} is not a text file. Save it as CSV.")
    return "utf_8_sig" if match.encoding == "utf_8" else match.encoding


def _read_header(
    path: Path, lines: list[str], expected_names: list[str], is_new_run: bool
) -> layout.Header:
    if not any(map(str.strip, lines)) or "\0" in "".join(lines):
        raise BadInput(f"{path} is empty, or is not a text file. Save it as CSV.")
    if max(map(len, lines)) > _MAX_LINE_LENGTH:
        raise BadInput(f"{path} has a line longer than the limit, {_MAX_LINE_LENGTH:,} characters.")
    names = set(map(column_name, expected_names))
    header = layout.find_header(lines, names)
    if not is_new_run and names.isdisjoint(header.names):
        # Release 0.2.0 matched one word of a column name, and its saved runs must open.
        header = layout.find_header(lines, names, layout.WHITESPACE)
    if names and names.isdisjoint(header.names):
        cause = describe_missing_column(expected_names[0], header.names, expected_names)
        raise BadInput(f"{path}, line {header.line_index + 1}: {cause}")
    if is_new_run and (other := layout.find_alternative_header(lines, header, names)):
        raise BadInput(
            f"{path}: either of lines {header.line_index + 1} and {other.line_index + 1} may be "
            "the header. Delete the one that is not."
        )
    return header


def _normalize_line(line: str) -> str:
    """Reduce a comment, which may contain an unbalanced quote, to `#`; trim a blank line."""
    if "#" in line and layout.COMMENT.match(line):
        return "#"
    return "\n" if line.isspace() else line


def _iterate_rows(
    path: Path, lines: Iterable[str], header: layout.Header, is_new_run: bool
) -> Iterator[Row]:
    """Yield the rows of `lines`, which follow `header`, with one cell for each column name."""
    column_count, first_line = len(header.names), header.line_index + 1
    named_count = max((index + 1 for index, name in enumerate(header.names) if name), default=0)
    reader = layout.create_reader(map(_normalize_line, lines), header.separator, is_new_run)
    blank_line = 0

    def refuse_row(line: int, cause: str) -> None:
        if is_new_run:
            raise BadInput(f"{path}, line {line}: {cause}")

    try:
        for cells in reader:
            line, text = first_line + reader.line_num, "".join(cells).strip()
            if not text or cells == ["#"]:
                # With a single column, a blank line is how a spreadsheet writes an empty cell.
                if named_count == 1 and not text:
                    blank_line = blank_line or line
                    if cells == [""]:  # pandas writes NaN as "", which is no trailing blank line.
                        refuse_row(line, "a cell is empty.")
                continue
            if blank_line:
                refuse_row(blank_line, "a cell is empty. Fill it in, or delete the line.")
            if text[0] == "#" and cells[0].startswith("#"):
                cause = f"{cells[0][:40]!r} is not a number. Begin a comment with # and a space."
                refuse_row(line, cause)
            if len(cells) != column_count:
                counts = (
                    f"{len(cells)} cells under {column_count} column names "
                    f"({', '.join(header.names[:30])})."
                )
                if len(cells) < named_count:
                    refuse_row(line, f"a cell is empty or missing: {counts}")
                # A surplus comma may be part of a number, even if the last cell is empty.
                surplus = cells[column_count:]
                if "".join(surplus).strip() or (surplus and header.separator == ","):
                    refuse_row(line, counts)
                cells = (cells + [""] * column_count)[:column_count]
            yield line, cells
    except csv.Error as error:
        line = first_line + reader.line_num
        raise BadInput(f"{path}, line {line}: the quotes are not valid CSV: {error!r}.") from error


def _check_summary_row(path: Path, row: Row, adjacent_row: Row, has_index: bool) -> None:
    """Refuse `row` if its label marks it as a total or as units, unlike `adjacent_row`'s.

    With `has_index`, the first column is not one of the expected ones, and holds labels.
    """
    (line, cells), adjacent_cells = row, adjacent_row[1]
    labels = [
        cell
        for cell, adjacent_cell in zip(cells, adjacent_cells, strict=True)
        if cell != adjacent_cell and _SUMMARY_LABEL.match(cell)
    ]
    is_numbered = has_index and parse_cell(adjacent_cells[0])[1] != CellFormat.INVALID
    if is_numbered and not re.search(r"\d", cells[0]):
        labels.append(cells[0])
    if labels:
        raise BadInput(
            f"{path}, line {line}: {labels[0].strip()[:40]!r} labels a row that may "
            "hold totals or units. Delete the row, or label it like the other rows."
        )


def _check_joined_index(path: Path, rows: list[Row]) -> None:
    """Refuse `0,10`, `1,20`, … under one name: pandas writes an index without a name so."""
    if len(rows) > 1 and all(cells[0].startswith(f"{i},") for i, (_, cells) in enumerate(rows)):
        raise BadInput(
            f"{path}, line {rows[0][0]}: {rows[0][1][0][:40]!r} is ambiguous, because its comma "
            "may mark decimals or follow an index. Use decimal points, or name both columns."
        )


def read_table(path: Path, expected_names: list[str], is_new_run: bool = True) -> Table:
    """Read the table whose header has some of `expected_names`, below any title.

    With `is_new_run=False`, `path` is the copy in a saved run, and ambiguous rows are accepted.
    """
    with path.open(encoding=_detect_encoding(path)) as file:
        lines = list(itertools.islice(file, _HEADER_SEARCH_LINES))
        try:
            header = _read_header(path, lines, expected_names, is_new_run)
        except csv.Error as error:
            raise BadInput(f"{path} cannot be read as CSV: {error}") from error
        body = itertools.chain(lines[header.line_index + 1 :], file)
        rows = _iterate_rows(path, body, header, is_new_run)
        parser, line_numbers = CellParser(len(header.names)), array.array("i")
        first_rows: list[Row] = []
        last_rows: list[Row] = []
        while chunk := list(itertools.islice(rows, 1 + _CELLS_PER_CHUNK // len(header.names))):
            line_numbers.extend([line for line, _ in chunk])
            parser.append_rows([cell for _, cells in chunk for cell in cells])
            first_rows += chunk[: 10 - len(first_rows)]
            last_rows = (last_rows + chunk[-2:])[-2:]
    if not first_rows:
        raise BadInput(f"{path} has no rows below its header.")
    if is_new_run and header.separator == layout.NO_SEPARATOR:
        _check_joined_index(path, first_rows)
    if is_new_run and len(header.names) > 1 and len(first_rows) > 1:
        has_index = header.names[0] not in map(column_name, expected_names)
        _check_summary_row(path, first_rows[0], first_rows[1], has_index)
        _check_summary_row(path, last_rows[1], last_rows[0], has_index)

    # Locales with a decimal comma do not separate with commas, and `np.savetxt` has no locale.
    assume_point = header.separator == "," or lines[header.line_index].startswith("# ")
    errors = {
        column: f"column {header.names[column]}, line {line_numbers[row]}: {cause}"
        for column, (row, cause) in parser.find_errors(assume_point, is_new_run).items()
    }
    return Table(str(path), header.names, parser.values, np.asarray(line_numbers), errors)
