"""Gymnasium's observations as flat vectors, with no loss of their values."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from pgrun.envs.images import Images, find_images

Offsets = tuple[tuple[int, float], ...]
"""Pairs of an index in the flat observation and the value that is subtracted there."""


class InvalidOutput(ValueError):
    """An observation, a reward or a mask that the learner cannot take."""


class _Leaf(NamedTuple):
    keys: tuple[Any, ...]
    space: Any

    @property
    def label(self) -> str:
        return "obs" + "".join(f"[{key!r}]" for key in self.keys)

    @property
    def is_array(self) -> bool:
        return isinstance(self.space, spaces.Box | spaces.MultiBinary)

    @property
    def shape(self) -> tuple[int, ...]:
        """After one-hot encoding."""
        return self.space.shape if self.is_array else (spaces.flatdim(self.space),)


def _list_leaves(space: Any, keys: tuple[Any, ...] = ()) -> Iterator[_Leaf]:
    """Yield the leaves of `space` in the order in which Gymnasium flattens them."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _list_leaves(part, (*keys, key))
    else:
        yield _Leaf(keys, space)


def shift_entries(rows: Any, offsets: Offsets, sign: int) -> np.ndarray:
    """Return `rows` plus `sign` times `offsets`, in a dtype that holds an int64 if one exists."""
    shifted = np.array(rows, np.longdouble)
    for index, offset in offsets:
        shifted[..., index] += sign * offset
    return shifted


class ObservationEncoder:
    """Flattens as `gymnasium.spaces.flatten` does, but never casts to the declared dtype.

    With `is_precise` the parts are joined as `np.longdouble`, for `shift_entries`.
    """

    def __init__(self, space: spaces.Space, is_precise: bool = False) -> None:
        self._leaves = list(_list_leaves(space))
        self._dtype = np.longdouble if is_precise else None
        starts = np.cumsum([0, *(math.prod(leaf.shape) for leaf in self._leaves)]).tolist()
        self.size, self._starts = starts.pop(), starts
        self.images: Images = find_images(
            (
                "_".join(map(str, leaf.keys)) or "obs",
                leaf.shape,
                np.dtype(bool) if isinstance(leaf.space, spaces.MultiBinary) else leaf.space.dtype,
            )
            for leaf in self._leaves
        )
        byte_starts = {image.start for image in self.images if image.in_bytes and image.clear}
        self._is_stored_as_bytes = [start in byte_starts for start in starts]

    def describe_entry(self, index: int) -> str:
        """Return the expression that selects entry `index` of the flat observation."""
        leaf_index = int(np.searchsorted(self._starts, index, "right")) - 1
        leaf = self._leaves[leaf_index]
        position = np.unravel_index(index - self._starts[leaf_index], leaf.shape)
        return leaf.label + (str(list(map(int, position))) if position else "")

    def encode(self, obs: Any, is_batch: bool = False) -> np.ndarray:
        """Return `obs` flattened. With `is_batch`, its parts may have leading axes."""
        parts = []
        for leaf, as_bytes in zip(self._leaves, self._is_stored_as_bytes, strict=True):
            value = obs
            for key in leaf.keys:
                value = value[key]
            parts.append(_encode_leaf(leaf, value, is_batch))
            if as_bytes:
                _check_bytes(leaf, parts[-1])
        return parts[0] if len(parts) == 1 else np.concatenate(parts, -1, dtype=self._dtype)


def _encode_leaf(leaf: _Leaf, value: Any, is_batch: bool) -> np.ndarray:
    space = leaf.space
    if space.shape is None:
        return np.asarray(spaces.flatten(space, value))
    if isinstance(value, int | np.integer) and isinstance(space, spaces.Discrete):
        start = int(space.start)
        if start <= value < start + int(space.n):
            return np.arange(start, start + int(space.n)) == value
    value, leading = np.asarray(value), ()
    if value.shape != space.shape:
        if is_batch:
            leading = value.shape[: value.ndim - len(space.shape)]
            is_valid = value.shape == leading + space.shape
        else:
            # Axes of length 1 and flattening keep the order of the entries; a transpose does not.
            actual, expected = ([n for n in x.shape if n > 1] for x in (value, space))
            is_flat = min(len(actual), len(expected)) <= 1
            is_valid = value.size == math.prod(space.shape) and (is_flat or actual == expected)
        if not is_valid:
            raise InvalidOutput(
                f"{leaf.label} has shape {value.shape}, and its space has shape {space.shape}"
            )
    value = value.reshape(*leading, -1)
    if leaf.is_array:
        return value if value.dtype.kind in "biuf" else value.astype(float)
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    pairs = enumerate(zip(sizes.tolist(), np.ravel(space.start).tolist(), strict=True))
    one_hot = np.concatenate(
        [value[..., i, None] == np.arange(start, start + size) for i, (size, start) in pairs], -1
    )
    if np.count_nonzero(one_hot) != value.size:
        raise InvalidOutput(f"{leaf.label} is {np.squeeze(value)}, which is not in {space}")
    return one_hot


def _check_bytes(leaf: _Leaf, pixels: np.ndarray) -> None:
    if pixels.dtype in (np.uint8, bool):
        return
    is_invalid = pixels != np.clip(np.round(pixels), 0, 255)
    if is_invalid.any():
        raise InvalidOutput(
            f"{leaf.label} has dtype {pixels.dtype} and the value {pixels[is_invalid][0]:g}, which "
            f"does not fit the dtype {leaf.space.dtype} that its space declares"
        )
