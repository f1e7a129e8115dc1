"""Small MDPs whose shocks are a parameter, so that a test can enumerate every rollout.

The aids supply a given policy and its values, so networks with zero output weights are exact.
"""

import jax
import jax.numpy as jnp
import numpy as np

import pgrun

DISCOUNT = 0.8
SHOCK_PROBABILITIES = np.array([0.6, 0.3999, 0.0001])
START = 3
"""The state after a reset. Its step uses no shock, so no shock is used twice in three steps."""
ENDED = 4
# [state, action, shock]
NEXT_STATE = np.array(
    [
        [[0, 1, ENDED], [2, ENDED, 0]],
        [[2, 0, 1], [1, 1, ENDED]],
        [[ENDED, 2, 0], [0, 1, 2]],
        [[0, 0, 0], [1, 1, 1]],
    ]
)
REWARD = np.array(
    [
        [[1.0, -1.0, 8000.0], [0.5, 2.0, 0.0]],
        [[0.0, 1.0, 0.0], [1.5, 1.0, -20000.0]],
        [[2.0, -0.5, -5000.0], [0.0, 1.0, 3000.0]],
        [[0.0, 0.0, 0.0], [0.0, 0.0, 0.0]],
    ]
)
SLOPE = np.array([1.0, 3.0, -15000.0])
"""The reward for each unit of a continuous action, by shock."""
CARRY_REWARD = 0.5
"""The reward for each unit of the previous continuous action."""


class Enumerable(pgrun.Task):
    shocks: jax.Array = [0, 1, 0]
    values: jax.Array = [0.0] * 5
    discount = DISCOUNT

    def reset(self, key):
        return {"index": START, "step": 1, "carry": 0.0}

    def observe(self, state):
        return {"index": state["index"], "carry": state["carry"]}

    def get_shock(self, state):
        return jnp.asarray(self.shocks, int)[state["step"] % 3] * (state["index"] != START)

    def advance(self, state, action, carry):
        index = jnp.asarray(NEXT_STATE)[state["index"], action, self.get_shock(state)]
        return {"index": index % ENDED, "step": state["step"] + 1, "carry": carry}, index == ENDED

    def to_value(self, obs, output):
        return jnp.asarray(self.values)[obs["index"]] + CARRY_REWARD * obs["carry"] + output


class Choice(Enumerable):
    bonus: jax.Array = [0.0] * 4
    """The added reward of action 1, by state."""
    action_space = pgrun.Discrete(2)

    def step(self, key, state, action):
        reward = jnp.asarray(REWARD)[state["index"], action, self.get_shock(state)]
        next_state, terminated = self.advance(state, action, state["carry"])
        return next_state, reward + action * jnp.asarray(self.bonus)[state["index"]], terminated


class Quantity(Enumerable):
    actions: jax.Array = [0.0] * 4
    """The action for a network output of 0, by state."""
    high: jax.Array = [100.0] * 4
    action_space = pgrun.Box(-np.inf, np.inf)

    def action_bounds(self, obs):
        return -100.0, jnp.asarray(self.high)[obs["index"]]

    def to_action(self, obs, draw):
        return jnp.asarray(self.actions)[obs["index"]] + draw

    def from_action(self, obs, action):
        return action - jnp.asarray(self.actions)[obs["index"]]

    def step(self, key, state, action):
        reward = jnp.asarray(SLOPE)[self.get_shock(state)] * action - action**2 / 2
        next_state, terminated = self.advance(state, 0, action)
        return next_state, reward + CARRY_REWARD * state["carry"], terminated
