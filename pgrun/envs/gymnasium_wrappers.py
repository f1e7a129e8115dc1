"""The wrapper chain of a Gymnasium environment, and the wrappers that pgrun removes from it."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from pgrun.core.errors import BadInput

_VALUE_PRESERVING = (
    wrappers.FlattenObservation,
    wrappers.ReshapeObservation,
    wrappers.TimeAwareObservation,
    wrappers.DelayObservation,
)


def list_layers(env: gymnasium.Env) -> list[Any]:
    """Return the unwrapped environment and then its wrappers, from the innermost to `env`."""
    return [*list_layers(env.env), env] if isinstance(env, gymnasium.Wrapper) else [env]


def is_builtin(value: object) -> bool:
    """Return whether `value`, a class or a function, is defined in Gymnasium."""
    return value.__module__.partition(".")[0] == "gymnasium"


def get_time_limit(env: gymnasium.Env) -> int | None:
    limits = [x._max_episode_steps for x in list_layers(env) if isinstance(x, wrappers.TimeLimit)]
    return min(limits, default=None)


def is_running_normalizer(layer: Any, cls: Any) -> bool:
    """Return whether `layer` is a `cls` whose statistics are not frozen."""
    return type(layer) is cls and layer.update_running_mean


def _is_identity_near_zero(transform: Any, shape: tuple[int, ...] | None) -> bool:
    """Return whether `transform` leaves standardised values unchanged, as a clip does."""
    if shape is None:
        return False
    samples = np.random.default_rng(0).uniform(-1, 1, (8, *shape)).astype(np.float32)
    return all(np.array_equal(transform(x.copy()), x) for x in samples)


def _is_redundant(layer: Any, normalizers: dict[type, str]) -> bool:
    """Return whether `layer` only clips the output of one of the removed `normalizers`.

    Raise `BadInput` if it may depend on that output in another way.
    """
    if gymnasium.ObservationWrapper in normalizers and isinstance(
        layer, gymnasium.ObservationWrapper
    ):
        if isinstance(layer, _VALUE_PRESERVING):
            return False
        if _is_identity_near_zero(layer.observation, layer.env.observation_space.shape):
            return True
    elif gymnasium.RewardWrapper in normalizers and isinstance(layer, gymnasium.RewardWrapper):
        if _is_identity_near_zero(layer.reward, ()):
            return True
    elif not normalizers or is_builtin(type(layer).step):
        return False
    names = " and ".join(normalizers.values())
    raise BadInput(
        f"The wrapper {type(layer).__name__} takes the output of {names}, whose running statistics "
        f"cannot be saved with a policy. Remove {names}: pgrun normalises observations and rewards "
        "itself."
    )


def remove_scaling_wrappers(env: gymnasium.Env) -> tuple[gymnasium.Env, tuple[str, ...]]:
    """Return `env` without the wrappers that rescale for a learner, and their class names.

    Those are `NormalizeObservation`, `NormalizeReward`, a clip above either, and `ClipReward`.
    """
    env, *layers = list_layers(env)
    normalizers: dict[type, str] = {}
    removed_names: list[str] = []
    for layer in layers:
        name = type(layer).__name__
        if is_running_normalizer(layer, wrappers.NormalizeObservation):
            normalizers[gymnasium.ObservationWrapper] = name
        elif is_running_normalizer(layer, wrappers.NormalizeReward):
            normalizers[gymnasium.RewardWrapper] = name
        elif not (type(layer) is wrappers.ClipReward or _is_redundant(layer, normalizers)):
            layer.env, env = env, layer
            continue
        removed_names.append(name)
    return env, tuple(removed_names)
