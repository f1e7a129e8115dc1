"""Markov chains that stand for an AR(1), x′ = ρx + σz. The parameters may be traced."""

from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgrun.core.node import Scalar


def stationary(transition: Any, xp: ModuleType = jnp) -> Any:
    """The long-run distribution from a uniform start; a periodic or reducible chain has one too."""
    lazy = (transition + xp.eye(len(transition))) / 2
    for _ in range(40):
        lazy = lazy @ lazy
        lazy /= lazy.sum(1, keepdims=True)
    return lazy.mean(0)


def pick(uniform: Array, probabilities: Any, row: Array | tuple[()] = ()) -> Array:
    """The inverse of the distribution function at `uniform`, for a vector or a matrix's `row`."""
    count = probabilities.shape[-1]
    # Summed before the row is taken, and so once for all the copies of a model.
    below = probabilities @ jnp.tri(count - 1, count).T
    return (uniform >= below[row]).sum()


class Chain(NamedTuple):
    """A model keeps the index of its state."""

    values: Any
    transition: Any
    """Each row holds the probabilities of leaving its state."""

    @property
    def stationary(self) -> Array:
        return stationary(self.transition)

    def start(self, key: Array) -> Array:
        """An index from the stationary distribution."""
        return pick(jax.random.uniform(key), self.stationary)

    def next(self, key: Array, index: Array) -> Array:
        return pick(jax.random.uniform(key), self.transition, index)


def rouwenhorst(rho: Scalar, sigma: Scalar, states: int, *, xp: ModuleType = jnp) -> Chain:
    """It matches the variance and the persistence exactly. `sigma` is that of the innovation."""
    stay = (1 + rho) / 2
    transition = xp.ones((1, 1))
    for _ in range(states - 1):
        corners = [xp.pad(transition, ((i, 1 - i), (j, 1 - j))) for i in (0, 1) for j in (0, 1)]
        larger = stay * corners[0] + stay * corners[3]
        larger = larger + (1 - stay) * corners[1] + (1 - stay) * corners[2]
        transition = larger / larger.sum(1, keepdims=True)
    reach = sigma * xp.sqrt((states - 1) / (1 - rho**2))
    return Chain(xp.linspace(-reach, reach, states), transition)


def tauchen(
    rho: Scalar, sigma: Scalar, states: int, reach: Scalar = 3.0, *, xp: ModuleType = jnp
) -> Chain:
    """Even steps over ±`reach` stationary deviations. `sigma` is that of the innovation."""
    from scipy import special

    nodes = xp.linspace(-1, 1, states) * (states > 1) * reach / xp.sqrt(1 - rho**2)
    ndtr = jax.scipy.special.ndtr if xp is jnp else special.ndtr
    below = ndtr((nodes[None, 1:] + nodes[None, :-1]) / 2 - rho * nodes[:, None])
    ends = xp.ones((states, 1))
    return Chain(sigma * nodes, xp.diff(xp.hstack([0 * ends, below, ends])))
