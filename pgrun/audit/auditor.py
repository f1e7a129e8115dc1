"""Runs the audit within a budget of steps, and says what it found."""

import functools
from typing import NamedTuple

import jax
import numpy as np

from pgrun.audit.search import FINE_TAIL, Best, best_amount, best_choice
from pgrun.audit.trials import Visits, trial, visit
from pgrun.core.errors import BadInput
from pgrun.envs.environment import Environment
from pgrun.envs.model import EPISODE_CAP
from pgrun.formulas.returns import effective_horizon
from pgrun.policies.actor import Actor
from pgrun.xla.devices import as_arrays, call
from pgrun.xla.partner import map_on_two_cores

_BLOCK = 32
"""States in a trial."""
_BLOCKS, _BLOCKS_FOR_CHOICES = 8, 32
"""A small distance needs many futures at each state, and a small share needs many states."""
_POOL, _POOL_OF_SHORT_LIVES, _SHORT_LIFE = 4096, 32768, 64
"""Visits, from which the states are drawn."""
_TILT = 0.6
"""For amounts. A wrong choice counts once wherever it is, so choices need none."""
_ROUGH_TAIL = 2e-2
_FEWEST_REPEATS, _MOST_REPEATS = 3, 1000
_LONGEST_VISIT = 1000
_FEWEST_STEPS = 3 * 10**6
_STREAM = 0xA0D17


class Findings(NamedTuple):
    obs: np.ndarray
    weight: np.ndarray
    chosen: np.ndarray
    """[state, entry]."""
    best: list[Best]
    """For each entry."""
    steps: int
    share: np.ndarray = np.ones(1)
    """Of all visits, for which each state stands."""


def check_auditable(env: Environment) -> None:
    if env.on_host:
        raise BadInput("The audit goes back to states and plays on, so it needs a JAX environment.")


def default_steps(training_steps: int) -> int:
    return int(np.clip(0.6 * training_steps, _FEWEST_STEPS, 10**8))


def _drawn(
    visits: Visits, count: int, tilt: float, rng: np.random.Generator
) -> tuple[Visits, np.ndarray]:
    """Extreme states are drawn more often, since a few of them can hold most of the error."""
    columns = np.column_stack([visits.obs, visits.action]).T
    ranks = np.array(
        [sum(np.searchsorted(np.sort(x), x, side) for side in ("left", "right")) for x in columns]
    )
    rarity = np.minimum(ranks, 2 * ranks.shape[1] - ranks).min(0).clip(4) ** -tilt
    order = np.argsort(rarity, kind="stable")
    places = (np.arange(count) + rng.random()) / count
    rows = order[np.searchsorted(np.cumsum(rarity[order])[:-1] / rarity.sum(), places)]
    # States of one age end together, so that none waits for another.
    rows = rng.permutation(rows)
    rows = rows[np.argsort(visits.cursor.clock[rows], kind="stable")]
    return jax.tree.map(lambda x: x[rows], visits), 1 / rarity[rows] / np.sum(1 / rarity[rows])


def _block(
    env: Environment,
    actor: Actor,
    visits: Visits,
    usual: np.ndarray,
    seed: int,
    budget: float,
    block: int,
) -> Findings:
    rng, space = np.random.default_rng([_STREAM, seed, block]), env.action_space
    here: Visits = jax.tree.map(lambda x: x[block * _BLOCK : (block + 1) * _BLOCK], visits)
    chosen, gamma = np.reshape(here.action, (_BLOCK, -1)).astype(float), float(env.discount)
    used: list[int] = []
    longest = (
        effective_horizon(gamma, FINE_TAIL / 10) if gamma < 1 else env.time_limit or EPISODE_CAP
    )

    sizes = space.choices.sizes if space.choices else ()

    def first_option(entry: int) -> int:
        assert space.choices is not None
        return int(np.broadcast_to(space.choices.start, len(sizes))[entry - space.amounts])

    def trials(entry: int, values: np.ndarray, fine: bool) -> np.ndarray:
        actions = np.repeat(chosen[:, None], 1 + values.shape[1], 1)
        if entry >= space.amounts:
            option = (values - first_option(entry)).astype(int) + sum(
                sizes[: entry - space.amounts]
            )
            actions[:, 1:] = np.take_along_axis(np.asarray(here.switched), option[..., None], 1)
        else:
            actions[:, 1:, entry] = values
        given = env, actor, here.cursor, actions.reshape(*actions.shape[:2], *space.shape)
        gains, allowed = [], budget * (entry + 1) / space.entries
        for repeat in range(_MOST_REPEATS if fine else 1):
            if repeat >= _FEWEST_REPEATS and sum(used) + used[-1] > allowed:
                break
            key = rng.integers(2**32, size=2, dtype=np.uint32)
            gain, steps = call(trial, *given, key, longest, FINE_TAIL if fine else _ROUGH_TAIL)
            gains.append(gain)
            used.append(int(steps))
            if repeat >= _FEWEST_REPEATS and all(np.array_equal(gain, x) for x in gains):
                break  # Nothing is random.
        return np.concatenate(gains, 1, dtype=float)

    def best(entry: int) -> Best:
        tried = functools.partial(trials, entry)
        if entry >= space.amounts:
            options = first_option(entry) + np.arange(sizes[entry - space.amounts])
            return best_choice(tried, chosen[:, entry], options)
        low, high = (np.asarray(bound[:, entry], float) for bound in here.bounds)
        typical = usual[entry] or float(np.median(np.where(high - low < 1e30, high - low, 5.0))) / 5
        return best_amount(tried, chosen[:, entry], low, high, typical, rng)

    found = [best(entry) for entry in range(space.entries)]
    # Another choice comes with its own amounts, which may be all that is better about it.
    by_amounts = sum(np.maximum(amount.gain, 0) for amount in found[: space.amounts])
    for entry in range(space.amounts, space.entries):
        counts = found[entry].gain > 2 * by_amounts
        found[entry] = Best(*(counts * part for part in found[entry]))
    return Findings(np.asarray(here.obs), np.asarray(here.weight), chosen, found, sum(used))


def audit(env: Environment, actor: Actor, seed: int, steps: int) -> Findings:
    """It takes about `steps`, or more if that leaves too few futures for each state."""
    check_auditable(env)
    gamma = float(env.discount)
    span = env.time_limit or min(
        effective_horizon(gamma) if gamma < 1 else _LONGEST_VISIT, _LONGEST_VISIT
    )
    env, actor = as_arrays((env, actor))
    count = _BLOCKS_FOR_CHOICES if env.action_space.choices else _BLOCKS
    rng = np.random.default_rng([_STREAM, seed])
    size = _POOL_OF_SHORT_LIVES if span <= _SHORT_LIFE else _POOL
    keys = rng.integers(2**32, size=(size, 2), dtype=np.uint32)
    pool = call(visit, env, actor, keys, min(span, 10 * _LONGEST_VISIT))
    visits, share = _drawn(pool, _BLOCK * count, _TILT * bool(env.action_space.box), rng)
    usual = np.sqrt(np.square(pool.action, dtype=float).reshape(len(keys), -1).mean(0))
    block = functools.partial(_block, env, actor, visits, usual, seed, steps / count)
    blocks = [
        found for first in range(0, count, 2) for found in map_on_two_cores(block, first, first + 1)
    ]
    obs, weight, chosen, best, used, _ = zip(*blocks, strict=True)
    entries = [
        Best(*(np.concatenate(parts, -1) for parts in zip(*entry, strict=True)))
        for entry in zip(*best, strict=True)
    ]
    return Findings(np.vstack(obs), np.hstack(weight), np.vstack(chosen), entries, sum(used), share)
