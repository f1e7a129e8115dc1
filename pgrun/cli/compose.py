"""From command-line overrides to a job, through Hydra. Nothing here imports JAX.

Hydra takes a tenth of a second for each config, so it composes only the choice of groups, once.
Values are then set on a copy.
"""

import contextlib
import copy
import dataclasses
import functools
import itertools
import re
from typing import cast

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Override
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from pgrun.cli.choices import GROUPS, PACKAGE, choices
from pgrun.cli.overrides import is_hydra_key, parse, single_value
from pgrun.core.errors import BadInput, needs_extra, suggestion
from pgrun.storage.config import (
    CUSTOM,
    ENV_SET,
    Config,
    Job,
    get,
    get_env_set,
    leaves,
    put,
    without_derived,
)
from pgrun.storage.data_files import is_credential
from pgrun.storage.folder import RunFolder

_saved_configs = itertools.count()
_SYNONYMS = {
    "learning_rate": "lr",
    "lambda": "gae_lambda",
    "discount": "gamma",
    "steps": "total_steps",
}


class UnknownKey(BadInput):
    key: str


def _unknown_key(key: str, config: Config) -> UnknownKey:
    known = [name for name, _ in leaves(config) if not name.endswith(("_target_", ".name"))]
    group, _, last = key.rpartition(".")
    siblings = [name for name in known if name.rpartition(".")[0] == group] or known
    last = _SYNONYMS.get(last.lower(), last.lower())
    meant = [name for name in siblings + sorted(known, key=len) if name.rpartition(".")[2] == last]
    valid = siblings if group else [*siblings, *GROUPS]
    owner = get(config, f"{group}.name")
    scope = f" for {group}={owner}" if owner and group in GROUPS else ""
    hint = f"Did you mean {meant[0]}?" if meant else suggestion(key, valid)
    error = UnknownKey(f"Unknown key {key}{scope}. {hint}")
    error.key = key
    return error


@dataclasses.dataclass
class Composer:
    config_dirs: tuple[str, ...] = ()
    saved: RunFolder | None = None
    """A run whose config stands in for the packaged ones."""
    trust: bool = False
    variable_overrides: tuple[str, ...] = ()
    """Overrides of `hydra.job.env_set` and `env_copy`, which a sweep's jobs do not list."""

    def __post_init__(self) -> None:
        self._masters: dict[tuple[str, ...], DictConfig] = {}
        self._bases: dict[int, Config] = {}
        if self.saved:
            config = without_derived(self.saved.config())
            ConfigStore.instance().store(
                self.config_name, {"defaults": ["_self_", "runner"]} | config
            )

    @functools.cached_property
    def config_name(self) -> str:
        """Hydra has one store for the whole process."""
        return f"saved_{next(_saved_configs)}" if self.saved else "config"

    @functools.cached_property
    def loader(self) -> ConfigLoaderImpl:
        version.setbase("1.3")
        setup_globals()
        search_path = create_config_search_path(f"pkg://{PACKAGE}")
        for directory in self.config_dirs:
            path = f"file://{directory}"
            search_path.prepend("command-line", path, SearchPathQuery(provider="schema"))
        return ConfigLoaderImpl(search_path)

    def options(self, group: str) -> list[str]:
        if group in GROUPS:
            return choices(group, self.config_dirs)
        return list(self.loader.get_group_options(group))

    def master(self, overrides: list[str], preset: str | None = None) -> DictConfig:
        """Hydra's composition of the groups and of its own keys. A swept group is left out."""
        kept = {}
        for text in (*self.variable_overrides, *overrides):
            key = parse(text).key_or_group
            if is_hydra_key(text):
                kept[key] = text
            elif key in GROUPS and not parse(text).is_sweep_override():
                kept[key] = text.lstrip("+")
        choice = (*kept.values(), *([f"preset={preset}"] if preset else []))
        if choice not in self._masters:
            self._masters[choice] = self._compose(list(choice))
        return self._masters[choice]

    def _check_choice(self, override: Override) -> None:
        group = override.key_or_group
        if group in GROUPS and self.saved:
            raise BadInput(f"A saved run keeps its {group}; only keys such as algo.lr can change.")
        choice = str(single_value(override))
        is_group = group in (*GROUPS, "hydra/launcher", "hydra/sweeper")
        if is_group and choice not in self.options(group):
            raise BadInput(f"Unknown {group}={choice}. {suggestion(choice, self.options(group))}")

    def _compose(self, overrides: list[str]) -> DictConfig:
        for override in map(parse, overrides):
            self._check_choice(override)
        try:
            return self.loader.load_configuration(
                self.config_name, overrides, RunMode.RUN, from_shell=False
            )
        except (HydraException, OmegaConfBaseException) as error:
            cause = str(error).split("\n\n")[0]
            if typo := re.match(r"Could not override '(hydra\..*)'", cause):
                cause = f"Unknown key {typo[1]}. `pgrun --cfg hydra` shows Hydra's keys."
            if extra := re.search(r"Could not (?:find|load) '.*/(submitit|ray)", cause):
                cause = f"This {needs_extra(extra[1].replace('submitit', 'slurm'))}"
            raise BadInput(cause) from error

    def job(self, overrides: list[str], preset: str | None = None, base: str | None = None) -> Job:
        """`base` is the method whose keys and presets a user's own takes."""
        master = self.master([*overrides, f"algo={base}"] if base else overrides, preset)
        if id(master) not in self._bases:
            self._bases[id(master)] = _without_hydra(master)
        config, typed = copy.deepcopy(self._bases[id(master)]), set()
        method = config["algo"]["name"]
        if base:
            config["algo"] |= {"name": CUSTOM, "path": self.job(overrides).config["algo"]["path"]}
        for override in (parse(text) for text in overrides if not is_hydra_key(text)):
            key, value = override.key_or_group, single_value(override)
            if override.is_delete():
                raise BadInput(f"{override.input_line}: keys cannot be deleted. Set one to null.")
            if key in ("name", "tags"):
                value = _as_text(value, str(override.input_line).partition("=")[2])
            if key == "policy":
                typed.add("policy.name")
            elif key not in GROUPS:
                is_group = isinstance(get(config, key), dict)
                for name, leaf in leaves({key: value}) if is_group else [(key, value)]:
                    _set(config, name, leaf)
                    typed.add(name)
        if variables := get_env_set(config) | _resolve_env_set(master, config):
            put(config, ENV_SET, variables)
        origin, saved = (self.saved.path, self.saved.job()) if self.saved else (None, None)
        job = Job(_resolved(config), frozenset(typed), origin, self.trust, saved)
        if self.saved or preset:
            return job
        if method == CUSTOM:
            return dataclasses.replace(job, with_base=lambda name: self.job(overrides, None, name))
        again = lambda name: self.job(overrides, f"{config['hparams']}/{name}/{method}", base)
        return dataclasses.replace(job, with_preset=again)


def _resolve_env_set(master: DictConfig, config: Config) -> dict[str, str]:
    """Return the variables of `hydra.job.env_set` that a run with this `config` records."""
    variables = {}
    for name in master.hydra.job.env_set:
        # A value such as ${hydra.job.num} is known only to the launcher, which sets it.
        with contextlib.suppress(OmegaConfBaseException):
            merged = OmegaConf.merge(config, {"hydra": {"job": master.hydra.job}})
            variables[name] = str(merged.hydra.job.env_set[name])
    return {name: value for name, value in variables.items() if not is_credential(name)}


def _as_text(value: object, typed: str) -> object:
    """A label such as 007 or 1.10 is not a number."""
    if not isinstance(value, list):
        return typed.strip() if isinstance(value, int | float) else value
    parts = typed.strip(" []").split(",")
    return list(map(_as_text, value, parts)) if len(parts) == len(value) else value


def _without_hydra(config: DictConfig) -> Config:
    return {
        str(key): OmegaConf.to_container(node) if OmegaConf.is_config(node) else node
        for key, node in config.items_ex(resolve=False)
        if key != "hydra"
    }


def _set(config: Config, key: str, value: object) -> None:
    # A library's or a user's environment has parameters that no config lists; it checks them.
    open_env = {"id", "path"} & set(config["env"]) and key.startswith("env.")
    open_algo = config["algo"]["name"] == CUSTOM and key.startswith("algo.")
    known = dict(leaves(config))
    under_a_value = any(key.startswith(f"{name}.") for name in known)
    if under_a_value or not (key in known or open_env or open_algo) or key.startswith("provenance"):
        if isinstance(get(config, key), dict):
            raise BadInput(f"{key} is a group of keys: {', '.join(get(config, key))}.")
        raise _unknown_key(key, config)
    if key in ("algo.name", "env.name"):
        is_gymnasium_key = key == "env.name" and get(config, key) == "gymnasium"
        hint = " For a constructor's argument, use env.kwargs.name." * is_gymnasium_key
        raise BadInput(f"{key} cannot be set. Did you mean {key.split('.')[0]}={value}?{hint}")
    put(config, key, value)


def _resolved(config: Config) -> Config:
    if not any(value == "???" or "${" in f"{key}={value}" for key, value in leaves(config)):
        return config
    try:
        node = OmegaConf.create(config)
        resolved = cast(Config, OmegaConf.to_container(node, resolve=True, throw_on_missing=True))
    except MissingMandatoryValue as error:
        group = str(error.full_key).partition(".")[0]
        raise BadInput(
            f"{group}={get(config, f'{group}.name')} needs {error.full_key}=…"
        ) from error
    except OmegaConfBaseException as error:
        raise BadInput(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    for key, value in leaves(resolved):
        if "${" in f"{key}={value}":
            raise BadInput(f"{key}={value}: a saved config cannot hold ${{. Use another name.")
    return resolved
