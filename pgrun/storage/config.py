"""A config as plain nested dictionaries, and the request to run one. Nothing here needs JAX."""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Config = dict[str, Any]
EXACT, CUSTOM = "exact", "custom"
ENV_SET = "provenance.env_set"
_REPORTING = (
    "name",
    "tags",
    "report",
    "wandb",
    "audit",
    "evaluations",
    "eval_episodes",
    "population",
    "log_rows",
    "checkpoint_seconds",
)


def leaves(config: Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def get(config: Config, dotted: str) -> Any:
    """The value of a dotted key, or None if it is absent."""
    value: Any = config
    for key in dotted.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def put(config: Config, dotted: str, value: object) -> None:
    *parents, last = dotted.split(".")
    for key in parents:
        config = config.setdefault(key, {})
    config[last] = value


def get_env_set(config: Config) -> dict[str, str]:
    """Return the environment variables that `hydra.job.env_set` gave the run."""
    variables = get(config, ENV_SET)
    return {str(k): str(v) for k, v in variables.items()} if isinstance(variables, dict) else {}


def experiment_keys(config: Config) -> Config:
    """The keys that decide what is learned, with an input file's content in place of its path.

    Those that pgrun derived follow from the others.
    """
    derived = get(config, "provenance.derived") or {}
    inputs = dict(leaves(get(config, "provenance.inputs") or {}))
    return dict(leaves(get_env_set(config), "env_set.")) | {
        key: inputs.get(key, value)
        for key, value in leaves(config)
        if key.split(".")[0] not in (*_REPORTING, "search", "provenance")
        and not key.endswith("_target_")
        and value not in (None, [])
        and get(derived, key) is None
    }


def environment_name(config: Config) -> str:
    """The id of a library's environment, the name of the user's class, or else the choice."""
    env = config["env"]
    return str(env.get("id") or str(env.get("path") or env.get("name")).rpartition(":")[2])


def method_name(config: Config) -> str:
    return str(get(config, "algo.path") or get(config, "algo.name")).rpartition(":")[2]


@dataclasses.dataclass(frozen=True)
class Job:
    config: Config
    typed: frozenset[str] = frozenset()
    """The keys that the user set."""
    origin: Path | None = None
    """The run folder that the config came from, if it is a saved one."""
    trust: bool = False
    saved: "Job | None" = None
    """The saved config as it was, before the typed keys."""
    with_preset: "Callable[[str], Job] | None" = None
    """The same request, with another folder of presets in place of the task's."""
    with_base: "Callable[[str], Job] | None" = None
    """For algo=custom, the same request with the keys and presets of the method that is named."""


def without_derived(config: Config) -> Config:
    """A copy in which the keys that pgrun derived are null again, unless they were edited."""
    config = copy.deepcopy(config)
    for key, value in leaves(get(config, "provenance.derived") or {}):
        if get(config, key) == value:
            put(config, key, None)
    put(config, "provenance.derived", {})
    put(config, "search.cutoffs", [])
    return config
