"""A policy's numbers as columns: a simulated panel, the rule on a grid, and its value."""

import math
from collections.abc import Mapping

import jax
import numpy as np
from numpy.typing import ArrayLike

from pgrun.core.errors import BadInput, suggestion
from pgrun.envs.environment import Environment
from pgrun.envs.observations import Layout
from pgrun.learning.rollout import ENDLESS
from pgrun.policies.actor import Actor
from pgrun.studies.crowd import Crowd
from pgrun.studies.population import Population
from pgrun.tasks.task import Columns, Task

MAX_ROWS = 10**7
_PERIODS = 100
_DEFAULT_ROWS, _FEW, _POINTS = 200_000, 128, 101
_FUTURES, _STATES = 256, 16


def _check_rows(rows: int) -> None:
    if not 0 < rows <= MAX_ROWS:
        raise BadInput(f"That makes {rows:,} rows; a table has from 1 to {MAX_ROWS:,}.")


def panel(env: Environment, actor: Actor, agents: int, periods: int | None, seed: int) -> Columns:
    """A row for each agent and period, in that order."""
    _check_rows(max(agents, 0) * ((env.time_limit or _PERIODS) if periods is None else periods))
    population = Population.of(crowd := Crowd.of(env, actor, agents, twins=False), seed)
    values, alive, _ = population.panel(periods or population.life or _PERIODS)
    agent, step = np.nonzero(alive.T)
    columns = dict(zip(crowd.names, values[step, :, agent].T, strict=True))
    index = {"agent": agent, "step": step}
    return {"_" * (name in columns) + name: x for name, x in index.items()} | columns


def grid(visited: Columns, axes: Mapping[str, ArrayLike]) -> np.ndarray:
    """Observations at all combinations of the axes. A missing axis spans what is `visited`."""
    for name in set(axes) - set(visited):
        raise BadInput(f"The observation has no {name}. {suggestion(name, visited)}")
    chosen = {name: np.unique(x) for name, x in visited.items() if len(np.unique(x)) <= _FEW}
    chosen |= {name: np.ravel(np.asarray(x, float)) for name, x in axes.items()}
    free = [name for name in visited if name not in chosen]
    room = _DEFAULT_ROWS / max(math.prod(map(len, chosen.values())), 1)
    for name in free:
        points = int(np.clip(room ** (1 / len(free)), 2, _POINTS))
        low, high = np.quantile(visited[name], [0.001, 0.999])
        chosen[name] = np.linspace(low, high, points)
    _check_rows(math.prod(map(len, chosen.values())))
    mesh = np.meshgrid(*(chosen[name] for name in visited), indexing="ij", sparse=True)
    return np.column_stack([x.ravel() for x in np.broadcast_arrays(*mesh)])


def simulated_value(task: Task, actor: Actor, obs: np.ndarray, seed: int) -> np.ndarray:
    """The mean discounted return of many futures from each of these states."""
    if task.gives("observe"):
        raise BadInput("This model's observation is not its state, so no play can start from one.")
    crowd, rows = Crowd.of(task, actor, _FUTURES * _STATES), obs.reshape(-1, obs.shape[-1])
    cursor, values = crowd.start(seed), []
    # As in the audit, the future beyond a time limit counts if there is a discount.
    cursor = cursor.replace(
        clock=cursor.clock - (task.can_end and task.discount < 1) * (ENDLESS // 2)
    )
    layout = Layout(
        jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), cursor.state)
    )
    reward = task.observation_size + task.action_space.entries
    for block in np.resize(rows, (-(-len(rows) // _STATES), _STATES, rows.shape[1])):
        states = jax.vmap(layout.unpacked)(jax.numpy.repeat(block, _FUTURES, 0))
        states = jax.tree.map(
            lambda x, like: np.reshape(x, like.shape).astype(like.dtype), states, cursor.state
        )
        path = crowd.recorded(cursor.replace(state=states), task.evaluation_steps, seed, 1).values
        returns = float(task.discount) ** np.arange(len(path)) @ path[:, reward]
        values.append(returns.reshape(_STATES, _FUTURES).mean(1))
    return np.concatenate(values)[: len(rows)].reshape(obs.shape[:-1])
