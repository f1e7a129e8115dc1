"""Scales: between the environment's units and the networks', for observations and actions."""

from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from pgrun.core.node import Node
from pgrun.envs.environment import Environment
from pgrun.envs.images import Images, expanded, without_images
from pgrun.policies.fitted import Fitted, fitting_rate
from pgrun.policies.normalizer import Normalizer, Range


class Scales(Node):
    training_env: Environment
    """Its aids keep their parameters, so playing in another world cannot move these scales."""
    normalizer: Normalizer | None
    fitted: Fitted | None = None
    """In place of the normaliser."""
    task_inputs: bool
    action_map: bool
    between_bounds: bool = False
    """Whether draws of −1 and 1 are the bounds, whatever map the environment has."""
    images: Images = ()
    """Those that the torso sees as images. The normaliser has the other entries."""
    ranges: list[Range] | None = None

    def features(self, obs: Array) -> Array:
        env = self.training_env
        if self.task_inputs and env.gives("features"):
            return env.for_each(env.features, obs)
        return expanded(env.observation_images, obs)

    def with_empty_normalizer(self, obs: Array) -> Self:
        return self.replace(
            normalizer=Normalizer.empty(without_images(self.images, self.features(obs)).shape),
            ranges=[Range.empty(image.dimensions[-1]) for image in self.images] or None,
        )

    def updated(self, obs: Array, valid: Array) -> Self:
        if not self.normalizer:
            return self
        features, normalizer = self.features(obs), self.normalizer
        if normalizer.mean.size:
            normalizer = normalizer.updated(without_images(self.images, features), valid)
        pairs = zip(self.ranges or [], self.images, strict=True)
        ranges = [seen.updated(image.pixels(features), valid) for seen, image in pairs]
        return self.replace(normalizer=normalizer, ranges=ranges or None)

    def refitted(self, obs: Array, draws: Array, valid: Array, progress: Array) -> Self:
        """For rows of observations and their noise-free draws."""
        assert self.fitted is not None
        inputs, actions = self.fitted.inputs, self.fitted.actions
        inputs = inputs.updated(self.features(obs), valid, fitting_rate(progress))
        if actions:
            actions = actions.updated(draws, self.training_env.bounds_at(obs), valid, progress)
        return self.replace(fitted=self.fitted.replace(inputs=inputs, actions=actions))

    def toward(self, other: Self, share: Array) -> Self:
        """Scales `share` of the way to the other's."""
        if self.normalizer and other.normalizer:
            # A range cannot move part of the way from empty, and soon stops moving.
            normalizer = self.normalizer.toward(other.normalizer, share)
            return self.replace(normalizer=normalizer, ranges=other.ranges)
        between = lambda ours, theirs: ours + share * (theirs - ours)
        return self.replace(fitted=jax.tree.map(between, self.fitted, other.fitted))

    def inputs(self, obs: Array) -> Array:
        """φ(s), normalised: the images with their channels last, and then the other entries."""
        features = self.features(obs)
        standardise = self.fitted.inputs if self.fitted else self.normalizer
        vector = without_images(self.images, features)
        vector = standardise(vector) if standardise else vector
        ranges = self.ranges or [
            Range(low=jnp.zeros(1), high=jnp.full(1, 255.0 if image.dtype == "uint8" else 1.0))
            for image in self.images
        ]
        pairs = zip(ranges, self.images, strict=True)
        return jnp.concatenate(
            [*(scale(image.pixels(features)) for scale, image in pairs), vector], -1
        )

    def _mapped(self, method: str, obs: Array, x: Array) -> Array:
        env = self.training_env
        if self.fitted and self.fitted.actions:
            return getattr(self.fitted.actions, method)(x, env.bounds_at(obs))
        if self.between_bounds:
            return env.for_each(partial(getattr(Environment, method), env), obs, x)
        return env.for_each(getattr(env, method), obs, x) if self.action_map else x

    def to_action(self, obs: Array, draw: Array) -> Array:
        return self._mapped("to_action", obs, draw)

    def from_action(self, obs: Array, action: Array) -> Array:
        return self._mapped("from_action", obs, action)

    def forecast_scale(self, like: Array) -> tuple[Array, Array]:
        """The centre and spread of the auxiliary prediction."""
        scale = self.training_env.auxiliary_scale if self.task_inputs else (0.0, 1.0)
        return jax.tree.map(lambda part: jnp.broadcast_to(part, like.shape), scale)
