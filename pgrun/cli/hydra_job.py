"""Hydra's keys for a job's surroundings, where pgrun runs the jobs and Hydra does not."""

import contextlib
from collections.abc import Iterator

from hydra._internal.callbacks import Callbacks
from hydra.core.utils import env_override

from pgrun.cli.overrides import parse
from pgrun.cli.request import Request
from pgrun.core.errors import BadInput
from pgrun.runs.env_set import apply_env_set

_CANNOT_ACT = {
    "hydra.job.chdir": "pgrun's jobs share one process, and name their files in full",
    "hydra.callbacks": "only Hydra's own launchers call them",
    "hydra.output_subdir": "a run's whole config is its config.yaml",
}


def _refuse_ignored_keys(request: Request) -> None:
    if not request.is_sweep:
        for key in (parse(text).key_or_group for text in request.overrides):
            if key.replace("/", ".").startswith(("hydra.launcher", "hydra.sweeper")):
                raise BadInput(f"{key} would have no effect: it needs -m, even for one job.")
    for key, reason in _CANNOT_ACT.items():
        if request.setting(key):
            raise BadInput(f"{key} would have no effect: {reason}.")


@contextlib.contextmanager
def _notify_multirun_callbacks(request: Request) -> Iterator[None]:
    callbacks = Callbacks(request.master)
    callbacks.on_multirun_start(request.master, config_name=request.composer.config_name)
    try:
        yield
    finally:
        callbacks.on_multirun_end(request.master, config_name=request.composer.config_name)


@contextlib.contextmanager
def hydra_job_context(request: Request) -> Iterator[None]:
    """Do for `request` what Hydra does around its jobs, and refuse keys that would be ignored."""
    with contextlib.ExitStack() as stack:
        if saved := request.composer.saved:
            stack.enter_context(apply_env_set(saved.job()))
        if request.is_sweep and not request.uses_own_launcher:
            stack.enter_context(_notify_multirun_callbacks(request))
        else:
            _refuse_ignored_keys(request)
            names = request.setting("hydra.job.env_set")
            variables = {n: str(request.setting(f"hydra.job.env_set.{n}")) for n in names}
            stack.enter_context(env_override(variables))
        yield
