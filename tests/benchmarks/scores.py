"""PPO on the benchmarks that researchers use: medians of three seeds that were not tuned on."""

import sys
from pathlib import Path

import numpy as np
from common import pgrun, row, run_named

MUJOCO = {
    "Hopper": 2609,
    "HalfCheetah": 5819,
    "Walker2d": 3589,
    "Ant": 3258,
    "Swimmer": 282,
    "InvertedDoublePendulum": 9231,
}
"""The better of RL Baselines3 Zoo's and Tianshou's PPO after 1M steps."""
MINATAR = {"Asterix": 15, "Breakout": 28, "Freeway": 58, "SpaceInvaders": 131}
"""gymnax-blines' PPO after 10M steps."""
BOX2D = {"LunarLander": 242, "LunarLanderContinuous": 271, "BipedalWalker": 288}
"""RL Baselines3 Zoo's PPO."""
CHOSEN = [name for name in sys.argv[1:] if name in MUJOCO | MINATAR | BOX2D]
sys.argv = [word for word in sys.argv if word not in CHOSEN]


def chosen(references):
    return {name: score for name, score in references.items() if name in CHOSEN or not CHOSEN}


def scored(name, arguments, reference=None, seed=700):
    runs = pgrun(f"-m {arguments} seed=range({seed},{seed + 3}) report=false evaluations=1")[1]
    greedy, sampled = ([run[f"return_{kind}"] for run in runs] for kind in ("greedy", "sampled"))
    cells = [f"{np.median(x):.4g} [{min(x):.4g}, {max(x):.4g}]" for x in (greedy, sampled)]
    seconds = np.median([run["train_seconds"] for run in runs])
    ratio = [reference, f"{np.median(greedy) / reference:.2f}"] if reference else []
    row(name, *cells, *ratio, f"{runs[0]['env_steps']:,}", f"{seconds:.0f} s")


def mujoco():
    """Greedy and sampled returns, the reference, their ratio, the steps and the training time."""
    for name, reference in chosen(MUJOCO).items():
        gamma = " env.gamma=0.9999" * (name == "Swimmer")
        scored(name, f"env=gymnasium env.id={name}-v5 hparams=mujoco{gamma}", reference)


def minatar():
    """The same, with the default for images."""
    for name, reference in chosen(MINATAR).items():
        scored(name, f"env=gymnax env.id={name}-MinAtar total_steps=1e7", reference)


def box2d():
    """The same."""
    for name, reference in chosen(BOX2D).items():
        scored(name, f"env=gymnasium env.id={name}-v3 hparams=mujoco", reference)


def memory():
    """Tasks that an MLP cannot solve."""
    blind = Path(__file__).parents[1] / "envs" / "control.py"
    for policy in ("gru", "mlp"):
        scored(f"MemoryChain, {policy}", f"env=gymnax env.id=MemoryChain-bsuite policy={policy}")
        scored(f"no velocities, {policy}", f"env=gymnasium env.path={blind}:blind policy={policy}")


def masks():
    """Taxi with its masks and without. Standardising would blow up its rarely visited states."""
    for masked in ("true", "false"):
        keys = f"env.action_masks={masked} total_steps=2e5 policy.normalize=false"
        scored(keys, f"env=gymnasium env.id=Taxi-v4 {keys}", seed=703)


if __name__ == "__main__":
    run_named([mujoco, minatar, box2d, memory, masks])
