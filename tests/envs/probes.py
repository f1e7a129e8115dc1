"""Tiny environments, each with an answer that can be worked out by hand."""

import jax
import jax.numpy as jnp

import pgrun


class Counter(pgrun.Task):
    """Pays 1 a step. It shows the step count, a random mark of the episode, and the last action."""

    ends_at: float = 1e9
    discount: float = 0.8
    time_limit = 5
    action_space = pgrun.Box(low=[2.0], high=[10.0])

    def reset(self, key):
        return jnp.array([0.0, jax.random.uniform(key), 0.0])

    def step(self, key, state, action):
        return jnp.array([state[0] + 1, state[1], action[0]]), 1.0, state[0] + 1 >= self.ends_at


class Forever(pgrun.Task):
    """Pays 1 a step in one state, and is cut short at 5."""

    discount = 0.8
    time_limit = 5
    action_space = pgrun.Discrete(n=2)

    def reset(self, key):
        return jnp.ones(1)

    def step(self, key, state, action):
        return state, 1.0, False


class ShortOrLong(Forever):
    """Lasts 1 step or 100, at even odds."""

    time_limit = 100

    def reset(self, key):
        return jnp.where(jax.random.bernoulli(key), 1.0, 100.0)[None]

    def step(self, key, state, action):
        return state - 1, 1.0, state[0] <= 1


class Shocks(Forever):
    """Shows its last shock, and ends when action 1 is taken."""

    def step(self, key, state, action):
        return jax.random.uniform(key, (1,)), 1.0, action == 1


class Poisoned(Forever):
    """Its reward turns to NaN late in an episode, after the check before training has passed."""

    time_limit = 1000

    def step(self, key, state, action):
        return state + 1, jnp.where(state[0] > 40, jnp.nan, 1.0), False


class WideReward(Forever):
    def step(self, key, state, action):
        return state, jnp.ones(1), False


class ChangingType(Forever):
    def reset(self, key):
        return jnp.ones(1, int)

    def step(self, key, state, action):
        return state * 0.5, 1.0, False


class NotFinite(Forever):
    def step(self, key, state, action):
        return state, jnp.log(state[0] - 2), False


class KeepsAKey(Forever):
    def reset(self, key):
        return jnp.ones(1), key

    def observe(self, state):
        return state[0]


class Branching(Forever):
    def step(self, key, state, action):
        return state, 1.0 if action == 0 else 0.0, False


class Misspelt(Forever):
    def step(self, key, state, action):
        return state, self.prize, False


class Target(pgrun.Task):
    """One step, whose best action is `slope` times the state."""

    slope: float = 0.5
    time_limit = 1
    action_space = pgrun.Box(low=[-jnp.inf], high=[jnp.inf])

    def reset(self, key):
        return jax.random.normal(key, (1,))

    def step(self, key, state, action):
        return state, -((action - self.slope * state) ** 2).sum(), True

    def optimal_action(self, obs):
        return self.slope * obs

    def figures(self, history):
        series = [pgrun.Series("<b>$x$</b>", [0, 1], [0, 1]), pgrun.Series("=1+1", [0, 1], [1, 0])]
        return [
            pgrun.Figure("../own", "<script>alert(1)</script>", [pgrun.Panel("x", "y", series)])
        ]


class Named(pgrun.Task):
    """One step, whose best action is one of two goals."""

    time_limit = 1
    action_space = pgrun.Box(low=[-1.0], high=[1.0])

    def reset(self, key):
        goals, which = jax.random.split(key)
        return {
            "which": jax.random.randint(which, (), 0, 2),
            "goals": jax.random.uniform(goals, (2,)) - 0.5,
        }

    def features(self, obs):
        return obs["goals"][obs["which"]][None]

    def step(self, key, state, action):
        return state, -((action[0] - self.features(state)[0]) ** 2), True
