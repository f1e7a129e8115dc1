"""An observation is any pytree of arrays. A batch holds it packed into one float32 vector."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgrun.envs.images import Part

Observation = Any


def packed(obs: Observation) -> Array:
    return jnp.concatenate([jnp.ravel(part).astype(jnp.float32) for part in jax.tree.leaves(obs)])


class Layout(NamedTuple):
    shapes: Observation
    """The observation's pytree, with a `ShapeDtypeStruct` at each leaf."""

    @property
    def is_array(self) -> bool:
        return isinstance(self.shapes, jax.ShapeDtypeStruct)

    @property
    def parts(self) -> list[Part]:
        name = lambda path: jax.tree_util.keystr(path, simple=True, separator="_") or "obs"
        leaves = jax.tree.flatten_with_path(self.shapes)[0]
        return [(name(path), part.shape, part.dtype) for path, part in leaves]

    @property
    def size(self) -> int:
        return sum(part.size for part in jax.tree.leaves(self.shapes))

    @property
    def names(self) -> tuple[str, ...]:
        """One for each entry of the vector, from the keys of a dictionary."""
        names: list[str] = []
        for name, shape, _ in self.parts:
            numbered = shape or self.is_array
            names += [f"{name}_{i}" for i in range(math.prod(shape))] if numbered else [name]
        return tuple(names)

    def unpacked(self, vector: Array) -> Observation:
        """One array stays a vector."""
        if self.is_array:
            return vector
        parts, structure = jax.tree.flatten(self.shapes)
        pieces = jnp.split(vector, np.cumsum([part.size for part in parts])[:-1])
        shaped = lambda piece, part: piece.reshape(part.shape).astype(part.dtype)
        return jax.tree.unflatten(structure, map(shaped, pieces, parts))

    def packed_batch(self, obs: Observation) -> np.ndarray:
        """For a user's observations, whose parts may have leading axes that broadcast."""

        def rows(part: jax.ShapeDtypeStruct, given: Observation) -> np.ndarray:
            return np.reshape(given, (*np.shape(given)[: np.ndim(given) - part.ndim], part.size))

        parts = jax.tree.leaves(jax.tree.map(rows, self.shapes, obs))
        leading = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
        return np.concatenate([np.broadcast_to(x, (*leading, x.shape[-1])) for x in parts], -1)
