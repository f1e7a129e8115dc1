"""The table and figure of `pgrun gradients`."""

import itertools
from pathlib import Path

from pgrun.reports.page import write_page
from pgrun.reports.tables import Grid
from pgrun.storage.files import write_atomically
from pgrun.studies.gradients import Finding
from pgrun.tasks.figure import Figure, Panel, Series

_FAMILIES = {
    "Returns and baselines": ("total", "reward", "G(PO)MDP"),
    "GAE": ("GAE",),
    "Other estimators": ("off-policy", "finite", "pathwise"),
}


def _row(findings: list[Finding]) -> list[str]:
    """One estimator, with its cosine at each number of episodes."""
    first, cosines = findings[0], [f"{finding.cosine:.3f}" for finding in findings]
    bias = f"{first.bias:+.3f} ± {first.bias_se:.3f}"
    return [first.estimator, bias, f"{first.variance:.3g}", *cosines]


def write_gradient_report(directory: Path, env: str, findings: list[Finding], page: bool) -> Grid:
    """Write the files, and return the table."""
    lines = {name: list(rows) for name, rows in itertools.groupby(findings, lambda f: f.estimator)}
    sizes = [finding.episodes for finding in lines[findings[0].estimator]]
    header = ["estimator", "bias ± s.e.", f"variance at {sizes[0]}"]
    grid = Grid(header + [f"cosine at {n}" for n in sizes], list(map(_row, lines.values())))
    numbers = Grid(list(Finding._fields), list(map(list, findings)))
    write_atomically(directory / "gradients.csv", numbers.csv())
    if not page:
        return grid

    def panel(title: str, measure: str, y_label: str, log_y: bool) -> Panel:
        names = [name for name in lines if name.startswith(_FAMILIES[title])]
        series = []
        for colour, name in enumerate(names):
            values = [getattr(finding, measure) for finding in lines[name]]
            series.append(Series(name, sizes, values, colour=colour, in_legend=not log_y))
        return Panel("episodes", y_label, series, title, log_x=True, log_y=log_y)

    measures = [("variance", "variance / |∇J|²", True), ("cosine", "mean cosine to ∇J", False)]
    panels = [panel(title, *measure) for title in _FAMILIES for measure in measures]
    remark = (
        "Bias is along the exact gradient and relative to its length, so −1 estimates zero. "
        f"An estimate from more than {sizes[0]} episodes is a mean of batches of {sizes[0]}."
    )
    figure = Figure("gradients", "Variance and direction against the number of episodes.", panels)
    write_page(directory, f"Gradient estimators on {env}", [remark], [grid], [figure])
    return grid
