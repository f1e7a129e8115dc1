"""Figures as data. Reports draw them and save their numbers."""

import dataclasses
from typing import Any, Literal


@dataclasses.dataclass(frozen=True)
class Series:
    label: str
    x: Any
    y: Any
    style: Literal["line", "reference", "points", "bars"] = "line"
    """A reference is a dashed line for an exact value."""
    colour: int | float | None = None
    """An index among distinct colours, or a fraction along an ordered scale. None is black."""
    band: tuple[Any, Any] | None = None
    in_legend: bool = True


@dataclasses.dataclass(frozen=True)
class Panel:
    x_label: str
    y_label: str
    series: list[Series]
    title: str = ""
    log_x: bool = False
    log_y: bool = False


@dataclasses.dataclass(frozen=True)
class Figure:
    name: str
    """The stem of its files."""
    caption: str
    panels: list[Panel]

    @property
    def columns(self) -> int:
        return min(len(self.panels), 2 if len(self.panels) <= 4 else 3)
