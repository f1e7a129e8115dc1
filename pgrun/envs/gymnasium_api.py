"""Checks of a Gymnasium environment's signatures: the old Gym API, and its argument names."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium

from pgrun.core.errors import BadInput
from pgrun.envs.gymnasium_wrappers import is_builtin, list_layers


def _describe_old_api(layer: Any) -> str | None:
    try:
        inspect.signature(layer.reset).bind(seed=0)
    except TypeError:
        return "reset() takes no seed; it must be reset(self, seed=None, options=None)"
    result = layer.reset(seed=0)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        return "reset() does not return (obs, info)"
    if len(layer.step(layer.action_space.sample())) == 4:
        return (
            "step() returns (obs, reward, done, info); it must return (obs, reward, terminated, "
            "truncated, info)"
        )
    return None


def refuse_old_api(env: Any) -> None:
    """Raise `BadInput` if `env`, which has failed, or a layer of it has the API of Gym 0.21."""
    for layer in list_layers(env):
        problem = None
        with contextlib.suppress(Exception):
            problem = _describe_old_api(layer)
        if problem:
            raise BadInput(
                f"{type(layer).__name__} uses the old Gym API, and pgrun needs Gymnasium's: its "
                f"{problem}."
            )


def takes_argument(constructor: Callable[..., Any], env: gymnasium.Env, name: str) -> bool:
    """Return whether `constructor`, which returned `env`, has an argument `name`.

    `**kwargs` count if the class of `env`, or a base of it, takes or stores that name.
    """
    parameters = inspect.signature(constructor).parameters
    if all(x.kind is not x.VAR_KEYWORD for x in parameters.values()) or name in parameters:
        return name in parameters
    bases = [cls for cls in type(env.unwrapped).__mro__[:-1] if not is_builtin(cls)]
    return name in vars(env.unwrapped) or any(
        name in inspect.signature(cls.__init__).parameters  # type: ignore[misc]
        for cls in bases
    )
