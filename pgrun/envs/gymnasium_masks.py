"""Where a Gymnasium environment keeps its action mask, and that mask in pgrun's order."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces

from pgrun.envs.gymnasium_actions import list_children, list_parts, own_space
from pgrun.envs.gymnasium_observations import InvalidOutput
from pgrun.envs.gymnasium_wrappers import list_layers

MaskSource = Literal["method", "info", "observation", "wrapped_observation"] | None
MASK_KEY = "action_mask"


def find_mask_source(env: gymnasium.Env, info: Mapping[str, Any]) -> MaskSource:
    """`wrapped_observation` is a mask in an observation that a wrapper then transforms."""
    if env.has_wrapper_attr("action_masks"):
        attribute = env.get_wrapper_attr("action_masks")
        # A scalar of that name is one of the environment's parameters.
        if callable(attribute) or isinstance(attribute, np.ndarray | list | tuple | dict):
            return "method"
    if MASK_KEY in info:
        return "info"
    layer_spaces = [getattr(layer, "observation_space", None) for layer in list_layers(env)]
    has_mask = [isinstance(x, spaces.Dict) and MASK_KEY in x.spaces for x in layer_spaces]
    return "observation" if has_mask[-1] else "wrapped_observation" if any(has_mask) else None


def _count_options(space: Any) -> int:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(_count_options(part) for _, _, part in list_children(space, ""))
    return 0 if isinstance(space, spaces.Box) else spaces.flatdim(space)


def _is_nested(mask: Any) -> bool:
    """Return whether `mask` is a sequence of masks, and not a sequence of numbers."""
    if isinstance(mask, np.ndarray):
        return mask.dtype == object
    return isinstance(mask, list | tuple) and not all(map(np.isscalar, mask))


def _list_children(space: Any) -> dict[Any, Any]:
    """Return the subspaces of `space` for which `Space.sample` takes separate masks, by key."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return {key: part for key, _, part in list_children(space, "")}
    if isinstance(space, spaces.MultiDiscrete):
        make = lambda sizes: spaces.MultiDiscrete(sizes) if sizes.ndim else spaces.Discrete(sizes)
        return dict(enumerate(map(make, space.nvec)))
    return {}


class _Node:
    """One space in the tree of an action space."""

    def __init__(self, space: Any, label: str) -> None:
        self.label, self.option_count = label, _count_options(space)
        self.children = {
            key: _Node(part, f"{label}[{key!r}]") for key, part in _list_children(space).items()
        }

    def flatten(self, mask: Any, leading: tuple[int, ...]) -> Iterator[np.ndarray]:
        """Yield the pieces of `mask` in the order of the space, each with the `leading` axes."""
        if mask is None:
            yield np.ones((*leading, self.option_count), bool)
        elif isinstance(mask, Mapping):
            if unknown := [key for key in mask if key not in self.children]:
                raise InvalidOutput(
                    f"{self.label} has the key {unknown[0]!r}, and its space has not"
                )
            for key, child in self.children.items():
                yield from child.flatten(mask.get(key), leading)
        elif _is_nested(mask) and (children := self._match_children(mask, leading)):
            for child, part in zip(children, mask, strict=True):
                yield from child.flatten(part, leading)
        elif _is_nested(mask) and not leading:
            yield self._reshape(np.concatenate([np.ravel(part) for part in mask]), leading)
        else:
            yield self._reshape(np.asarray(mask), leading)

    def _match_children(self, mask: Any, leading: tuple[int, ...]) -> list["_Node"]:
        """Return the child for each item of `mask`, or none if the items are not per child."""
        if leading and isinstance(mask, list):
            return []  # One item for each observation.
        children = list(self.children.values())
        discrete = [child for child in children if child.option_count]
        return next((nodes for nodes in (children, discrete) if len(nodes) == len(mask)), [])

    def _reshape(self, mask: np.ndarray, leading: tuple[int, ...]) -> np.ndarray:
        if not self.option_count:
            return np.ones((*leading, 0), bool)
        if mask.dtype != bool and not (mask >= 0).all():
            raise InvalidOutput(
                f"{self.label} has the value {mask.min()}; 1 allows an option and 0 forbids it"
            )
        if mask.size == math.prod(leading) * self.option_count:
            return mask.reshape(*leading, self.option_count)
        if mask.size == self.option_count:
            return np.broadcast_to(mask.ravel(), (*leading, self.option_count))
        raise InvalidOutput(f"{self.label} has {mask.size} entries for {self.option_count} options")


class MaskEncoder:
    """Takes any mask of `Space.sample`, or one flat array in the order of `space`.

    pgrun orders the parts of an action by name. Format 2 read a sequence in that order too.
    """

    def __init__(self, space: spaces.Space, is_format_2: bool = False) -> None:
        self._root, self._is_format_2 = _Node(space, "mask"), is_format_2
        self._own_space = own_space(space)
        indices, start = {}, 0
        for name, part in list_parts(space).items():
            indices[name] = np.arange(start, start := start + part.outputs - part.amounts)
        self._order = np.concatenate([indices[name] for name in sorted(indices)])
        self.option_count = start

    def encode(self, mask: Any, leading: tuple[int, ...] = ()) -> np.ndarray:
        """Return `mask` as booleans of shape (*leading, option_count)."""
        if self._is_format_2:
            parts = self._own_space.mask_parts(
                np.array(mask) if leading and type(mask) is list else mask
            )
            rows = [
                np.broadcast_to(x, (*leading, np.shape(x)[-1])) if leading else np.ravel(x)
                for x in parts
            ]
            return np.concatenate(rows, -1).astype(bool).reshape(*leading, self.option_count)
        return np.concatenate(list(self._root.flatten(mask, leading)), -1)[..., self._order] != 0
