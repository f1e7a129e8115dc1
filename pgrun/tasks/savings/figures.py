"""The data behind the savings report."""

import numpy as np

from pgrun.tasks.figure import Figure, Panel, Series
from pgrun.tasks.savings.model import cash_on_hand
from pgrun.tasks.savings.population import weighted_quantile
from pgrun.tasks.savings.scores import Benchmark
from pgrun.tasks.task import Agent, History

Line = tuple[str, tuple[int, int]]
"""A label, and the indices of an income and a rate."""


def savings_figures(benchmark: Benchmark, history: History) -> list[Figure]:
    view = _View(benchmark, history[-1][1])
    figures = [
        view.rules(),
        view.forecast(),
        view.evolution(history) if len(history) > 1 else None,
        view.errors(),
        view.mpc(),
    ]
    return [figure for figure in figures if figure]


def _pair(
    label: str, x: np.ndarray, learned: np.ndarray, exact: np.ndarray, colour: int = 0
) -> list[Series]:
    exact_label = "exact" if colour == 0 else f"exact, {label}"
    return [
        Series(label, x, learned, colour=colour),
        Series(exact_label, x, exact, "reference", in_legend=colour == 0),
    ]


def _ends_and_middle(count: int, middle: int) -> list[int]:
    return sorted({0, middle, count - 1})


def _labels(name: str, values: np.ndarray) -> list[str]:
    """With as many digits as it takes to tell the values apart."""
    distinct = len(set(values))
    digits = next(n for n in range(3, 18) if len({f"{x:.{n}g}" for x in values}) == distinct)
    return [f"{name} = {x:.{digits}g}" for x in values]


class _View:
    """One agent beside the optimum, over the assets that households really hold."""

    def __init__(self, benchmark: Benchmark, agent: Agent) -> None:
        self.benchmark, self.agent, self.exact = benchmark, agent, benchmark.optimal
        self.economy, self.learned = benchmark.economy, benchmark.population(agent)
        model, assets, rates = benchmark.model, self.economy.assets, self.economy.rates
        by_assets = benchmark.mass.sum((0, 1))
        self.median, top = (weighted_quantile(assets, by_assets, share) for share in (0.5, 0.999))
        top = max(top, model.a_min + 3 * model.income.mean, assets[len(assets) // 2])
        self.shown = slice(0, int(np.searchsorted(assets, top)) + 1)
        self.assets = assets[self.shown]

        levels = model.income.levels
        self.centre = y, r = len(levels) // 2, int(np.abs(rates - model.rate.mean).argmin())
        incomes = _ends_and_middle(len(levels), y)
        y_labels, r_labels = _labels("y", levels), _labels("r", rates)
        self.by_income: list[Line] = [(y_labels[i], (i, r)) for i in incomes]
        self.by_rate: list[Line] = [(r_labels[j], (y, j)) for j in _ends_and_middle(len(rates), r)]
        self.at_mean_rate, self.at_middle_income = r_labels[r], y_labels[y]

    def _panel(
        self, y_label: str, learned: np.ndarray, exact: np.ndarray, lines: list[Line]
    ) -> Panel:
        series = []
        for colour, (label, at) in enumerate(lines):
            both = learned[at][self.shown], exact[at][self.shown]
            series += _pair(label, self.assets, *both, colour)
        title = self.at_mean_rate if lines is self.by_income else self.at_middle_income
        return Panel("assets a", y_label, series, title)

    def rules(self) -> Figure:
        learned, exact, assets = self.learned, self.exact, self.economy.assets
        quantities = [
            ("consumption c", learned.consumption, exact.consumption),
            ("saving a′ − a", learned.saving - assets, exact.saving - assets),
        ]
        slices = [self.by_income, self.by_rate] if len(self.by_rate) > 1 else [self.by_income]
        panels = [self._panel(*quantity, lines) for quantity in quantities for lines in slices]
        caption = "Consumption and saving, by income and rate."
        return Figure("rules", caption, panels)

    def forecast(self) -> Figure | None:
        rates, rate = self.economy.rates, self.benchmark.model.rate
        states = self.economy.states[self.centre[0], :, 0] * [0, 1, 1] + [self.median, 0, 0]
        forecast = self.agent.forecast(states)
        if forecast is None or len(rates) == 1:
            return None
        learned, rational = forecast[:, 0], rate.rational_forecast(rates)

        def panel(y_label: str, less: np.ndarray) -> Panel:
            series = [
                Series("learned", rates, learned - less, colour=0),
                Series("rational", rates, rational - less, "reference"),
            ]
            return Panel("rate r", y_label, series)

        panels = [
            panel("forecast of r′", 0 * rates),
            panel("forecast less the AR(1) line", rate.drift(rates)),
        ]
        caption = (
            "The forecast at median assets and middle income. Clipping bends the rational one."
        )
        return Figure("forecast", caption, panels)

    def evolution(self, history: History) -> Figure:
        states = self.economy.states[self.centre][self.shown]
        exact = self.exact.consumption[self.centre][self.shown]
        picks = np.unique(np.geomspace(1, len(history), 6).round().astype(int) - 1)
        rules, errors = [], []
        for shade, index in zip(np.linspace(0, 1, len(picks)).tolist(), picks, strict=True):
            steps, agent = history[index]
            consumption = cash_on_hand(states) - self.benchmark.saving(agent, states)
            label, gap = f"{steps:,} steps", _percent_gap(consumption, exact)
            rules.append(Series(label, self.assets, consumption, colour=shade))
            if steps:
                errors.append(Series(label, self.assets, gap, colour=shade, in_legend=False))
        rules.append(Series("exact", self.assets, exact, "reference"))
        panels = [
            Panel("assets a", "consumption c", rules),
            Panel("assets a", "c/c* − 1, %", errors),
        ]
        where = f"{self.at_middle_income} and {self.at_mean_rate}"
        return Figure("policy_evolution", f"The rule as training goes on, at {where}.", panels)

    def errors(self) -> Figure:
        gaps, residuals = [], []
        for colour, (label, at) in enumerate(self.by_income):
            learned, exact = (x.consumption[at][self.shown] for x in (self.learned, self.exact))
            euler = self.benchmark.euler_errors(self.agent, self.economy.states[at][self.shown])
            gaps.append(Series(label, self.assets, _percent_gap(learned, exact), colour=colour))
            unmet = np.where(euler > 1e-7, euler, np.nan)
            residuals.append(Series(label, self.assets, unmet, colour=colour))
        panels = [
            Panel("assets a", "c/c* − 1, %", gaps, self.at_mean_rate),
            Panel("assets a", "relative Euler error", residuals, self.at_mean_rate, log_y=True),
        ]
        caption = (
            "Errors in consumption and in the Euler equation, which is met where the limit binds."
        )
        return Figure("errors", caption, panels)

    def mpc(self) -> Figure:
        y_label = "marginal propensity to consume"
        panel = self._panel(y_label, self.learned.mpc, self.exact.mpc, self.by_income)
        return Figure("mpc", "The share of a little extra cash that is consumed at once.", [panel])


def _percent_gap(learned: np.ndarray, exact: np.ndarray) -> np.ndarray:
    return 100 * (learned - exact) / np.where(exact > 0, exact, np.nan)
