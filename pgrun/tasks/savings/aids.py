"""Scales for the learner, all taken from the calibration and none from its solution."""

import jax
import jax.numpy as jnp
from jax import Array

from pgrun.core.node import Scalar
from pgrun.envs.chains import pick
from pgrun.tasks.savings.model import Household, SavingsModel, cash_on_hand, crra_utility

_LOWEST_DRAW = -4.0
"""Consumption stays above e⁻⁴ of its scale, where utility and its inverse are still tame."""


def _spread_over(x: Array, low: Scalar, high: Scalar) -> Array:
    """Map [low, high] to [−2, 2], or to 0 if it is a point."""
    return (4 * x - 2 * (low + high)) / jnp.where(high > low, high - low, jnp.inf)


class AidedSavings(SavingsModel):
    @property
    def _span(self) -> Scalar:
        return self.a_max - self.a_min

    @property
    def _unit(self) -> Array:
        """A typical period's consumption: mean income, if there is any."""
        return jnp.maximum(self.income.mean, 1e-3 * (1 - self.beta) * self._span)

    @property
    def _knee(self) -> Array:
        """The wealth below which the rule bends most: a part of the lowest income."""
        return 0.5 * jnp.maximum(self.income.levels[0], 0.02 * self._unit)

    def _spendable(self, obs: Array) -> Array:
        return jnp.maximum(cash_on_hand(obs) - self.a_min, 1e-6 * self._unit)

    def _annuity(self, obs: Array) -> Array:
        return self._unit + (1 - self.beta) * self._spendable(obs)

    def _rule_of_thumb(self, obs: Array) -> Array:
        """A scale for consumption: nearly all cash when poor, nearly the annuity when rich."""
        return 1 / (1 / self._spendable(obs) + 1 / self._annuity(obs))

    def training_reset(self, key: Array) -> Household:
        """Assets uniform in the logarithm, with some on the limit; any income and rate."""
        assets, income, rate = jax.random.uniform(key, (3,))
        wealth = self._knee * jnp.expm1((1.1 * assets - 0.1) * jnp.log1p(self._span / self._knee))
        return Household(
            assets=self.a_min + jnp.maximum(wealth, 0.0),
            income_state=pick(income, (self.income.shares + 1 / self.income.states) / 2),
            rate=self.rate.min + rate * (self.rate.max - self.rate.min),
        )

    def features(self, obs: Array) -> Array:
        knee, (poorest, richest) = self._knee, (self.income.levels[0], self.income.levels[-1])
        floor = 0.01 * knee

        def logarithmic(x: Array, low: Scalar, high: Scalar, shift: Scalar) -> Array:
            return _spread_over(*(jnp.log(jnp.maximum(v, 0) + shift) for v in (x, low, high)))

        wealth = obs[0] - self.a_min
        return jnp.stack(
            [
                logarithmic(wealth, 0.0, self._span, knee),
                logarithmic(self._spendable(obs), poorest, self._span + richest, floor),
                logarithmic(obs[1], poorest, richest, floor),
                0.5 * _spread_over(obs[2], self.rate.min, self.rate.max),
                0.5 * _spread_over(wealth, 0.0, self._span),
            ]
        )

    def to_action(self, obs: Array, draw: Array) -> Array:
        """The draw is log consumption, relative to its scale. Clipping reaches the limit."""
        cash, scale = cash_on_hand(obs), self._rule_of_thumb(obs)
        return cash - scale * jnp.exp(jnp.clip(draw, _LOWEST_DRAW, 20))

    def from_action(self, obs: Array, action: Array) -> Array:
        share = (cash_on_hand(obs) - action) / self._rule_of_thumb(obs)
        return jnp.log(jnp.maximum(share, jnp.exp(_LOWEST_DRAW)))

    def stakes(self, obs: Array, action: Array) -> Array:
        """c·u′(c)."""
        consumption = jnp.maximum(cash_on_hand(obs) - action[0], 0.02 * self._rule_of_thumb(obs))
        return consumption ** (1 - self.crra)

    def to_value(self, obs: Array, output: Array) -> Array:
        """The output measures the constant consumption that is worth as much, in logs."""
        lifetime = self._annuity(obs) * jnp.exp(0.1 * output)
        return crra_utility(jnp, lifetime, self.crra) / (1 - self.beta)

    @property
    def auxiliary_scale(self) -> tuple[Scalar, Scalar]:
        return self.rate.mean, jnp.maximum((self.rate.max - self.rate.min) / 4, 1e-6)
