"""A section of a config, checked key by key, as the record that it describes."""

import dataclasses
import importlib
import math
import typing
from typing import Any, TypeVar

import jax
import msgspec
import numpy as np

from pgrun.core.errors import BadInput, suggestion
from pgrun.core.node import NULLABLE, Node, field_types
from pgrun.storage.config import Config, Job, get

N = TypeVar("N", bound=Node)
_ARRAYS = (jax.Array, np.ndarray)
_KINDS = {float: "a number", int: "a whole number", bool: "true or false", str: "text"}
_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}


def _described(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return "one of " + ", ".join(arguments)
    if origin is typing.Annotated:
        limits = {
            word: getattr(meta, name)
            for meta in arguments[1:]
            for name, word in _BOUNDS.items()
            if getattr(meta, name, None) is not None
        }
        bounds = " and ".join(f"{word} {limit:,}" for word, limit in limits.items())
        return ", ".join(filter(None, [_described(arguments[0]), bounds]))
    if origin in (list, tuple):
        return "a list, each entry " + _described(arguments[0])
    if arguments:
        return ", or ".join(map(_described, arguments))
    return "null" if hint is type(None) else _KINDS.get(hint, "a list of numbers")


def _converted(value: object, hint: Any, key: str) -> object:
    if value is None and NULLABLE in typing.get_args(hint):
        return None
    try:
        if hint in (Any, *_ARRAYS):
            result = np.asarray(value, float)
        else:
            result = msgspec.convert(value, hint, strict=False)
        floats = [x for x in jax.tree.leaves(result) if isinstance(x, float)]
        if all(math.isfinite(x) and abs(x) < 1e38 for x in floats):
            return result
    except (ValueError, TypeError):
        pass
    options = typing.get_args(hint) if typing.get_origin(hint) is typing.Literal else ()
    advice = f" Did you mean {str(value).lower()}?" if str(value).lower() in options else ""
    shown = "null" if value is None else value
    raise BadInput(f"{key}={shown} is not valid: it must be {_described(hint)}.{advice}")


def settable(cls: type) -> list[dataclasses.Field[object]]:
    return [field for field in dataclasses.fields(cls) if not field.metadata.get("derived")]


def build(cls: type[N], section: object, prefix: str, ready: Config | None = None) -> N:
    """`ready` holds values that are already objects, such as files that were read, by full key."""
    ready, fields = ready or {}, settable(cls)
    names = [field.name for field in fields]
    if not isinstance(section, dict):
        raise BadInput(f"{prefix[:-1]} is a group of keys: {', '.join(prefix + n for n in names)}.")
    for name in section:
        if name not in names:
            valid = [prefix + name for name in names]
            raise BadInput(f"Unknown key {prefix}{name}. {suggestion(f'{prefix}{name}', valid)}")

    values = {}
    for field in fields:
        key, hint = prefix + field.name, field_types(cls)[field.name]
        optional = (field.default, field.default_factory) != (dataclasses.MISSING,) * 2
        if key in ready:
            values[field.name] = ready[key]
        elif field.name not in section:
            if not optional:
                raise BadInput(f"{key} needs a value: {_described(hint)}.")
            if hint in _ARRAYS and field.default_factory is not dataclasses.MISSING:
                default = field.default_factory()
                values[field.name] = np.asarray(default) if isinstance(default, list) else default
        elif isinstance(hint, type) and issubclass(hint, Node):
            values[field.name] = build(hint, section[field.name], f"{key}.", ready)
        else:
            values[field.name] = _converted(section[field.name], hint, key)
    return cls(**values)


def parameters(section: Config) -> Config:
    """A group's keys, without the two that say what it is."""
    return {key: value for key, value in section.items() if key not in ("name", "_target_")}


def target_class(job: Job, group: str, base: type[N]) -> type[N]:
    key = f"{group}._target_"
    target = str(get(job.config, key))
    module, _, name = target.rpartition(".")
    try:
        cls = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise BadInput(f"{key}={target} cannot be imported: {error}") from error
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise BadInput(f"{key}={target} is not a subclass of {base.__name__}.")
    return cls
