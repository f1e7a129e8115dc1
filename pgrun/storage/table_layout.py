"""Locate the header of a delimited text file, and determine its separator."""

import csv
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from pgrun.core.table import column_name
from pgrun.storage.table_cells import CellFormat, parse_cell

WHITESPACE, NO_SEPARATOR = " ", "\0"
COMMENT = re.compile(r" *#(#* +\S| *$)")
"""The start of a comment line. `#N/A`, `####` and `#1` do not match, since they may be cells."""
# In order of precedence: unquoted names and numbers often contain a comma, and rarely a tab.
_SEPARATORS = "\t;|,"


class Header(NamedTuple):
    line_index: int
    separator: str
    names: list[str]
    first_row_index: int
    first_row: list[str]


def create_reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    """Return a `csv.reader`. With `WHITESPACE`, each run of spaces or tabs is one separator."""
    if separator == WHITESPACE:
        lines = (line.strip().replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def split_line(line: str, separator: str) -> list[str]:
    return next(create_reader([line], separator), [])


def strip_comment_mark(header_line: str) -> str:
    """Remove the `# ` that `np.savetxt` writes before a header."""
    return re.sub(r"^#+ *", "", header_line)


def _detect_separator(header_line: str, row_line: str) -> str:
    def is_split(line: str, separator: str) -> bool:
        # A tab that follows a comma or a semicolon is padding.
        return len(split_line(re.sub(r"(?<=[,;])\t+", " ", line), separator)) > 1

    in_header = [separator for separator in _SEPARATORS if is_split(header_line, separator)]
    if in_header:
        return max(in_header, key=lambda separator: is_split(row_line, separator))
    is_spaced = is_split(header_line, WHITESPACE) and is_split(row_line, WHITESPACE)
    is_indexed = is_split(row_line, WHITESPACE) and _has_unnamed_index(header_line, row_line)
    return WHITESPACE if is_spaced or is_indexed else NO_SEPARATOR


def _has_unnamed_index(header_line: str, row_line: str) -> bool:
    """Return whether the first cell of `row_line` ends before the first column name begins."""
    first_cell = re.match(r"\s*\S+", row_line)
    return first_cell is not None and header_line[: first_cell.end()].isspace()


def parse_header(lines: list[str], line_index: int, separator: str | None = None) -> Header:
    """Parse `lines[line_index]` as a header. `separator` is detected if it is None."""
    header_line = strip_comment_mark(lines[line_index])
    is_row = lambda line: line.strip(f"{_SEPARATORS} \n") and not COMMENT.match(line)
    following = enumerate(lines[line_index + 1 :], line_index + 1)
    row_index, row_line = next(((i, line) for i, line in following if is_row(line)), (-1, ""))
    separator = separator or _detect_separator(header_line, row_line)
    names = [column_name(cell) for cell in split_line(header_line, separator)]
    if separator == WHITESPACE and _has_unnamed_index(header_line, row_line):
        names.insert(0, "")
    return Header(line_index, separator, names, row_index, split_line(row_line, separator))


def find_header(lines: list[str], expected_names: set[str], separator: str | None = None) -> Header:
    """Return the line with the most `expected_names`.

    A title may contain a name too, so a tie goes to a line that has numbers directly below those
    names, then to one that is not a comment, then to one with a name for each cell below it.
    """

    def rank_header(header: Header) -> tuple[int, bool, bool, bool]:
        matches = expected_names.intersection(header.names)
        has_numbers = any(
            parse_cell(cell)[1] != CellFormat.INVALID
            for name, cell in zip(header.names, header.first_row, strict=False)
            if name in matches or not matches
        )
        is_comment = lines[header.line_index].startswith("#")
        return len(matches), has_numbers, not is_comment, len(header.names) == len(header.first_row)

    # A comment is a candidate only at the top of the file, where `np.savetxt` writes its header.
    indices = [index for index, line in enumerate(lines) if line.strip()]
    uncommented = [index for index in indices if not COMMENT.match(lines[index])]
    indices = indices[: indices.index(uncommented[0])] + uncommented if uncommented else indices
    return max((parse_header(lines, index, separator) for index in indices), key=rank_header)


def find_alternative_header(
    lines: list[str], header: Header, expected_names: set[str]
) -> Header | None:
    """Return another line that may be the header, since only comments separate it from the rows."""
    is_comment = lines[header.line_index].startswith("#")
    for index in range(0 if is_comment else header.line_index, len(lines)):
        other = parse_header(lines, index, header.separator)
        if (
            other.first_row_index == header.first_row_index
            and len(other.names) == len(header.first_row) > 1
            and other.names != header.names
            and (is_comment or not expected_names.isdisjoint(other.names))
        ):
            return other
    return None
