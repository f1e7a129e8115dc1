"""The audit's simulations: where a policy goes, and what other first actions would bring there."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgrun.envs.environment import Environment
from pgrun.envs.mirror import can_mirror, mirrored
from pgrun.envs.model import select
from pgrun.envs.spaces import Action
from pgrun.learning.rollout import ENDLESS, Cursor, Sampler, greedy, played
from pgrun.learning.shared_shocks import Groups
from pgrun.policies.actor import Actor, Situation
from pgrun.policies.distributions import Distribution, Draw
from pgrun.policies.torsos import Memory

RIVALS, PAIRS = 3, 4
"""In one trial: the actions set against the policy's own, and the mirrored pairs of futures."""
_STRETCH = 4


class Visits(NamedTuple):
    cursor: Cursor
    obs: Array
    action: Action
    switched: Array
    """[state, option, entry]: the action with one choice overruled, and its amounts to suit.

    An option that the mask forbids overrules nothing.
    """
    bounds: Any
    weight: Array
    """Its mean product with a gain at each visit is the gain in discounted return."""


def visit(env: Environment, actor: Actor, keys: Array, steps: Array) -> Visits:
    """For each of `keys`, the noise-free policy's state after a random number of `steps`."""
    sampler, key = Sampler(env=env, count=len(keys)), jax.random.wrap_key_data(keys[0])
    start_key, time_key, play_key = jax.random.split(key, 3)
    place = jnp.arange(len(keys)) + jax.random.uniform(time_key, (len(keys),))
    time = jax.random.permutation(time_key, (place * steps / len(keys)).astype(int))

    def step(now: Array, carry: tuple[Cursor, Cursor, Array]) -> tuple[Cursor, Cursor, Array]:
        cursor, kept, sums = carry
        shocks, starts = jax.random.split(jax.random.fold_in(play_key, now), (2, len(keys)))
        sums += jnp.stack([(env.discount**cursor.clock).sum(), (cursor.clock == 0).sum()])
        following = sampler.restart(sampler.step(actor, cursor, greedy, shocks)[0], lambda: starts)
        return following, select(time == now, cursor, kept), sums

    first = sampler.start(actor, start_key)
    _, cursor, sums = jax.lax.fori_loop(0, steps, step, (first, first, jnp.zeros(2)))
    obs, discount = env.observe_batch(cursor.state), env.discount**cursor.clock
    situation = Situation(obs, cursor.memory, env.feasible(obs))
    behaviour, space = actor.respond(situation)[1], env.action_space

    def pushed(noise: Array) -> Array:
        draw = behaviour.sample(jnp.broadcast_to(noise, (len(obs), space.outputs)))
        return played(env, actor, situation, draw).reshape(len(obs), -1)

    action = played(env, actor, situation, behaviour.mode())
    switched = jax.vmap(pushed, out_axes=1)(1e6 * jnp.eye(space.outputs)[space.amounts :])
    weight = discount / discount.mean() * sums[0] / sums[1]
    return Visits(cursor, obs, action, switched, situation.feasible.bounds, weight)


class _Overruled(Actor):
    actor: Actor
    action: Action
    now: Array

    def respond(self, situation: Situation) -> tuple[Memory, Distribution]:
        return self.actor.respond(situation)

    def to_action(self, obs: Array, draw: Draw) -> Action:
        own = self.actor.to_action(obs, draw)
        return jax.tree.map(
            lambda x, y: jnp.where(self.now, x.astype(y.dtype), y), self.action, own
        )


class _Race(NamedTuple):
    time: Array
    cursor: Cursor
    gain: Array
    gap: Array
    """Discounted, in each entry of the observation and in having ended."""
    widest: Array


def trial(
    env: Environment,
    actor: Actor,
    at: Cursor,
    actions: Action,
    key: Array,
    steps: Array,
    tail: Array,
) -> tuple[Array, Array]:
    """What rival first actions add to the return, [state, pair, rival], and the steps that it took.

    `actions` is [state, 1 + rival], the policy's own first. Play stops once the discounted gap
    between the futures is below `tail` of the widest that it has been.
    """
    states, width, key = len(at.clock), 1 + RIVALS, jax.random.wrap_key_data(key)
    futures = states * 2 * PAIRS
    sampler = Sampler(env=env, count=futures * width, groups=Groups(size=width))
    first = jax.tree.map(lambda x: jnp.repeat(x, 2 * PAIRS, 0).reshape(-1, *x.shape[2:]), actions)
    cursor = Groups(size=2 * PAIRS * width).shared(at)
    # With a discount, a time limit is no end: the future beyond it still counts.
    cursor = cursor.replace(clock=jnp.where(env.discount < 1, -ENDLESS // 2, cursor.clock))

    def apart(x: Array) -> Array:
        x = x.reshape(futures, width, *x.shape[1:])
        return x[:, 1:] - x[:, :1]

    def step(carry: tuple[Cursor, Array], time: Array) -> tuple[tuple[Cursor, Array], None]:
        (cursor, gain), keys = carry, jax.random.split(jax.random.fold_in(key, time), futures)
        if can_mirror(env):
            keys = mirrored(keys[::2])
        now = _Overruled(actor=actor, action=first, now=time == 0)
        cursor, transition = sampler.step(now, cursor, greedy, keys)
        return (cursor, gain + env.discount**time * apart(transition.reward)), None

    def advance(race: _Race) -> _Race:
        times = race.time + jnp.arange(_STRETCH)
        cursor, gain = jax.lax.scan(step, (race.cursor, race.gain), times)[0]
        live = ~cursor.finished[:, None]
        gaps = jnp.abs(apart(jnp.hstack([env.observe_batch(cursor.state) * live, live])))
        # Relative to each entry's size, so that one wild future cannot stand for all.
        sizes = jnp.abs(jnp.hstack([env.observe_batch(at.state), jnp.ones((states, 1))])).mean(0)
        gap = env.discount ** times[-1] * jnp.fmin(gaps, sizes[None, None]).mean((0, 1))
        return _Race(times[-1] + 1, cursor, gain, gap, jnp.maximum(race.widest, gap))

    def going(race: _Race) -> Array:
        open_gap = (race.time == 0) | (race.gap > tail * race.widest).any()
        return open_gap & (race.time < steps) & ~race.cursor.finished.all()

    nothing = jnp.zeros(env.observation_size + 1)
    start = _Race(jnp.int32(0), cursor, jnp.zeros((futures, RIVALS)), nothing, nothing)
    race = jax.lax.while_loop(going, advance, start)
    return race.gain.reshape(states, PAIRS, 2, RIVALS).mean(2), race.time * sampler.count
