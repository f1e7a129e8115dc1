"""Draws a figure's data as PNG and PDF, and saves the data as CSV."""

import io
import math
import textwrap
from typing import Any

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType

from pgrun.storage.files import csv_bytes
from pgrun.tasks.figure import Figure, Panel, Series

# Okabe and Ito's colours, which colour-blind readers can tell apart, and then three more.
_COLOURS = "#0072B2 #D55E00 #009E73 #CC79A7 #E69F00 #56B4E9 #777777 #882255 #999933 #332288".split()  # noqa: SIM905
_CROWDED = 70
"""Characters in a legend."""
_CHARACTERS_AN_INCH = 14
Legend = list[tuple[Line2D, str]]
# Matplotlib's own defaults go under the style, in place of the user's matplotlibrc.
_DEFAULTS: Any = {k: v for k, v in dict.items(matplotlib.rcParamsDefault) if k != "backend"}
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    # A dollar sign in a user's label is not mathematics.
    "text.parse_math": False,
}


def _draw_series(axes: Axes, series: Series) -> Line2D:
    colour: ColorType = "black"
    if isinstance(series.colour, float):
        colour = matplotlib.colormaps["viridis"](0.9 * (1 - series.colour))
    elif series.colour is not None:
        colour = _COLOURS[series.colour % len(_COLOURS)]
    looks: dict[str, Any] = {
        "line": {"linewidth": 1.8, "marker": "o" if len(series.x) < 15 else "", "markersize": 3},
        "reference": {"linewidth": 1.0, "linestyle": (0, (4, 3)), "zorder": 3},
        "points": {"linestyle": "", "marker": "o", "markersize": 5},
    }
    if series.style == "bars":
        width = 0.9 * np.diff(series.x).min() if len(series.x) > 1 else 1.0
        # One outline, since a patch for each bar is slow.
        x = np.add.outer(series.x, width * np.array([-0.5, -0.5, 0.5, 0.5])).ravel()
        axes.fill_between(
            x, np.outer(series.y, [0, 1, 1, 0]).ravel(), color=colour, alpha=0.7, lw=0.5
        )
        return axes.plot([], [], color=colour, alpha=0.7, linewidth=6)[0]
    return axes.plot(series.x, series.y, color=colour, **looks[series.style])[0]


def _draw_bands(axes: Axes, lines: list[tuple[Line2D, Series]]) -> None:
    """A band over two seeds can be vast, so bands at most triple the range that the lines need."""
    scale = axes.yaxis.get_transform()
    bottom, top = scale.transform(axes.get_ylim())
    lowest, highest = scale.inverted().transform([2 * bottom - top, 2 * top - bottom])
    for line, series in lines:
        if series.band is not None:
            band = np.clip(series.band, lowest, highest)
            axes.fill_between(series.x, *band, color=line.get_color(), alpha=0.2, linewidth=0)
    bottom, top = axes.get_ylim()
    axes.set_ylim(max(bottom, lowest), min(top, highest))


def _tick(x: float, gap: float) -> str:
    """Rounded by the gap between ticks, which works at any size and keeps close ticks apart."""
    x = round(float(x), 3 - math.floor(math.log10(gap))) + 0.0 if gap < np.inf else x
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if max(size, 1e4) <= abs(x) < 1e12:
            return f"{x / size:.14g}{suffix}".replace("-", "−")
    text = f"{x:.14g}" if abs(x) < 1e12 else np.format_float_scientific(x, 13, trim="-")
    return text.replace("-", "−")


class _Ticks(ticker.Formatter):
    def format_ticks(self, values: Any) -> list[str]:
        gap = np.diff(np.unique(values)).min(initial=np.inf)
        return [_tick(x, gap) for x in values]


def _draw_panel(axes: Axes, panel: Panel) -> Legend:
    lines = [(_draw_series(axes, series), series) for series in panel.series]
    axes.set(
        xlabel=panel.x_label, ylabel=_wrapped(panel.y_label, 2.6), title=_wrapped(panel.title, 3.4)
    )
    for name, axis, log in (("x", axes.xaxis, panel.log_x), ("y", axes.yaxis, panel.log_y)):
        low, high = axis.get_data_interval()
        if log and high > 0:
            axes.set(**{f"{name}scale": "log"})
            axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,)))
            axis.set_minor_locator(ticker.NullLocator())
        axis.set_major_formatter(_Ticks())
    if not panel.log_x and all(np.all(np.mod(series.x, 1) == 0) for series in panel.series):
        axes.xaxis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    _draw_bands(axes, lines)
    lines.sort(key=lambda pair: pair[1].style == "reference")
    return [(line, series.label) for line, series in lines if series.in_legend]


def _wrapped(label: str, inches: float) -> str:
    return textwrap.fill(label, int(inches * _CHARACTERS_AN_INCH), max_lines=6, placeholder=" …")


def _add_legends(canvas: Canvas, legends: list[Legend]) -> None:
    """A long legend goes below the panels, where it hides nothing, if it means the same in all."""
    shared = {label: line for legend in legends for line, label in legend}
    look = lambda line: (line.get_color(), line.get_linestyle())
    alike = all(look(line) == look(shared[label]) for legend in legends for line, label in legend)
    alike &= len({look(line) for line in shared.values()}) == len(shared) or all(
        len(x) == len(shared) for x in legends
    )
    if alike and max(len("".join(label for _, label in legend)) for legend in legends) > _CROWDED:
        width = canvas.get_figwidth()
        columns = 2 if 2 * max(map(len, shared)) + 16 < width * _CHARACTERS_AN_INCH else 1
        labels = [_wrapped(label, width / columns - 0.6) for label in shared]
        canvas.legend(shared.values(), labels, loc="outside lower center", ncols=columns)
        lines = sum(label.count("\n") + 1 for label in labels)
        canvas.set_figheight(canvas.get_figheight() + 0.17 * lines / columns)
        return
    for axes, legend in zip(canvas.axes, legends, strict=True):
        if len(legend) > 1:
            axes.legend([line for line, _ in legend], [_wrapped(label, 2.6) for _, label in legend])


def _data(figure: Figure) -> bytes:
    rows: list[list[object]] = [["panel", "x_label", "y_label", "series", "x", "y", "low", "high"]]
    for number, panel in enumerate(figure.panels, 1):
        for series in panel.series:
            points = np.column_stack([series.x, series.y, *(series.band or ())]).tolist()
            labels = [panel.title or number, panel.x_label, panel.y_label, series.label]
            rows += [[*labels, *point, "", ""][:8] for point in points]
    return csv_bytes(rows)


def drawn(figure: Figure, kinds: list[str]) -> dict[str, bytes]:
    columns, files = figure.columns, {}
    rows = -(-len(figure.panels) // columns)
    with matplotlib.rc_context(_DEFAULTS | _STYLE):
        canvas = Canvas(
            (min(4.4 * columns + 0.6, 10.5), (3.2 if columns < 3 else 2.6) * rows),
            layout="constrained",
        )
        legends = [
            _draw_panel(canvas.add_subplot(rows, columns, index), panel)
            for index, panel in enumerate(figure.panels, 1)
        ]
        _add_legends(canvas, legends)
        # Laid out once, in place of twice for each format.
        canvas.get_layout_engine().execute(canvas)  # type: ignore[union-attr]
        canvas.set_layout_engine(None)
        for kind in kinds:
            canvas.savefig(buffer := io.BytesIO(), format=kind, dpi=150)
            files[kind] = buffer.getvalue()
    return files


def files_of(figure: Figure) -> dict[str, bytes]:
    return drawn(figure, ["png", "pdf"]) | {"csv": _data(figure)}
