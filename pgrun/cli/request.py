"""A command line that takes Hydra's overrides and flags."""

import argparse
import dataclasses
import os
import re
from pathlib import Path
from typing import Any

from hydra._internal.hydra import Hydra
from hydra._internal.utils import get_args_parser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pgrun.cli.compose import Composer
from pgrun.cli.flags import strict, user_folders
from pgrun.cli.overrides import for_hydra, is_hydra_key, parse
from pgrun.core.errors import BadInput
from pgrun.storage.config import Config
from pgrun.storage.folder import CONFIG, RunFolder
from pgrun.storage.ownership import claim


def hydra_parser() -> argparse.ArgumentParser:
    # From Python 3.14 argparse checks that each help is text, and one of Hydra's is a lazy object.
    parser_class: Any = argparse.ArgumentParser
    check = getattr(parser_class, "_check_help", None)
    if check is None:
        return strict(get_args_parser())
    parser_class._check_help = lambda *_: None
    try:
        return strict(get_args_parser())
    finally:
        parser_class._check_help = check


def _config_dirs(flags: argparse.Namespace) -> tuple[str, ...]:
    """Hydra would let the packaged config.yaml hide a saved one, and run the defaults."""
    for given in filter(None, (flags.config_dir, flags.config_path)):
        run = Path(given).parent if Path(given).name in (".hydra", CONFIG) else Path(given)
        if (run / CONFIG).exists():
            raise BadInput(f"To run a saved config, use: pgrun reproduce {run}")
    if flags.config_path or flags.config_name or flags.experimental_rerun:
        raise BadInput(
            "To run a saved config, use: pgrun reproduce RUN. To add your own presets, put them in "
            "DIR/experiment/ and use: pgrun --config-dir DIR experiment=NAME"
        )
    return user_folders(flags.config_dir)


@dataclasses.dataclass
class Request:
    flags: argparse.Namespace
    overrides: list[str]
    composer: Composer

    @classmethod
    def of(cls, flags: argparse.Namespace, from_saved: bool = False) -> "Request":
        overrides, saved = list(flags.overrides), None
        if from_saved:
            if not overrides:
                raise BadInput("Name a run folder. See pgrun --help.")
            saved = RunFolder.open(overrides.pop(0), flags.trust)
        variables = tuple(x for x in overrides if x.lstrip("+").startswith("hydra.job.env_"))
        return cls(flags, overrides, Composer(_config_dirs(flags), saved, flags.trust, variables))

    @property
    def hydra(self) -> Hydra:
        return Hydra(task_name="pgrun", config_loader=self.composer.loader)

    @property
    def master(self) -> DictConfig:
        return self.composer.master(self.overrides)

    @property
    def is_sweep(self) -> bool:
        return self.flags.multirun or self.master.hydra.mode == RunMode.MULTIRUN

    @property
    def uses_own_launcher(self) -> bool:
        return self.setting("hydra.launcher._target_").endswith(".PgrunLauncher")

    def setting(self, key: str, config: Config | None = None) -> Any:
        """One of Hydra's own keys, which may refer to the job's."""
        master = self.master
        try:
            merged = OmegaConf.merge(config, {"hydra": master.hydra}) if config else master
            return OmegaConf.select(merged, key, throw_on_missing=True)
        except OmegaConfBaseException as error:
            raise BadInput(f"{key}: {str(error).splitlines()[0]}") from error

    def is_typed(self, key: str) -> bool:
        return any(parse(text).key_or_group == key for text in self.overrides)

    def new_folder(self, key: str, config: Config, suffix: str = "") -> Path:
        """A typed folder is used as it is, or refused; the default one finds a free name."""
        typed = self.is_typed(key)
        wanted = f"{self.setting(key, config)}{'' if typed else suffix}"
        return claim(Path(wanted).expanduser(), exactly=typed)

    def answered_by_hydra(self) -> bool:
        """Serve --cfg, --info, --hydra-help and completion, which run nothing."""
        flags, name = self.flags, self.composer.config_name
        if flags.shell_completion:
            command = r"^(\S+) (solve|gradients|(reproduce|eval) \S+) "
            os.environ["COMP_LINE"] = re.sub(command, r"\1 ", os.environ.get("COMP_LINE", ""))
            self.hydra.shell_completion(name, self.overrides)
        elif flags.hydra_help:
            self.hydra.hydra_help(name, hydra_parser(), flags)
        elif flags.cfg or flags.info:
            job, overrides = self.composer.job(self.overrides), for_hydra(self.overrides)
            if flags.cfg == "job" and job.with_base and not flags.package:
                # Only the user's class can say which method's keys it has.
                from pgrun.runs.plan import make_plan

                print(OmegaConf.to_yaml(make_plan(job).config), end="")
            elif flags.cfg:
                self.hydra.show_cfg(name, overrides, flags.cfg, flags.package, flags.resolve)
            else:
                self.hydra.show_info(flags.info, name, overrides)
        else:
            return False
        return True

    @property
    def task_overrides(self) -> list[str]:
        return [text for text in self.overrides if not is_hydra_key(text)]
