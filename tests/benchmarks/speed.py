"""pgrun beside its peers: medians of runs taken in turn. `make bench` runs it."""

import argparse
import json
from pathlib import Path

import numpy as np
from common import new_folder, pgrun, row, timed

from pgrun.reports.statistics import mean

SINGLE = "algo=ppo env=cartpole hparams=cleanrl report=false"
GYMNASIUM = f"{SINGLE} env=gymnasium env.id=CartPole-v1 total_steps=51200"
TRPO = (
    "algo=trpo env=cartpole hparams=general report=false total_steps=51200 algo.num_envs=4 "
    "algo.epochs=10 algo.minibatches=4 algo.cg_iterations=15 algo.schedule=constant "
    "algo.normalize_rewards=false policy.normalize=false"
)
CNN = (
    f"{SINGLE} env=gymnax env.id=Breakout-MinAtar algo.num_envs=64 algo.minibatches=8 "
    "policy.width=128 policy.depth=1 policy.activation=relu total_steps=131072"
)
WORKLOADS = {
    "single": (SINGLE, "rejax"),
    "wide": (
        f"{SINGLE} algo.num_envs=256 algo.rollout_steps=32 algo.minibatches=8 total_steps=2e6",
        "rejax",
    ),
    "sweep": (SINGLE, "rejax"),
    "sweep_100": (SINGLE, "rejax"),
    "rltools": (
        f"{SINGLE} env=pendulum total_iterations=500 algo.rollout_steps=1024 algo.epochs=2 "
        "algo.minibatches=16 algo.lr=0.001 algo.gamma=0.9 algo.entropy_coef=0 "
        "algo.schedule=constant algo.max_grad_norm=null policy.activation=relu",
        "rltools",
    ),
    "cnn": (CNN, "sb3_cnn"),
    "cnn_rejax": (CNN, "rejax"),
    "gru": (f"{GYMNASIUM} policy=gru policy.depth=1", "sb3_lstm"),
    "hopper": (
        f"{GYMNASIUM} env.id=Hopper-v5 total_steps=204800 evaluations=1 eval_episodes=10",
        "sb3",
    ),
    "gymnasium": (GYMNASIUM, "sb3"),
    "gymnasium_sbx": (f"{GYMNASIUM} algo.schedule=constant", "sbx"),  # as the peer's rate is
    "trpo": (TRPO, "sb3_trpo"),
}
WHOLE = ["hopper"]
"""Timed from the start of the process to its end, evaluation included."""


def ours(workload, seed, seeds):
    chosen = f"-m seed=range({seed},{seed + seeds})" if seeds > 1 else f"seed={seed}"
    whole, runs, folder = pgrun(f"{WORKLOADS[workload][0]} {chosen}")
    seconds = whole.seconds if workload in WHOLE else runs[0]["train_seconds"]
    if seeds > 1:
        # From the first job's start to the last one's end, less what the first spent compiling.
        ended = max(path.stat().st_mtime for path in folder.glob("*/summary.json"))
        seconds = ended - (folder / "sweep.json").stat().st_mtime - runs[0]["compile_seconds"]
    return sum(run["env_steps"] for run in runs), seconds, [run["return_sampled"] for run in runs]


def peer_command(python, workload, seed, seeds):
    script = str(Path(__file__).with_name("peer.py"))
    return [python, script, WORKLOADS[workload][1], workload, str(seed), str(seeds)]


def theirs(python, workload, seed, seeds):
    whole = timed(peer_command(python, workload, seed, seeds))
    steps, seconds, returns = json.loads(whole.output.splitlines()[-1])
    return steps, whole.seconds if workload in WHOLE else seconds, returns


def interval(returns):
    form = "{:.0f} [{:.0f}, {:.0f}]" if len(returns) > 1 else "{:.0f}" * len(returns)
    return form.format(*mean(np.array(returns)))


def throughput(python, workload, repeats):
    seeds, turns = {"sweep": 8, "sweep_100": 100}.get(workload, 1), []
    if workload in WHOLE:
        pgrun(f"{WORKLOADS[workload][0]} total_steps=1")
    for seed in range(100, 100 + seeds * repeats, seeds):
        turns.append((theirs(python, workload, seed, seeds), ours(workload, seed, seeds)))
    sides = list(zip(*turns, strict=True))[::-1]
    speeds = [np.median([steps / seconds for steps, seconds, _ in side]) for side in sides]
    returns = [interval(np.concatenate([turn[2] for turn in side])) for side in sides]
    row(
        workload,
        WORKLOADS[workload][1],
        *(f"{x:,.0f}" for x in speeds),
        f"{speeds[0] / speeds[1]:.2f}×",
        *returns,
    )


def whole_command(python, repeats):
    turns = []
    for seed in range(100, 100 + repeats):
        cache = str(new_folder())
        cold, warm = (pgrun(f"{SINGLE} seed={seed + i}", PGRUN_CACHE=cache)[0] for i in range(2))
        turns.append(
            [side[:2] for side in (timed(peer_command(python, "single", seed, 1)), cold, warm)]
        )
    medians = np.median(turns, axis=0)
    for name, (seconds, megabytes) in zip(
        ["rejax", "cold cache", "warm cache"], medians, strict=True
    ):
        row(
            f"whole command, {name}",
            f"{seconds:.1f} s",
            f"{megabytes:.0f} MB",
            f"{medians[0, 0] / seconds:.2f}×",
        )


def learning(python):
    for workload in ("single", "wide"):
        row(
            f"{workload}, 20 seeds",
            interval(ours(workload, 100, 20)[2]),
            interval(theirs(python, workload, 100, 20)[2]),
        )


if __name__ == "__main__":
    usual = [name for name in (*WORKLOADS, "command") if name != "sweep_100"]
    parser = argparse.ArgumentParser()
    parser.add_argument("python", help="of the peers' environment")
    parser.add_argument("parts", nargs="*", default=usual, help="also: learning, sweep_100")
    parser.add_argument("--repeats", type=int, default=3)
    flags = parser.parse_args()
    row("workload", "peer", "pgrun steps/s", "peer steps/s", "ratio", "pgrun return", "peer return")
    for part in flags.parts:
        if part == "command":
            whole_command(flags.python, flags.repeats)
        elif part == "learning":
            learning(flags.python)
        elif (
            part == "gymnasium_sbx"
            and timed([flags.python, "-c", "import sbx"], check=False).status
        ):
            row(part, "SBX does not import")
        else:
            throughput(flags.python, part, flags.repeats)
