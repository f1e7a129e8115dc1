"""When to run, repair or replace a wearing engine, after Rust (operations research)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

import pgrun


class Engine(pgrun.Task):
    """Each month: 0 runs the engine as it is, 1 repairs it first, and 2 replaces it first.

    Wear goes from 0, new, to 1, worn out.
    """

    beta: float = 0.95
    wear_rate: float = 0.1  # mean of the month's wear, which is exponential
    running_cost: float = 10.0  # of a month at full wear; it grows with the square of wear
    repair_cost: float = 1.4
    replacement_cost: float = 3.5
    residual: float = 0.5  # the share of wear that a repair leaves

    action_space: ClassVar = pgrun.Discrete(n=3)
    observation_names: ClassVar = ("wear",)
    action_names: ClassVar = ("maintenance",)

    @property
    def discount(self) -> float:
        return self.beta

    def reset(self, key: Array) -> Array:
        return jax.random.uniform(key, (1,))

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Array, bool]:
        wear = state[0] * jnp.array([1.0, self.residual, 0.0])[action]
        bill = jnp.array([0.0, self.repair_cost, self.replacement_cost])[action]
        following = jnp.minimum(wear + self.wear_rate * jax.random.exponential(key, (1,)), 1.0)
        return following, -bill - self.running_cost * wear**2, False
