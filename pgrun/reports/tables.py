"""One table, for the terminal, a spreadsheet and LaTeX. Labels stay text in each."""

import dataclasses
import functools
import math
import re
from typing import Any

from pgrun.storage.files import csv_bytes
from pgrun.storage.folder import Summary

_LATEX = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
    | {"[": "{[}", "]": "{]}", "*": "{*}", "λ": r"$\lambda$", "±": r"$\pm$"}
)


def declared(summary: Summary, metric: str, aspect: str) -> bool | None:
    """`percent` or `higher_is_better`, as the run's task declared it."""
    headline = summary.get("headline") or {}
    formats = {headline.get("metric"): headline} | summary.get("score_formats", {})
    return formats.get(metric, formats.get(metric.removeprefix("best_"), {})).get(aspect)


def numbers_in(summary: Summary) -> dict[str, float | None]:
    """None stands for a number that was not finite."""
    return {
        name: value for name, value in summary.items() if type(value) in (int, float, type(None))
    }


def shown(value: object, percent: bool | None = False) -> str:
    """A cell as people read it."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float):
        return f"{100 * value:.3g}%" if percent else f"{value:.5g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "".join(char if char.isprintable() else " " for char in str(value))


def with_error(value: object, error: float | None, percent: bool | None) -> str:
    text = shown(value, percent)
    return f"{text} ± {shown(float(f'{error:.2g}'), percent)}" if error and error > 0 else text


@dataclasses.dataclass(frozen=True)
class Grid:
    header: list[str]
    rows: list[list[Any]]
    caption: str = ""

    @classmethod
    def of(cls, records: list[dict[str, Any]], names: list[str]) -> "Grid":
        cell = lambda x: ", ".join(map(str, x)) if isinstance(x, list) else x
        return cls(names, [[cell(record.get(name)) for name in names] for record in records])

    @functools.cached_property
    def cells(self) -> list[list[str]]:
        return [list(map(shown, row)) for row in (self.header, *self.rows)]

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.cells, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in self.cells)

    def csv(self) -> bytes:
        return csv_bytes([self.header, *self.rows])

    def latex(self) -> bytes:
        text = lambda cell: re.sub(r"(?<![\w.])-(?=\d)", "$-$", cell.translate(_LATEX))
        head, *body = (" & ".join(map(text, row)) + r" \\" for row in self.cells)
        numeric = lambda column: all(re.match(r"-?[\d.]|-$", cell) for cell in column[1:])
        sides = "".join("lr"[numeric(column)] for column in zip(*self.cells, strict=True))
        lines = [rf"\begin{{tabular}}{{{sides}}}", r"\hline", head, r"\hline"]
        remark = [f"% {shown(self.caption)}"] * bool(self.caption)
        return "\n".join([*lines, *body, r"\hline", r"\end{tabular}", *remark, ""]).encode()


def records_grid(records: list[dict[str, Any]], more: list[str]) -> Grid:
    """A line for each run."""
    labels = [name for name in ("name", "tags") if any(record.get(name) for record in records)]
    usual = "method", "environment", "seed", "env_steps", "status", "headline", "score"
    records = [record | {"seed": str(record.get("seed", "-"))} for record in records]
    return Grid.of(records, list(dict.fromkeys(["path", *labels, *usual, *more])))


def summary_grid(summary: Summary) -> Grid:
    """Each number of a summary, beside its standard error and its exact twin."""
    numbers, rows = numbers_in(summary), []
    for name, value in numbers.items():
        if name != "format_version" and not name.endswith(("_se", "_exact")):
            percent = declared(summary, name, "percent")
            error, exact = numbers.get(f"{name}_se"), numbers.get(f"{name}_exact")
            text = with_error(value, error, percent)
            rows.append([name, text, "" if exact is None else shown(exact, percent)])
    columns = 3 if any(row[2] for row in rows) else 2
    return Grid(["score", "value", "exact"][:columns], [row[:columns] for row in rows])
