"""The gallery with only env keys typed: accuracy, collapses, and the audit beside the truth."""

import sys
from pathlib import Path

import numpy as np
from common import model, new_folder, pgrun, row, run_named
from omegaconf import OmegaConf

import pgrun as library
from pgrun.cli.gallery import sources

sys.path.insert(0, str(Path(__file__).parents[1]))
from solutions import random_parameters, solution

MODELS = [name for name in sys.argv[1:] if name in sources()] or list(sources())
sys.argv = [word for word in sys.argv if word not in MODELS]
RANDOM_RUNS, SEED = 10, 600


def scored(name, arguments):
    """A row for each run of a sweep: its true scores, and what its audit said."""
    folder = pgrun(f"-m {model(name)} report=false evaluations=1 {arguments}", check=False)[2]
    for path in sorted(folder.glob("*/summary.json")):
        run = library.load(path.parent, trust=True)
        keys = {k: v for k, v in run.config.env.items() if k not in ("name", "path")}
        said = run.summary
        truth = solution(name, **keys).score(run.act) if said["status"] == "completed" else {}
        audit = {k: v for k, v in said.items() if k.startswith("audit_error") and v is not None}
        figures = (f"{k}={100 * v:.3g}%" for k, v in (truth | audit).items())
        row(name, said["status"], said["env_steps"], *figures, said.get("audit_accurate"), keys)


def defaults():
    """Five seeds of each model as it is written."""
    for name in MODELS:
        scored(name, f"seed=range({SEED},{SEED + 5})")


def random():
    """Each model at random parameters."""
    for name in MODELS:
        folder, rng = new_folder(), np.random.default_rng(SEED)
        (folder / "experiment").mkdir()
        # As experiments, the draws make one sweep, which fills the cores.
        for index in range(RANDOM_RUNS):
            config = OmegaConf.to_yaml(
                {"seed": SEED + 10 + index, "env": random_parameters(name, rng)}
            )
            (folder / f"experiment/r{index}.yaml").write_text(f"# @package _global_\n{config}")
        names = ",".join(f"r{index}" for index in range(RANDOM_RUNS))
        scored(name, f"experiment={names} --config-dir {folder}")


def short():
    """Runs that are stopped too early, which the audit must not call accurate."""
    for name in MODELS:
        scored(name, f"seed={SEED + 20} total_steps=1e5,4e5,1e6,3e6")


def control():
    """Greedy returns of control tasks written as models, beside those of ordinary PPO."""
    path = Path(__file__).parents[1] / "envs" / "control.py"
    for task in ("Pendulum", "Pendulum env.hanging=true", "CartPole"):
        for hparams in ("default", "general"):
            keys = f"hparams={hparams} seed=range({SEED},{SEED + 4}) report=false audit=false"
            runs = pgrun(f"-m env=custom env.path={path}:{task} {keys}")[1]
            row(task, hparams, *(f"{run['return_greedy']:.0f}" for run in runs))


def methods():
    """The other methods that have a preset for a user's own model."""
    for name in MODELS:
        for algo in ("a2c", "trpo", "pathwise"):
            print(algo)
            scored(name, f"algo={algo} seed={SEED + 30},{SEED + 31}")


if __name__ == "__main__":
    run_named([defaults, random, short, control, methods])
