"""Try a user's environment before training, and name what is wrong with it."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgrun.core.errors import BadInput, with_own_line
from pgrun.envs.environment import Environment
from pgrun.envs.model import State, select
from pgrun.envs.observations import Observation, packed
from pgrun.envs.spaces import Space

_EPISODES, _STEPS = 8, 8
_TAKEN = re.compile(
    "status|env_steps|iterations?|headline|remarks|moments|versions|device|divergence|"
    "found|find|trials|trial_steps|"
    "format_version|score_formats|action_error|audit(_.*)?|return_(greedy|sampled|discounted).*|"
    ".*_(se|exact|seconds|sha256)"
)
_NOT_TRACEABLE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


@contextlib.contextmanager
def explained(activity: str) -> Iterator[None]:
    """Turn an exception in the user's code into one message, with its line."""
    try:
        yield
    except BadInput:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        if isinstance(error, _NOT_TRACEABLE):
            cause = (
                "it cannot be jitted. States, actions and float parameters are traced, so use "
                "jnp.where and jax.numpy in place of if, float() and numpy, and index only "
                "JAX arrays"
            )
        raise BadInput(with_own_line(error, f"{activity} failed: {cause}")) from error


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise BadInput(f"The environment is not usable: {problem}.")


def _layout(state: State) -> str:
    return str(jax.tree.map(lambda x: f"{jnp.asarray(x).dtype}{list(jnp.shape(x))}", state))


def _check_space(env: Environment) -> None:
    with explained("The environment's action_space, discount or time_limit"):
        space, discount, limit = env.action_space, float(env.discount), env.time_limit
    _require(isinstance(space, Space), "action_space must be a pgrun space")
    for box in (part for part in getattr(space, "parts", {"": space}).values() if part.box):
        low, high = np.asarray(box.low), np.asarray(box.high)
        _require(low.ndim == 1 and low.shape == high.shape, "a Box needs two lists of one length")
        _require(bool((low <= high).all()), "a Box's low is above its high")
    if space.choices:
        sizes = space.choices.sizes
        _require(min(sizes, default=0) > 0, "a discrete space needs at least one action")
    _require(0 <= discount <= 1, f"its discount is {discount}, outside [0, 1]")
    _require(
        limit is None or (isinstance(limit, int) and limit > 0), "time_limit must be a positive int"
    )


def sample_action(env: Environment, key: Array, obs: Observation, vector: Array) -> Array:
    space, parts = env.action_space, []
    with explained("The environment's to_action, action_bounds or action_mask"):
        feasible, options = env.feasible(vector), space.outputs - space.amounts
        if feasible.mask is not None:
            _require(
                len(feasible.mask) == options,
                f"action_mask gives {len(feasible.mask)} entries for {options} discrete options",
            )
        if space.box:
            parts.append(env.to_action(obs, 0.5 * jax.random.normal(key, space.box.shape)))
            shapes = f"shape {jnp.shape(parts[0])}, not {space.box.shape}"
            _require(jnp.shape(parts[0]) == space.box.shape, f"to_action gives {shapes}")
    if choices := space.choices:
        picks = jax.random.randint(key, (choices.entries,), 0, np.array(choices.sizes))
        parts.append(picks + jnp.array(choices.start))
    return space.nearest(jnp.concatenate(parts).reshape(space.shape), feasible)


def _checked_step(
    env: Environment, key: Array, state: State
) -> tuple[State, Array, dict[str, Any]]:
    space = env.action_space
    with explained("The environment's observe"):
        vector = packed(obs := env.observe(state))
        obs = vector if isinstance(obs, Array) else obs
    action = space.unpacked(sample_action(env, key, obs, vector))
    with explained("The environment's step"):
        outcome = env.step(key, state, action)
        _require(len(outcome) == 3, "step must return (state, reward, terminated)")
        following, reward, terminated = outcome[0], jnp.asarray(outcome[1]), jnp.asarray(outcome[2])
    before, after = _layout(state), _layout(following)
    _require(before == after, f"reset gives a state of {before} and step one of {after}")
    _require(
        "key<" not in before,
        "its state holds a random key, which a checkpoint cannot. Use the fresh key that step is "
        "given, or keep jax.random.key_data(key)",
    )
    _require(reward.shape == (), f"the reward has shape {reward.shape}; it must be one number")
    _require(terminated.shape == () and terminated.dtype == bool, "terminated must be one bool")

    with explained("One of the environment's learner aids"):
        features = env.features(obs) if env.gives("features") else vector
        vectors = {"features": features, "auxiliary": env.auxiliary(obs, obs)}
        numbers = {"stakes": env.stakes(obs, action), "to_value": env.to_value(obs, jnp.zeros(()))}
    with explained("The environment's moments"):
        moments = {name: jnp.asarray(x) for name, x in env.moments(obs, action).items()}
    with explained("The environment's impulses"):
        for name, changed in env.impulses(state).items():
            alike = str(jax.tree.map(jnp.shape, changed)) == str(jax.tree.map(jnp.shape, state))
            _require(alike, f"the impulse {name} gives {_layout(changed)}, and a state is {before}")
    for name, moment in moments.items():
        _require(moment.shape == (), f"the moment {name} has shape {moment.shape}, not one number")
        _require(
            not _TAKEN.fullmatch(name), f"a moment cannot be named {name}, as summaries use it"
        )
    for name, value in vectors.items():
        _require(value is None or jnp.ndim(value) == 1, f"{name} must return a vector")
    for name, value in numbers.items():
        _require(jnp.ndim(value) == 0, f"{name} must return one number")
    return following, terminated, {"observation": vector, "reward": reward} | vectors | numbers


def _trial(env: Environment) -> dict[str, Array]:
    """A few steps of random actions, from both kinds of start."""
    keys = jax.random.split(jax.random.key(0), (_STEPS + 1, _EPISODES))
    with explained("The environment's reset"):
        starts = jax.vmap(env.reset)(keys[0])
    with explained("The environment's training_reset"):
        starts = select(
            jnp.arange(_EPISODES) % 2 == 0, starts, jax.vmap(env.training_reset)(keys[0])
        )

    def step(states: State, keys: Array) -> tuple[State, dict[str, Array]]:
        following, terminated, seen = jax.vmap(lambda *x: _checked_step(env, *x))(keys, states)
        return select(terminated, starts, following), seen

    return jax.lax.scan(step, starts, keys[1 : 1 + min(_STEPS, env.time_limit or _STEPS)])[1]


def check_environment(
    env: Environment,
    run_compiled: Callable[..., Any],
    extra_check: Callable[[], None] | None = None,
) -> np.ndarray:
    """Raise `BadInput`, or return the rewards of a few random steps.

    `extra_check` runs before the test for non-finite values, of which it may name the cause.
    """
    _check_space(env)
    with explained("Compiling the environment"):
        seen = run_compiled(_trial, env)
    if extra_check:
        extra_check()
    for name in ("observation", "reward", "features", "stakes", "to_value", "auxiliary"):
        finite = seen[name] is None or bool(np.isfinite(seen[name]).all())
        _require(finite, f"its {name} is not finite within {_STEPS} steps of random actions")
    _require(
        bool(env.time_limit or env.discount < 1 or env.can_end),
        "with a discount of 1 it needs a time_limit, or episodes that end",
    )
    for names, size in (
        ("observation", env.observation_size),
        ("action", env.action_space.entries),
    ):
        _require(
            len(getattr(env, f"{names}_names")) == size,
            f"{names}_names must have {size} entries",
        )
    return seen["reward"]
