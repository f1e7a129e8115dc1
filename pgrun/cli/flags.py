"""The flags that every command shares."""

import argparse
import os
import re
from pathlib import Path
from typing import NoReturn

from pgrun.core.errors import BadInput


def strict(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    """Add --trust, and make a wrong flag bad input like any other."""

    def refuse(message: str) -> NoReturn:
        key = re.match(r"unrecognized arguments: --([\w.]+)[= ]?(\S*)", message)
        hint = f"A key takes no dashes, as in {key[1]}={key[2] or '…'}. " if key else ""
        raise BadInput(f"{message}. {hint}See pgrun --help.")

    parser.error = refuse  # type: ignore[method-assign]
    parser.add_argument("--trust", action="store_true")
    return parser


def user_folders(config_dir: str | None) -> tuple[str, ...]:
    if config_dir and not Path(config_dir).is_dir():
        raise BadInput(f"--config-dir {config_dir} is not a folder.")
    return (str(Path(config_dir).resolve()),) if config_dir else ()


def check_output(flag: str, path: Path, kinds: tuple[str, ...] = (".csv", "")) -> None:
    if path.suffix.lower() not in kinds:
        named = [kind for kind in kinds if kind]
        raise BadInput(
            f"{flag} writes {' or '.join(kind[1:].upper() for kind in named)}, not "
            f"{path.suffix or 'a name with no ending'}. End the name with {' or '.join(named)}."
        )
    if os.path.lexists(path):
        raise BadInput(f"{path} exists, and pgrun never overwrites.")
    if not path.parent.is_dir():
        raise BadInput(f"Cannot write {path}: there is no folder {path.parent}.")
