"""Checks that take too long for the test suite."""

import contextlib
import io
import itertools
import multiprocessing
import os
import random
import subprocess
import time

from accuracy import CLASSIC, LEARNERS
from common import PGRUN, new_folder, pgrun, row, run_named, summaries, timed

from pgrun.cli.main import main


def kills():
    """Fifty SIGKILLs of one run that does little but write checkpoints."""
    run = (
        "algo=reinforce env=corridor total_iterations=6000 evaluations=1000 log_rows=6000 "
        "checkpoint_seconds=0 report=false"
    )
    _, [whole], reference = pgrun(run)
    folder, torn, delay = new_folder(), set(), random.Random(0)
    for kill in range(50):
        seen = max(folder.glob("checkpoints/[0-9]*"), default=None)
        arguments = ["resume", str(folder)] if kill else [*run.split(), f"hydra.run.dir={folder}"]
        process = subprocess.Popen([*PGRUN, *arguments], stdout=subprocess.DEVNULL)
        while max(folder.glob("checkpoints/[0-9]*"), default=None) == seen:
            assert process.poll() is None, "the run ended early"
            time.sleep(0.002)
        time.sleep(delay.uniform(0, 0.03))
        # Every other kill waits for a write to be under way.
        while kill % 2 and process.poll() is None and not set(folder.glob("checkpoints/.*")) - torn:
            pass
        process.kill()
        assert process.wait() == -9
        torn |= set(folder.rglob(".*.partial"))
    timed([*PGRUN, "resume", str(folder)])
    same = summaries(folder)[0]["params_sha256"] == whole["params_sha256"]
    rows = (folder / "metrics.csv").read_text() == (reference / "metrics.csv").read_text()
    row(f"{len(torn)} kills during a write", f"same bits: {same}", f"same metrics.csv: {rows}")


def _pairings_on(env):
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
    statuses = []
    for algo, policy in itertools.product([*LEARNERS, "bc", "pathwise"], ["mlp", "linear"]):
        run = f"algo={algo} env={env} policy={policy} total_iterations=2 report=false"
        with contextlib.redirect_stdout(io.StringIO()):
            statuses.append(main([*run.split(), f"hydra.run.dir={new_folder()}"]))
    row(env, *statuses)


def pairings():
    """Two iterations of every algorithm × policy × environment: 0 trains, 2 is refused."""
    with multiprocessing.get_context("spawn").Pool() as pool:
        pool.map(_pairings_on, ["savings", "growth", "corridor", "lqr", *CLASSIC], 1)


def limits():
    """Refusals past each limit, with the data segment capped at 2 GB."""
    huge = new_folder() / "huge.csv"
    with huge.open("wb") as file:
        file.truncate(2**33)
    for arguments in (
        "algo.num_envs=1e6 algo.rollout_steps=1e4",
        "algo=finite_difference env=acrobot policy.width=4096 policy.depth=4",
        "-m seed=range(1000000000)",
        "env.income.states=100000",
        f"env.income.file={huge}",
    ):
        result = timed(["prlimit", f"--data={2**31}", *PGRUN, *arguments.split()], check=False)
        row(
            f"exit {result.status}",
            f"{result.seconds:.1f} s",
            f"{result.megabytes:.0f} MB",
            result.output.strip()[:90],
        )


if __name__ == "__main__":
    run_named([kills, pairings, limits])
