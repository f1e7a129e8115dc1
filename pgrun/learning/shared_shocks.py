"""Groups of environments that share their starts and shocks, and are each other's baseline.

The members of a group lie side by side along the axis of environments. What the environment's luck
does to their returns cancels between them, and what their actions do is left.
"""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from pgrun.core.node import Node
from pgrun.formulas.baselines import mean_of_others

T = TypeVar("T")


class Groups(Node):
    size: int = 1

    def shared(self, per_group: T) -> T:
        """A copy for each member."""
        return jax.tree.map(lambda x: jnp.repeat(x, self.size, 0), per_group)

    def rejoined(self, per_member: T) -> T:
        """Each member as the first of its group: shocks cancel only between nearby states."""
        return self.shared(jax.tree.map(lambda x: x[:: self.size], per_member))

    def all(self, flags: Array) -> Array:
        """For each member, whether the flag holds in its whole group."""
        return self.shared(flags.reshape(-1, self.size).all(1))

    def relative(self, values: Array, valid: Array) -> Array:
        """Less the mean of the other valid members."""
        return values - mean_of_others(values, valid, self.size) if self.size > 1 else values

    def compared(self, valid: Array) -> Array:
        """1 where another member is valid, and otherwise 0."""
        return mean_of_others(jnp.ones(valid.shape), valid, self.size)
