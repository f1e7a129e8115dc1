"""pgrun from Python."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from pgrun.cli import commands, single
from pgrun.cli.hydra_job import hydra_job_context
from pgrun.cli.request import Request, hydra_parser
from pgrun.cli.sweep import SomeRunsFailed
from pgrun.core.errors import BadInput
from pgrun.reports.notebook import Run, Runs
from pgrun.storage.catalogue import selected
from pgrun.storage.folder import RunFolder, find_runs

Overrides = str | Mapping[str, object]


def _value(value: object) -> str:
    if isinstance(value, str | Path):
        return QuotedString(str(value), Quote.double).with_quotes()
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_value(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list | tuple | range):
        return f"[{','.join(map(_value, value))}]"
    try:
        return _value(value.tolist()) if hasattr(value, "tolist") else json.dumps(value)
    except TypeError as error:
        raise BadInput(
            f"A key cannot hold {value!r:.60}. A run keeps a copy of your code, so name its file, "
            "as in 'env.path': 'my_env.py:MyEnv'."
        ) from error


def _as_typed(overrides: tuple[Overrides, ...], sweeping: bool = False) -> Iterator[str]:
    for given in overrides:
        if isinstance(given, str):
            yield given
            continue
        for key, value in given.items():
            text = _value(value)
            if sweeping and text.startswith("[") and key != "tags":
                if text == "[]":
                    raise BadInput(f"{key} has no values to sweep over.")
                text = text[1:-1]
            yield f"{key}={text}"


def _request(overrides: Iterator[str], trust: bool, *flags: str) -> Request:
    arguments = [*overrides, *flags, *["--trust"] * trust]
    return Request.of(hydra_parser().parse_intermixed_args(arguments))


def train(*overrides: Overrides, trust: bool = False) -> Run:
    """Train as the command would with these arguments, or dictionaries of keys, to the same bits.

    Raises `BadInput` before anything is written, and `RunFailed` if the run diverges.
    """
    request = _request(_as_typed(overrides), trust)
    if request.is_sweep:
        raise BadInput("pgrun.train makes one run. For several, call pgrun.sweep.")
    with hydra_job_context(request):
        return Run(single.run(request))


def solve(*overrides: Overrides, trust: bool = False) -> Run:
    """The exact solution, as a run."""
    return train(*commands.solving(list(_as_typed(overrides))), trust=trust)


def sweep(*overrides: Overrides, trust: bool = False) -> Runs:
    """`pgrun -m`. In a dictionary a list or a range is swept, and a run that diverges is kept."""
    request = _request(_as_typed(overrides, sweeping=True), trust, "-m")
    with hydra_job_context(request):
        try:
            directory = commands.run_sweep(request)
        except SomeRunsFailed as failure:
            directory = failure.directory
    return Runs(find_runs(directory, trust=True), directory)


def load(path: str | Path, trust: bool = False, best: bool = False) -> Run:
    """Open a run folder. Only with `trust` may it import code that is not your own."""
    return Run(RunFolder.open(path, trust), best)


def load_runs(path: str | Path = "outputs", *filters: str, trust: bool = False) -> Runs:
    """The runs that `pgrun runs` would list."""
    folders = find_runs(directory := Path(path).expanduser(), trust)
    return Runs([folder for folder, _ in selected(folders, filters)], directory)
