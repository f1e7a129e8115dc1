"""Drawing down wealth over a retirement of uncertain length (actuarial science)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

import pgrun

FIRST_AGE, YEARS = 65, 35


class Retiree(pgrun.Task):
    """Each year, spend some of the cash and invest the rest. Nobody lives to be 100.

    Money is in thousands of dollars, and mortality follows Gompertz's law.
    """

    beta: float = 0.97
    crra: float = 4.0  # relative risk aversion, other than 1
    wealth: float = 300.0  # its median at retirement
    pension: float = 8.0
    r: float = 0.03  # log of the mean return
    volatility: float = 0.1  # standard deviation of the log return
    hazard: float = 0.012  # force of mortality in the first year
    ageing: float = 0.1  # its yearly rate of growth

    time_limit: ClassVar = YEARS
    action_space: ClassVar = pgrun.Box(low=[0.0], high=[jnp.inf])
    observation_names: ClassVar = ("age", "cash")
    action_names: ClassVar = ("spending",)
    differentiable: ClassVar = True

    @property
    def discount(self) -> float:
        return self.beta

    def action_bounds(self, obs: Array) -> tuple[Array, Array]:
        cash = obs[1:]
        return 0.01 * cash, cash

    def reset(self, key: Array) -> Array:
        wealth = self.wealth * jnp.exp(0.4 * jax.random.normal(key))
        return jnp.array([FIRST_AGE, wealth + self.pension])

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Array, Array]:
        age, cash = state
        spending = action[0]
        market, fate = jax.random.split(key)
        shock = self.volatility * jax.random.normal(market) - 0.5 * self.volatility**2
        wealth = (cash - spending) * jnp.exp(self.r + shock)
        survival = jnp.exp(-self.hazard * jnp.exp(self.ageing * (age - FIRST_AGE)))
        dies = (jax.random.uniform(fate) > survival) | (age + 1 >= FIRST_AGE + YEARS)
        utility = spending ** (1 - self.crra) / (1 - self.crra)
        return jnp.array([age + 1, wealth + self.pension]), utility, dies
