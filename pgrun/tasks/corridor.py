"""The short corridor with switched actions (Sutton and Barto, Example 13.1).

Three states look alike, and the middle one swaps left and right, so the best policy is random.
"""

import math
from typing import Annotated, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from msgspec import Meta

from pgrun.envs.spaces import Discrete
from pgrun.policies.actor import Actor
from pgrun.policies.distributions import Softmax
from pgrun.policies.policy import Policy
from pgrun.tasks.figure import Figure, Panel, Series
from pgrun.tasks.task import RELATIVE_ERROR, Agent, Headline, History, Scores, Task

RIGHT, SWITCHED, GOAL = 1, 1, 3
BEST_PROBABILITY = 2 - math.sqrt(2)
_OBS = np.ones(1, np.float32)
P = TypeVar("P", float, np.ndarray, Array)


def corridor_return(p: P) -> P:
    """J(p) = −2(2−p)/(p(1−p)), where p is the probability of going right."""
    return -2 * (2 - p) / (p * (1 - p))


def _log_odds(p: float) -> Array:
    return jnp.log(jnp.stack([1 - p, p]))


def _probability_right(agent: Agent) -> float:
    left, right = agent.output(_OBS).astype(float)
    return float(np.clip((1 + np.tanh((right - left) / 2)) / 2, 1e-15, 1 - 1e-15))


class BiasedCoin(Actor):
    right: float

    def distribution(self, obs: Array) -> Softmax:
        logits = jnp.broadcast_to(_log_odds(self.right), (*obs.shape[:-1], 2))
        return Softmax(logits=logits, space=Discrete(n=2))


class Corridor(Task):
    headline: ClassVar = Headline("exact_return", higher_is_better=True)
    score_formats: ClassVar = dict.fromkeys(["optimality_gap"], RELATIVE_ERROR)

    initial_right: Annotated[float, Meta(gt=0, lt=1)]
    max_steps: Annotated[int, Meta(ge=1000, le=10**6)]

    @property
    def action_space(self) -> Discrete:
        return Discrete(n=2)

    @property
    def discount(self) -> float:
        return 1.0

    @property
    def time_limit(self) -> int:
        return self.max_steps

    @property
    def initial_output(self) -> Array:
        return _log_odds(self.initial_right)

    def reset(self, key: Array) -> Array:
        return jnp.int32(0)

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, float, Array]:
        moves_right = (action == RIGHT) != (state == SWITCHED)
        position = jnp.maximum(state + jnp.where(moves_right, 1, -1), 0)
        return position, -1.0, position == GOAL

    def observe(self, state: Array) -> Array:
        return jnp.asarray(_OBS)

    def action_features(self, obs: Array) -> Array:
        return jnp.eye(2)

    def solve(self) -> Actor:
        return BiasedCoin(right=BEST_PROBABILITY)

    def exact_return(self, policy: Policy) -> Array:
        logits = policy.distribution(jnp.asarray(_OBS)).output
        return jnp.asarray(corridor_return(jax.nn.softmax(logits)[RIGHT]))

    def track(self, agent: Agent) -> Scores:
        p = _probability_right(agent)
        return {
            "exact_return": corridor_return(p),
            "optimality_gap": corridor_return(p) / corridor_return(BEST_PROBABILITY) - 1,
            "probability_right": p,
        }

    def figures(self, history: History) -> list[Figure]:
        grid = np.linspace(0.04, 0.98, 200)
        visited = np.array([_probability_right(agent) for _, agent in history])
        series = [
            Series("exact J(p)", grid, corridor_return(grid), "reference"),
            Series("during training", visited, corridor_return(visited), "points", 0),
            Series("final", visited[-1:], corridor_return(visited[-1:]), "points", 1),
        ]
        panel = Panel("probability of right", "expected return", series)
        return [Figure("policy", "The best policy goes right with probability 2 − √2.", [panel])]
