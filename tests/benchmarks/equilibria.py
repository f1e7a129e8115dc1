"""`pgrun find` beside published equilibria, which are from Robert Kirkby's replications."""

from pathlib import Path

import numpy as np
from common import pgrun, row, run_named

SEED = 600
AIYAGARI = {
    (0.2, 0.3): (4.1250, 4.0417, 3.9306),
    (0.2, 0.6): (4.0972, 3.9167, 3.6944),
    (0.2, 0.9): (4.0139, 3.5833, 3.0417),
    (0.4, 0.3): (4.0000, 3.5556, 3.0556),
    (0.4, 0.6): (3.8472, 3.0556, 2.2222),
    (0.4, 0.9): (3.5833, 2.0972, 0.6806),
}
"""Rates in percent by the spread and persistence of income, for CRRA 1, 3 and 5."""
HUGGETT = {1.5: (1.0128, 0.9981, 0.9950, 0.9938), 3: (1.0459, 1.0075, 0.9987, 0.9955)}
"""Prices by CRRA, for limits of −2, −4, −6 and −8."""
WORKSHOP = (
    "env=savings env.rate.mean=0.0025 env.rate.sigma=0 env.a_max=1e4 env.income.rho=0.975 "
    f"env.income.sigma={0.7 * np.sqrt(1 - 0.975**2)} env.income.states=7 "
    "env.beta=interval(0.9,0.99) --target mean_assets=5.6"
)
TESTS = Path(__file__).parents[1]


def beside(arguments, published, unit=1):
    timing, runs, _ = pgrun(f"find -m {arguments} seed={SEED} report=false", check=False)
    for run, theirs in zip(runs, published, strict=True):
        if "found" not in run:
            row(theirs, run.get("divergence", timing.output[-300:]))
            continue
        [key] = run["found"]
        ours, error = unit * run[key], unit * run[f"{key}_se"]
        steps = run["trial_steps"] + run["env_steps"]
        row(
            theirs,
            f"{ours:.6f} ± {error:.2g}",
            f"{ours - theirs:+.6f}",
            run["trials"],
            f"{steps:,}",
        )
    row(f"{timing.seconds:.0f} s", f"{timing.megabytes:.0f} MB")


def exact():
    """Published, found, the gap, the trials and the steps, with the tasks' solver."""
    keys = "env.spread=0.2,0.4 env.income.rho=0.3,0.6,0.9 env.crra=1,3,5"
    beside(f"algo=exact experiment=aiyagari {keys}", np.ravel(list(AIYAGARI.values())), 100)
    keys = "env.crra=1.5,3 env.limit=-2,-4,-6,-8"
    beside(f"algo=exact experiment=huggett {keys}", np.ravel(list(HUGGETT.values())))
    beside(f"algo=exact {WORKSHOP}", [0.987704])


def learned():
    """The same with model-free PPO, for ρ = 0.9."""
    published = np.ravel([AIYAGARI[spread, 0.9] for spread in (0.2, 0.4)])
    beside("experiment=aiyagari env.spread=0.2,0.4 env.crra=1,3,5", published, 100)


def workshop():
    """The patience that gives mean assets of 5.6, with model-free PPO."""
    beside(WORKSHOP, [0.987704])


def own_economy():
    """Aiyagari's economy as a model with no aids."""
    model = f"env=custom env.path={TESTS}/envs/economy.py:Economy env.crra=3,5"
    beside(f"{model} env.r=interval(0,0.04) --target supply=demand", [2.0972, 0.6806], 100)


def recovery():
    """Two parameters of a gallery model, from two moments of another seed's run at the truth."""
    model = f"env=custom env.path={TESTS.parent}/pgrun/gallery/retirement.py:Retirement"
    [data] = pgrun(f"{model} seed={SEED + 9} population=100000 report=false audit=false")[1]
    targets = [f"--target {m}={data[m]}+-{data[f'{m}_se']}" for m in ("employment", "saving")]
    keys = f"env.beta=interval(0.85,1) env.toil=interval(0.6,1.8) seed={SEED},{SEED + 1}"
    for run in pgrun(f"find -m {model} {keys} {' '.join(targets)} report=false audit=false")[1]:
        row("beta 0.98, toil 1", run["find"], run["trials"], f"{run['trial_steps']:,}")


if __name__ == "__main__":
    run_named([exact, learned, workshop, own_economy, recovery])
