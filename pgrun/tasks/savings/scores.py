"""Distance from the optimum. Means are under the optimal rule's stationary distribution."""

import functools
import threading

import jax
import numpy as np

from pgrun.tasks.savings.model import SavingsModel, cash_on_hand, crra_utility
from pgrun.tasks.savings.population import Population, weighted_quantile
from pgrun.tasks.savings.solution import Economy, SavingsRule, fixed_point
from pgrun.tasks.task import Agent, Scores

_EULER_STATES = 1000
_NEGLIGIBLE_MASS = 1e-12


class Benchmark:
    """The optimal population of one calibration."""

    def __init__(self, model: SavingsModel) -> None:
        self.model, self.economy = model, Economy.of(model)

    @functools.cached_property
    def optimal(self) -> Population:
        return Population(self.economy, self.economy.optimal_saving())

    @functools.cached_property
    def mass(self) -> np.ndarray:
        return self.optimal.stationary()

    @functools.cached_property
    def rule(self) -> SavingsRule:
        return SavingsRule(
            levels=self.model.income.levels,
            rates=self.economy.rates,
            assets=self.economy.assets,
            cash_to_save=self.economy.cash_to_save(self.optimal.saving),
        )

    def saving(self, agent: Agent, states: np.ndarray) -> np.ndarray:
        """The agent's a′, within the bounds in float64 too."""
        highest = np.minimum(cash_on_hand(states), self.model.a_max)
        return np.asarray(np.clip(agent.act(states)[..., 0], self.model.a_min, highest))

    def population(self, agent: Agent) -> Population:
        return Population(self.economy, self.saving(agent, self.economy.states))

    @functools.cached_property
    def _visited(self) -> tuple[np.ndarray, ...]:
        """Where households go, their mass there, and their optimal consumption and forecast."""
        forecast = self.model.rate.rational_forecast(self.economy.rates)[:, None]
        forecast = np.broadcast_to(forecast, self.mass.shape)
        tables = self.economy.states, self.mass, self.optimal.consumption, forecast
        return tuple(table[self.mass > _NEGLIGIBLE_MASS] for table in tables)

    def accuracy(self, agent: Agent) -> Scores:
        states, mass, best, rational = self._visited
        consumption = cash_on_hand(states) - self.saving(agent, states)
        error = np.abs(consumption - best) / np.maximum(best, self.model.eps)
        scores = {
            "consumption_error": mass @ error,
            "consumption_error_p99": weighted_quantile(error, mass, 0.99),
        }
        forecast = agent.forecast(states)
        if forecast is not None:
            scores["forecast_error"] = np.sqrt(mass @ (forecast[:, 0] - rational) ** 2)
        return scores

    def _q_values(self, population: Population) -> np.ndarray:
        """Q*(s, a′), up to a function of (y, r), from the exact marginal value of saving."""
        assets, saving = self.economy.assets, population.saving
        slope = self.economy.marginal_value(self.optimal.saving)
        areas = np.diff(assets) * (slope[..., 1:] + slope[..., :-1]) / 2
        # Summed from the top, where the terms are smallest.
        at_nodes = -np.pad(np.cumsum(areas[..., ::-1], -1)[..., ::-1], ((0, 0), (0, 0), (0, 1)))
        above = population.lottery[0] + 1
        mean_slope = (slope.ravel()[above] + population.at_choice(slope)) / 2
        future = at_nodes.ravel()[above] - (assets[above % len(assets)] - saving) * mean_slope
        return crra_utility(np, population.consumption + self.model.eps, self.model.crra) + future

    def welfare_loss(self, learned: Population) -> float:
        """V* − V^π is the discounted sum of each choice's regret, along the learned rule's paths.

        Subtracting two value functions instead would drown a loss of 1e-6 in grid error.
        """
        beta, crra = self.model.beta, self.model.crra
        regret = np.maximum(self._q_values(self.optimal) - self._q_values(learned), 0.0)
        shortfall = fixed_point(
            lambda later: regret + beta * learned.at_choice(self.economy.expect(later)),
            regret,
            1e-7,
            "The welfare loss",
        )
        per_period = (1 - beta) * (self.mass * shortfall).sum()
        if crra == 1:
            return float(-np.expm1(-per_period))
        powers = (self.optimal.consumption + self.model.eps) ** (1 - crra)
        fall = (1 - crra) * per_period / (self.mass * powers).sum()
        return float(-np.expm1(np.log1p(-fall) / (1 - crra))) if fall < 1 else 1.0

    def euler_errors(self, agent: Agent, states: np.ndarray) -> np.ndarray:
        """|c̃/c − 1|, where c̃ satisfies the Euler equation given the agent's own next period.

        Clipping c̃ to what is feasible makes it an inequality where a bound binds.
        """
        model, economy = self.model, self.economy
        cash, saving = cash_on_hand(states), self.saving(agent, states)
        tomorrow = np.repeat(economy.states[None, :, :, 0], len(states), 0)
        tomorrow[..., 0] = saving[:, None, None]
        consumption = cash_on_hand(tomorrow) - self.saving(agent, tomorrow)
        expected = np.einsum(
            "sy,sr,syr->s",
            model.income.transition[np.searchsorted(model.income.levels, states[:, 1])],
            model.rate.weights(states[:, 2], economy.rates) * (1 + economy.rates),
            economy.marginal_utility(consumption),
        )
        implied = economy.consumption_at(model.beta * expected)
        implied = np.clip(implied, cash - model.a_max, cash - model.a_min)
        return np.abs(implied - (cash - saving)) / np.maximum(cash - saving, model.eps)

    def off_grid_states(self) -> np.ndarray:
        """Evenly spaced quantiles of the distribution, moved between the nodes if off a bound."""
        ranks = (np.arange(_EULER_STATES) + 0.5) / _EULER_STATES
        flat = np.searchsorted(np.cumsum(self.mass), ranks)
        states, assets = self.economy.states.reshape(-1, 3)[flat], self.economy.assets
        node = flat % len(assets)
        between = (assets[node] + assets[np.minimum(node + 1, len(assets) - 1)]) / 2
        states[:, 0] = np.where(node > 0, between, assets[0])
        return states

    def scores(self, agent: Agent) -> Scores:
        learned, exact = self.population(agent), self.optimal.statistics(self.mass)
        scores = self.accuracy(agent) | {
            "welfare_loss": self.welfare_loss(learned),
            "euler_error": self.euler_errors(agent, self.off_grid_states()).mean(),
            "mean_rate": self.mass.sum((0, 2)) @ self.economy.rates,
        }
        scores |= learned.statistics(learned.stationary(self.mass))
        return scores | {f"{name}_exact": value for name, value in exact.items()}


_recent: dict[bytes, Benchmark] = {}
_lock = threading.Lock()


def benchmark(model: SavingsModel) -> Benchmark:
    """Solved once for all the seeds of a sweep."""
    key = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(model)]).tobytes()
    with _lock:
        solved = _recent.pop(key, None)
    solved = solved or Benchmark(model)
    with _lock:
        _recent[key] = solved
        if len(_recent) > 16:
            del _recent[next(iter(_recent))]
    return solved
