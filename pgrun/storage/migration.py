"""Files that an earlier release wrote, as this one would have written them.

A config and each file of arrays name their own format, since a resumed run holds files of two.
They are converted as they are read, and never rewritten.
"""

import copy
import functools
import importlib.resources
import re
from typing import TYPE_CHECKING

import yaml

from pgrun.storage.config import CUSTOM, Config, get, put

if TYPE_CHECKING:
    import numpy as np

FORMAT_VERSION = 3


def _merged(base: Config, changes: Config) -> Config:
    both = {k: _merged(base[k], v) for k, v in changes.items() if _are_groups(base.get(k), v)}
    return base | changes | both


def _are_groups(*values: object) -> bool:
    return all(isinstance(value, dict) for value in values)


@functools.cache
def _packaged(group: str, name: str) -> Config:
    """A file of conf/ over the files that it names. Hydra would take a hundred times as long."""
    path = importlib.resources.files("pgrun.conf").joinpath(f"{group}/{name}.yaml".lstrip("/"))
    if not (re.fullmatch(r"\w+", name) and path.is_file()):
        return {}
    own = yaml.load(path.read_bytes(), yaml.CSafeLoader)
    values: Config = {}
    for entry in own.pop("defaults", []):
        if group and entry != "_self_":
            parent, _, base = entry.partition("@")[0].rpartition("/")
            values = _merged(values, _packaged(parent.lstrip("/") or group, base))
    return _merged(values, own.get(group, own))


def general_values(config: Config) -> Config:
    """The defaults, with no preset, of every key that a run of this method and task has."""
    values = dict(_packaged("", "config"))
    for group in ("algo", "env"):
        name, target = get(config, f"{group}.name"), get(config, f"{group}._target_")
        # A user's method has the keys of the one that it subclasses.
        packaged = _packaged(
            group, str(target).split(".")[-2:][0] if name == CUSTOM and target else str(name)
        )
        if packaged.get("_target_") == target:
            values[group] = packaged
    return values


def _config_from_1(config: Config) -> None:
    config["algo"].pop("favour_close", None)
    if get(config, "algo.group_size") is not None:
        config["algo"].setdefault("normalize_rewards", False)
    if get(config, "env.id") == "FrozenLake-misc":
        put(config, "policy.task_inputs", False)
    if get(config, "env.name") == "gymnasium":
        put(config, "env.action_masks", False)
    if config.get("init"):
        put(config, "provenance.aids_from_init", True)


def _config_from_2(config: Config) -> None:
    # The saved weights were trained on the observations, masks and actions of format 2's adapter.
    if get(config, "env.name") == "gymnasium":
        put(config, "provenance.gymnasium.is_format_2", True)


def _filled(config: Config, defaults: Config) -> None:
    for key, value in defaults.items():
        if key not in config:
            config[key] = copy.deepcopy(value)
        elif _are_groups(config[key], value):
            _filled(config[key], value)


def current_config(config: Config) -> Config:
    """A key that the config lacks is newer than it, and takes its general value."""
    if not isinstance(config.get("provenance"), dict):
        config["provenance"] = {}
    version = config["provenance"].get("format", 1)
    if version == 1:
        _config_from_1(config)
    if version in (1, 2):
        _config_from_2(config)
    _filled(config, general_values(config))
    put(config, "provenance.format", FORMAT_VERSION)
    return config


def current_arrays(saved: dict[str, "np.ndarray"], version: int) -> dict[str, "np.ndarray"]:
    """A policy's or a checkpoint's arrays."""
    if version <= 1:
        saved = _convert_arrays_from_1(saved)
    return _convert_arrays_from_2(saved) if version <= 2 else saved


def _convert_arrays_from_2(saved: dict[str, "np.ndarray"]) -> dict[str, "np.ndarray"]:
    """Add `probe_state` to the arrays of a learner that used probes."""
    import numpy as np

    arrays, marker = dict(saved), "reward_scale.endings_differ"
    for prefix in (name.removesuffix(marker) for name in saved if name.endswith(marker)):
        source, target = f"{prefix}method_state.", f"{prefix}probe_state."
        for name, array in saved.items():
            if name.startswith(source):
                arrays[f"{target}average.{name.removeprefix(source)}"] = array
        arrays[f"{target}choice_scale"] = np.array(0, np.float32)
        # The critic of format 2 was a sinh over the whole range.
        arrays[f"{target}linear_above"] = np.array(20, np.float32)
    return arrays


def _convert_arrays_from_1(saved: dict[str, "np.ndarray"]) -> dict[str, "np.ndarray"]:
    import numpy as np

    arrays = {}
    for name, array in saved.items():
        name = re.sub(r"^learner\.memory(?=\.(running|statistics))", "learner.reward_scale", name)
        name = re.sub(r"^learner\.memory", "learner.method_state", name)
        name = re.sub(r"^(learner\.policy\.)?(?=aids|normalizer)", r"\g<0>scales.", name)
        name = name.replace("scales.aids.", "scales.training_env.")
        if name.endswith(("normalizer.variance", "statistics.variance")):
            name = name.removesuffix("variance") + "spread"
            array = np.where(array > 1e-12, np.sqrt(array), np.float32(1))
        elif name.startswith("tally."):
            array = np.pad(array, (0, 32 - len(array)))
        elif name == "learner.reward_scale.running":
            arrays["learner.reward_scale.constant"] = np.zeros((), np.float32)
        arrays[name] = array
    return arrays
