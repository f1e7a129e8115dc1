"""Observations and actions as CSV: what `eval` exports and `bc` reads."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from jax import Array

from pgrun.algorithms.bc import Demonstrations
from pgrun.envs.images import expanded
from pgrun.envs.spaces import Feasible
from pgrun.learning.rollout import Batch
from pgrun.storage.files import csv_bytes
from pgrun.storage.tables import read_table
from pgrun.tasks.task import Columns, Task
from pgrun.xla.devices import call


def _bounds_and_features(task: Task, obs: Array) -> tuple[Feasible, Array]:
    return task.feasible(obs), task.for_each(task.features, obs) if task.gives("features") else obs


def read_demonstrations(path: Path, task: Task, is_new_run: bool = True) -> Demonstrations:
    obs_names, action_names = list(task.observation_names), list(task.action_names)
    table, space = read_table(path, obs_names + action_names, is_new_run), task.action_space
    obs, action = np.split(table.columns(obs_names + action_names), [len(obs_names)], axis=1)
    obs = np.asarray(task.remove_offsets(obs), float)
    (bounds, mask), features = call(_bounds_and_features, task, obs)
    table.refuse(~np.isfinite(features).all(1), "the environment cannot be in this state.")

    low, high = np.zeros((2, *action.shape))
    count, whole = space.amounts, np.arange(space.entries) >= space.amounts
    if space.box and bounds:
        low[:, :count], high[:, :count] = bounds
        whole |= space.box.integer
    if space.choices:
        low[:, count:] = space.choices.start
        high[:, count:] = low[:, count:] + space.choices.sizes - 1
    # Room for a number that was printed with six digits.
    slack = 1e-5 * (np.abs(action).mean(0) + np.abs(action))
    impossible = (action < low - slack) | (action > high + slack) | whole & (action % 1 != 0)
    row, column = np.unravel_index(impossible.argmax(), impossible.shape)
    table.refuse(
        impossible.any(1),
        f"{action_names[column]}={action[row, column]:g} is impossible; there it must be a "
        f"{'whole ' * int(whole[column])}number from {low[row, column]:g} to "
        f"{high[row, column]:g}.",
    )
    if mask is not None:
        options = (action - low)[:, count:].astype(int).T
        allowed = [
            x[np.arange(len(x)), i] for x, i in zip(space.by_choice(mask), options, strict=True)
        ]
        table.refuse(~np.all(allowed, 0), "the mask forbids this action in this state.")
    action = action if space.box else action.astype(int).reshape(-1, *space.shape)
    return Demonstrations(obs=obs, action=action)  # type: ignore[arg-type]


def trajectories_csv(task: Task, played: list[tuple[Batch, np.ndarray]], episodes: int) -> bytes:
    """`played` holds blocks of episodes with their actions; the first `episodes` are written."""
    names = ["episode", "step", *task.observation_names, *task.action_names, "reward"]
    text = io.BytesIO()
    text.write(csv_bytes([names]))
    each_episode = [(batch, action, i) for batch, action in played for i in range(action.shape[1])]
    for number, (batch, action, i) in enumerate(each_episode[:episodes]):
        obs = task.restore_offsets(expanded(task.observation_images, batch.obs[:, i]))
        columns: list[Any] = [batch.clock[:, i], obs, action[:, i], batch.reward[:, i]]
        rows = np.column_stack([np.full(len(action), number), *columns])
        np.savetxt(
            text, rows[batch.valid[:, i]], "%.9g" if obs.dtype == np.float32 else "%.17g", ","
        )
    return text.getvalue()


def columns_csv(columns: Columns) -> bytes:
    text = io.BytesIO()
    text.write(csv_bytes([columns]))
    np.savetxt(text, np.column_stack(list(columns.values())), "%.9g", ",")
    return text.getvalue()
