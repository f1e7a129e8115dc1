"""Heads: from the network's output to a distribution, and from a draw to an action."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from pgrun.core.node import Scalar
from pgrun.envs.spaces import Choices, Feasible, Space
from pgrun.policies.distributions import Beta, Distribution, Gaussian, Mixed, Softmax

Rescale = Callable[[Array], Array]
"""The policy's scales for continuous actions, at the observations in hand."""
_IMPOSSIBLE = -1e9
"""A logit. At −∞, entropy and KL would not be finite."""


class Head:
    def __init__(self, space: Space) -> None:
        self.space = space

    @property
    def size(self) -> int:
        """Of the network's output."""
        return self.space.outputs

    def distribution(self, output: Array, log_std: Scalar, feasible: Feasible) -> Distribution:
        raise NotImplementedError

    def to_action(self, draw: Array, rescale: Rescale) -> Array:
        raise NotImplementedError

    def from_action(self, action: Array, unscale: Rescale) -> Array:
        raise NotImplementedError

    def over_outputs(self, factors: Array) -> Array:
        """The factors on the network's outputs that multiply the means of the amounts by these."""
        return factors


class GaussianHead(Head):
    def distribution(self, output: Array, log_std: Scalar, feasible: Feasible) -> Distribution:
        return Gaussian(mean=output, log_std=jnp.broadcast_to(log_std, output.shape))

    def to_action(self, draw: Array, rescale: Rescale) -> Array:
        return rescale(draw)

    def from_action(self, action: Array, unscale: Rescale) -> Array:
        return unscale(action)


class BetaHead(GaussianHead):
    @property
    def size(self) -> int:
        return 2 * self.space.outputs

    def distribution(self, output: Array, log_std: Scalar, feasible: Feasible) -> Distribution:
        # Squared, so that a narrow distribution needs no very large output.
        alpha, beta = jnp.split(1.001 + (2 * jax.nn.softplus(output)) ** 2, 2, -1)
        return Beta(alpha=alpha, beta=beta)


class SoftmaxHead(Head):
    space: Choices

    def distribution(self, output: Array, log_std: Scalar, feasible: Feasible) -> Softmax:
        logits = output if feasible.mask is None else jnp.where(feasible.mask, output, _IMPOSSIBLE)
        return Softmax(logits=logits, space=self.space)

    def to_action(self, draw: Array, rescale: Rescale) -> Array:
        return draw + jnp.broadcast_to(jnp.array(self.space.start), draw.shape)

    def from_action(self, action: Array, unscale: Rescale) -> Array:
        return action - jnp.broadcast_to(jnp.array(self.space.start), action.shape)


class MixedHead(Head):
    """The outputs are the logits, and for each amount a common mean and each option's own part."""

    def __init__(self, space: Space, choices: Choices) -> None:
        super().__init__(space)
        self._choice, self._options = SoftmaxHead(choices), choices.outputs

    @property
    def size(self) -> int:
        return self._options + self.space.amounts * (1 + self._options)

    def distribution(self, output: Array, log_std: Scalar, feasible: Feasible) -> Mixed:
        logits, parts = jnp.split(output, [self._options], -1)
        parts = parts.reshape(*parts.shape[:-1], self.space.amounts, -1)
        return Mixed(
            choice=self._choice.distribution(logits, log_std, feasible),
            means=parts[..., :1] / self._choice.space.entries + parts[..., 1:],
            log_std=jnp.broadcast_to(log_std, parts.shape[:-1]),
        )

    def to_action(self, draw: Array, rescale: Rescale) -> Array:
        amounts, picks = jnp.split(draw, [self.space.amounts], -1)
        return jnp.concatenate([rescale(amounts), self._choice.to_action(picks, rescale)], -1)

    def from_action(self, action: Array, unscale: Rescale) -> Array:
        amounts, picks = jnp.split(action, [self.space.amounts], -1)
        return jnp.concatenate([unscale(amounts), self._choice.from_action(picks, unscale)], -1)

    def over_outputs(self, factors: Array) -> Array:
        return jnp.concatenate([jnp.ones(self._options), jnp.repeat(factors, 1 + self._options)])


def head_for(space: Space, beta: bool = False) -> Head:
    if space.choices is None:
        return BetaHead(space) if beta else GaussianHead(space)
    return MixedHead(space, space.choices) if space.box else SoftmaxHead(space.choices)
