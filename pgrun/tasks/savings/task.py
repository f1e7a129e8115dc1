"""The savings model, its aids, and how it is judged, as one task."""

import functools
from collections.abc import Iterable
from typing import ClassVar

import numpy as np

from pgrun.core.errors import RunFailed
from pgrun.envs.chains import stationary
from pgrun.policies.actor import Actor
from pgrun.tasks.figure import Figure
from pgrun.tasks.savings.aids import AidedSavings
from pgrun.tasks.savings.figures import savings_figures
from pgrun.tasks.savings.population import Population
from pgrun.tasks.savings.scores import Benchmark, benchmark
from pgrun.tasks.savings.solution import Economy
from pgrun.tasks.task import RELATIVE_ERROR, Agent, Columns, Headline, History, Scores, Task

_NOTABLE = 0.005
_NEGLIGIBLE_SHARE = 1e-7
_WIDER, _MORE_POINTS = 4, 150


@functools.lru_cache(16)
def _under_higher_bound(solved: Benchmark) -> tuple[float, float]:
    """A far higher bound, and mean assets under it. The grid is extended, so its error cancels."""
    model, economy = solved.model, solved.economy
    widening = np.geomspace(1, _WIDER, _MORE_POINTS + 1)[1:]
    above = model.a_min + (model.a_max - model.a_min) * widening
    wider = Economy(model.replace(a_max=above[-1]), np.r_[economy.assets, above], economy.rates)
    start = np.pad(solved.mass, ((0, 0), (0, 0), (0, _MORE_POINTS)))
    try:
        mass = Population(wider, wider.optimal_saving()).stationary(start)
    except RunFailed:
        return above[-1], np.nan
    return above[-1], mass.sum((0, 1)) @ wider.assets


class Savings(AidedSavings, Task):
    headline: ClassVar = Headline("consumption_error", higher_is_better=False)
    score_formats: ClassVar = dict.fromkeys(
        ("consumption_error", "consumption_error_p99", "welfare_loss", "euler_error"),
        RELATIVE_ERROR,
    )
    table_columns: ClassVar = {"income.file": ["income", "p1", "p2"]}

    def idle_keys(self, typed: Iterable[str]) -> dict[str, str]:
        idle: dict[str, str] = {}
        if self.income.from_file:
            keys = ("income.method", "income.rho", "income.sigma", "income.states", "income.mean")
            idle |= dict.fromkeys(keys, "env.income.file gives the income chain")
        if self.rate.sigma == 0:
            idle |= dict.fromkeys(("rate.rho", "rate.min", "rate.max"), "env.rate.sigma is 0")
        return idle

    def solve(self) -> Actor:
        return benchmark(self).rule

    def track(self, agent: Agent) -> Scores:
        return benchmark(self).accuracy(agent)

    def score(self, agent: Agent) -> Scores:
        return benchmark(self).scores(agent)

    def statistics(self, agent: Agent) -> Scores:
        population = benchmark(self).population(agent)
        return population.statistics(population.stationary())

    def unbounded(self) -> str | None:
        economy = benchmark(self).economy
        patience = self.beta * (1 + stationary(economy.rate_transition, np) @ economy.rates)
        return (
            f"wealth grows without bound, since β(1+r) = {patience:.6g}" if patience >= 1 else None
        )

    def remarks(self, scores: Scores) -> list[str]:
        share, mean = scores["share_at_a_max_exact"], scores["mean_assets_exact"]
        if share < _NEGLIGIBLE_SHARE:
            return []
        bound, patience = f"env.a_max={self.a_max:.12g}", self.beta * (1 + scores["mean_rate"])
        if patience >= 1:
            return [
                f"β(1+r) = {patience:.6g} is not below 1, so households save without limit, and "
                f"{bound} decides their wealth however high it is. For results that do not "
                "depend on it, lower env.beta or env.rate.mean."
            ]
        advice = "so that bound shapes the solution. Raise it if it is not meant to bind."
        if share >= _NOTABLE:
            return [f"{share:.1%} of optimal households sit at {bound}, {advice}"]
        higher, freer = _under_higher_bound(benchmark(self))
        if abs(freer - mean) <= _NOTABLE * abs(mean):
            return []
        there = f"are {freer:.4g}" if np.isfinite(freer) else "do not settle"
        return [
            f"Optimal mean assets are {mean:.4g} at {bound} and {there} at {higher:g}, {advice}"
        ]

    def figures(self, history: History) -> list[Figure]:
        return savings_figures(benchmark(self), history)

    def grid_value(self, agent: Agent, obs: np.ndarray) -> np.ndarray:
        from scipy.interpolate import interpn

        economy, population = benchmark(self).economy, benchmark(self).population(agent)
        axes = self.income.levels, economy.rates, economy.assets
        # Rounding may put an observation just outside the grid.
        places = [obs[..., i].clip(x[0], x[-1]) for i, x in zip((1, 2, 0), axes, strict=True)]
        return interpn(axes, population.value(), np.stack(places, -1)).reshape(obs.shape[:-1])

    def grid_distribution(self, agent: Agent) -> Columns:
        population = benchmark(self).population(agent)
        states = np.moveaxis(population.economy.states, -1, 0)
        tables = dict(zip(self.observation_names, states, strict=True)) | {
            "a_next": population.saving,
            "consumption": population.consumption,
            "value": population.value(),
            "mass": population.stationary(benchmark(self).mass),
        }
        return {name: table.ravel() for name, table in tables.items()}
