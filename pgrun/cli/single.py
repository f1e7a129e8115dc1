"""One run, from a request to its result."""

import shlex
import sys
from pathlib import Path

from pgrun.cli.request import Request
from pgrun.core.errors import RunFailed
from pgrun.reports.page import REPORT
from pgrun.reports.tables import summary_grid
from pgrun.runs.env_set import apply_env_set
from pgrun.runs.progress import Monitor
from pgrun.storage.folder import RunFolder, Summary
from pgrun.storage.trust import needs_trust


def run(request: Request) -> RunFolder:
    job = request.composer.job(request.overrides)
    # Only now, so that a mistyped key is answered without JAX.
    from pgrun.runs.plan import make_plan, refuse_idle_keys

    plan = make_plan(job)
    refuse_idle_keys([plan])
    folder = plan.save(request.new_folder("hydra.run.dir", plan.config))
    print(plan.problem, file=sys.stderr)
    complete(folder)
    return folder


def interrupted(path: Path, folders: list[RunFolder]) -> KeyboardInterrupt:
    trust = " --trust" if any(map(needs_trust, folders)) else ""
    return KeyboardInterrupt(f"Saved. To finish: pgrun resume {shlex.quote(str(path))}{trust}")


def check_completed(folder: RunFolder) -> None:
    """Raise `RunFailed`, with the recorded cause, if the run has ended without a result."""
    summary = folder.summary()
    if summary["status"] == "pruned":
        raise RunFailed(f"Its search pruned {folder.path}. `pgrun reproduce` runs it in full.")
    if summary["status"] == "diverged":
        kept = "Its trials are" if "trials" in summary else "The last good checkpoint is"
        raise RunFailed(f"{summary.get('divergence')} {kept} in {folder.path}")


def complete(folder: RunFolder) -> None:
    """Train or resume, then report. It raises unless the run ends well."""
    from pgrun.runs.driver import finish

    with Monitor().shown() as monitor:
        finish([folder], monitor)
    if folder.summary()["status"] == "interrupted":
        raise interrupted(folder.path, [folder])
    check_completed(folder)
    if folder.config()["report"] and not folder.file(REPORT).exists():
        write_report(folder)


def write_report(folder: RunFolder) -> None:
    from pgrun.reports.run_report import write_run_report
    from pgrun.runs.run import Run

    with apply_env_set(folder.job()):
        write_run_report(Run(folder))


def print_scores(summary: Summary) -> None:
    print(summary_grid(summary).text())
    for remark in summary.get("remarks", []):
        print(f"Note: {remark}")
    if "audit" in summary:
        print(f"Audit: {summary['audit']}")
    if "find" in summary:
        print(summary["find"])


def print_result(folder: RunFolder) -> None:
    summary = folder.summary()
    print_scores(summary)
    print(f"params_sha256: {summary['params_sha256']}\nRun folder: {folder.path}")
