"""First drafts of models, each with one mistake, and models in unusual units."""

import random

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import normal

import pgrun

GENERATOR = np.random.default_rng(0)
TABLE = GENERATOR.normal(size=3)


class Tracker(pgrun.Task):
    """Follows a drifting target, in any units."""

    reward_unit: float = 1.0
    obs_unit: float = 1.0
    reward_shift: float = 0.0
    low: float = -2.0
    high: float = 2.0
    discount = 0.7
    differentiable = True

    @property
    def action_space(self):
        return pgrun.Box(low=[self.low], high=[self.high])

    def reset(self, key):
        return jax.random.normal(key, (2,))

    def observe(self, state):
        return self.obs_unit * jnp.append(state, 3.7)

    def shock(self, key):
        return jax.random.normal(key, (2,))

    def reward(self, state, action):
        return -((action - state[0]) ** 2)

    def step(self, key, state, action):
        reward = self.reward_unit * self.reward(state, action[0]) + self.reward_shift
        return 0.6 * state + 0.8 * self.shock(key), reward, False

    def optimal_action(self, obs):
        return jnp.clip(obs[:1] / self.obs_unit, self.low, self.high)


class Arrivals(Tracker):
    def shock(self, key):
        return jax.random.poisson(key, 1.0, (2,)) - 1.0


class Mapped(Tracker):
    def to_value(self, obs, output):
        return self.reward_unit * (output - 3)

    def stakes(self, obs, action):
        return self.reward_unit * jnp.ones(())


class Squashed(Tracker):
    def to_action(self, obs, draw):
        return self.low + (self.high - self.low) * jax.nn.sigmoid(draw)

    def from_action(self, obs, action):
        return jax.scipy.special.logit((action - self.low) / (self.high - self.low))


class Investor(pgrun.Task):
    """Pays u²/2 now for u next period, for ever: the best u is the discount."""

    discount = 0.5
    action_space = pgrun.Box(low=[-jnp.inf], high=[jnp.inf])

    def reset(self, key):
        return jnp.zeros(1)

    def observe(self, state):
        return jnp.ones(1)

    def step(self, key, state, action):
        return action, state[0] - action[0] ** 2 / 2, False


class Marathon(pgrun.Task):
    steps: float = 2000.0
    action_space = pgrun.Discrete(n=2)

    def reset(self, key):
        return jnp.zeros(1)

    def step(self, key, state, action):
        return state + 1, 1.0, state[0] + 1 >= self.steps


class Kinked(Tracker):
    def reward(self, state, action):
        return -jnp.abs(action - state[0]) + TABLE[0] * jnp.maximum(action, 0.3)


class NumpyShock(Tracker):
    def shock(self, key):
        return np.random.normal(size=2)


class ImportedShock(Tracker):
    def shock(self, key):
        return normal(size=2)


class GeneratorShock(Tracker):
    def shock(self, key):
        return GENERATOR.normal(size=2)


class RandomStart(Tracker):
    def reset(self, key):
        return jnp.zeros(2) + (random.random() < 0.5)


class NoInverse(Tracker):
    def to_action(self, obs, draw):
        return jnp.exp(draw)


class ForgottenDiscount(Marathon):
    beta: float = 0.9


class FixedCost(Tracker):
    def reward(self, state, action):
        return super().reward(state, action) - 0.2 * (action > 0.5)


class Ruin(Tracker):
    def step(self, key, state, action):
        return state + 0.3 * action[0], 1 - 0.1 * action[0] ** 2, state[0] < -1


class Detached(Tracker):
    def reward(self, state, action):
        return jax.lax.stop_gradient(action) - 0.1 * action**2


class Root(Tracker):
    def reward(self, state, action):
        return jnp.sqrt(jnp.maximum(action, 0.0))


class RootAtTheBound(Tracker):
    def reward(self, state, action):
        return action + jnp.sqrt(self.high - action)
