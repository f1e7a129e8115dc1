"""Builds the tasks that `env._target_` names: built-in models, gymnax and Gymnasium."""

import json
from typing import Any

import msgspec

from pgrun.core.errors import BadInput
from pgrun.core.node import field_types
from pgrun.runs.build import build, settable
from pgrun.runs.user_code import is_own, own_object
from pgrun.storage.config import Config, Job, get, put
from pgrun.storage.inputs import input_run
from pgrun.storage.migration import general_values
from pgrun.tasks.task import Task

_RECORD_KEY = "provenance.gymnasium"
_POLICY_FIELDS = ("observation_offsets", "action_scales")
"""The recorded fields of the adapter that a policy's weights depend on."""
_RECORDED_FIELDS = ("is_format_2", "generator_paths", "is_reproducible", "cycle", *_POLICY_FIELDS)


def _pop_adapter_options(cls: type[Task], section: Config) -> Config:
    """Remove from `section`, and return, the keys that an adapter passes on to its library."""
    own = {field.name for field in settable(cls)} - {"options", "module"}
    return {key: section.pop(key) for key in list(section) if key not in own}


def _read_record(cls: type[Task], config: Config) -> Config:
    """Return the values of the fields of `cls` that `config` records."""
    record, hints = get(config, _RECORD_KEY) or {}, field_types(cls)
    try:
        return {k: msgspec.convert(record[k], hints[k]) for k in _RECORDED_FIELDS if k in record}
    except msgspec.ValidationError as error:
        raise BadInput(f"{_RECORD_KEY} is damaged: {error}.") from error


def _has_new_environment(job: Job) -> bool:
    """Return whether no saved record describes the Gymnasium environment of `job`."""
    is_changed = job.origin is None or any(key.startswith("env.") for key in job.typed)
    return is_changed and not get(job.config, f"{_RECORD_KEY}.is_format_2")


def _merge_explicit_arguments(options: Config) -> Config:
    """Return `options` with the entries of its group `kwargs` in the place of that group."""
    explicit = options.get("kwargs", {})
    if not isinstance(explicit, dict):
        raise BadInput(
            f"env.kwargs={explicit} must be a group of the constructor's arguments, as in "
            "env.kwargs.gamma=0.5."
        )
    if repeated := sorted((set(options) - {"kwargs"}) & set(explicit)):
        raise BadInput(f"Give one of env.{repeated[0]} and env.kwargs.{repeated[0]}.")
    return {key: value for key, value in options.items() if key != "kwargs"} | explicit


def _refuse_ambiguous_keys(job: Job, task: Any) -> None:
    """Raise `BadInput` if a key of pgrun's is set, and may be meant for the constructor."""
    values, defaults = job.config["env"], general_values(job.config).get("env", {})
    saved = job.saved.config["env"] if job.saved else defaults
    names = [
        name
        for name in ("gamma", "max_episode_steps", "action_masks")
        if f"env.{name}" in job.typed or values[name] != saved.get(name, values[name])
    ]
    for name in task.list_unset_arguments(names)[:1]:
        raise BadInput(
            f"env.{name} is ambiguous: it is one of pgrun's keys, and {task.id} has an argument "
            f"{name} too. Set the argument with env.kwargs.{name}=VALUE. Once that is set, "
            f"env.{name} sets pgrun's key."
        )


def _build_gymnasium_task(job: Job, cls: type[Task], section: Config, ready: Config) -> Task:
    from pgrun.envs.gymnasium_trial import run_trial

    if section.pop("path") is not None:
        if section["id"] is not None:
            raise BadInput(
                "Give one of env.id and env.path. For a constructor's argument of either name, "
                "use env.kwargs.id or env.kwargs.path."
            )
        what = "FILE.py:Name, naming a gymnasium.Env or a function that returns one"
        module, section["id"] = own_object(
            job, "env.path", lambda x: callable(x) and is_own(x), what
        )
        ready["env.module"] = module.__name__
    record, options = _read_record(cls, job.config), _pop_adapter_options(cls, section)
    if not record.get("is_format_2"):
        options = _merge_explicit_arguments(options)
    ready["env.options"] = json.dumps(options, sort_keys=True)
    task: Any = build(cls, section, "env.", ready).replace(**record).prepared()
    if not _has_new_environment(job):
        return task
    _refuse_ambiguous_keys(job, task)
    if task.has_user_code_on_host:
        task = run_trial(task)
    return task


def build_library_task(job: Job, cls: type[Task], section: Config, ready: Config) -> Task:
    """Return `cls` built from the `env` keys in `section` and the loaded objects in `ready`."""
    if cls.on_host:
        return _build_gymnasium_task(job, cls, section, ready)
    if "options" in field_types(cls):
        ready["env.options"] = _pop_adapter_options(cls, section)
    return build(cls, section, "env.", ready).prepared()


def calibrate_gymnasium_task(job: Job, config: Config, task: Any) -> Task:
    """Return `task` with the offsets and scales for a new policy, and record them in `config`.

    A run that continues from another's weights keeps that run's offsets and scales.
    """
    from pgrun.envs.gymnasium_action_scale import find_action_scales
    from pgrun.envs.gymnasium_trial import explain_errors, find_observation_offsets

    if not _has_new_environment(job):
        return task
    if config["init"] is not None:
        source = _read_record(type(task), input_run(job, "init").config())
        task = task.replace(**{name: source.get(name, ()) for name in _POLICY_FIELDS})
    elif config["extends"] is None and task.has_user_code_on_host:
        with explain_errors(task):
            task = task.replace(observation_offsets=find_observation_offsets(task))
            is_gaussian = config["policy"]["head"] == "gaussian"
            task = task.replace(action_scales=find_action_scales(task) if is_gaussian else ())
    put(
        config, _RECORD_KEY, json.loads(json.dumps({k: getattr(task, k) for k in _RECORDED_FIELDS}))
    )
    return task
