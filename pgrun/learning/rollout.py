"""The only code that steps environments."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from pgrun.core.node import Node, Scalar
from pgrun.envs.environment import Environment
from pgrun.envs.images import compact
from pgrun.envs.model import State, select
from pgrun.envs.spaces import Action, Feasible
from pgrun.kernels.cores import across_environments
from pgrun.learning.shared_shocks import Groups
from pgrun.policies.actor import Actor, Situation
from pgrun.policies.distributions import Distribution, Draw
from pgrun.policies.torsos import Memory

ENDLESS = 2**31 - 1
STRETCH = 25
T = TypeVar("T")


class Cursor(Node):
    """Where each of the parallel environments stands."""

    state: State
    memory: Memory
    clock: Array
    """Steps since the episode began."""
    total: Array
    """Reward since the episode began."""
    finished: Array
    """The episode is over, and the environment waits, masked."""
    head_start: Array
    """Steps taken off the first episode's horizon, so that the cuts do not all fall together."""


class Batch(Node):
    """Transitions, [step, environment]. Only those marked `valid` happened."""

    obs: Array
    """With an image in bytes, in the form of `images.compact`."""
    memory: Memory
    feasible: Feasible
    behaviour: Distribution
    draw: Draw
    reward: Array
    next_obs: Array
    """The true successor, also where a new episode follows."""
    terminated: Array
    """The episode's own end, after which there is no future."""
    truncated: Array
    """The environment's time limit."""
    cut: Array
    """The sampler's horizon."""
    valid: Array
    clock: Array
    total: Array
    """The episode's reward so far, this step included."""
    whole: Array
    """An episode ends here that had no head start."""
    probed: Array | None = None
    """[step, environment, entry]: which entry of the action a probe moved, while it can matter."""
    blocked: Array | None = None
    """The mask allowed nothing. The reward there is NaN, so that no result can rest on it."""
    value: Array | None = None
    """The output of a critic that shares the torso."""

    @property
    def ended(self) -> Array:
        return self.terminated | self.truncated | self.cut

    @property
    def situation(self) -> Situation:
        return Situation(self.obs, self.memory, self.feasible)

    def seen_by(self, actor: Actor) -> Situation:
        """As sequences, if the actor has a memory that can run through them."""
        return self.situation._replace(fresh=self.clock == 0 if actor.has_memory else None)

    def first_blocked(self) -> tuple[Array, Array] | None:
        """Whether any step was blocked, and the observation there."""
        if self.blocked is None:
            return None
        return self.blocked.any(), self.obs.reshape(self.blocked.size, -1)[self.blocked.argmax()]


def played(env: Environment, actor: Actor, situation: Situation, draw: Draw) -> Action:
    """The action that the environment gets for a draw."""
    return env.action_space.nearest(actor.to_action(situation.obs, draw), situation.feasible)


Chooser = Callable[[Situation, Distribution], tuple[Draw, Draw]]
"""Gives the draw to record, and the draw to play."""


def greedy(_: Situation, behaviour: Distribution) -> tuple[Draw, Draw]:
    return behaviour.mode(), behaviour.mode()


def _sampling(noise: Array) -> Chooser:
    return lambda _, behaviour: (draw := behaviour.sample(noise), draw)


class Sampler(Node):
    """Parallel copies of an environment."""

    env: Environment
    count: int
    groups: Groups = Groups()
    horizon: Scalar = ENDLESS
    """Steps after which the sampler cuts an episode, for its own sake."""
    wide_starts: bool = False
    noise_steps: int = 1

    def _keys(self, key: Array, *leading: int) -> Array:
        """One for each group."""
        return jax.random.split(key, (*leading, self.count // self.groups.size))

    def _starts(self, keys: Array) -> State:
        reset = self.env.training_reset if self.wide_starts else self.env.reset
        return self.groups.shared(jax.vmap(reset)(keys))

    def start(self, actor: Actor, key: Array, staggered: bool = False) -> Cursor:
        starts, zeros = self._starts(self._keys(key)), jnp.zeros(self.count, jnp.int32)
        spread = jnp.arange(self.count) // self.groups.size * (self.groups.size / self.count)
        return Cursor(
            state=self.env.restart_batch(zeros == 0, starts, starts),
            memory=actor.initial_memory((self.count,)),
            clock=zeros,
            total=jnp.zeros(self.count),
            finished=zeros != 0,
            head_start=(spread * self.horizon).astype(jnp.int32) if staggered else zeros,
        )

    def noise(self, key: Array, steps: int) -> Array:
        """Action noise: independent across environments, and held for `noise_steps`."""
        noise = self.env.action_space.noise(key, (-(-steps // self.noise_steps), self.count))
        return jnp.repeat(noise, self.noise_steps, 0)[:steps]

    def step(
        self, actor: Actor, cursor: Cursor, choose: Chooser, keys: Array
    ) -> tuple[Cursor, Batch]:
        env, valid, clock = self.env, ~cursor.finished, cursor.clock
        obs = env.observe_batch(cursor.state)
        situation = Situation(obs, cursor.memory, env.feasible(obs))
        memory, behaviour, value = actor.respond_with_value(situation)
        draw, effective = choose(situation, behaviour)
        state, reward, terminated, truncated = env.step_batch(
            self.groups.shared(keys), cursor.state, played(env, actor, situation, effective), valid
        )
        reward, blocked = jnp.where(valid, reward, 0.0), None
        if (mask := situation.feasible.mask) is not None:
            blocked = valid & env.action_space.blocks(mask)
            reward = jnp.where(blocked, jnp.nan, reward)
        truncated |= clock + 1 >= (env.time_limit or ENDLESS)
        ended = valid & (terminated | truncated | (clock + cursor.head_start + 1 >= self.horizon))
        transition = Batch(
            obs=compact(env.observation_images, obs),
            memory=cursor.memory,
            feasible=situation.feasible,
            blocked=blocked,
            value=value,
            behaviour=behaviour,
            draw=draw,
            reward=reward,
            next_obs=compact(env.observation_images, env.observe_batch(state)),
            terminated=ended & terminated,
            truncated=ended & truncated & ~terminated,
            cut=ended & ~(terminated | truncated),
            valid=valid,
            clock=clock,
            total=cursor.total + reward,
            whole=ended & (terminated | (cursor.head_start == 0)),
        )
        finished = ~valid | ended
        cursor = cursor.replace(
            # A waiting environment keeps its last live state: a terminal one may have no features.
            state=select(finished, cursor.state, state),
            memory=memory,
            clock=clock + valid,
            total=transition.total,
            finished=finished,
        )
        return cursor, transition

    def restart(self, cursor: Cursor, keys: Callable[[], Array]) -> Cursor:
        """Begin a new episode in each group whose members have all finished."""
        where = self.groups.all(cursor.finished)

        def restarted() -> Cursor:
            rest = cursor.replace(state=None)
            cleared = select(where, jax.tree.map(jnp.zeros_like, rest), rest)
            state = self.env.restart_batch(where, self._starts(keys()), cursor.state)
            return cleared.replace(state=state)

        # Most steps end no episode, and need not pay for drawing starts.
        return jax.lax.cond(where.any(), restarted, lambda: cursor)

    def stream(self, actor: Actor, cursor: Cursor, key: Array, steps: int) -> tuple[Cursor, Batch]:
        """Go on for `steps` steps, beginning new episodes as old ones end."""
        if self.groups.size > 1 and not self.env.on_host:
            cursor = self.groups.rejoined(cursor)
        noise_key, shock_key, start_key = jax.random.split(key, 3)

        def play(cursor: Cursor, groups: Array, noise: Array, keys: Array) -> tuple[Cursor, Batch]:
            def step(cursor: Cursor, now: tuple[Array, Array, Array]) -> tuple[Cursor, Batch]:
                index, noise, keys = now
                cursor, transition = self.step(actor, cursor, _sampling(noise), keys)
                start = lambda group: jax.random.fold_in(
                    jax.random.fold_in(start_key, index), group
                )
                return self.restart(cursor, lambda: jax.vmap(start)(groups)), transition

            return jax.lax.scan(step, cursor, (jnp.arange(steps), noise, keys))

        keys = self._keys(shock_key, steps)
        given = cursor, jnp.arange(keys.shape[1]), self.noise(noise_key, steps), keys
        together = self.count if self.env.on_host else self.groups.size
        return across_environments(
            play, given, ((0, 0, 1, 1), (0, 1)), (steps, self.count), together
        )

    def _play(self, actor: Actor, cursor: Cursor, key: Array, noise: Array) -> tuple[Cursor, Batch]:
        draws = noise, self._keys(key, len(noise))
        step = lambda cursor, now: self.step(actor, cursor, _sampling(now[0]), now[1])
        return jax.lax.scan(step, cursor, draws)

    def fold_episodes(
        self,
        actor: Actor,
        key: Array,
        length: int,
        noise_scale: Scalar,
        begin: Callable[[Cursor, Batch, int], tuple[Cursor, T]],
        add: Callable[[T, Array, Batch], T],
    ) -> tuple[Cursor, T]:
        """Play one episode in each environment, in stretches, until all have ended.

        `begin` gets the first cursor, the shapes of a stretch and the most stretches that there can
        be. `add` gets the result so far, and each stretch with its index.
        """
        start_key, play_key = jax.random.split(key)
        stretches = -(-length // STRETCH)

        @jax.jit
        def stretch(index: Array, cursor: Cursor) -> tuple[Cursor, Batch]:
            noise_key, shock_key = jax.random.split(jax.random.fold_in(play_key, index))
            noise = self.noise(noise_key, -(-length // stretches)) * noise_scale
            return self._play(actor, cursor, shock_key, noise)

        def going(loop: tuple[Array, Cursor, T]) -> Array:
            index, cursor, _ = loop
            return (index < stretches) & ~cursor.finished.all()

        def advance(loop: tuple[Array, Cursor, T]) -> tuple[Array, Cursor, T]:
            index, cursor, result = loop
            cursor, steps = stretch(index, cursor)
            return index + 1, cursor, add(result, index, steps)

        zero, cursor = jnp.int32(0), self.start(actor, start_key)
        first = begin(cursor, stretch.eval_shape(zero, cursor)[1], stretches)
        return jax.lax.while_loop(going, advance, (zero, *first))[1:]

    def starts_of_episodes(self, key: Array) -> State:
        """Those from which `episodes` begins."""
        return self._starts(self._keys(jax.random.split(key)[0]))

    def episodes(self, actor: Actor, key: Array, length: int, noise_scale: Scalar = 1.0) -> Batch:
        """One whole episode from each environment, padded to `length`."""

        def begin(cursor: Cursor, shapes: Batch, stretches: int) -> tuple[Cursor, Batch]:
            empty = jax.tree.map(lambda x: jnp.zeros((stretches, *x.shape), x.dtype), shapes)
            # Padding gets a real observation, whose features are finite.
            obs = compact(self.env.observation_images, self.env.observe_batch(cursor.state))
            return cursor, empty.replace(obs=jnp.broadcast_to(obs, empty.obs.shape))

        def record(batch: Batch, index: Array, steps: Batch) -> Batch:
            return jax.tree.map(lambda x, y: x.at[index].set(y), batch, steps)

        _, batch = self.fold_episodes(actor, key, length, noise_scale, begin, record)
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:length], batch)

    def differentiable_episodes(self, actor: Actor, key: Array, noise: Array) -> Batch:
        """`episodes` as a function of `noise`. A reverse derivative needs every step played."""
        start_key, shock_key = jax.random.split(key)
        return self._play(actor, self.start(actor, start_key), shock_key, noise)[1]
