"""The whole training state on disk. The newest two are kept."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from pgrun.core.errors import BadInput
from pgrun.envs.model import Model
from pgrun.learning.loop import State
from pgrun.storage import arrays
from pgrun.storage.folder import CHECKPOINTS, Notes, RunFolder

_HOST, _ROWS = "host.", "metrics_rows"


def _load(path: Path) -> tuple[arrays.Arrays, Notes]:
    saved, notes = arrays.load(path)
    return saved, notes | ({"rows": saved[_ROWS].tobytes()} if _ROWS in saved else {})


def last_notes(folder: RunFolder) -> Notes:
    """Those of the checkpoint that a run ended with, or none if that is lost."""
    for path in folder.numbered(CHECKPOINTS)[-1:]:
        with contextlib.suppress(BadInput):
            notes = _load(path)[1]
            if notes["iterations"] == folder.summary().get("iterations"):
                return notes
    return {}


def save_checkpoint(folder: RunFolder, state: State, env: Model, notes: Notes, rows: bytes) -> None:
    """`rows` of the metrics come back among the notes."""
    host = {_HOST + name: array for name, array in env.host_state().items()}
    folder.file(CHECKPOINTS).mkdir(exist_ok=True)
    path = folder.file(f"{CHECKPOINTS}/{int(state.learner.iteration):010d}.safetensors")
    arrays.save(path, arrays.named(state) | host | {_ROWS: np.frombuffer(rows, np.uint8)}, notes)
    for old in folder.numbered(CHECKPOINTS)[:-2]:
        old.unlink()


def restore_checkpoint(
    folder: RunFolder, template: State, env: Model, warn: Callable[[str], None]
) -> tuple[State, Notes]:
    """The newest sound checkpoint with its notes, or else `template` and none."""
    for path in reversed(folder.numbered(CHECKPOINTS)):
        try:
            loaded = _load(path)
        except BadInput as error:
            warn(f"{error} Falling back to the checkpoint before it, or else to the start.")
            path.replace(path.with_suffix(".damaged"))
            continue
        return _restored(path, *loaded, template, env, warn)
    return template, {}


def last_state(
    folder: RunFolder, template: State, env: Model | None, warn: Callable[[str], None]
) -> tuple[State, Notes]:
    """That with which another run ended. With no `env`, nothing on the host is replayed."""
    if not last_notes(folder):
        raise BadInput(
            f"The last checkpoint of {folder.path} is missing or damaged. `pgrun reproduce` makes "
            "the run again."
        )
    path = folder.numbered(CHECKPOINTS)[-1]
    return _restored(path, *_load(path), template, env, warn)


def _restored(
    path: Path,
    saved: arrays.Arrays,
    notes: Notes,
    template: State,
    env: Model | None,
    warn: Callable[[str], None],
) -> tuple[State, Notes]:
    state = arrays.filled(template, saved, path)
    host = {k.removeprefix(_HOST): v for k, v in saved.items() if k.startswith(_HOST)}
    if env and not env.restore_host_state(host):
        warn("The environment did not repeat its episodes, so the bits will differ.")
    return state, notes
