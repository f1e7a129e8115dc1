"""Short episodes of constant actions before training, from which the fitted scales start."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgrun.core.errors import BadInput
from pgrun.core.node import Node
from pgrun.envs.environment import Environment
from pgrun.envs.spaces import Action
from pgrun.learning.rollout import Batch, Sampler
from pgrun.learning.shared_shocks import Groups
from pgrun.policies.actor import Actor
from pgrun.policies.distributions import Distribution, Draw
from pgrun.policies.fitted import (
    WIDEST_MARGIN,
    Fitted,
    FittedActions,
    FittedInputs,
    RobustScale,
    no_bound,
)
from pgrun.policies.heads import head_for
from pgrun.policies.scales import Scales
from pgrun.policies.settings import PolicySettings

STEPS = 128
_EARLY = 8
_CALM, _RUNAWAY, _UNSTABLE = 10, 50, 100
"""Rewards, as multiples of their usual size in the first few steps."""
_LIVES, _NOISY_LIVES = 8, 64
_MOST_LEVELS, _MOST_LEVELS_IN_ALL = 128, 256
_PLACES = np.array([0, *(side * n for n in range(1, 21) for side in (1, -1))])
"""Of the constant actions that are tried, outward from the middle. Among equals the first wins."""
_SHARES = 1 / (1 + np.exp(-0.1 * _PLACES - np.sign(_PLACES) * (_PLACES / 8.5) ** 2))
"""Of the way between two bounds: from 0.0005 to 0.9995."""
_SIZES = np.sign(_PLACES) * 10.0 ** (np.abs(_PLACES) / 2 - 3.5)
"""With no such bounds: 0, and from ±0.001 to ±3 million."""
_MODERATE = 13
"""The index of a share of 0.8 and a size of 1. The next is its mirror image."""
_NOISE_FACTORS = np.array([0, 1, 0.5, 0.25, 0.125, 0.0625])
_FOR_ENDINGS = 7.0
"""A pair seldom ends apart unless its actions differ by more than usual."""


class _Constant(Actor):
    """A draw of zero in every state, with noise of σ = 1."""

    scales: Scales
    actions: FittedActions | None

    def distribution(self, obs: Array) -> Distribution:
        head = head_for(self.scales.training_env.action_space)
        output = jnp.broadcast_to(self.scales.training_env.initial_output, (len(obs), head.size))
        return head.distribution(output * 1.0, 0.0, self.scales.training_env.feasible(obs))

    def to_action(self, obs: Array, draw: Draw) -> Action:
        def rescale(draw: Array) -> Array:
            if self.actions is None:
                return self.scales.to_action(obs, draw)
            return self.actions.to_action(draw, self.scales.training_env.bounds_at(obs))

        return head_for(self.scales.training_env.action_space).to_action(draw, rescale)


def _race(actor: _Constant, noise: Array) -> tuple[Batch, Array, Array]:
    """For noise [step, life, contender, entry]: the contenders' returns under shared shocks.

    The last result says of each whether it is within half of the best one's rewards of the best.
    """
    env, (steps, lives, contenders, _) = actor.scales.training_env, noise.shape
    sampler = Sampler(
        env=env, count=lives * contenders, groups=Groups(size=contenders), wide_starts=True
    )
    batch = sampler.differentiable_episodes(
        actor, jax.random.key(0), noise.reshape(steps, sampler.count, -1)
    )
    rewards = (env.discount**batch.clock * batch.reward).reshape(steps, lives, -1).mean(1)
    returns = jnp.where(jnp.isfinite(rewards).all(0), rewards.sum(0), -jnp.inf)
    return (
        batch,
        returns,
        returns >= returns.max() - jnp.abs(rewards[:, returns.argmax()]).sum() / 2,
    )


def _best_constant(scales: Scales, steps: int) -> FittedActions:
    """Each entry starts in the middle of its bounds unless that is far worse, as for a firm."""
    env, entries = scales.training_env, scales.training_env.action_space.amounts
    start = env.observe_batch(jax.vmap(env.reset)(jax.random.key(0)[None]))
    has_low, has_high = (~no_bound(bound) for bound in env.bounds_at(start))
    between, sizes = has_low & has_high, _SIZES[:, None]
    sizes = jnp.where(has_low, abs(sizes), jnp.where(has_high, -abs(sizes), sizes))
    candidates = jnp.where(between, _SHARES[:, None], sizes)

    silence = steps, _LIVES, len(_PLACES), env.action_space.outputs

    def around(places: Array) -> FittedActions:
        room = jnp.where(between[None], jnp.stack([places, 1 - places]), 1.0)
        margins = jnp.minimum(room / 2, WIDEST_MARGIN)
        centre = jnp.where(between, jnp.log((room + margins)[0] / (room + margins)[1]) / 2, places)
        spread = jnp.where(places == 0, 1.0, jnp.abs(places) / 2)
        return FittedActions(centre=centre, spread=spread, margins=margins)

    def improve(turn: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        entry, (places, leeway) = turn % entries, found
        tried = jnp.where((jnp.arange(entries) == entry)[None], candidates, places)
        actor = _Constant(scales=scales, actions=around(jnp.tile(tried, (_LIVES, 1))))
        _, returns, tolerable = _race(actor, jnp.zeros(silence))
        best = returns.argmax()
        # A policy that starts in a corner is slow to leave it.
        inside = jnp.where(best >= len(_PLACES) - 2, _MODERATE + 1 - best % 2, best)
        taken = tried[jnp.where(between[0, entry], jnp.where(tolerable[0], 0, inside), best)][None]
        nearest_ruin = jnp.where(tolerable, jnp.inf, jnp.abs(tried - taken)[:, entry]).min()
        return taken, leeway.at[entry].set(jnp.minimum(nearest_ruin, _SIZES.max()))

    first = jnp.where(has_low ^ has_high, candidates[_MODERATE][None], candidates[:1])
    # One entry may be useless until another is set, so there are two rounds.
    turns = entries * min(entries, 2)
    places, leeway = jax.lax.fori_loop(0, turns, improve, (first, jnp.ones(entries)))
    actions: FittedActions = jax.tree.map(lambda x: x[..., 0, :], around(places))
    # With no bound to measure from, the size of the best constant may be an accident.
    return actions.replace(spread=jnp.where((has_low | has_high)[0], actions.spread, leeway))


class _Length(Node):
    steps: int


class _Flight(NamedTuple):
    actions: FittedActions | None
    noise_factors: Array
    features: Array
    reward: Array
    valid: Array
    blocked: tuple[Array, Array] | None


def _fly(scales: Scales, sigma: Array, length: _Length) -> _Flight:
    env, space = scales.training_env, scales.training_env.action_space
    steps, continuous = min(env.time_limit or STEPS, length.steps), space.box is not None
    mapped = continuous and scales.action_map and not env.gives("to_action")
    actions = _best_constant(scales, steps) if mapped else None
    actor = _Constant(scales=scales, actions=actions)

    sampler = Sampler(
        env=env, count=_NOISY_LIVES * max(1, 16 // steps), noise_steps=8 if continuous else 1
    )
    noise = sampler.noise(jax.random.key(1), steps)[:, :, None] * (sigma if continuous else 1.0)
    batch, _, tolerable = _race(actor, noise * _NOISE_FACTORS[None, None, :, None])
    blocked = batch.first_blocked()
    boldest = 1 + tolerable[1:].at[-1].set(True).argmax()
    batch = jax.tree.map(lambda x: x.reshape(steps, sampler.count, -1, *x.shape[2:]), batch)
    parts = (batch.terminated[:, :, 0] != batch.terminated[:, :, boldest]).any()
    factors = jnp.array([jnp.asarray(_NOISE_FACTORS)[boldest], jnp.where(parts, _FOR_ENDINGS, 1.0)])
    obs, reward, valid = (x[:, :, boldest] for x in (batch.obs, batch.reward, batch.valid))
    return _Flight(actor.actions, factors, scales.features(obs), reward, valid, blocked)


def _fields(**values: object) -> dict[str, Any]:
    """NumPy's arrays, where a record's fields are typed as JAX's."""
    return values


def _robust_scale(rows: np.ndarray) -> RobustScale:
    centre = np.median(rows, 0)
    gaps = np.abs(rows - centre)
    # The usual gap, unless most rows are alike.
    spread = np.where(
        np.median(gaps, 0) > 0, np.minimum(gaps.mean(0), 3 * np.median(gaps, 0)), gaps.mean(0)
    )
    constant = np.where(centre == 0, 1.0, np.abs(centre))
    return RobustScale(**_fields(centre=centre, spread=np.where(spread > 0, spread, constant)))


def _inputs(rows: np.ndarray) -> FittedInputs:
    knee = np.array(
        [np.quantile(x[x > 0], 0.02) / 2 if x.min() >= 0 < x.max() else 0 for x in rows.T]
    )
    logs = np.arcsinh(np.divide(rows, knee, out=np.zeros_like(rows), where=knee > 0))
    owners: list[int] = []
    levels: list[float] = []
    steepness = [np.zeros((2, 0))]
    for entry, values in enumerate(map(np.unique, rows.T)):
        # Values must recur, or a short pilot would take any entry for one with few.
        if 2 < len(values) <= min(_MOST_LEVELS, _MOST_LEVELS_IN_ALL - len(levels), len(rows) / 16):
            owners, levels = owners + [entry] * len(values), levels + values.tolist()
            steepness.append(
                np.stack([np.pad(1 / np.diff(values), ends) for ends in ((1, 0), (0, 1))])
            )
    fields = _fields(
        knee=knee,
        scale=_robust_scale(np.hstack([rows, logs])),
        owners=np.eye(len(knee))[:, owners],
        levels=np.array(levels),
        steepness=np.hstack(steepness),
    )
    return FittedInputs(**fields)


def _calm(flight: _Flight) -> tuple[int, float]:
    """How many steps show a model's scales, and its `runaway`. An unstable one has few."""
    rewards = np.where(flight.valid, np.nan_to_num(flight.reward, nan=np.inf), np.nan).astype(float)
    rewards = rewards[flight.valid.mean(1) > 0.5]
    sizes = np.nanmedian(np.abs(rewards - np.nanmedian(rewards[:_EARLY])), 1)
    early = sizes[:_EARLY].max()
    if not np.median(sizes[-_EARLY:]) > _UNSTABLE * early > 0:
        return STEPS, np.inf
    return int((sizes > _CALM * early).argmax()), _RUNAWAY * early


def pilot(
    env: Environment, settings: PolicySettings, run_compiled: Callable[..., _Flight]
) -> Fitted:
    """Its shocks are fixed, so that the seeds of a sweep have networks of one shape."""
    scales = Scales(
        training_env=env,
        normalizer=None,
        task_inputs=settings.task_inputs,
        action_map=settings.action_map,
    )
    flight = run_compiled(_fly, scales, settings.noise, _Length(steps=STEPS))
    if flight.blocked and flight.blocked[0]:
        raise BadInput(env.blocked_at(flight.blocked[1]))
    steps, runaway = _calm(flight)
    if steps < STEPS:
        flight = run_compiled(_fly, scales, settings.noise, _Length(steps=steps))
    sound = flight.valid & np.isfinite(flight.features).all(-1) & np.isfinite(flight.reward)
    features, rewards = (np.asarray(x[sound], float) for x in (flight.features, flight.reward))
    return Fitted(
        inputs=_inputs(features),
        actions=flight.actions,
        rewards=_robust_scale(rewards),
        noise_factors=flight.noise_factors,
        runaway=jnp.float32(runaway),
    )
