"""The files in each group of the config, and `pgrun list`. Neither waits for Hydra."""

import argparse
import importlib.resources
from collections.abc import Iterable
from pathlib import Path

from pgrun.cli.flags import strict, user_folders
from pgrun.cli.gallery import sources
from pgrun.storage.config import EXACT

PACKAGE = "pgrun.conf"
GROUPS = ("algo", "env", "policy", "hparams", "experiment")


def choices(group: str, config_dirs: Iterable[str] = ()) -> list[str]:
    roots = [str(importlib.resources.files(PACKAGE)), *config_dirs]
    return sorted({path.stem for root in roots for path in Path(root, group).glob("*.yaml")})


def list_choices(arguments: list[str]) -> None:
    parser = strict(argparse.ArgumentParser())
    parser.add_argument("--config-dir", "-cd")
    folders = user_folders(parser.parse_args(arguments).config_dir)
    for group in GROUPS:
        print(f"{group:<12}{' '.join(name for name in choices(group, folders) if name != EXACT)}")
    print("\nTuned presets, which hparams=default uses:")
    for env in choices("env", folders):
        if tuned := choices(f"preset/default/{env}", folders):
            print(f"  {env:<25}{' '.join(tuned)}")
    print("\nModels to start from, with `pgrun copy NAME`:")
    for name, source in sources().items():
        description = source.splitlines()[0].strip('"')
        print(f"  {name:<13}{description}")
