"""Immutable records that JAX can trace: numbers are leaves, shapes and choices are static."""

import copy
import dataclasses
import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, Self, TypeVar, dataclass_transform

import jax
import numpy as np
from msgspec import Meta

Scalar = jax.Array | np.ndarray | float
"""One number, which may be traced."""
ArrayT = TypeVar("ArrayT", jax.Array, np.ndarray)
"""For a formula that serves both JAX and NumPy."""

# The bounds are checked when a record is built from a config, never by its constructor,
# which also sees tracers.
Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Size = Annotated[int, Meta(ge=1, le=10**7)]
TRACED, NULLABLE = "traced", "nullable"
T = TypeVar("T")
Steps = Annotated[Size, TRACED]
"""A whole number that sets no shape, so that changing it needs no new compilation."""
Auto = Annotated[T, NULLABLE]
"""A key that a config may leave null, for `prepared` to work out."""


def _is_static(hint: object) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return TRACED not in arguments[1:] and _is_static(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return all(map(_is_static, arguments))
    return origin in (Literal, tuple) or hint in (int, bool, str, tuple, types.NoneType)


def _field_types(cls: type) -> dict[str, Any]:
    hints = typing.get_type_hints(cls, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


field_types: Callable[[type], dict[str, Any]] = functools.cache(_field_types)


@functools.cache
def _layout(cls: type) -> tuple[list[str], list[str]]:
    static = [name for name, hint in field_types(cls).items() if _is_static(hint)]
    return [name for name in field_types(cls) if name not in static], static


def _is_shared(cls: type, name: str) -> bool:
    return "ClassVar" in str(inspect.get_annotations(cls)[name])


def derived() -> Any:
    """A field that `prepared` fills in and that no config can set."""
    return dataclasses.field(default=None, metadata={"derived": True})


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Node:
    """A frozen dataclass and a pytree.

    Fields annotated `int`, `bool`, `str`, `Literal` or `tuple` are static; all others are traced.
    """

    def __init_subclass__(cls: Any) -> None:
        # A dataclass refuses a list or an array as a default.
        for name in inspect.get_annotations(cls):
            if type(default := vars(cls).get(name)).__hash__ is None and not _is_shared(cls, name):
                setattr(
                    cls,
                    name,
                    dataclasses.field(default_factory=functools.partial(copy.copy, default)),
                )
        dataclasses.dataclass(frozen=True, kw_only=True, eq=False)(cls)

        def flatten(node: Node) -> tuple[Iterable[tuple[object, object]], tuple[object, ...]]:
            traced, static = _layout(cls)
            children = [(jax.tree_util.GetAttrKey(name), getattr(node, name)) for name in traced]
            return children, tuple(getattr(node, name) for name in static)

        def unflatten(constants: tuple[object, ...], children: Iterable[object]) -> Node:
            traced, static = _layout(cls)
            node = object.__new__(cls)
            vars(node).update(zip(traced + static, (*children, *constants), strict=True))
            return node

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def replace(self, **changes: object) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]
