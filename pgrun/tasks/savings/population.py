"""Where a savings rule takes a population of households, on the grid."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from pgrun.formulas.returns import effective_horizon
from pgrun.tasks.savings.model import crra_utility
from pgrun.tasks.savings.solution import Economy, fixed_point

QUANTILES = (10, 25, 50, 75, 90, 99)
_QUICK_PERIODS = 400


def weighted_quantile(values: np.ndarray, mass: np.ndarray, share: float) -> float:
    return float(np.quantile(values.ravel(), share, weights=mass.ravel(), method="inverted_cdf"))


def _nearly_settled(period: Callable[[np.ndarray], np.ndarray], mass: np.ndarray) -> np.ndarray:
    """Near β(1+r) = 1 wealth takes millennia to settle, which a Krylov method skips."""
    for _ in range(_QUICK_PERIODS):
        mass, previous = period(mass), mass
    if np.abs(mass - previous).max() <= 1e-6 * mass.max():
        return mass
    from scipy.sparse.linalg import LinearOperator, bicgstab

    # The last term holds the total at 1, which makes the system regular.
    guess = mass.ravel()
    gap = lambda x: x - period(x.reshape(mass.shape)).ravel() + guess * x.sum()
    operator = LinearOperator((mass.size, mass.size), gap, dtype=float)
    solution, failed = bicgstab(operator, guess, guess, rtol=1e-10, maxiter=3000)
    return mass if failed else np.maximum(solution, 0).reshape(mass.shape)


@dataclasses.dataclass(frozen=True, eq=False)
class Population:
    economy: Economy
    saving: np.ndarray
    """a′ at each state of the grid."""

    @functools.cached_property
    def consumption(self) -> np.ndarray:
        return np.maximum(self.economy.cash - self.saving, 0.0)

    @functools.cached_property
    def lottery(self) -> tuple[np.ndarray, np.ndarray]:
        """The flat index of the node below a′, and the chance of the node above."""
        assets = self.economy.assets
        below = np.clip(np.searchsorted(assets, self.saving) - 1, 0, len(assets) - 2)
        upper = np.clip((self.saving - assets[below]) / np.diff(assets)[below], 0, 1)
        row = np.arange(0, below.size, len(assets)).reshape(*below.shape[:2], 1)
        return row + below, upper

    def at_choice(self, table: np.ndarray) -> np.ndarray:
        """A function of (y, r, a′) on the grid, at each state's chosen a′."""
        below, upper = self.lottery
        return (1 - upper) * table.ravel()[below] + upper * table.ravel()[below + 1]

    def stationary(self, start: np.ndarray | None = None) -> np.ndarray:
        below, upper = (x.ravel() for x in self.lottery)

        def period(mass: np.ndarray) -> np.ndarray:
            rising = mass.ravel() * upper
            moved = np.bincount(below, mass.ravel() - rising, mass.size)
            moved[1:] += np.bincount(below, rising, mass.size)[:-1]
            # Holding a little back lets a periodic income chain settle too.
            return 0.9 * self.economy.spread(moved.reshape(mass.shape)) + 0.1 * mass

        if start is None:
            start = np.zeros_like(self.saving)
            start[..., 0] = self.economy.model.income.shares[:, None] / len(self.economy.rates)
        mass = fixed_point(period, _nearly_settled(period, start), 1e-8, "The wealth distribution")
        return np.maximum(mass, 0) / mass.sum()

    @property
    def mpc(self) -> np.ndarray:
        """The share of a little extra cash that is consumed at once."""
        slope = np.gradient(self.consumption, self.economy.assets, axis=-1)
        return slope / (1 + self.economy.rates[:, None])

    def value(self) -> np.ndarray:
        """V of this rule, at each state of the grid."""
        model = self.economy.model
        utility = crra_utility(np, self.consumption + model.eps, model.crra)
        later = lambda value: utility + model.beta * self.at_choice(self.economy.expect(value))
        value = utility
        for _ in range(effective_horizon(model.beta, 1e-9)):
            value = later(value)
        return value

    def statistics(self, mass: np.ndarray) -> dict[str, float]:
        assets, by_assets = self.economy.assets, mass.sum((0, 1))
        mean, below = by_assets @ assets, np.cumsum(by_assets)[:-1]
        half_mean_difference = (below * (1 - below)) @ np.diff(assets)
        unit = self.economy.model.income.mean or assets[-1] - assets[0]
        rounding = 1e-6 * np.maximum(np.abs(assets[[0, -1]]), 1e-3 * unit)
        # A node's mass lies evenly between its midpoints, but that at the limit is all on it.
        tops = np.r_[assets[0], (assets[1:-1] + assets[2:]) / 2, assets[-1]]
        return {
            "mean_assets": mean,
            "gini": half_mean_difference / mean if mean > 0 else np.nan,
            "constrained_share": mass[self.saving <= assets[0] + rounding[0]].sum(),
            "share_at_a_max": mass[self.saving >= assets[-1] - rounding[1]].sum(),
            "mean_mpc": (mass * self.mpc).sum(),
        } | {f"assets_p{q}": np.interp(q / 100, by_assets.cumsum(), tops) for q in QUANTILES}
