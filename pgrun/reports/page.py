"""One self-contained HTML page, with its figures also in plots/."""

import base64
import importlib.resources
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from pgrun.reports.drawing import draw_all
from pgrun.reports.tables import Grid
from pgrun.storage.files import write_atomically
from pgrun.storage.folder import RunFolder
from pgrun.tasks.figure import Figure

REPORT = "report.html"


def _filled(images: list[tuple[Figure, bytes]], **parts: object) -> str:
    import jinja2

    source = importlib.resources.files("pgrun.reports").joinpath("page.html").read_text("utf-8")
    encoded = [(figure, base64.b64encode(png).decode()) for figure, png in images]
    return jinja2.Template(source, autoescape=True).render(images=encoded, **parts)


def fragment(
    title: str, remarks: Sequence[str], grids: Sequence[Grid], figures: Sequence[Figure]
) -> str:
    """For a notebook, which has its own styles. Nothing is written."""
    from pgrun.reports.plots import drawn

    images = [(figure, drawn(figure, ["png"])["png"]) for figure in figures]
    return _filled(images, title=title, remarks=remarks, grids=grids, whole=False)


def write_page(
    directory: Path,
    title: str,
    remarks: Sequence[str],
    grids: Sequence[Grid],
    figures: Iterable[Figure],
    appendix: str = "",
) -> None:
    plots, images = RunFolder(directory).file("plots"), []
    for figure, files in draw_all(figures):
        plots.mkdir(exist_ok=True)
        stem = re.sub(r"\W", "_", figure.name)
        for kind, content in files.items():
            write_atomically(plots / f"{stem}.{kind}", content)
        images.append((figure, files["png"]))
    page = _filled(images, title=title, remarks=remarks, grids=grids, appendix=appendix, whole=True)
    write_atomically(directory / REPORT, page.encode())
