"""The exact solution, by the endogenous grid method in float64.

Arrays on the grid have axes [income, rate, assets].
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgrun.core.errors import RunFailed
from pgrun.policies.actor import Rule
from pgrun.tasks.savings.model import SavingsModel, cash_on_hand

ASSET_POINTS = 600
MAX_ITERATIONS = 100_000


def asset_grid(model: SavingsModel, points: int) -> np.ndarray:
    """Evenly spaced in log(1 + log(1 + wealth/unit)), and so dense near the borrowing limit."""
    span = model.a_max - model.a_min
    unit = 0.25 * model.income.mean or 1e-3 * span
    even = np.linspace(0, np.log1p(np.log1p(span / unit)), points)
    grid = model.a_min + unit * np.expm1(np.expm1(even))
    grid[-1] = model.a_max
    return grid


def fixed_point(
    update: Callable[[np.ndarray], np.ndarray], guess: np.ndarray, tolerance: float, what: str
) -> np.ndarray:
    """Iterate until no entry moves by more than `tolerance` times the largest."""
    for _ in range(MAX_ITERATIONS // 10):
        for _ in range(10):
            guess, previous = update(guess), guess
        if not np.isfinite(guess).all():
            raise RunFailed(
                f"{what} cannot be computed: its iteration reached a value that is not finite."
            )
        if np.abs(guess - previous).max() <= tolerance * np.abs(guess).max():
            return guess
    raise RunFailed(f"{what} did not converge in {MAX_ITERATIONS:,} iterations.")


@dataclasses.dataclass(frozen=True, eq=False)
class Economy:
    """The model on a grid."""

    model: SavingsModel
    assets: np.ndarray
    rates: np.ndarray

    @classmethod
    def of(cls, model: SavingsModel) -> "Economy":
        return cls(model, asset_grid(model, ASSET_POINTS), model.rate.grid())

    @functools.cached_property
    def rate_transition(self) -> np.ndarray:
        return self.model.rate.weights(self.rates, self.rates)

    @functools.cached_property
    def states(self) -> np.ndarray:
        y, r, a = np.meshgrid(self.model.income.levels, self.rates, self.assets, indexing="ij")
        return np.stack([a, y, r], -1)

    @functools.cached_property
    def cash(self) -> np.ndarray:
        return cash_on_hand(self.states)

    def expect(self, tomorrow: np.ndarray) -> np.ndarray:
        """E[f(y′, r′, a′) | y, r], for each a′ on the grid."""
        by_income = np.tensordot(self.model.income.transition, tomorrow, 1)
        return self.rate_transition @ by_income

    def spread(self, mass: np.ndarray) -> np.ndarray:
        """Move a distribution through one period's shocks."""
        by_income = np.tensordot(self.model.income.transition.T, mass, 1)
        return self.rate_transition.T @ by_income

    def marginal_utility(self, consumption: np.ndarray) -> np.ndarray:
        return (np.maximum(consumption, 0) + self.model.eps) ** -self.model.crra

    def consumption_at(self, marginal_utility: np.ndarray) -> np.ndarray:
        return marginal_utility ** (-1 / self.model.crra) - self.model.eps

    def marginal_value(self, saving: np.ndarray) -> np.ndarray:
        """βE[(1 + r′)u′(c′)] for each a′, if tomorrow follows the rule `saving`."""
        tomorrow = (1 + self.rates[:, None]) * self.marginal_utility(self.cash - saving)
        return self.model.beta * self.expect(tomorrow)

    def cash_to_save(self, saving: np.ndarray) -> np.ndarray:
        """The cash on hand at which the Euler equation picks each a′: the endogenous grid."""
        return self.assets + self.consumption_at(self.marginal_value(saving))

    def optimal_saving(self) -> np.ndarray:
        def improve(saving: np.ndarray) -> np.ndarray:
            rows = (x.reshape(-1, len(self.assets)) for x in (self.cash, self.cash_to_save(saving)))
            # Beyond its ends `interp` holds a′ at the bounds, which is the constraint.
            chosen = [
                np.interp(cash, needed, self.assets) for cash, needed in zip(*rows, strict=True)
            ]
            return np.reshape(chosen, saving.shape)

        start = np.full_like(self.cash, self.model.a_min)
        scale = (self.model.income.mean or self.assets[-1]) / np.abs(self.assets).max()
        return fixed_point(improve, start, 1e-8 * min(scale, 1.0), "The savings rule")


class SavingsRule(Rule):
    """The solution as a policy: exact in cash on hand, linear between incomes and rates."""

    levels: np.ndarray
    rates: np.ndarray
    assets: np.ndarray
    cash_to_save: np.ndarray

    def action(self, obs: Array) -> Array:
        def neighbours(x: Array, nodes: np.ndarray) -> tuple[Array, Array]:
            place = jnp.interp(x, nodes, jnp.arange(len(nodes), dtype=jnp.float32))
            below = jnp.floor(place)
            indices = jnp.minimum(below + jnp.arange(2), len(nodes) - 1).astype(jnp.int32)
            return indices, jnp.stack([1 - (place - below), place - below])

        incomes, by_income = neighbours(obs[1], self.levels)
        rates, by_rate = neighbours(obs[2], self.rates)
        cash = cash_on_hand(obs)
        table, assets = jnp.asarray(self.cash_to_save), jnp.asarray(self.assets)

        def needed(index: Array) -> Array:
            return by_income @ table[incomes[:, None], rates[None, :], index] @ by_rate

        # Bisection reads ten entries of the table, where `interp` would blend whole rows.
        def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) // 2
            above = needed(middle) <= cash
            return jnp.where(above, middle, ends[0]), jnp.where(above, ends[1], middle)

        low, _ = jax.lax.fori_loop(0, len(assets).bit_length(), halve, (0, len(assets) - 1))
        share = jnp.clip((cash - needed(low)) / (needed(low + 1) - needed(low)), 0, 1)
        return ((1 - share) * assets[low] + share * assets[low + 1])[None]
