"""Scales that are fitted to what a policy visits, in place of a model's own aids.

A pilot gives their first values. They follow the policy early in training, and then stay.
"""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from pgrun.core.node import Node, Scalar
from pgrun.envs.spaces import Bounds
from pgrun.policies.normalizer import safe_divide

WIDEST_MARGIN = 0.06
_EXPLORED, _REFINING = 0.12, 0.28
"""Shares of the run."""
_ONE_HOT, _FARTHEST = 3.0, 30.0
"""Sizes, beside inputs with a spread of about 1."""


def refinement(progress: Array) -> Array:
    """0 while a run explores, rising to 1 when it only refines."""
    return jnp.clip((progress - _EXPLORED) / (_REFINING - _EXPLORED), 0, 1)


def fitting_rate(progress: Array) -> Array:
    """The share of the way to a batch's statistics that a scale moves in one iteration."""
    return 0.03 * jnp.maximum(1 - progress / (_REFINING + 0.05), 0.0)


def no_bound(bound: Array) -> Array:
    """Some libraries write the largest float where they mean infinity."""
    return jnp.abs(bound) > 1e30


def _nudged(size: Array, wanted: Array, rate: Scalar) -> Array:
    """Geometrically, and no faster for an explosion. What does not vary keeps its size."""
    return size * jnp.where(wanted > 0, jnp.clip(wanted / size, 1 / 3, 3), 1.0) ** rate


def _asinh(x: Array) -> Array:
    """For the inputs of a network. On a CPU, `jnp.arcsinh` takes most of a run's time."""
    sign = jnp.where(x < 0, -1.0, 1.0)
    size = jnp.minimum(sign * x, 1e18)
    return sign * jnp.log(size + jnp.sqrt(size**2 + 1))


def _like(x: Array, *parts: Array) -> list[Array]:
    return [jnp.broadcast_to(part, x.shape) for part in parts]


class RobustScale(Node):
    """A running centre and mean absolute deviation, which outliers move little."""

    centre: Array
    spread: Array

    def __call__(self, x: Array) -> Array:
        centre, spread = _like(x, self.centre, self.spread)
        return (x - centre) / spread

    def updated(self, rows: Array, valid: Array, rate: Scalar) -> Self:
        gaps = self(rows)
        mean = lambda x: jnp.tensordot(safe_divide(valid, valid.sum()), x, 1)
        return self.replace(
            centre=self.centre + rate * self.spread * mean(gaps.clip(-1, 1)),
            spread=_nudged(self.spread, self.spread * mean(jnp.abs(gaps).clip(max=30)), rate),
        )


class FittedInputs(Node):
    """Each entry, standardised and squashed; its logarithm; and a one-hot of few values.

    An entry that can be negative has no logarithm, and comes unsquashed in that place, so that a
    linear rule is easy to learn and holds far from the usual states.
    """

    knee: Array
    """Above it, asinh(x/knee) is a logarithm. It is 0 for an entry that can be negative."""
    scale: RobustScale
    owners: Array
    """[entry, level]: 1 where the level is one of the few values that the entry takes."""
    levels: Array
    steepness: Array
    """[2, level]: 1 over the distances to the levels below and above, or 0 at an end."""

    def with_logarithms(self, x: Array) -> Array:
        return jnp.concatenate([x, _asinh(x * _like(x, safe_divide(1.0, self.knee))[0])], -1)

    def __call__(self, x: Array) -> Array:
        plain, logs = jnp.split(self.scale(self.with_logarithms(x)), 2, -1)
        second = jnp.where(_like(x, self.knee)[0] > 0, logs, plain).clip(-_FARTHEST, _FARTHEST)
        smooth = jnp.concatenate([2 * _asinh(0.4 * plain), second], -1)
        if not len(self.levels):
            return smooth
        # A smooth network cannot learn the last years of a life. Between levels this interpolates.
        value = x @ self.owners
        level, below, above = _like(value, self.levels, *self.steepness)
        one_hot = jax.nn.relu(1 - jnp.maximum((level - value) * below, (value - level) * above))
        return jnp.concatenate([smooth, _ONE_HOT * one_hot], -1)

    def updated(self, rows: Array, valid: Array, rate: Scalar) -> Self:
        return self.replace(scale=self.scale.updated(self.with_logarithms(rows), valid, rate))


class FittedActions(Node):
    """Between two bounds, a sigmoid stretched past both to reach the corners; else a line."""

    centre: Array
    """For a draw of 0: the sigmoid's half logit, or the distance from a lone bound or from zero."""
    spread: Array
    """The line's slope."""
    margins: Array
    """[2, entry]: how far the sigmoid passes each bound, as a share of their distance."""

    def _parts(self, like: Array, bounds: Bounds) -> list[Array]:
        has_low, has_high = ~no_bound(bounds.low), ~no_bound(bounds.high)
        between = has_low & has_high
        anchor = jnp.where(has_low, bounds.low, jnp.where(has_high, bounds.high, 0.0))
        width = jnp.where(between, bounds.high, anchor) - anchor
        return [between, anchor, width, *_like(like, self.centre, self.spread, *self.margins)]

    def to_action(self, draw: Array, bounds: Bounds) -> Array:
        between, anchor, width, centre, spread, below, above = self._parts(draw, bounds)
        share = jax.nn.sigmoid(2 * (centre + draw)) * (1 + below + above) - below
        return anchor + jnp.where(between, width * share, centre + spread * draw)

    def from_action(self, action: Array, bounds: Bounds) -> Array:
        between, anchor, width, centre, spread, below, above = self._parts(action, bounds)
        share = jnp.clip(safe_divide(jnp.where(between, action - anchor, 0.0), width), 0, 1)
        squashed = jnp.log((share + below) / (1 - share + above)) / 2 - centre
        return jnp.where(between, squashed, (action - anchor - centre) / spread)

    def updated(self, draws: Array, bounds: Bounds, valid: Array, progress: Array) -> Self:
        """`draws` are noise-free, in rows."""
        # An untrained policy's draws say nothing of how large the actions should be.
        rate = fitting_rate(progress) * jnp.minimum(progress / 0.06, 1.0) ** 2
        between, anchor, width, *_ = self._parts(draws, bounds)
        mean = lambda x: jnp.einsum(
            "r,...re->...e", safe_divide(valid, valid.sum()), x.astype(float)
        )
        share = safe_divide(self.to_action(draws, bounds) - anchor, width)
        room = jnp.stack([share, 1 - share])
        # Close to a bound that never binds, a narrow margin makes steps relative to the distance.
        unused = between.all(0)[None] & (mean(room <= 0) < 0.01)
        wanted = jnp.where(unused, jnp.minimum(0.2 * mean(room), WIDEST_MARGIN), 0.0)
        # Noise grows with the spread, and swings that answer it would raise the spread without end.
        swings = jnp.minimum(
            mean(jnp.abs(draws)), 0.5 / jnp.maximum(1 - refinement(progress), 1e-6)
        )
        reach = 2 * self.spread * jnp.maximum(swings, jnp.abs(mean(draws)))
        reach = jnp.maximum(reach, jnp.abs(self.centre) / 2)
        reach = jnp.where(between.all(0), 0.0, reach)
        return self.replace(
            spread=_nudged(self.spread, reach, rate), margins=_nudged(self.margins, wanted, rate)
        )


class Fitted(Node):
    inputs: FittedInputs
    actions: FittedActions | None
    """None if the actions are discrete, or the model maps them itself."""
    rewards: RobustScale
    """As the pilot found them."""
    noise_factors: Array
    """On the first and last σ: less where noise is ruinous, more where it can end an episode."""
    runaway: Array
    """A reward this far from the usual cuts an episode. It is finite in unstable models alone."""

    @classmethod
    def skeleton(cls, with_actions: bool) -> Self:
        """The structure alone, to be filled from a file."""
        x = jnp.zeros(0)
        scale = RobustScale(centre=x, spread=x)
        return cls(
            inputs=FittedInputs(knee=x, scale=scale, owners=x, levels=x, steepness=x),
            actions=FittedActions(centre=x, spread=x, margins=x) if with_actions else None,
            rewards=scale,
            noise_factors=x,
            runaway=x,
        )
