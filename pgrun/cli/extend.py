"""`pgrun extend`: a saved config with a larger budget, which starts where its run ended."""

import dataclasses
from pathlib import Path

from pgrun.cli import sweep
from pgrun.cli.commands import execute
from pgrun.cli.overrides import is_hydra_key, parse, quoted
from pgrun.cli.request import Request, hydra_parser
from pgrun.cli.sweep_task import checked_plans, finish_all
from pgrun.core.errors import BadInput
from pgrun.storage.folder import SWEEP, RunFolder, find_runs


def _extending(request: Request, run: RunFolder) -> Request:
    from pgrun.runs.extension import check_extendable

    check_extendable(run)
    composer = dataclasses.replace(request.composer, saved=run)
    return Request(request.flags, [*request.overrides, f"extends={quoted(run.path)}"], composer)


def extend(arguments: list[str]) -> None:
    flags = hydra_parser().parse_intermixed_args(arguments)
    place = Path(flags.overrides[0] if flags.overrides else "").expanduser()
    runs = find_runs(place, flags.trust) if (place / SWEEP).exists() else []
    flags.overrides[:1] = [str(runs[0].path)] if runs else flags.overrides[:1]
    request = Request.of(flags, from_saved=True)
    keys = [parse(text).key_or_group for text in request.overrides if not is_hydra_key(text)]
    if not {"total_steps", "total_iterations"} & set(keys):
        raise BadInput("extend needs the new total, as in: pgrun extend RUN total_steps=2e6")
    for key in keys:
        if key.split(".")[0] in ("policy", "init", "extends"):
            raise BadInput(f"{key} would have no effect: an extension keeps its run's policy.")
    if not runs:
        assert request.composer.saved is not None
        execute(_extending(request, request.composer.saved))
        return
    if request.is_sweep:
        raise BadInput(f"{place} is a sweep already. Extend it without -m.")
    requests = [_extending(request, run) for run in runs]
    plans = [plan for one in requests for plan in checked_plans(one.composer, [one.overrides])]
    key = "hydra.run.dir" if request.is_typed("hydra.run.dir") else "hydra.sweep.dir"
    directory = sweep.claim_directory(request, plans, key=key)
    finish_all(directory, sweep.save_plans(directory, plans))
    sweep.report_sweep(directory)
