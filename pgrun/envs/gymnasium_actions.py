"""Gymnasium's action spaces as pgrun's, and pgrun's actions as Gymnasium's."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from pgrun.core.errors import BadInput
from pgrun.envs.spaces import Action, Box, Dict, Discrete, MultiDiscrete, Space

_MAX_ORDINARY_WIDTH = 100.0


def has_wide_bounds(box: Box) -> np.ndarray:
    """Return, for each entry of `box`, whether its bounds may be placeholders."""
    return np.subtract(box.high, box.low) > _MAX_ORDINARY_WIDTH


def get_anchors(box: Box) -> np.ndarray:
    """Return, for each entry of `box`, the feasible value that is nearest to 0."""
    return np.clip(0.0, box.low, box.high)


def _float32_inside(bound: np.ndarray, direction: float) -> np.ndarray:
    """The nearest float32 that is not outside the bound."""
    with np.errstate(over="ignore"):
        near = bound.ravel().astype(np.float32)
    outside = np.isfinite(near) & (near * direction < bound.ravel() * direction)
    return np.where(outside, np.nextafter(near, np.float32(direction * np.inf)), near).astype(float)


def list_children(space: spaces.Dict | spaces.Tuple, name: str) -> Iterator[tuple[Any, str, Any]]:
    """Each key, its name among all the parts, and its space."""
    keyed = isinstance(space, spaces.Dict)
    for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        yield key, str(key) if keyed and not name else f"{name or 'action'}.{key}", part


def list_parts(space: spaces.Space, name: str = "") -> dict[str, Space]:
    """Return the leaves of `space` by name, in the order of `space`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        nested = (list_parts(part, path) for _, path, part in list_children(space, name))
        return {path: part for parts in nested for path, part in parts.items()}
    if isinstance(space, spaces.Discrete):
        return {name: Discrete(int(space.n), int(space.start))}
    if isinstance(space, spaces.MultiDiscrete):
        return {name: MultiDiscrete(space.nvec.ravel(), space.start.ravel())}
    if isinstance(space, spaces.Box):
        low, high = _float32_inside(space.low, 1.0), _float32_inside(space.high, -1.0)
        return {name: Box(low, high, integer=np.dtype(space.dtype).kind != "f")}
    raise BadInput(
        f"The actions are {space}; pgrun takes Box, Discrete and MultiDiscrete, alone or in a Dict "
        "or a Tuple."
    )


def own_space(space: spaces.Space) -> Space:
    parts = list_parts(space)
    return parts.get("") or Dict(parts)


def native(space: Any, action: Action, leading: tuple[int, ...] = (), name: str = "") -> Any:
    """An unpacked action, or a batch of them, in the form of Gymnasium's space."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = {
            k: native(part, action, leading, path) for k, path, part in list_children(space, name)
        }
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values())
    return np.array(action[name] if name else action, space.dtype).reshape(leading + space.shape)[
        ()
    ]
