"""Aiyagari's economy, written as a user's own model."""

import jax.numpy as jnp

import pgrun


class Economy(pgrun.Task):
    r: float = 0.02
    beta: float = 0.96
    crra: float = 3.0
    alpha: float = 0.36
    delta: float = 0.08

    action_space = pgrun.Box(0, jnp.inf)
    # Log labour has a persistence of 0.9 and a stationary deviation of 0.4.
    chain = pgrun.tauchen(0.9, 0.4 * (1 - 0.9**2) ** 0.5, 27)
    labour = jnp.exp(chain.values) / (chain.stationary @ jnp.exp(chain.values))

    @property
    def discount(self):
        return self.beta

    @property
    def capital(self):
        return (self.alpha / (self.r + self.delta)) ** (1 / (1 - self.alpha))

    def after_payday(self, assets, job):
        wage = (1 - self.alpha) * self.capital**self.alpha
        return {"cash": (1 + self.r) * assets + wage * self.labour[job], "job": job}

    def action_bounds(self, obs):
        return 0.001 * obs["cash"], obs["cash"]

    def reset(self, key):
        return self.after_payday(self.capital, self.chain.start(key))

    def step(self, key, state, consumption):
        job = self.chain.next(key, state["job"])
        utility = consumption ** (1 - self.crra) / (1 - self.crra)
        return self.after_payday(state["cash"] - consumption, job), utility, False

    def moments(self, obs, consumption):
        return {"supply": obs["cash"] - consumption, "demand": self.capital}
