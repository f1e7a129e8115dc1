"""Policy-gradient experiments: `train`, `sweep` and `load`, and what a user's own classes need.

Names are imported when first used, so that `pgrun --help` does not wait for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pgrun.algorithms.a2c import A2C as A2C
    from pgrun.algorithms.npg import NPG as NPG
    from pgrun.algorithms.ppo import PPO as PPO
    from pgrun.algorithms.reinforce import Reinforce as Reinforce
    from pgrun.algorithms.trpo import TRPO as TRPO
    from pgrun.cli.api import load as load
    from pgrun.cli.api import load_runs as load_runs
    from pgrun.cli.api import solve as solve
    from pgrun.cli.api import sweep as sweep
    from pgrun.cli.api import train as train
    from pgrun.core.errors import BadInput as BadInput
    from pgrun.core.errors import RunFailed as RunFailed
    from pgrun.envs.chains import Chain as Chain
    from pgrun.envs.chains import rouwenhorst as rouwenhorst
    from pgrun.envs.chains import tauchen as tauchen
    from pgrun.envs.spaces import Box as Box
    from pgrun.envs.spaces import Dict as Dict
    from pgrun.envs.spaces import Discrete as Discrete
    from pgrun.envs.spaces import MultiDiscrete as MultiDiscrete
    from pgrun.policies.actor import Rule as Rule
    from pgrun.reports.notebook import Run as Run
    from pgrun.reports.notebook import Runs as Runs
    from pgrun.tasks.figure import Figure as Figure
    from pgrun.tasks.figure import Panel as Panel
    from pgrun.tasks.figure import Series as Series
    from pgrun.tasks.task import Headline as Headline
    from pgrun.tasks.task import Score as Score
    from pgrun.tasks.task import Task as Task

_HOMES = {
    "cli.api": ("train", "solve", "sweep", "load", "load_runs"),
    "algorithms.a2c": ("A2C",),
    "algorithms.npg": ("NPG",),
    "algorithms.ppo": ("PPO",),
    "algorithms.reinforce": ("Reinforce",),
    "algorithms.trpo": ("TRPO",),
    "envs.spaces": ("Box", "Dict", "Discrete", "MultiDiscrete"),
    "envs.chains": ("Chain", "rouwenhorst", "tauchen"),
    "core.errors": ("BadInput", "RunFailed"),
    "policies.actor": ("Rule",),
    "reports.notebook": ("Run", "Runs"),
    "tasks.figure": ("Figure", "Panel", "Series"),
    "tasks.task": ("Task", "Headline", "Score"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"pgrun.{module}"), name)
    raise AttributeError(f"module 'pgrun' has no attribute {name!r}")
