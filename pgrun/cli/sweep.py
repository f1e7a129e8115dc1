"""A sweep: check every job, give each a folder, and hand them to a Hydra launcher."""

import importlib
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import OmegaConf

from pgrun.cli.overrides import MAX_SWEEP_JOBS, expand, for_hydra, quoted
from pgrun.cli.request import Request
from pgrun.cli.single import interrupted
from pgrun.cli.sweep_task import SweepTask, checked_plans, finish_all
from pgrun.core.errors import BadInput, RunFailed
from pgrun.storage.config import get
from pgrun.storage.files import write_json
from pgrun.storage.folder import (
    CONFIG,
    FORMAT_VERSION,
    SWEEP,
    RunFolder,
    find_runs,
    read_json,
)
from pgrun.storage.ownership import check_length, locked
from pgrun.storage.recovery import make_recorded_folders, record_jobs, replace_lost_summaries

if TYPE_CHECKING:
    from pgrun.runs.plan import Plan

WINNER = "winner"
Launch = Callable[[list[list[str]], int], None]
"""Runs these jobs, the first of which has this number."""
_NUMBERED = "${hydra.job.num}"


class SomeRunsFailed(RunFailed):
    def __init__(self, directory: Path, message: str) -> None:
        super().__init__(message)
        self.directory = directory


def swept_overrides(request: Request) -> list[str]:
    """An experiment's own sweep, then what was typed, which wins."""
    params = request.setting("hydra.sweeper.params") or {}
    return [f"{key}={value}" for key, value in params.items()] + request.task_overrides


def _subfolders(request: Request, jobs: list[list[str]]) -> list[str]:
    master = request.master
    sweep: Any = OmegaConf.to_container(master.hydra.sweep)
    if sweep["subdir"] == _NUMBERED:
        return list(map(str, range(len(jobs))))
    names = []
    for number, overrides in enumerate(jobs):
        config = request.composer.loader.load_sweep_config(master, for_hydra(overrides))
        config.hydra.job.num = config.hydra.job.id = number
        names.append(str(config.hydra.sweep.subdir))
    outside = any(".." in path.parts or path.is_absolute() for path in map(Path, names))
    if outside or len(set(names)) < len(names):
        raise BadInput("hydra.sweep.subdir must give each job its own folder inside the sweep's.")
    return names


def claim_directory(
    request: Request, plans: list["Plan"], searching: bool = False, key: str = "hydra.sweep.dir"
) -> Path:
    from pgrun.runs.plan import refuse_idle_keys

    refuse_idle_keys(plans, searching)
    for name in (
        "launcher.workers",
        "launcher.batch",
        *["sweeper.n_trials", "sweeper.n_jobs"] * searching,
    ):
        value = request.setting(f"hydra.{name}")
        if (value is not None or "sweeper" in name) and not (
            type(value) is int and 0 < value <= MAX_SWEEP_JOBS
        ):
            raise BadInput(
                f"hydra.{name}={value} is not valid: it must be a whole number above 0, and at "
                f"most {MAX_SWEEP_JOBS:,}."
            )
    wanted = Path(str(request.setting(key, plans[0].config))).expanduser().resolve()
    if "${" in str(wanted) and not request.uses_own_launcher:
        raise BadInput(f"This launcher cannot use {wanted}, which holds ${{. Set hydra.sweep.dir.")
    directory = request.new_folder(key, plans[0].config)
    manifest = {"format_version": FORMAT_VERSION, "jobs": None if searching else len(plans)}
    write_json(directory / SWEEP, manifest)
    problems = list(dict.fromkeys(plan.problem for plan in plans))
    print(*problems[:5], *["…"] * (len(problems) > 5), sep="\n", file=sys.stderr)
    return directory


def launcher(request: Request, directory: Path, subfolders: list[str]) -> Launch:
    """Hydra's launcher, for jobs whose folders exist. Each job's number indexes `subfolders`."""
    task = SweepTask(directory.resolve(), subfolders)

    # Hydra's scan for plugins does not see an editable install.
    plugin = importlib.import_module("hydra_plugins.pgrun_launcher")
    Plugins.instance().register(plugin.PgrunLauncher)
    config = request.master
    config.hydra.sweep.dir = str(task.directory).replace("${", r"\${")
    # A remote job composes its config anew, from these overrides.
    config.hydra.overrides.hydra.append(f"hydra.sweep.dir={quoted(task.directory)}")
    HydraConfig.instance().set_config(config)
    context = HydraContext(request.composer.loader, Callbacks(config))
    chosen = Plugins.instance().instantiate_launcher(
        hydra_context=context, task_function=task, config=config
    )

    def launch(jobs: list[list[str]], first: int) -> None:
        try:
            results = chosen.launch(list(map(for_hydra, jobs)), first)
        except Exception as error:
            if not type(error).__module__.startswith("submitit."):
                raise
            raise RunFailed(
                "A job ended without a result, and submitit requeues a job only when it is "
                "pre-empted or times out. Once the other jobs have ended, finish the sweep with: "
                f"pgrun resume {shlex.quote(str(directory))}\nsubmitit reported: {error}"
            ) from error
        for result in results:
            # Hydra keeps a job's exception, and raises it when the value is read.
            _ = result.return_value

    return launch


def save_plans(parent: Path, plans: list["Plan"]) -> list[RunFolder]:
    """Give each of `plans` a numbered directory in `parent`, unless it has one."""
    folders = [RunFolder(parent / str(index), trust=True) for index in range(len(plans))]
    for folder, plan in zip(folders, plans, strict=True):
        if not folder.file(CONFIG).exists():
            plan.save(folder.path)
    return folders


def run_grid(request: Request) -> Path:
    jobs = expand(swept_overrides(request))
    plans, subfolders = checked_plans(request.composer, jobs), _subfolders(request, jobs)
    for name in subfolders:
        check_length(Path(name))
    longest = max(subfolders, key=len)
    check_length(Path(str(request.setting("hydra.sweep.dir", plans[0].config)), longest))
    directory = claim_directory(request, plans)
    with locked(directory):
        planned = ((plan.job, plan.config) for plan in plans)
        record_jobs(directory, dict(zip(subfolders, planned, strict=True)))
        plans.clear()
        try:
            make_recorded_folders(RunFolder(directory, trust=True))
        except KeyboardInterrupt:
            raise interrupted(directory, []) from None
        launcher(request, directory, subfolders)(jobs, 0)
    return directory


def resume_sweep(directory: Path, trust: bool) -> None:
    sweep = RunFolder(directory, trust)
    read_json(sweep.file(SWEEP))
    with locked(directory):
        make_recorded_folders(sweep)
        if not any(path.is_dir() and not path.name.startswith(".") for path in directory.iterdir()):
            raise BadInput(
                f"{directory} was stopped before any job was saved. Delete it, and run the sweep's "
                "command again."
            )
        replace_lost_summaries(sweep)
        finish_all(directory, find_runs(directory, trust))


def show_comparison(directory: Path, runs: list[RunFolder]) -> None:
    from pgrun.reports.comparison import Comparison

    config = runs[0].config()
    metric = get(config, "search.metric")
    comparison = Comparison(runs, [metric] if metric else None)
    print(comparison.text())
    comparison.write(directory, page=config["report"])


def report_sweep(directory: Path) -> None:
    """One table and one report for the whole sweep."""
    runs = [run for run in find_runs(directory) if run.path.parent != directory / WINNER]
    show_comparison(directory, runs)
    summaries = {run.path: run.summary() for run in runs}
    for remark in dict.fromkeys(r for s in summaries.values() for r in s.get("remarks", [])):
        print(f"Note: {remark}")
    audits = {path: s for path, s in summaries.items() if "audit" in s}
    if audits:
        worst = max(
            audits,
            key=lambda path: (not audits[path]["audit_accurate"], audits[path]["audit_error"]),
        )
        accurate = sum(summary["audit_accurate"] for summary in audits.values())
        print(f"Audit: {accurate} of {len(audits)} runs are accurate. The worst is {worst}.")
        print(audits[worst]["audit"])
    print(f"Sweep folder: {directory}")
    failed = [
        f"{path}: {s.get('divergence', s['status'])}"
        for path, s in summaries.items()
        if s["status"] != "completed"
    ]
    jobs = read_json(directory / SWEEP)["jobs"]
    if jobs and len(runs) < jobs:
        print(f"Note: the folders of {jobs - len(runs)} of the sweep's {jobs} jobs are gone.")
    if failed and jobs:
        raise SomeRunsFailed(
            directory,
            f"{len(failed)} of {len(runs)} runs did not complete. The first is {failed[0]}",
        )
