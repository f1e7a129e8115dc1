"""Ordering stock at a fixed cost, with Poisson demand (operations management)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

import pgrun

SHELF = 30


class Inventory(pgrun.Task):
    """Each week, order 0 to 14 units, which arrive at once. Unmet demand is lost.

    Units that do not fit on the shelf are paid for and thrown away.
    """

    beta: float = 0.98
    demand: float = 4.0  # its weekly mean
    order_cost: float = 8.0  # of placing an order of any size
    unit_cost: float = 2.0
    holding_cost: float = 0.6  # per unit left at the end of the week
    shortage_cost: float = 9.0  # per unit of demand lost

    action_space: ClassVar = pgrun.Discrete(n=15)
    observation_names: ClassVar = ("stock",)
    action_names: ClassVar = ("order",)

    @property
    def discount(self) -> float:
        return self.beta

    def reset(self, key: Array) -> Array:
        return jnp.zeros(1)

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Array, bool]:
        stock = jnp.minimum(state[0] + action, SHELF)
        # Inverting the distribution function is far faster than `jax.random.poisson`.
        chances = jax.scipy.stats.poisson.pmf(jnp.arange(2 * SHELF), self.demand)
        demand = jnp.sum(jnp.cumsum(chances)[:-1] < jax.random.uniform(key))
        left, lost = jnp.maximum(stock - demand, 0), jnp.maximum(demand - stock, 0)
        cost = self.order_cost * (action > 0) + self.unit_cost * action
        cost += self.holding_cost * left + self.shortage_cost * lost
        return jnp.array([left]), -cost, False
