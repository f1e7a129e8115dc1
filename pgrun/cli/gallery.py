"""The gallery of models: listed without being imported, and copied out by `pgrun copy`."""

import argparse
import importlib.resources
import re
import shlex
from pathlib import Path

from pgrun.cli.flags import strict
from pgrun.core.errors import BadInput, suggestion


def sources() -> dict[str, str]:
    paths = Path(str(importlib.resources.files("pgrun.gallery"))).glob("[a-z]*.py")
    return {path.stem: path.read_text("utf-8") for path in sorted(paths)}


def copy(arguments: list[str]) -> None:
    parser = strict(argparse.ArgumentParser())
    parser.add_argument("model")
    parser.add_argument("file", type=Path, nargs="?")
    flags, models = parser.parse_args(arguments), sources()
    if flags.model not in models:
        raise BadInput(f"The gallery has no {flags.model}. {suggestion(flags.model, models)}")
    name = f"{flags.model}.py"
    path = flags.file / name if flags.file and flags.file.is_dir() else flags.file or Path(name)
    if path.exists():
        raise BadInput(f"{path} exists, and pgrun never overwrites.")
    path.write_text(models[flags.model], "utf-8")
    [model] = re.findall(r"^class (\w+)\(pgrun.Task\)", models[flags.model], re.M)
    print(f"Wrote {path}. To solve it: pgrun env=custom {shlex.quote(f'env.path={path}:{model}')}")
