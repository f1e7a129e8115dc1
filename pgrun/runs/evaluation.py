"""Scoring an actor on a task: by playing episodes, and against the exact solution."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgrun.core.errors import RunFailed
from pgrun.core.node import Node, Scalar
from pgrun.envs.gymnasium_info import SUCCESS
from pgrun.envs.images import expanded
from pgrun.envs.model import EPISODE_CAP, EpisodeCycle
from pgrun.learning.loop import Seed, Stream, stream_key
from pgrun.learning.rollout import STRETCH, Batch, Cursor, Sampler, played
from pgrun.policies.actor import Actor
from pgrun.runs.agent import CompiledAgent
from pgrun.runs.settings import RunSettings
from pgrun.studies.crowd import Crowd
from pgrun.studies.population import Population
from pgrun.tasks.task import Agent, Headline, Score, Scores, Task
from pgrun.xla.devices import as_arrays, call

BLOCK = 25
"""Episodes played side by side. Each plays exactly one, so short episodes are not favoured."""
_TRAINING_BLOCK = 2**30
_RETURNS = {
    "return_greedy": (True, "reward"),
    "return_greedy_discounted": (True, "discounted"),
    "return_sampled": (False, "reward"),
    "return_discounted": (False, "discounted"),
}
"""Whether each is the noise-free policy's, and which total it is the mean of."""


class _Totals(NamedTuple):
    """Of each episode."""

    reward: Any
    discounted: Any
    length: Any
    unfinished: Any


def _get_block_size(task: Task) -> int:
    """Episodes that depend on earlier ones are played in sequence, by one instance."""
    return 1 if task.get_episode_cycle() else BLOCK


class _Trial(Node):
    task: Task
    seed: Seed
    steps: Scalar
    """Where play stops, within `length`."""
    length: int
    noise_scale: Scalar

    def _setup(self, block: Array) -> tuple[Sampler, Array]:
        sampler = Sampler(env=self.task, count=_get_block_size(self.task), horizon=self.steps)
        return sampler, stream_key(self.seed, Stream.EVALUATE, block)

    def totals(self, actor: Actor, block: Array, episodes: Array) -> _Totals:
        def begin(cursor: Cursor, *_: object) -> tuple[Cursor, _Totals]:
            unwanted = jnp.arange(BLOCK) >= episodes
            return cursor.replace(finished=unwanted), _Totals(*jnp.zeros((4, BLOCK)))

        def add(totals: _Totals, _: Array, batch: Batch) -> _Totals:
            discounted = self.task.discount**batch.clock * batch.reward
            steps = _Totals(batch.reward, discounted, batch.valid, batch.cut)
            return jax.tree.map(lambda total, each: total + each.sum(0), totals, steps)

        sampler, key = self._setup(block)
        return sampler.fold_episodes(actor, key, self.length, self.noise_scale, begin, add)[1]

    def play_in_sequence(self, actor: Actor, block: Array, episodes: Array) -> _Totals:
        """Return the totals of up to `BLOCK` `episodes` that one instance plays in sequence."""
        sampler, key = self._setup(block)

        def play_episode(index: Array, totals: Array) -> Array:
            start_key, step_key = jax.random.split(jax.random.fold_in(key, index))

            def take_step(carry: tuple[Cursor, Array]) -> tuple[Cursor, Array]:
                cursor, sums = carry
                keys = jax.random.split(jax.random.fold_in(step_key, cursor.clock[0]))
                noise = sampler.noise(keys[0], 1)[0] * self.noise_scale
                choose = lambda _, behaviour: (draw := behaviour.sample(noise), draw)
                cursor, batch = sampler.step(actor, cursor, choose, keys[1:])
                discounted = self.task.discount**batch.clock * batch.reward
                return cursor, sums + jnp.hstack([batch.reward, discounted, batch.valid, batch.cut])

            first = sampler.start(actor, start_key), jnp.zeros(4)
            _, sums = jax.lax.while_loop(lambda carry: ~carry[0].finished[0], take_step, first)
            return totals.at[:, index].set(sums)

        return _Totals(*jax.lax.fori_loop(0, episodes, play_episode, jnp.zeros((4, BLOCK))))

    def blocked(self, actor: Actor, block: Array, _: Array) -> tuple[Array, Array]:
        """`Batch.first_blocked`, over the same episodes."""

        def begin(cursor: Cursor, shapes: Batch, _: int) -> tuple[Cursor, Any]:
            return cursor, (jnp.bool(False), jnp.zeros(shapes.obs.shape[-1], shapes.obs.dtype))

        def add(found: Any, _: Array, batch: Batch) -> Any:
            return jax.tree.map(partial(jnp.where, found[0]), found, batch.first_blocked())

        sampler, key = self._setup(block)
        return sampler.fold_episodes(actor, key, self.length, self.noise_scale, begin, add)[1]

    def trajectories(self, actor: Actor, block: Array, _: Array) -> tuple[Batch, Array]:
        sampler, key = self._setup(block)
        batch = sampler.episodes(actor, key, self.length, self.noise_scale)
        return batch, played(self.task, actor, batch.situation, batch.draw)

    def first_episode(self, actor: Actor, block: Array, _: Array) -> tuple[Batch, Array, Array]:
        sampler, key = self._setup(block)
        sampler = sampler.replace(count=1)
        batch = jax.tree.map(
            lambda x: x[:, 0], sampler.episodes(actor, key, self.length, self.noise_scale)
        )
        starts = sampler.starts_of_episodes(key)
        seed = starts[1][0] if self.task.on_host else jnp.uint32(0)
        return batch, played(self.task, actor, batch.situation, batch.draw), seed


def _mean_and_error(name: str, values: np.ndarray) -> Scores:
    error = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan
    return {name: float(values.mean()), f"{name}_se": float(error)}


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


class Evaluator:
    """Its keys are apart from training's, and the same for every actor that it scores."""

    def __init__(self, task: Task, seed: int, first_block: int = 0) -> None:
        self.task, self._seed, self._first_block = task, np.uint32(seed), first_block
        self._success: dict[bool, float | None] = {}
        """Of the episodes that were played last, by whether they were greedy."""
        self._open_ended = task.time_limit is None and task.can_end
        steps = task.evaluation_steps
        # A power of two lets nearby discounts share one compilation.
        self._length = (
            max(EPISODE_CAP, steps) if self._open_ended else task.time_limit or _power_of_two(steps)
        )

    def agent(self, actor: Actor) -> CompiledAgent:
        return CompiledAgent(actor, self.task)

    @contextlib.contextmanager
    def _open_trial(self, greedy: bool, steps: int, length: int) -> Iterator[_Trial]:
        with self.task.opened() as task:
            yield as_arrays(
                _Trial(
                    task=task,
                    seed=self._seed,
                    steps=steps,
                    length=length,
                    noise_scale=float(not greedy),
                )
            )
            self._success[greedy] = task.take_info().get(SUCCESS)

    def _blocks(
        self, function: Any, actor: Actor, episodes: int, greedy: bool, steps: int, length: int
    ) -> list[Any]:
        blocks = enumerate(range(episodes, 0, -_get_block_size(self.task)), self._first_block)
        with self._open_trial(greedy, steps, length) as trial:
            return [call(function, trial, actor, block, left) for block, left in blocks]

    def _play_whole_cycles(
        self, actor: Actor, min_episodes: int, greedy: bool, cycle: EpisodeCycle
    ) -> _Totals:
        """Return the totals of the fewest repetitions of `cycle` that have `min_episodes`."""
        blocks = itertools.count(self._first_block)
        with self._open_trial(greedy, self._length, self._length) as trial:

            def play(unit_count: int) -> Iterator[np.ndarray]:
                while unit_count > 0:
                    count = 1 if cycle.unit == "step" else min(unit_count, BLOCK)
                    totals = call(_Trial.play_in_sequence, trial, actor, next(blocks), count)
                    unit_count -= int(totals.length[0]) if cycle.unit == "step" else count
                    yield from np.array(totals, float).T[:count]

            # The episodes before the repetition begins do not count.
            list(play(cycle.start))
            trial.task.take_info()
            rows: list[np.ndarray] = []
            while len(rows) < min_episodes:
                rows += play(cycle.period)
        return _Totals(*np.transpose(rows))

    def _totals(self, actor: Actor, episodes: int, greedy: bool, steps: int) -> _Totals:
        if cycle := self.task.get_episode_cycle():
            return self._play_whole_cycles(actor, episodes, greedy, cycle)
        blocks = self._blocks(_Trial.totals, actor, episodes, greedy, steps, self._length)
        totals = _Totals(*np.concatenate(blocks, axis=1, dtype=float)[:, :episodes])
        for episode in np.flatnonzero(np.isnan(totals.reward) & self.task.has_mask)[:1]:
            found, obs = self._blocks(
                _Trial.blocked, actor, episode + 1, greedy, steps, self._length
            )[-1]
            if found:
                raise RunFailed(self.task.blocked_at(obs))
        return totals

    def _to_the_end(self, actor: Actor, episodes: int, greedy: bool) -> _Totals:
        """Undiscounted returns of whole episodes, where the task's episodes have an end."""
        short = self._totals(actor, episodes, greedy, self.task.evaluation_steps)
        if not (self._open_ended and short.unfinished.any()):
            return short._replace(unfinished=0 * short.unfinished)
        # If the first episodes never end, more of them would only take long to say the same.
        first = min(episodes, 1 if self.task.on_host else BLOCK)
        whole = self._totals(actor, first, greedy, self._length)
        if first < episodes and not whole.unfinished.all():
            whole = self._totals(actor, episodes, greedy, self._length)
        return whole._replace(discounted=short.discounted)

    def trajectories(self, actor: Actor, episodes: int, greedy: bool) -> list[tuple[Batch, Any]]:
        steps, length = self.task.evaluation_steps, self._length
        if self._open_ended:
            lengths = self._to_the_end(actor, episodes, greedy).length
            steps, episodes = int(lengths.max()), len(lengths)
            length = STRETCH * _power_of_two(-(-steps // STRETCH))
        return self._blocks(_Trial.trajectories, actor, episodes, greedy, steps, length)

    def first_episode(self, actor: Actor, greedy: bool, most: int) -> tuple[Batch, np.ndarray, int]:
        """Its first `most` steps, its actions, and the seed with which the host reset it."""
        steps = min(self.task.time_limit or most, most)
        [(batch, actions, seed)] = self._blocks(
            _Trial.first_episode, actor, 1, greedy, steps, steps
        )
        return batch, actions, int(seed)

    def _action_error(self, actor: Actor) -> Scores:
        """The score of a task that has a solution but no scores of its own."""
        if not (self.task.solvable and self.task.action_space.box):
            return {}
        [(batch, best)] = self.trajectories(self.task.solve(), BLOCK, greedy=True)
        obs = expanded(self.task.observation_images, batch.obs[batch.valid])
        gap = self.agent(actor).packed_actions(obs) - best[batch.valid]
        return {"action_error": float(np.abs(gap).mean())}

    def _exact_scores(self, score: Callable[[Agent], Scores], actor: Actor) -> Scores:
        """They take a policy for a function of the observation, which one with memory is not."""
        return {} if actor.has_memory else score(self.agent(actor)) or self._action_error(actor)

    def headline(self, actor: Actor) -> Headline:
        lost = actor.has_memory and self.task.headline.metric not in (
            *_RETURNS,
            *self.task.moment_names,
        )
        return self.task.simulated_headline if lost else self.task.headline

    def _estimate_return(self, actor: Actor, episodes: int, metric: str) -> Scores:
        """Return the mean and standard error of `metric`, a key of `_RETURNS`."""
        greedy, field = _RETURNS[metric]
        if field == "discounted":
            totals = self._totals(actor, episodes, greedy, self.task.evaluation_steps)
        else:
            totals = self._to_the_end(actor, episodes, greedy)
        return _mean_and_error(metric, getattr(totals, field))

    def tracked(self, actor: Actor, episodes: int) -> Scores:
        """The task's cheap scores, and the headline with its standard error if it is a return."""
        scores, metric = self._exact_scores(self.task.track, actor), self.headline(actor).metric
        if metric in _RETURNS:
            scores |= self._estimate_return(actor, episodes, metric)
        return {name: float(value) for name, value in scores.items()}

    def during_training(self, actor: Actor, include_return: bool = False) -> Scores:
        """From other episodes than the final scores', since these choose the best policy.

        With `include_return`, the task's `simulated_headline` is among them, whatever its headline.
        """
        evaluator = Evaluator(self.task, int(self._seed), _TRAINING_BLOCK)
        scores, metric = evaluator.tracked(actor, BLOCK), self.task.simulated_headline.metric
        if include_return and metric not in scores:
            scores |= evaluator._estimate_return(actor, BLOCK, metric)
        return {
            k: v
            for k, v in scores.items()
            if k.removesuffix("_se") not in _RETURNS or k in _RETURNS
        }

    def rehearse(self, actor: Actor, agents: int) -> None:
        """Take one step of each simulation that ends a run, so that it is compiled by then."""
        self._exact_scores(self.task.track, actor)
        self._totals(actor, 1, True, 1)
        if not self.task.moment_names:
            return
        for each in [actor, self.task.solve()] if self.task.solvable else [actor]:
            crowd = Crowd.of(self.task, each, agents)
            crowd.recorded(crowd.start(0), 1, 0, 0)

    def _moments(self, actor: Actor, agents: int) -> dict[str, Any]:
        if not self.task.moment_names:
            return {}
        population = Population.of(Crowd.of(self.task, actor, agents), int(self._seed))
        remarks = [population.remark] if population.remark else []
        return population.moments() | {"moments": list(self.task.moment_names), "remarks": remarks}

    def final(
        self, actor: Actor, settings: RunSettings, horizon: int | None = None
    ) -> dict[str, Any]:
        """`horizon` is the length at which training cut its episodes."""
        scores = self._exact_scores(self.task.score, actor)
        episodes, moments = settings.eval_episodes, self._moments(actor, settings.population)
        totals = {greedy: self._to_the_end(actor, episodes, greedy) for greedy in (True, False)}
        for name, (greedy, field) in _RETURNS.items():
            scores |= _mean_and_error(name, getattr(totals[greedy], field))
        formats = self.task.score_formats
        if (rate := self._success[True]) is not None or self._success[False] is not None:
            episode_count = len(totals[True].reward)
            successes = np.arange(episode_count) < round((rate or 0) * episode_count)
            scores |= _mean_and_error(SUCCESS, successes)
            formats = {SUCCESS: Score(higher_is_better=True, percent=True)} | formats
        plain = {name: float(value) for name, value in scores.items()}
        # A model's remarks are about its exact scores, which a policy with memory lacks.
        remarks = [] if actor.has_memory and not self.task.on_host else self.task.remarks(plain)
        remarks += self._cuts(list(totals.values()), horizon)
        declared = {name: score._asdict() for name, score in formats.items() if name in plain}
        return (
            {"headline": self.headline(actor)._asdict(), "score_formats": declared}
            | plain
            | {name: value for name, value in moments.items() if name not in plain}
            | {"remarks": remarks + moments.get("remarks", [])}
        )

    def _cuts(self, totals: list[_Totals], horizon: int | None) -> list[str]:
        every = _Totals(*(np.concatenate(parts) for parts in zip(*totals, strict=True)))
        if every.unfinished.any():
            return [
                f"{every.unfinished.sum():.0f} of {len(every.length)} evaluation episodes had not "
                f"ended at the cap of {self._length:,} steps, where undiscounted returns stop."
            ]
        undiscounted = self._open_ended and not (
            self.task.states_discount and self.task.discount < 1
        )
        if undiscounted and horizon and every.length.max() > horizon:
            return [
                f"Episodes last up to {every.length.max():,.0f} steps, and training saw only their "
                f"first {horizon:,}. Raise algo.horizon to train on the rest."
            ]
        return []
