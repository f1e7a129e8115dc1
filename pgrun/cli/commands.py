"""The commands that train, and those that read run folders."""

import argparse
import datetime
from collections.abc import Callable
from pathlib import Path

from pgrun.cli import search, single, sweep
from pgrun.cli.flags import strict
from pgrun.cli.hydra_job import hydra_job_context
from pgrun.cli.request import Request, hydra_parser
from pgrun.core.errors import BadInput
from pgrun.storage.config import EXACT
from pgrun.storage.folder import CONFIG, SWEEP, RunFolder, find_runs
from pgrun.storage.ownership import claim
from pgrun.storage.recovery import replace_lost_summary


def execute(request: Request) -> RunFolder | None:
    """The run's folder, if the request was for one run."""
    if request.answered_by_hydra():
        return None
    with hydra_job_context(request):
        if not request.is_sweep:
            folder = single.run(request)
            single.print_result(folder)
            return folder
        run_sweep(request)
    return None


def run_sweep(request: Request) -> Path:
    sweeper = request.setting("hydra.sweeper._target_")
    if sweeper.endswith(".BasicSweeper"):
        sweep.report_sweep(directory := sweep.run_grid(request))
        return directory
    if sweeper != f"{search.__name__}.Search":
        raise BadInput("pgrun has one sweeper beside the grid: hydra/sweeper=search.")
    return search.run_search(request)


def execute_once(command: str, request: Request, work: Callable[[Request], None]) -> None:
    """For a command that takes overrides and trains nothing."""
    if request.is_sweep:
        raise BadInput(f"{command} does not sweep. Give it one value of each key, without -m.")
    if not request.answered_by_hydra():
        config = request.composer.job(request.overrides).config
        from pgrun.kernels.choice import chosen, using

        kernels = config["kernels"] or chosen(on_host=config["env"]["name"] == "gymnasium")
        with hydra_job_context(request), using(kernels):
            work(request)


def train(arguments: list[str]) -> None:
    execute(Request.of(hydra_parser().parse_intermixed_args(arguments)))


def solving(arguments: list[str]) -> list[str]:
    if any(text.startswith(("algo=", "hparams=")) for text in arguments):
        raise BadInput("solve takes no algo or hparams: nothing is learned.")
    completing = {"-sc", "--shell-completion"} & set(arguments)
    return arguments if completing else [f"algo={EXACT}", *arguments]


def solve(arguments: list[str]) -> None:
    train(solving(arguments))


def _folder_flags(arguments: list[str]) -> argparse.Namespace:
    parser = strict(argparse.ArgumentParser())
    parser.add_argument("folder", type=Path)
    return parser.parse_args(arguments)


def resume(arguments: list[str]) -> None:
    flags = _folder_flags(arguments)
    if (flags.folder / search.SEARCH).exists():
        search.resume_search(flags.folder, flags.trust)
        return
    if (flags.folder / SWEEP).exists():
        sweep.resume_sweep(flags.folder, flags.trust)
        sweep.report_sweep(flags.folder)
        return
    path = (flags.folder.parent if flags.folder.name == CONFIG else flags.folder).expanduser()
    if (path / CONFIG).exists():
        replace_lost_summary(RunFolder(path, flags.trust))
    elif any(path.glob(f"[0-9]*/{CONFIG}")):
        raise BadInput(
            f"{path} has runs and no {SWEEP} to say how many there should be. Run the sweep's "
            f"command again, or finish one run with: pgrun resume {path / 'NUMBER'}"
        )
    folder = RunFolder.open(flags.folder, flags.trust)
    single.complete(folder)
    single.print_result(folder)


def report(arguments: list[str]) -> None:
    flags = _folder_flags(arguments)
    folder = RunFolder.open(flags.folder, flags.trust)
    single.write_report(folder)
    print(f"Report: {folder.path / 'report.html'}")


def compare(arguments: list[str]) -> None:
    parser = strict(argparse.ArgumentParser())
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--metric", action="append")
    parser.add_argument("--reach")
    parser.add_argument("--out", type=Path)
    flags = parser.parse_intermixed_args(arguments)
    from pgrun.reports.comparison import Comparison

    runs = [run for path in flags.folders for run in find_runs(path, flags.trust)]
    comparison = Comparison(runs, flags.metric, flags.reach)
    default = Path(f"{datetime.datetime.now():outputs/%Y-%m-%d/%H-%M-%S}-compare")
    directory = claim(flags.out or default, exactly=flags.out is not None)
    print(comparison.text(), *comparison.remarks, sep="\n")
    comparison.write(directory)
    print(f"Folder: {directory}")
