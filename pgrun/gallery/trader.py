"""Selling a block of shares in a day, given a price forecast (market microstructure)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

import pgrun

PERIODS = 20


class Trader(pgrun.Task):
    """Each period, sell some shares, after Almgren and Chriss. Buying is not allowed.

    The drift is the price's expected rise over the period, in dollars. Shares left after the
    last period are sold at the close, with the same impact.
    """

    block: float = 100_000.0  # shares to sell
    impact: float = 2e-6  # dollars off the price for each share sold in the period
    risk: float = 2e-8  # penalty per squared share held over a period
    rho: float = 0.8  # persistence of the drift
    sigma: float = 0.006  # standard deviation of its shock

    time_limit: ClassVar = PERIODS
    action_space: ClassVar = pgrun.Box(low=[0.0], high=[jnp.inf])
    observation_names: ClassVar = ("period", "shares", "drift")
    action_names: ClassVar = ("sale",)
    differentiable: ClassVar = True

    @property
    def discount(self) -> float:
        return 1.0

    def action_bounds(self, obs: Array) -> tuple[Array, Array]:
        return jnp.zeros(1), obs[1:2]

    def reset(self, key: Array) -> Array:
        spread = self.sigma / jnp.sqrt(1 - self.rho**2)
        return jnp.array([0.0, self.block, spread * jax.random.normal(key)])

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Array, Array]:
        period, shares, drift = state
        sale = action[0]
        held = shares - sale
        closes = period + 1 >= PERIODS
        slippage = self.impact * (sale**2 + jnp.where(closes, held**2, 0.0))
        gain = drift * held - self.risk * held**2 - slippage
        new_drift = self.rho * drift + self.sigma * jax.random.normal(key)
        return jnp.array([period + 1, held, new_drift]), gain, closes
