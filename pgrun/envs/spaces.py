"""Action spaces. Each knows its noise, and how to bring an action within what is feasible.

Inside pgrun an action is one array: its amounts, which are continuous, and then its choices.
`unpacked` gives it the form in which a model takes it.
"""

import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgrun.core.node import Node

Action = Any


class Bounds(NamedTuple):
    low: Array
    high: Array


class Feasible(NamedTuple):
    """What a state allows. None allows everything."""

    bounds: Bounds | None = None
    mask: Array | None = None
    """[..., option]: the options of all the choices, side by side."""


def _listed(given: Any, length: int) -> Any:
    """One number, or a list of one, stands for all the entries."""
    entries = given if isinstance(given, list | tuple) or np.ndim(given) else [given]
    return [entries[0]] * length if len(entries) == 1 < length else entries


class Space(Node):
    @property
    def box(self) -> "Box | None":
        """Its continuous entries."""
        return None

    @property
    def choices(self) -> "Choices | None":
        """Its discrete entries."""
        return None

    @property
    def amounts(self) -> int:
        """How many entries are continuous."""
        return len(self.box.low) if self.box else 0

    @property
    def is_integer(self) -> list[bool]:
        """For each continuous entry, whether it is rounded to a whole number."""
        return [self.box.integer] * self.amounts if self.box else []

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.amounts + (len(self.choices.sizes) if self.choices else 0),)

    @property
    def entries(self) -> int:
        return math.prod(self.shape)

    @property
    def outputs(self) -> int:
        """How many numbers a distribution over it has: a mean, or a logit for each option."""
        return self.amounts + (sum(self.choices.sizes) if self.choices else 0)

    @property
    def names(self) -> tuple[str, ...]:
        return (
            tuple(f"action_{i}" for i in range(self.entries)) if self.entries > 1 else ("action",)
        )

    def zero(self) -> Array:
        """Something of an action's shape and type."""
        return jnp.zeros(self.shape, float if self.box else int)

    def noise(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Parameter-free noise, which a distribution turns into draws."""
        if self.box and self.choices:
            keys = jax.random.split(key)
            parts = self.box.noise(keys[0], shape), self.choices.noise(keys[1], shape)
            return jnp.concatenate(parts, -1)
        sampler = jax.random.normal if self.box else jax.random.gumbel
        # Drawn as one row, because XLA vectorises only the last axis.
        return sampler(key, (math.prod(shape) * self.outputs,)).reshape(*shape, -1)

    def by_choice(self, options: Any) -> list[Any]:
        """An array over all the options, cut into one for each choice."""
        assert self.choices is not None
        ends = np.cumsum((0, *self.choices.sizes))
        return [options[..., start:stop] for start, stop in itertools.pairwise(ends)]

    def mask_parts(self, given: Any) -> list[Any]:
        """The arrays of a user's mask, in the order of the options."""
        parts = given if isinstance(given, list | tuple) else [given]
        return [part for part in parts if part is not None]

    def blocks(self, mask: Any) -> Any:
        """Whether a mask leaves some choice with no option, under JAX or NumPy."""
        return sum(~options.any(-1) for options in self.by_choice(mask)) > 0

    def nearest(self, action: Array, feasible: Feasible) -> Array:
        """The nearest action that can be taken. A forbidden option becomes the first allowed."""
        if feasible.mask is None:
            return action.astype(int)
        assert self.choices is not None
        picks = action.astype(int).reshape(*feasible.mask.shape[:-1], -1)
        starts, kept = _listed(self.choices.start, self.entries), []
        for entry, allowed in enumerate(self.by_choice(feasible.mask)):
            wanted = jax.nn.one_hot(picks[..., entry] - starts[entry], allowed.shape[-1])
            kept.append(starts[entry] + (allowed * (1 + wanted)).argmax(-1))
        return jnp.stack(kept, -1).reshape(action.shape)

    def unpacked(self, action: Any) -> Action:
        """For any leading axes, under JAX or NumPy."""
        return action

    def packed(self, action: Action) -> Array:
        """The inverse of `unpacked`, for one action."""
        return jnp.reshape(jnp.asarray(action), self.shape)


class Box(Space):
    """Amounts between `low` and `high`, which may be infinite.

    With two numbers the action is a number. With a list or a `shape` it is a vector.
    """

    low: Any
    high: Any
    integer: bool
    """Whether actions are rounded to whole numbers."""
    scalar: bool

    def __init__(
        self, low: Any, high: Any, shape: int | tuple[int] | None = None, *, integer: bool = False
    ) -> None:
        lengths = [len(x) for x in (low, high) if isinstance(x, list | tuple) or np.ndim(x)]
        lengths += [] if shape is None else np.ravel(shape).tolist()
        low, high = (_listed(x, max(lengths, default=1)) for x in (low, high))
        vars(self).update(low=low, high=high, integer=integer, scalar=not lengths)

    @property
    def box(self) -> "Box":
        return self

    def nearest(self, action: Array, feasible: Feasible) -> Array:
        action = action.round() if self.integer else action
        return action if feasible.bounds is None else jnp.clip(action, *feasible.bounds)

    def unpacked(self, action: Any) -> Action:
        return action[..., 0] if self.scalar else action

    def bounds(self, given: Any = None) -> Bounds:
        """Two vectors, from what a model's `action_bounds` gave, or else from its own."""
        ends = (self.low, self.high) if given is None else given
        return Bounds(*(jnp.broadcast_to(jnp.asarray(x, float), self.shape) for x in ends))


class MultiDiscrete(Space):
    """Several choices at once; the i-th is one of sizes[i] whole numbers from start[i]."""

    sizes: tuple[int, ...]
    start: tuple[int, ...] | int

    def __init__(self, sizes: Any, start: Any = 0) -> None:
        start = tuple(map(int, start)) if np.ndim(start) else int(start)
        vars(self).update(sizes=tuple(map(int, sizes)), start=start)

    @property
    def choices(self) -> "MultiDiscrete":
        return self


class Discrete(Space):
    """One of n whole numbers from `start`."""

    n: int
    start: int

    def __init__(self, n: int, start: int = 0) -> None:
        vars(self).update(n=n, start=start)

    @property
    def choices(self) -> "Discrete":
        return self

    @property
    def sizes(self) -> tuple[int, ...]:
        return (self.n,)

    @property
    def shape(self) -> tuple[int, ...]:
        return ()


Choices = Discrete | MultiDiscrete


class Dict(Space):
    """Named parts, each a Box, Discrete or MultiDiscrete. A model gets a dictionary of them."""

    parts: dict[str, Any]

    def __init__(self, parts: Mapping[str, Space] | None = None, /, **named: Space) -> None:
        parts = {**(parts or {}), **named}
        if not parts or not all(isinstance(part, Box | Choices) for part in parts.values()):
            raise TypeError("a Dict needs parts, each a pgrun.Box, Discrete or MultiDiscrete")
        vars(self).update(parts=parts)

    def _named(self, kind: Any) -> dict[str, Any]:
        return {name: part for name, part in sorted(self.parts.items()) if isinstance(part, kind)}

    @property
    def _in_order(self) -> dict[str, Space]:
        return self._named(Box) | self._named(Choices)

    @property
    def box(self) -> Box | None:
        boxes = self._named(Box).values()
        low, high = [x for box in boxes for x in box.low], [x for box in boxes for x in box.high]
        return Box(low, high) if boxes else None

    @property
    def is_integer(self) -> list[bool]:
        return [flag for box in self._named(Box).values() for flag in box.is_integer]

    @property
    def choices(self) -> MultiDiscrete | None:
        parts = self._named(Choices).values()
        starts = [start for part in parts for start in _listed(part.start, part.entries)]
        return MultiDiscrete([n for part in parts for n in part.sizes], starts) if parts else None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(
            own.replace("action", name)
            for name, part in self._in_order.items()
            for own in part.names
        )

    def mask_parts(self, given: Any) -> list[Any]:
        """A dictionary may leave out the parts that are free."""
        if not isinstance(given, dict):
            return super().mask_parts(given)
        if unknown := set(given) - set(self.parts):
            raise KeyError(f"the mask names {min(unknown)}, which is no part of the action")
        return [
            piece
            for name, part in self._named(Choices).items()
            for piece in part.mask_parts(given.get(name, np.ones(part.outputs, bool)))
        ]

    def nearest(self, action: Array, feasible: Feasible) -> Array:
        if not self.box:
            return super().nearest(action, feasible)
        amounts, choices = action[..., : self.amounts], action[..., self.amounts :]
        is_integer = np.broadcast_to(self.is_integer, amounts.shape)
        amounts = jnp.where(is_integer, amounts.round(), amounts)
        if self.choices and feasible.mask is not None:
            choices = self.choices.nearest(choices, feasible)
        return jnp.concatenate([self.box.nearest(amounts, feasible), choices], -1)

    def unpacked(self, action: Any) -> dict[str, Action]:
        parts, end = {}, 0
        for name, part in self._in_order.items():
            piece = action[..., end : (end := end + part.entries)]
            piece = piece.reshape(piece.shape[:-1] + part.shape)
            parts[name] = part.unpacked(piece if part.box else piece.astype("int32"))
        return parts

    def packed(self, action: Action) -> Array:
        return jnp.hstack([part.packed(action[name]) for name, part in self._in_order.items()])

    def bounds(self, given: Any = None) -> Bounds:
        """`given` has (low, high) for some of the Boxes, by name."""
        boxes, given = self._named(Box), {} if given is None else given
        if not isinstance(given, dict):
            if not all(isinstance(end, dict) for end in given):
                return Box(given[0], given[1], self.amounts).bounds()
            low, high = given
            given = {name: (low[name], high[name]) for name in low | high}
        if unknown := set(given) - set(self.parts):
            raise KeyError(f"action_bounds names {min(unknown)}, which is no part of the action")
        parts = [box.bounds(given.get(name)) for name, box in boxes.items()]
        return Bounds(*map(jnp.concatenate, zip(*parts, strict=True)))
