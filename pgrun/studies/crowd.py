"""Many agents who follow a noise-free policy side by side, and the numbers that describe them."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgrun.core.errors import BadInput
from pgrun.core.node import Node
from pgrun.envs.environment import Environment
from pgrun.envs.images import expanded
from pgrun.envs.mirror import can_mirror, mirrored
from pgrun.envs.model import State, select
from pgrun.learning.rollout import ENDLESS, Cursor, Sampler, greedy, played
from pgrun.policies.actor import Actor
from pgrun.xla.devices import as_arrays, call

_STRETCH, _OPTIONS_TRIED = 32, 4
_STREAM = 0xC20BD


class Stretch(NamedTuple):
    """[step, agent]."""

    values: np.ndarray
    """[step, quantity, agent], in the order of `Crowd.names`, and 0 where not `alive`."""
    alive: np.ndarray
    idle: np.ndarray
    """[step, entry of the action, agent]: a choice with no effect, as a retiree's to work."""


def quantity_names(env: Environment) -> list[str]:
    """The observation, the action, the reward and the moments. A repeated name gets a prefix."""
    names = list(env.observation_names)
    groups = {"action_": env.action_names, "step_": ("reward",), "moment_": env.moment_names}
    for prefix, group in groups.items():
        names += [prefix * (name in names) + name for name in group]
    return names


def moments_at(env: Environment, obs: Array, action: Array) -> list[Array]:
    moments = env.for_each(env.moments, obs, env.action_space.unpacked(action))
    return [moments[name] for name in env.moment_names]


def _idle(env: Environment, keys: Array, states: State, action: Array) -> Array:
    space = env.action_space
    rows, idle = action.reshape(len(keys), -1), [jnp.zeros(len(keys), bool)] * space.amounts

    feasible = env.feasible(env.observe_batch(states))

    def outcome(entry: int, option: Any) -> Array:
        changed = space.nearest(rows.at[:, entry].set(option).reshape(action.shape), feasible)
        following, reward, ended = jax.vmap(env.step_packed)(keys, states, changed)
        return jnp.column_stack([env.observe_batch(following), reward, ended])

    for entry, size in enumerate(space.choices.sizes if space.choices else (), space.amounts):
        assert space.choices is not None
        first = np.broadcast_to(space.choices.start, space.choices.entries)[entry - space.amounts]
        options = np.unique(
            np.linspace(first, first + size - 1, _OPTIONS_TRIED).round().astype(int)
        )
        outcomes = jax.vmap(functools.partial(outcome, entry))(options)
        # A choice that a mask forces is no arbitrary one.
        mask = feasible.mask
        free = mask is None or space.by_choice(mask)[entry - space.amounts].all(-1)
        idle.append((outcomes == outcomes[:1]).all((0, 2)) & free)
    return jnp.stack(idle)


def _start(crowd: "Crowd", key: Array) -> Cursor:
    return crowd.sampler.start(crowd.actor, jax.random.wrap_key_data(key))


def _stretch(
    crowd: "Crowd", cursor: Cursor, key: Array, reborn: Array
) -> tuple[Cursor, tuple[Array, Array, Array]]:
    env, actor, sampler, count = crowd.env, crowd.actor, crowd.sampler, crowd.count

    def step(cursor: Cursor, key: Array) -> tuple[Cursor, tuple[Array, Array, Array]]:
        shocks, starts = jax.random.split(key, (2, count))
        if crowd.twins and can_mirror(env):
            shocks = mirrored(shocks[::2])
        age = cursor.clock
        if not crowd.lives:
            # A time limit is then no end.
            cursor = cursor.replace(clock=age - ENDLESS // 2)
        moved, now = sampler.step(actor, cursor, greedy, shocks)
        moved = moved.replace(clock=age + now.valid)
        moved = select(
            jnp.broadcast_to(reborn, count), sampler.restart(moved, lambda: starts), moved
        )
        action = played(env, actor, now.situation, now.draw)
        columns = [
            *expanded(env.observation_images, now.obs).T,
            *action.reshape(count, -1).T,
            now.reward,
        ]
        columns += moments_at(env, now.obs, action)
        values = jnp.stack([jnp.where(now.valid, column, 0).astype(float) for column in columns])
        return moved, (values, now.valid, _idle(env, shocks, cursor.state, action))

    return jax.lax.scan(step, cursor, jax.random.split(jax.random.wrap_key_data(key), crowd.length))


def _shocked(env: Environment, state: State) -> dict[str, State]:
    like = lambda changed: jax.tree.map(lambda x, old: x.astype(old.dtype), changed, state)
    return {name: like(changed) for name, changed in jax.vmap(env.impulses)(state).items()}


class Crowd(Node):
    env: Environment
    actor: Actor
    count: int
    lives: bool
    """Whether episodes truly end: in the model, or at a time limit where there is no discount."""
    twins: bool
    """Whether agents come in pairs with opposite luck, which makes means more precise."""

    @classmethod
    def of(cls, env: Environment, actor: Actor, count: int, twins: bool = True) -> "Crowd":
        if env.on_host:
            raise BadInput("A population needs a JAX environment. Use `pgrun eval --export`.")
        lives, count = bool(env.can_end or env.discount == 1), count + twins * count % 2
        return as_arrays(cls(env=env, actor=actor, count=count, lives=lives, twins=twins))

    @property
    def sampler(self) -> Sampler:
        return Sampler(env=self.env, count=self.count)

    @property
    def length(self) -> int:
        """Of a stretch."""
        return min((self.lives and self.env.time_limit) or _STRETCH, _STRETCH)

    @property
    def names(self) -> list[str]:
        return quantity_names(self.env)

    def start(self, seed: int) -> Cursor:
        return call(_start, self, _key(seed, 0, 0))

    def shocked(self, cursor: Cursor) -> dict[str, Cursor]:
        """After each of the model's impulses."""
        states = call(_shocked, self.env, cursor.state)
        return {name: cursor.replace(state=state) for name, state in states.items()}

    def play(
        self, cursor: Cursor, steps: int, seed: int, stage: int, reborn: bool = False
    ) -> Iterator[tuple[Cursor, Stretch]]:
        """`steps`, or until all have ended. A seed and a stage fix the shocks."""
        for first in range(0, steps, self.length):
            cursor, parts = call(_stretch, self, cursor, _key(seed, stage, first), reborn)
            yield cursor, Stretch(*(np.asarray(part)[: steps - first] for part in parts))
            if cursor.finished.all():
                return

    def recorded(
        self, cursor: Cursor, steps: int, seed: int, stage: int, reborn: bool = False
    ) -> Stretch:
        stretches = [stretch for _, stretch in self.play(cursor, steps, seed, stage, reborn)]
        return Stretch(*map(np.concatenate, zip(*stretches, strict=True)))


def _key(*place: int) -> np.ndarray:
    return np.random.SeedSequence([_STREAM, *place]).generate_state(2)
