"""The one training loop: `start`, then `advance` a chunk of iterations at a time."""

import enum
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgrun.core.node import Node
from pgrun.envs.environment import Environment
from pgrun.envs.images import compact
from pgrun.learning.algorithm import Algorithm, Extension, Learner
from pgrun.learning.budget import Budget, Count
from pgrun.learning.metrics import (
    SLOTS,
    Metrics,
    Tally,
    in_slots,
    merge_iteration_metrics,
    slot_names,
)
from pgrun.policies.fitted import Fitted
from pgrun.policies.policy import Policy
from pgrun.policies.settings import PolicySettings

Seed = Array | np.uint32 | int
ROWS_PER_CHUNK = 128
LARGEST_SOUND_WEIGHT = 1e6


class Stream(enum.IntEnum):
    POLICY, LEARNER, COLLECT, UPDATE, EVALUATE = range(5)


def stream_key(seed: Seed, stream: Stream, index: Seed = 0) -> Array:
    """A key that depends on nothing but its arguments, such as how the run is cut into chunks."""
    root = jax.random.key(seed, impl="threefry2x32")
    return jax.random.fold_in(jax.random.fold_in(root, stream), index)


class Program(Node):
    """What stays fixed in a run."""

    env: Environment
    algorithm: Algorithm
    policy: PolicySettings
    initial_policy: Policy | None
    fitted: Fitted | None
    """Where fitted scales start."""
    budget: Budget
    seed: Seed


class State(Node):
    """What a checkpoint holds."""

    learner: Learner
    steps: Count
    spent: Count
    tally: Tally
    done: Array


class Row(NamedTuple):
    """Where the run stood at the end of a row of metrics."""

    iteration: Array
    steps: Count
    tally: Tally


class Chunk(Node):
    """The loop's carry: the state, and what the host is told about this stretch of the run."""

    state: State
    rows: Row
    """Stacked. The first `row_count` count."""
    row_count: Array
    evaluate: Array
    unsound: Array
    """Which metrics were not finite in the last iteration, which then has to be discarded."""
    blocked: Any
    """`Batch.first_blocked` of the last iteration, if the environment has masks."""
    names: tuple[str, ...] = ()
    """Of the tally's slots."""


def start(program: Program, warm_start: Learner | None = None) -> State:
    env, algorithm, seed = program.env, program.algorithm, program.seed
    policy = Policy.create(
        stream_key(seed, Stream.POLICY),
        program.policy,
        env,
        algorithm.learns_forecast,
        program.fitted,
        algorithm.shares_torso,
    )
    if program.initial_policy is not None:
        policy = policy.started_from(program.initial_policy)
    learner = algorithm.init(env, policy, stream_key(seed, Stream.LEARNER))
    if warm_start is not None:
        scales = warm_start.policy.scales.replace(training_env=env)
        learner = warm_start.replace(
            iteration=learner.iteration,
            policy=warm_start.policy.replace(settings=program.policy, scales=scales),
            cursor=learner.cursor,
            critic_memory=learner.critic_memory,
            probe_state=learner.probe_state,
            method_state=learner.method_state,
        )
    zero = jax.tree.map(jnp.int32, Count.of(0))
    return State(learner=learner, steps=zero, spent=zero, tally=Tally.empty(), done=jnp.bool(False))


def iterate(program: Program, state: State) -> tuple[State, Metrics]:
    env, algorithm, budget, learner = program.env, program.algorithm, program.budget, state.learner
    progress = budget.progress(state.spent)
    if budget.joined is None:
        learner = learner.replace(policy=learner.policy.replace(progress=progress))
    else:
        learner = learner.replace(extension=Extension(progress, budget.since_joining(state.spent)))
    policy = learner.policy
    applied = {"lr": algorithm.actor_lr(learner)}
    if policy.continuous:
        applied["noise"] = policy.sigma

    collect_key = stream_key(program.seed, Stream.COLLECT, learner.iteration)
    update_key = stream_key(program.seed, Stream.UPDATE, learner.iteration)
    learner, data, collected = algorithm.collect(env, learner, collect_key)
    learner, learned = algorithm.update(env, learner, data, update_key)

    layers = jax.tree.leaves((learner.policy.params, learner.critic and learner.critic.params))
    weights = jnp.abs(jnp.concatenate([layer.ravel() for layer in layers]))
    largest = jnp.where(weights <= LARGEST_SOUND_WEIGHT, weights, jnp.inf).max()
    metrics = merge_iteration_metrics(applied | {"largest_weight": largest}, collected, learned)

    cost = budget.cost(metrics["steps"])
    spent = state.spent.plus(cost)
    return State(
        learner=learner.replace(iteration=learner.iteration + 1, extension=None),
        steps=state.steps.plus(metrics["steps"]),
        spent=spent,
        tally=state.tally.plus(metrics),
        done=budget.exhausted(spent, cost),
    ), metrics


def advance(program: Program, state: State, iterations: Array) -> Chunk:
    """Run up to `iterations` more, stopping early at the end, an evaluation or divergence."""
    budget, last = program.budget, state.learner.iteration + iterations

    names: list[str] = []
    # What an environment on the host reports is collected between chunks, for one row.
    most_rows = 1 if program.env.on_host else ROWS_PER_CHUNK

    def row(state: State) -> Row:
        return Row(state.learner.iteration, state.steps, state.tally)

    def going(chunk: Chunk) -> Array:
        room = (chunk.state.learner.iteration < last) & (chunk.row_count < most_rows)
        return room & ~(chunk.state.done | chunk.evaluate | chunk.unsound.any())

    def step(chunk: Chunk) -> Chunk:
        state, metrics = iterate(program, chunk.state)
        names[:] = slot_names(metrics)
        stretch = chunk.state.spent, state.spent
        evaluate = state.done | budget.passed_mark(*stretch, budget.evaluations)
        row_ends = evaluate | budget.passed_mark(*stretch, budget.rows)
        return Chunk(
            state=state.replace(
                tally=jax.tree.map(lambda x: jnp.where(row_ends, 0, x), state.tally)
            ),
            rows=jax.tree.map(
                lambda rows, x: rows.at[chunk.row_count].set(x), chunk.rows, row(state)
            ),
            row_count=chunk.row_count + row_ends,
            evaluate=evaluate,
            unsound=~jnp.isfinite(in_slots(metrics, slot_names(metrics))),
            blocked=metrics.get("blocked", chunk.blocked),
        )

    rows = jax.tree.map(lambda x: jnp.zeros((ROWS_PER_CHUNK, *x.shape), x.dtype), row(state))
    env = program.env
    nowhere = compact(env.observation_images, jnp.zeros(env.observation_size))
    first = Chunk(
        state=state,
        rows=rows,
        row_count=jnp.int32(0),
        evaluate=jnp.bool(False),
        unsound=jnp.zeros(SLOTS, bool),
        blocked=(jnp.bool(False), nowhere) if env.has_mask else None,
    )
    return jax.lax.while_loop(going, step, first).replace(names=tuple(names))


def divergence(chunk: Chunk, env: Environment) -> str | None:
    """What went wrong in the chunk's last iteration, if anything did."""
    unsound = list(itertools.compress(chunk.names, np.asarray(chunk.unsound)))
    if not unsound:
        return None
    if chunk.blocked and chunk.blocked[0]:
        return env.blocked_at(jnp.asarray(np.asarray(chunk.blocked[1])))
    # Causes are logged before their effects, and weights go last of all.
    quantity = min(unsound, key=lambda name: name == "largest_weight")
    problem = {
        "model_derivative": "the model's own derivative was not finite; algo=ppo needs none",
        "largest_weight": f"a weight was not finite, or passed {LARGEST_SOUND_WEIGHT:,.0f}",
    }.get(quantity, f"{quantity} was not finite")
    return f"Diverged at iteration {int(chunk.state.learner.iteration)}: {problem}."
