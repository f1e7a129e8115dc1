"""Gives each instance of an environment its own streams of the generators that it draws from."""

import collections
import dis
import inspect
import random
import types
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np

from pgrun.core import generators
from pgrun.core.errors import USER_MODULES
from pgrun.core.generators import GENERATOR_TYPES, GLOBAL_GENERATORS, Generator
from pgrun.envs.gymnasium_wrappers import is_builtin, list_layers

_MAX_DEPTH = 8
_MAX_CONTAINER_LENGTH = 256
"""A longer list or dictionary is data, and is not searched."""
_GLOBAL_INSTANCES = {
    id(np.random.random.__self__): "numpy.random",  # type: ignore[attr-defined]
    id(random.random.__self__): "random",  # type: ignore[attr-defined]
}


def _get_package(definition: type | types.FunctionType) -> str:
    return str(definition.__module__).partition(".")[0]


def _list_code_objects(code: types.CodeType) -> list[types.CodeType]:
    nested = filter(inspect.iscode, code.co_consts)
    return [code, *(inner for constant in nested for inner in _list_code_objects(constant))]


def _list_global_references(function: types.FunctionType) -> dict[str, Any]:
    """Return the globals, and the attributes of global modules, that `function` names."""
    references: dict[str, Any] = {}
    for code in _list_code_objects(function.__code__):
        path, value = "", None
        for instruction in dis.get_instructions(code):
            name = instruction.argval
            if instruction.opname == "LOAD_GLOBAL":
                path, value = name, function.__globals__.get(name)
            elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and inspect.ismodule(value):
                path, value = f"{path}.{name}", vars(value).get(name)
            else:
                value = None
            if value is not None:
                references[path] = value
    return references


def _list_members(value: Any, packages: set[str]) -> list[tuple[Any, Any]]:
    """Return the (name, member) pairs of a container, a space, or an object from `packages`."""
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return list(items) if len(value) <= _MAX_CONTAINER_LENGTH else []
    definition = value if isinstance(value, type | types.FunctionType) else type(value)
    package = _get_package(definition)
    is_user_code = package in packages or package.startswith(USER_MODULES)
    if not (is_user_code or isinstance(value, gymnasium.Space | gymnasium.Env)):
        return []
    if isinstance(value, types.FunctionType):
        return list(_list_global_references(value).items())
    members = getattr(value, "__dict__", {}).items()
    if isinstance(value, type):
        # Draws in a constructor need no stream of their own.
        return [*(x for x in members if x[0] != "__init__"), ("bases", value.__bases__)]
    return [*members, ("class", type(value))]


def walk_objects(env: gymnasium.Env) -> Iterator[tuple[str, Any]]:
    """Yield each object that the code of `env` can reach, with its shortest attribute path."""
    layers = list_layers(env)
    packages = {_get_package(type(layer)) for layer in layers if not is_builtin(type(layer))}
    queue = collections.deque((f"layer_{index}", x, 0) for index, x in enumerate(layers))
    visited = {id(layer): layer for layer in layers}
    while queue:
        path, value, depth = queue.popleft()
        yield path, value
        for name, member in _list_members(value, packages) if depth < _MAX_DEPTH else ():
            if id(member) not in visited:
                visited[id(member)] = member
                queue.append((f"{path}.{name}", member, depth + 1))


def find_generators(env: gymnasium.Env) -> dict[str, Generator]:
    """Return the generator objects that `env` can reach, by attribute path."""
    return {path: value for path, value in walk_objects(env) if type(value) in GENERATOR_TYPES}


def find_global_generator_names(env: gymnasium.Env) -> set[str]:
    """Return the keys of `GLOBAL_GENERATORS` that the code of `env` calls, however rarely."""
    methods = (value for _, value in walk_objects(env) if inspect.isroutine(value))
    owner_ids = {id(getattr(method, "__self__", None)) for method in methods}
    return {name for owner_id, name in _GLOBAL_INSTANCES.items() if owner_id in owner_ids}


class IsolateGenerators(gymnasium.Wrapper):
    """Seeds the generators at `paths` on each reset, and swaps their states in for each call.

    `paths` are keys of `GLOBAL_GENERATORS` or of the result of `find_generators`. A generator
    may be shared with other instances and with the calling program, which keep their states.
    """

    def __init__(self, env: gymnasium.Env, paths: Sequence[str]) -> None:
        super().__init__(env)
        available = dict(GLOBAL_GENERATORS)
        # The search takes milliseconds, which a global generator does not need.
        for path, value in walk_objects(env) if set(paths) - set(available) else ():
            if type(value) in GENERATOR_TYPES:
                available[path] = value
            elif f"{path}._np_random" in paths:
                # Environments and spaces create this generator when it is first used.
                available[f"{path}._np_random"] = value.np_random
        self.generators = [available[path] for path in paths if path in available]
        self._states: list[Any] = []

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        with generators.preserve_generators(self.generators):
            generators.set_seeds(self.generators, seed or 0)
            result = self.env.reset(seed=seed, **({"options": options} if options else {}))
            self._states = list(map(generators.get_state, self.generators))
        return result

    def step(self, action: Any) -> Any:
        with generators.preserve_generators(self.generators):
            for generator, state in zip(self.generators, self._states, strict=True):
                generators.set_state(generator, state)
            result = self.env.step(action)
            self._states = list(map(generators.get_state, self.generators))
        return result
