"""The rows of metrics.csv and the summary, sent to Weights & Biases."""

import contextlib
import math
import os
import secrets
from collections.abc import Iterator
from typing import Any

from pgrun.storage.config import Config, environment_name
from pgrun.storage.files import check_readable, write_atomically
from pgrun.storage.folder import RunFolder
from pgrun.storage.metrics_log import Row

_RUN_ID = ".wandb_id"


def get_run_id(directory: RunFolder) -> str:
    """Return the W&B id that the run `directory` records, creating it on first use."""
    path = directory.file(_RUN_ID)
    if not path.exists():
        write_atomically(path, secrets.token_hex(8).encode())
    return check_readable(path).read_text().strip()


@contextlib.contextmanager
def opened(folder: RunFolder, config: Config) -> Iterator[Any]:
    """A W&B run, which a resumed folder joins again. It gets no code, output or system details."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    entity, _, project = config["wandb"].rpartition("/")
    with wandb.init(
        entity=entity or None,
        project=project,
        id=get_run_id(folder),
        resume="allow",
        reinit="create_new",
        name=config["name"],
        tags=config["tags"],
        group=environment_name(config),
        config={key: value for key, value in config.items() if key != "provenance"},
        dir=folder.path,
        settings=wandb.Settings(
            console="off",
            quiet=True,
            disable_git=True,
            save_code=False,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        ),
    ) as run:
        yield run


def send(run: Any, rows: list[Row]) -> None:
    for row in rows:
        known = {name: value for name, value in row.items() if not math.isnan(value)}
        run.log(known, step=int(row["env_steps"] or row["iteration"]))
