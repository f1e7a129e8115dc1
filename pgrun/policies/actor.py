"""Whatever can choose actions in a rollout."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgrun.core.node import Node
from pgrun.envs.model import each
from pgrun.envs.spaces import Action, Feasible
from pgrun.policies.distributions import Certain, Distribution, Draw
from pgrun.policies.torsos import Memory


class Situation(NamedTuple):
    """All that an actor goes by at one step. The parts share their leading axes."""

    obs: Array
    memory: Memory = ()
    feasible: Feasible = Feasible()
    fresh: Array | None = None
    """If the first axis is time, through which memory is to run: where an episode begins."""


class Actor(Node):
    """One with no memory needs only `distribution`."""

    def distribution(self, obs: Array) -> Distribution:
        """As at an episode's first step, where everything is feasible."""
        raise NotImplementedError

    def initial_memory(self, shape: tuple[int, ...]) -> Memory:
        return ()

    @property
    def has_memory(self) -> bool:
        return bool(jax.tree.leaves(jax.eval_shape(lambda: self.initial_memory(()))))

    def respond(self, situation: Situation) -> tuple[Memory, Distribution]:
        """The memory for the next step, and the distribution for this one."""
        return (), self.distribution(situation.obs)

    def respond_with_value(self, situation: Situation) -> tuple[Memory, Distribution, Array | None]:
        """The same, and the output of a critic that shares the torso."""
        return *self.respond(situation), None

    def to_action(self, obs: Array, draw: Draw) -> Action:
        """A draw in the environment's own units, feasible or not."""
        return draw

    def act(self, obs: Array) -> Action:
        """The noise-free action."""
        return self.to_action(obs, self.distribution(obs).mode())

    def forecast(self, obs: Array) -> Array | None:
        """The environment's auxiliary prediction, if this actor makes one."""
        return None


class Rule(Actor):
    """A deterministic rule, such as an exact solution."""

    def action(self, obs: Array) -> Array:
        """The action for one observation."""
        raise NotImplementedError

    def distribution(self, obs: Array) -> Distribution:
        action = each(self.action, obs)
        return Certain(mean=action, log_std=jnp.full(action.shape, -jnp.inf))
