"""How long a run is, and where its rows of metrics and its evaluations fall."""

import jax.numpy as jnp
from jax import Array

from pgrun.core.node import Node, Scalar

_BASE = 2**24


class Count(Node):
    """A whole number up to 2⁵⁵ in two 32-bit halves, each exact as a float."""

    high: Array | int
    low: Array | int

    @classmethod
    def of(cls, number: int) -> "Count":
        return cls(high=number // _BASE, low=number % _BASE)

    def plus(self, amount: Array) -> "Count":
        low = self.low + amount
        return Count(high=self.high + low // _BASE, low=low % _BASE)

    def minus(self, other: "Count") -> Array:
        """As a float, whose sign is always right."""
        return jnp.float32(self.high - other.high) * _BASE + jnp.float32(self.low - other.low)

    def __int__(self) -> int:
        return int(self.high) * _BASE + int(self.low)


class Budget(Node):
    """All traced: another budget needs no new compilation."""

    total: Count
    in_iterations: Array | bool
    """Whether `total` counts iterations rather than steps."""
    rows: Scalar
    evaluations: Scalar
    joined: Count | None = None
    """How much of `total` an earlier run spent, if this one extends it."""

    def cost(self, steps: Array) -> Array:
        return jnp.where(self.in_iterations, 1, steps)

    def progress(self, spent: Count) -> Array:
        zero = Count.of(0)
        return jnp.minimum(spent.minus(zero) / self.total.minus(zero), 1.0)

    def since_joining(self, spent: Count) -> Array:
        """The share of an extension that has been run."""
        assert self.joined is not None
        return spent.minus(self.joined) / self.total.minus(self.joined)

    def exhausted(self, spent: Count, last_cost: Array) -> Array:
        """Whether another iteration like the last would overrun the budget."""
        return spent.plus(last_cost).minus(self.total) > 0

    def passed_mark(self, before: Count, after: Count, marks: Scalar) -> Array:
        """Whether one of `marks` evenly spaced points lies between the two."""
        return jnp.floor(self.progress(after) * marks) > jnp.floor(self.progress(before) * marks)
