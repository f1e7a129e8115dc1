"""Bases for linear policies, over inputs of roughly unit scale."""

import itertools
import math
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Basis = Literal["identity", "polynomial", "rbf", "one_hot", "state_action"]
REACH = 2.0
"""Grids cover [−REACH, REACH] in every input."""


def basis_size(basis: Basis, inputs: int, degree: int, centres: int) -> int:
    if basis == "polynomial":
        return math.comb(inputs + degree, degree) - 1
    return int(centres**inputs) if basis in ("rbf", "one_hot") else inputs


def polynomial(x: Array, degree: int) -> Array:
    """Every product of 1 to `degree` inputs."""
    with_one = jnp.concatenate([jnp.ones_like(x[..., :1]), x], -1)
    factors = list(itertools.combinations_with_replacement(range(with_one.shape[-1]), degree))
    return with_one[..., np.array(factors[1:])].prod(-1)


def _grid(per_input: Array) -> Array:
    """The outer product over inputs of [..., inputs, centres]."""
    product = per_input[..., 0, :]
    for i in range(1, per_input.shape[-2]):
        outer = product[..., :, None] * per_input[..., i, None, :]
        product = outer.reshape(*outer.shape[:-2], -1)
    return product


def _in_cells(x: Array, centres: int) -> Array:
    return (x + REACH) * (centres / (2 * REACH))


def radial_basis(x: Array, centres: int) -> Array:
    """Gaussian bumps, one cell wide, at the middle of each cell."""
    middles = jnp.broadcast_to(jnp.arange(centres) + 0.5, (*x.shape, centres))
    return _grid(jnp.exp(-0.5 * (_in_cells(x, centres)[..., None] - middles) ** 2))


def one_hot(x: Array, centres: int) -> Array:
    """An indicator of the cell that x is in; the outer cells reach to infinity."""
    cell = jnp.clip(jnp.floor(_in_cells(x, centres)), 0, centres - 1).astype(jnp.int32)
    return _grid(jax.nn.one_hot(cell, centres))


def expand(x: Array, basis: Basis, degree: int, centres: int) -> Array:
    if basis == "polynomial":
        return polynomial(x, degree)
    if basis == "rbf":
        return radial_basis(x, centres)
    return one_hot(x, centres) if basis == "one_hot" else x
