"""`pgrun audit`."""

import argparse
from pathlib import Path

from pgrun.cli import single
from pgrun.cli.flags import strict
from pgrun.core.errors import BadInput
from pgrun.reports.page import REPORT
from pgrun.runs.env_set import apply_env_set
from pgrun.storage.folder import RunFolder
from pgrun.storage.ownership import locked


def audit(arguments: list[str]) -> None:
    parser = strict(argparse.ArgumentParser())
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=float)
    flags = parser.parse_args(arguments)
    if flags.steps is not None and not 1e5 <= flags.steps <= 1e10:
        raise BadInput("--steps must be between 1e5 and 1e10.")
    folder = RunFolder.open(flags.folder, flags.trust)
    if folder.summary()["status"] == "interrupted":
        raise BadInput(f"{folder.path} has not ended. Finish it with `pgrun resume`.")
    single.check_completed(folder)

    from pgrun.kernels.choice import using
    from pgrun.runs.audit import audited
    from pgrun.runs.run import Run

    run, steps = Run(folder), flags.steps and int(flags.steps)
    task, actor = run.task, run.actor
    with apply_env_set(folder.job()), locked(folder.path), using(run.config.kernels):
        summary = audited(folder, task, actor, run.config.seed, run.summary, steps)
        folder.write_summary(summary)
    if folder.file(REPORT).exists():
        single.write_report(folder)
    single.print_scores({k: v for k, v in summary.items() if k.startswith(("audit", "score_"))})
