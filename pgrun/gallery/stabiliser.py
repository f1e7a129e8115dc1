"""Linear-quadratic monetary and fiscal stabilisation (macroeconomic policy)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

import pgrun


class Stabiliser(pgrun.Task):
    """Each quarter, set the interest rate and the deficit, after Rudebusch and Svensson.

    Everything is in percentage points away from its target or its normal level.
    """

    beta: float = 0.98
    phillips: float = 0.14  # effect of the output gap on inflation
    rate_effect: float = 0.1  # of the past year's real rate on the output gap
    multiplier: float = 0.2  # effect of the deficit on the output gap
    rho: float = 0.7  # persistence of the cost push
    sigma: float = 0.8  # standard deviation of the shocks to inflation and output
    gap_weight: float = 1.0  # in the loss, in which inflation has weight 1
    debt_weight: float = 0.05
    smoothing: float = 0.5  # weight of changes in either instrument
    deficit_weight: float = 0.5

    action_space: ClassVar = pgrun.Box(low=[-jnp.inf, -jnp.inf], high=[jnp.inf, jnp.inf])
    observation_names: ClassVar = (
        *("inflation", "inflation_1", "inflation_2", "inflation_3", "gap", "gap_1"),
        *("rate_1", "rate_2", "rate_3", "deficit_1", "debt", "cost_push"),
    )
    action_names: ClassVar = ("rate", "deficit")
    differentiable: ClassVar = True

    @property
    def discount(self) -> float:
        return self.beta

    def reset(self, key: Array) -> Array:
        return jax.random.normal(key, (12,))

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Array, bool]:
        inflation, gap, rates = state[:4], state[4:6], state[6:9]
        last_deficit, debt, push = state[9:]
        rate, deficit = action
        supply, demand, costs = self.sigma * jax.random.normal(key, (3,))

        loss = inflation[0] ** 2 + self.gap_weight * gap[0] ** 2
        loss += self.debt_weight * debt**2 + self.deficit_weight * deficit**2
        loss += self.smoothing * ((rate - rates[0]) ** 2 + (deficit - last_deficit) ** 2)

        inertia = jnp.array([0.7, -0.1, 0.28, 0.12]) @ inflation
        new_inflation = inertia + self.phillips * gap[0] + push + supply
        real_rate = (rate + rates.sum()) / 4 - inflation.mean()
        stimulus = self.multiplier * deficit - self.rate_effect * real_rate
        new_gap = 1.16 * gap[0] - 0.25 * gap[1] + stimulus + demand
        new_debt = 0.99 * debt + deficit / 4
        new_push = self.rho * push + 0.2 * costs
        economy = [new_inflation, *inflation[:3], new_gap, gap[0]]
        return jnp.array([*economy, rate, *rates[:2], deficit, new_debt, new_push]), -loss, False
