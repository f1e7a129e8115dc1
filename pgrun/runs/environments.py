"""The `env` group of a config, as a task."""

import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pgrun.core.errors import BadInput
from pgrun.core.node import field_types
from pgrun.envs.check import check_environment, explained
from pgrun.runs.build import build, parameters, target_class
from pgrun.runs.drafts import check_draft
from pgrun.runs.env_set import apply_env_set
from pgrun.runs.library_tasks import build_library_task
from pgrun.runs.silent_faults import check_silent_faults
from pgrun.runs.user_code import own_class
from pgrun.storage.arguments import TABLE_REFERENCE, list_path_arguments, locate_path_arguments
from pgrun.storage.config import Config, Job
from pgrun.storage.inputs import input_keys, locate
from pgrun.storage.tables import read_table
from pgrun.storage.trust import check_trust, remember
from pgrun.tasks.task import Task
from pgrun.xla.devices import call
from pgrun.xla.settings import pin_options


def _is_new(job: Job, key: str) -> bool:
    """Return whether `key` was given now, and so must pass checks that a saved run need not."""
    return job.origin is None or key in job.typed


def _read_array_parameters(job: Job, cls: type[Task], section: Config) -> Config:
    """Return the numbers of each parameter in `section` that names a table and is not text."""
    values: Config = {}
    located_keys = {argument.name for argument in list_path_arguments(job)}
    for name, value in section.items():
        key, table = f"env.{name}", TABLE_REFERENCE.fullmatch(str(value))
        if not table or field_types(cls).get(name, str) in (str, str | None):
            continue
        if key not in located_keys:
            raise BadInput(f"The file {key}={table[1]} does not exist.")
        columns = [table[2][1:] if table[2] else name]
        try:
            array = read_table(Path(table[1]), columns, _is_new(job, key)).columns(columns)[:, 0]
        except BadInput as error:
            advice = f" To read another column, type {key}=FILE:COLUMN."
            raise BadInput(f"{error}{advice * ('no column' in str(error))}") from error
        values[name] = (
            array if field_types(cls)[name] in (jax.Array, np.ndarray) else array.tolist()
        )
    return values


def build_task(job: Job) -> Task:
    check_trust(job)
    with apply_env_set(job), pin_options():
        task = _build_trusted_task(job)
    remember(job)
    return task


def _build_trusted_task(job: Job) -> Task:
    section = parameters(locate_path_arguments(job, "env"))
    custom = "_target_" not in job.config["env"]
    cls = (
        own_class(job, "env.path", Task, "pgrun.Task") if custom else target_class(job, "env", Task)
    )
    ready: dict[str, Any] = {
        key: read_table(
            locate(job, key), cls.table_columns.get(key.removeprefix("env."), []), _is_new(job, key)
        )
        for key in input_keys(job)
        if key.startswith("env.") and key.endswith(".file")
    }
    if not custom:
        return build_library_task(job, cls, section, ready)
    del section["path"]
    section |= _read_array_parameters(job, cls, section)
    with explained(f"Preparing {cls.__name__}"):
        task = build(cls, section, "env.", ready).prepared()
    is_new_model = _is_new(job, "env.path")
    has_new_keys = is_new_model or any(key.startswith("env.") for key in job.typed)
    extra_check = functools.partial(check_silent_faults, task, is_new_model)
    rewards = check_environment(task, call, extra_check if has_new_keys else None)
    if is_new_model:
        check_draft(task, rewards)
    return task
