"""Buffer-stock saving against persistent income risk (economics)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

import pgrun


class Household(pgrun.Task):
    """Each year, consume some of the cash in hand and save the rest. There is no borrowing."""

    beta: float = 0.95
    crra: float = 2.0  # relative risk aversion, other than 1
    r: float = 0.03  # interest rate
    rho: float = 0.85  # persistence of log income
    sigma: float = 0.2  # standard deviation of its yearly shock
    unit: float = 1.0  # median income, which sets the size of money
    factors: int = 1  # independent AR(1) parts of log income

    action_space: ClassVar = pgrun.Box(low=[0.0], high=[jnp.inf])
    action_names: ClassVar = ("consumption",)
    differentiable: ClassVar = True

    @property
    def observation_names(self) -> tuple[str, ...]:
        return ("cash", *(f"factor_{i + 1}" for i in range(self.factors)))

    @property
    def discount(self) -> float:
        return self.beta

    def action_bounds(self, obs: Array) -> tuple[Array, Array]:
        cash = obs[:1]
        return 0.001 * cash, cash

    def reset(self, key: Array) -> Array:
        spread = self.sigma / jnp.sqrt(1 - self.rho**2)
        return self._after_payday(0.0, spread * jax.random.normal(key, (self.factors,)))

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Array, bool]:
        consumption = action[0]
        wealth = (state[0] - consumption) * (1 + self.r)
        factors = self.rho * state[1:] + self.sigma * jax.random.normal(key, (self.factors,))
        utility = consumption ** (1 - self.crra) / (1 - self.crra)
        return self._after_payday(wealth, factors), utility, False

    def _after_payday(self, wealth: Array | float, factors: Array) -> Array:
        income = self.unit * jnp.exp(jnp.sum(factors) / jnp.sqrt(self.factors))
        return jnp.append(wealth + income, factors)
