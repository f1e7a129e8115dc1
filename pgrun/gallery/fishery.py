"""Harvesting a Beverton-Holt fish stock with random recruitment (ecology)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

import pgrun


class Fishery(pgrun.Task):
    """Each year, catch some of the stock, in tonnes. What escapes breeds next year's."""

    beta: float = 0.95
    growth: float = 1.6  # the factor by which a small stock grows in a year
    capacity: float = 90_000.0  # where the stock settles without fishing
    sigma: float = 0.15  # standard deviation of the yearly shock to the log stock
    price: float = 40_000.0  # dollars for the first tonne
    elasticity: float = 0.6  # of revenue to the catch

    action_space: ClassVar = pgrun.Box(low=[0.0], high=[jnp.inf])
    observation_names: ClassVar = ("stock",)
    action_names: ClassVar = ("catch",)
    differentiable: ClassVar = True

    @property
    def discount(self) -> float:
        return self.beta

    def action_bounds(self, obs: Array) -> tuple[Array, Array]:
        return 0.001 * obs, 0.9 * obs

    def reset(self, key: Array) -> Array:
        return self.capacity * jax.random.uniform(key, (1,), minval=0.3, maxval=1.0)

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Array, bool]:
        escaped = state - action
        bred = self.growth * escaped / (1 + (self.growth - 1) * escaped / self.capacity)
        shock = jnp.exp(self.sigma * jax.random.normal(key) - 0.5 * self.sigma**2)
        return shock * bred, self.price * action[0] ** self.elasticity, False
