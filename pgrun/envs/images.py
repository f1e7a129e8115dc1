"""The images among the entries of a packed observation, and the form that keeps them as bytes."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Part = tuple[str, tuple[int, ...], np.dtype]
"""A name, a shape and a type."""
_SMALLEST_SIDE, _SMALLEST_FLOAT_SIDE = 3, 24


class Image(NamedTuple):
    name: str
    start: int
    """In the packed observation."""
    shape: tuple[int, ...]
    dtype: str

    @property
    def in_bytes(self) -> bool:
        return self.dtype in ("uint8", "bool")

    @property
    def stop(self) -> int:
        return self.start + math.prod(self.shape)

    @property
    def _axis(self) -> int:
        """The height's: of the neighbours whose shorter side is longest, a square first."""
        sides = lambda axis: self.shape[axis : axis + 2]
        rank = lambda axis: (min(sides(axis)), len(set(sides(axis))) == 1)
        return max(range(len(self.shape) - 1), key=rank)

    @property
    def dimensions(self) -> tuple[int, int, int]:
        """Height, width and channels. Stacked frames count as channels."""
        height, width = self.shape[self._axis : self._axis + 2]
        return height, width, math.prod(self.shape) // (height * width)

    @property
    def clear(self) -> bool:
        """A small matrix of floats is more often a table, such as a stack of vectors."""
        table = len(self.shape) == 2 and not self.in_bytes
        return min(self.dimensions[:2]) >= (_SMALLEST_FLOAT_SIDE if table else _SMALLEST_SIDE + 1)

    def pixels(self, obs: Array) -> Array:
        """[..., height, width, channel]."""
        leading, before = obs.shape[:-1], math.prod(self.shape[: self._axis])
        planes = obs[..., self.start : self.stop].reshape(
            *leading, before, *self.dimensions[:2], -1
        )
        return jnp.moveaxis(planes, -4, -2).reshape(*leading, *self.dimensions)


Images = tuple[Image, ...]


def find_images(parts: Iterable[Part]) -> Images:
    """The parts that are clearly images, or with none such, those that could be."""
    found, start = [], 0
    for name, shape, dtype in parts:
        image = Image(name, start, tuple(shape), str(dtype))
        if 2 <= len(shape) <= 4 and min(image.dimensions[:2]) >= _SMALLEST_SIDE:
            found.append(image)
        start = image.stop
    return tuple(image for image in found if image.clear) or tuple(found)


def _around(images: Images, obs: Array) -> list[Array]:
    """What lies before each image and the image, in turn, and then what is left."""
    return jnp.split(obs, [end for image in images for end in (image.start, image.stop)], -1)


def without_images(images: Images, obs: Array) -> Array:
    return jnp.concatenate(_around(images, obs)[::2], -1) if images else obs


def _in_bytes(images: Images) -> Images:
    return tuple(image for image in images if image.in_bytes and image.clear)


def compact(images: Images, obs: Array) -> Array:
    """A vector of bytes: one for each entry of an image in bytes, and four for any other."""
    if not (images := _in_bytes(images)):
        return obs
    split = lambda x: jax.lax.bitcast_convert_type(x, jnp.uint8).reshape(*obs.shape[:-1], -1)
    pieces = enumerate(_around(images, obs))
    return jnp.concatenate(
        [x.astype("uint8") if i % 2 else split(x) for i, x in pieces if x.size], -1
    )


def expanded(images: Images, obs: Array) -> Array:
    """The inverse of `compact`, which leaves floats as they are."""
    if obs.dtype != np.uint8:
        return obs
    ends, at, last = [], 0, 0
    for image in _in_bytes(images):
        at += 4 * (image.start - last)
        ends += [at, at := at + image.stop - image.start]
        last = image.stop
    join = lambda x: jax.lax.bitcast_convert_type(x.reshape(*obs.shape[:-1], -1, 4), jnp.float32)
    pieces = enumerate(jnp.split(obs, ends, -1))
    return jnp.concatenate([x.astype(float) if i % 2 else join(x) for i, x in pieces if x.size], -1)
