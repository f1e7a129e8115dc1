"""Irreversible investment with a convex adjustment cost (corporate finance)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

import pgrun


class Firm(pgrun.Task):
    """Each year, buy new capital as a share of what is installed. None can be sold."""

    beta: float = 0.94
    alpha: float = 0.6  # elasticity of revenue to capital
    delta: float = 0.1  # depreciation
    cost: float = 1.5  # curvature of the cost of installing capital
    rho: float = 0.7  # persistence of log productivity
    sigma: float = 0.25  # standard deviation of its yearly shock

    action_space: ClassVar = pgrun.Box(low=[0.0], high=[1.0])
    observation_names: ClassVar = ("capital", "productivity")
    action_names: ClassVar = ("investment_rate",)
    differentiable: ClassVar = True

    @property
    def discount(self) -> float:
        return self.beta

    def reset(self, key: Array) -> Array:
        return jnp.array([15.0, 1.0])

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Array, bool]:
        capital, productivity = state
        investment = action[0] * capital
        revenue = productivity * capital**self.alpha
        outlay = investment * (1 + 0.5 * self.cost * action[0])
        log_productivity = self.rho * jnp.log(productivity) + self.sigma * jax.random.normal(key)
        following = jnp.array([(1 - self.delta) * capital + investment, jnp.exp(log_productivity)])
        return following, revenue - outlay, False
