"""Learner aids: optional hints on scale and representation that leave the optimum unchanged."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from pgrun.core.node import Scalar
from pgrun.envs.images import expanded
from pgrun.envs.model import Model, State
from pgrun.envs.observations import Observation
from pgrun.envs.spaces import Bounds, Box, Dict, Feasible

_NAMED_ENTRIES = 16


class Environment(Model):
    """A model with its aids. Each method takes one observation; each default gives no help."""

    def training_reset(self, key: Array) -> State:
        """A start for training, which may cover more of the state space than `reset`."""
        return self.reset(key)

    def features(self, obs: Array) -> Array:
        """φ(s), the networks' input."""
        return obs

    def action_features(self, obs: Array) -> Array | None:
        """φ(s, a), with a row for each discrete action."""
        return None

    @property
    def initial_output(self) -> Scalar:
        """The logits or the Gaussian's mean when all weights are zero."""
        return 0.0

    def action_bounds(self, obs: Observation) -> Any:
        """The lowest and highest feasible amounts in this state. For a Dict, such pairs by name."""
        return self._bounded_space.bounds()

    @property
    def _bounded_space(self) -> Box | Dict:
        assert isinstance(self.action_space, Box | Dict)
        return self.action_space

    def _bounds(self, obs: Array) -> Bounds:
        return self._bounded_space.bounds(self.action_bounds(obs))

    def bounds_at(self, obs: Array) -> Bounds:
        """For any leading axes."""
        return self.for_each(self._bounds, obs)

    def action_mask(self, obs: Observation) -> Any:
        """Which options are allowed in this state. For a Dict, such arrays by name."""
        return None

    @property
    def has_mask(self) -> bool:
        return self.gives("action_mask")

    def _mask(self, obs: Observation) -> Array:
        parts = self.action_space.mask_parts(self.action_mask(self.as_observed(obs)))
        return jnp.concatenate([jnp.ravel(jnp.asarray(part, bool)) for part in parts])

    def feasible(self, obs: Array) -> Feasible:
        """What these observations allow, for any leading axes."""
        return Feasible(
            bounds=self.bounds_at(obs) if self.action_space.box else None,
            mask=self.for_each(self._mask, obs) if self.has_mask else None,
        )

    def blocked_at(self, obs: Array) -> str:
        """The message for a state in which nothing is allowed."""
        entries = zip(self.observation_names, expanded(self.observation_images, obs), strict=True)
        many = self.observation_size > _NAMED_ENTRIES
        named = [f"{name}={value:g}" for name, value in entries if value or not many]
        state = ", ".join(named[:_NAMED_ENTRIES]) + ", …" * many
        return f"Every action is masked in the state {state}. Allow one there, or end the episode."

    def to_action(self, obs: Array, draw: Array) -> Array:
        """The amounts that a Gaussian draw stands for, before clipping; monotone in each entry."""
        centre, radius = self._centre_and_radius(obs)
        return centre + radius * draw

    def from_action(self, obs: Array, action: Array) -> Array:
        """The inverse of `to_action`."""
        centre, radius = self._centre_and_radius(obs)
        return (action - centre) / radius

    def _centre_and_radius(self, obs: Array) -> tuple[Array, Array]:
        low, high = self._bounds(obs)
        # Some libraries write the largest float where they mean no bound.
        bounded = (high - low < 1e30) & (high > low)
        low, high = jnp.where(bounded, low, -1.0), jnp.where(bounded, high, 1.0)
        return (low + high) / 2, (high - low) / 2

    def stakes(self, obs: Array, action: Array) -> Array:
        """How much the reward moves per unit of the draw, at the noise-free action.

        Advantages and the critic's errors are divided by it, so that all states count alike.
        """
        return jnp.ones(())

    def to_value(self, obs: Array, output: Array) -> Array:
        """The value that the critic's output stands for."""
        return output

    def auxiliary(self, obs: Array, next_obs: Array) -> Array | None:
        """A vector that a second head of the policy learns to predict from `obs`."""
        return None

    @property
    def auxiliary_scale(self) -> tuple[Scalar, Scalar]:
        """The centre and spread of `auxiliary`."""
        return 0.0, 1.0

    @property
    def has_bounds(self) -> bool:
        """Whether a continuous action can be clipped. Never traced."""
        box = self.action_space.box
        return box is not None and (
            self.gives("action_bounds") or bool(np.isfinite([box.low, box.high]).any())
        )

    def gives(self, *aids: str) -> bool:
        """Whether this environment defines any of the named aids itself."""
        return any(getattr(type(self), aid) is not getattr(Environment, aid) for aid in aids)
