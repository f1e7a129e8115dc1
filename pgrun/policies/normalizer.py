"""Running statistics of the inputs, which work alike in any units."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from pgrun.core.node import Node

CLIP = 10.0
_HUGE = 1e38


def safe_divide(top: Array | float, bottom: Array) -> Array:
    """top/bottom, and 0 where `bottom` is 0: a guard that no choice of units can trip."""
    return jnp.where(bottom == 0, 0.0, top / jnp.where(bottom == 0, 1.0, bottom))


class Normalizer(Node):
    """An entry that has never varied has a spread of exactly 0, and is normalised to 0."""

    mean: Array
    spread: Array
    count: Array

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        return cls(mean=jnp.zeros(shape), spread=jnp.zeros(shape), count=jnp.zeros(()))

    def __call__(self, x: Array) -> Array:
        mean, scale = (
            jnp.broadcast_to(p, x.shape) for p in (self.mean, safe_divide(1.0, self.spread))
        )
        return jnp.clip((x - mean) * scale, -CLIP, CLIP)

    def updated(self, x: Array, valid: Array) -> Self:
        """Merge in the valid entries of `x`, whose leading axes are those of `valid`."""
        x, weight = x.reshape(-1, *self.mean.shape), valid.reshape(-1).astype(x.dtype)
        count = self.count + weight.sum()
        share = weight / jnp.maximum(count, 1)
        # Measured from a sample, a constant leaves no rounding error to pass for variation.
        origin = jnp.where(self.count > 0, self.mean, x[weight.argmax()])
        gap = x - origin[None]
        # Squares are taken in units of the gaps, where they cannot underflow.
        unit = jnp.maximum(jnp.tensordot(share, jnp.abs(gap), 1), self.spread)
        gap *= safe_divide(1.0, unit)[None]
        shift = jnp.tensordot(share, gap, 1)
        earlier = self.count / jnp.maximum(count, 1) * safe_divide(self.spread, unit) ** 2
        variance = jnp.maximum(earlier + jnp.tensordot(share, gap**2, 1) - shift**2, 0.0)
        return self.replace(mean=origin + unit * shift, spread=unit * variance**0.5, count=count)

    def toward(self, other: Self, share: Array) -> Self:
        """The normaliser whose outputs lie `share` of the way from this one's to the other's."""
        ours, theirs = safe_divide(1 - share, self.spread), safe_divide(share, other.spread)
        blend = jnp.where(ours + theirs > 0, safe_divide(theirs, ours + theirs), 1.0)
        return self.replace(
            mean=self.mean + blend * (other.mean - self.mean),
            spread=safe_divide(1.0, ours + theirs),
            count=self.count + share * (other.count - self.count),
        )


class Range(Node):
    """The lowest and highest value in each channel of an image, which become 0 and 1.

    A standard deviation would blow up a channel that is nearly always empty.
    """

    low: Array
    high: Array

    @classmethod
    def empty(cls, channels: int) -> Self:
        return cls(low=jnp.full(channels, _HUGE), high=jnp.full(channels, -_HUGE))

    def __call__(self, pixels: Array) -> Array:
        """Rows of pixels, with their channels last, as one vector each."""
        spread = jnp.maximum(self.high - self.low, 0)
        rows = pixels.reshape(*pixels.shape[:-3], -1)
        # XLA vectorises only the last axis, and there are few channels.
        low, scale = (
            jnp.broadcast_to(jnp.tile(x, rows.shape[-1] // len(x)), rows.shape)
            for x in (jnp.where(spread > 0, self.low, 0), safe_divide(1.0, spread))
        )
        return jnp.clip((rows - low) * scale, -CLIP, CLIP)

    def updated(self, pixels: Array, valid: Array) -> Self:
        rows, counted = pixels.reshape(valid.size, -1), valid.reshape(-1, 1)
        low = jnp.where(counted, rows, _HUGE).min(0).reshape(-1, len(self.low)).min(0)
        high = jnp.where(counted, rows, -_HUGE).max(0).reshape(-1, len(self.low)).max(0)
        return self.replace(low=jnp.minimum(self.low, low), high=jnp.maximum(self.high, high))
