"""Linear-quadratic control of the release from a reservoir (engineering)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

import pgrun


class Reservoir(pgrun.Task):
    """Each week, release water: hold the level near its target, and the release near demand.

    Volumes are in megalitres and costs in dollars. A negative release pumps water in.
    """

    beta: float = 0.99
    target: float = 5000.0
    demand: float = 280.0
    inflow: float = 300.0  # its long-run mean
    rho: float = 0.8  # persistence of the inflow
    sigma: float = 40.0  # standard deviation of its weekly shock
    level_cost: float = 0.05  # per squared megalitre away from the target
    release_cost: float = 2.0  # per squared megalitre away from demand

    action_space: ClassVar = pgrun.Box(low=[-jnp.inf], high=[jnp.inf])
    observation_names: ClassVar = ("level", "inflow")
    action_names: ClassVar = ("release",)
    differentiable: ClassVar = True

    @property
    def discount(self) -> float:
        return self.beta

    def reset(self, key: Array) -> Array:
        spread = jnp.array([0.05 * self.target, self.sigma / jnp.sqrt(1 - self.rho**2)])
        return jnp.array([self.target, self.inflow]) + spread * jax.random.normal(key, (2,))

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Array, bool]:
        level, inflow = state
        release = action[0]
        cost = self.level_cost * (level - self.target) ** 2
        cost += self.release_cost * (release - self.demand) ** 2
        surplus = self.rho * (inflow - self.inflow) + self.sigma * jax.random.normal(key)
        return jnp.array([level + inflow - release, self.inflow + surplus]), -cost, False
