"""Saving and portfolio choice over a life of 40 years (household finance)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

import pgrun

WORKING_YEARS, YEARS = 30, 40
SAFE_RETURN, WAGE_RISK = 1.01, 0.2


class LifeCycle(pgrun.Task):
    """Each year, choose the share of cash to consume and the share of savings to hold in stocks."""

    beta: float = 0.96
    crra: float = 3.0  # relative risk aversion, other than 1
    premium: float = 0.04  # log of the mean return of stocks over the safe one
    volatility: float = 0.18  # standard deviation of their log return
    pension: float = 0.4  # as a share of the median wage

    time_limit: ClassVar = YEARS
    action_space: ClassVar = pgrun.Box(low=[0.02, 0.0], high=[1.0, 1.0])
    observation_names: ClassVar = ("age", "cash")
    action_names: ClassVar = ("consumed_share", "risky_share")
    differentiable: ClassVar = True

    @property
    def discount(self) -> float:
        return self.beta

    def reset(self, key: Array) -> Array:
        return jnp.array([0.0, 1.0])

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Array, Array]:
        age, cash = state
        consumed_share, risky_share = action
        market, career = jax.random.normal(key, (2,))
        consumption = consumed_share * cash
        stocks = jnp.exp(self.premium - 0.5 * self.volatility**2 + self.volatility * market)
        wealth = (cash - consumption) * SAFE_RETURN * (1 - risky_share + risky_share * stocks)
        income = jnp.where(age + 1 < WORKING_YEARS, jnp.exp(WAGE_RISK * career), self.pension)
        utility = consumption ** (1 - self.crra) / (1 - self.crra)
        return jnp.array([age + 1, wealth + income]), utility, age + 1 >= YEARS
