"""Compares a model's derivative with finite differences, before a method relies on it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgrun.core.errors import BadInput
from pgrun.envs.environment import Environment
from pgrun.envs.model import State
from pgrun.envs.observations import packed

_STATES, _LATEST_STEP, _WINDOW = 1024, 200, 8
_INTERVALS, _ZOOMS = 16, 3


class _Finding(NamedTuple):
    obs: Array
    action: Array
    not_finite: Array
    wrong: Array


def _action(env: Environment, state: State, draw: Array) -> tuple[Array, Array]:
    obs = packed(env.observe(state))
    return obs, env.action_space.nearest(env.for_each(env.to_action, obs, draw), env.feasible(obs))


def _play(
    env: Environment, state: State, keys: Array, draws: Array, steps: Array
) -> tuple[State, Array]:
    """The last live state within `steps`, and the rewards on the way."""

    def step(carry: tuple[State, Array], now: tuple[Array, Array, Array]) -> Any:
        (state, alive), (key, draw, index) = carry, now
        following, reward, ended = env.step_packed(key, state, _action(env, state, draw)[1])
        alive &= index < steps
        going = alive & ~jnp.asarray(ended)
        state = jax.tree.map(lambda new, old: jnp.where(going, new, old), following, state)
        return (state, going), jnp.where(alive, reward, 0.0)

    (state, _), rewards = jax.lax.scan(
        step, (state, jnp.bool(True)), (keys, draws, jnp.arange(len(keys)))
    )
    return state, rewards


def _probe(env: Environment, key: Array) -> _Finding:
    """Slide one action along a line, and zoom in on where the return departs from its slopes.

    Over a short interval of a continuous function, the change lies between what the slopes at
    the two ends predict, kinks included. A jump stays outside however short the interval is.
    """
    limit = env.time_limit or _LATEST_STEP + _WINDOW
    latest = min(limit, _LATEST_STEP)
    start_key, time_key, draw_key, shock_key = jax.random.split(key, 4)
    shape = (latest + _WINDOW + 1, *env.action_space.shape)
    draws = jax.random.uniform(draw_key, shape, minval=-0.95, maxval=0.95)
    keys = jax.random.split(shock_key, latest + _WINDOW)
    time = (latest * jax.random.uniform(time_key) ** 2).astype(int)
    state, _ = _play(env, env.reset(start_key), keys[:latest], draws[:latest], time)
    first_draw = lambda place: draws[-1] + place * (draws[latest] - draws[-1])

    def total(place: Array) -> tuple[Array, Array]:
        window = draws[latest:-1].at[0].set(first_draw(place))
        rewards = _play(env, state, keys[latest:], window, limit - time)[1]
        return rewards.sum(), jnp.abs(rewards).sum()

    def zoom(left: Array, width: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        places = left + width * jnp.arange(_INTERVALS + 1)
        (value, size), slope = jax.vmap(jax.value_and_grad(total, has_aux=True))(places)
        change, ends = jnp.diff(value), width * jnp.stack([slope[:-1], slope[1:]])
        miss = jnp.abs(change - jnp.clip(change, ends.min(0), ends.max(0)))
        # Rounding moves a return by a few parts in 10⁷ of the rewards in it.
        miss *= (miss > 0.3 * jnp.abs(change)) & (miss > 1e-5 * size.max())
        broken = jnp.isfinite(value) & ~jnp.isfinite(slope)
        worst = jnp.where(broken.any(), broken[:-1].argmax(), miss.argmax())
        return places[worst], (miss, jnp.ptp(value), broken.any())

    widths = (1 / _INTERVALS) ** jnp.arange(1, _ZOOMS + 1)
    place, zooms = jax.lax.scan(zoom, jnp.zeros(()), widths)
    miss, spread, broken = zooms
    jumps, wrong_slope = miss[-1].max() > 2e-3 * spread[0], jnp.median(miss[1]) > 1e-4 * spread[0]
    return _Finding(*_action(env, state, first_draw(place)), broken[0], jumps | wrong_slope)


def _probes(env: Environment) -> _Finding:
    return jax.vmap(_probe, (None, 0))(env, jax.random.split(jax.random.key(0), _STATES))


def check_derivative(env: Environment, run_compiled: Callable[..., Any]) -> None:
    found: _Finding = run_compiled(_probes, env)
    for flags, problem, cure in (
        (
            found.not_finite,
            "is not finite",
            "keep sqrt, log and powers away from 0, also in the branch that jnp.where drops",
        ),
        (
            found.wrong,
            "disagrees with finite differences, as at a jump in a reward, a state or an ending",
            "smooth the jump",
        ),
    ):
        if flags.any():
            obs, action = (
                ", ".join(f"{x:.4g}" for x in np.ravel(part[flags.argmax()])[:12])
                for part in found[:2]
            )
            raise BadInput(
                f"The model is marked differentiable, but its derivative {problem}. That shows "
                f"within {_WINDOW} steps of the action [{action}] at the observation [{obs}]. "
                f"Use algo=ppo, which needs no derivative, or {cure}."
            )
