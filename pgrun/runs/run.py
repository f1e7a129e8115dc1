"""A run folder, as Python users see it."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from hydra.core.utils import env_override
from numpy.typing import ArrayLike
from omegaconf import DictConfig, OmegaConf

from pgrun.core.errors import BadInput
from pgrun.kernels.choice import using
from pgrun.policies.actor import Actor
from pgrun.runs.agent import CompiledAgent
from pgrun.runs.env_set import get_trusted_env_set
from pgrun.runs.environments import build_task
from pgrun.runs.saved_policy import load_actor
from pgrun.storage import arrays
from pgrun.storage.folder import SNAPSHOTS, RunFolder
from pgrun.studies import tables
from pgrun.studies.crowd import moments_at, quantity_names
from pgrun.tasks.task import Columns, History, Task
from pgrun.xla.devices import call
from pgrun.xla.settings import pin_options

P = ParamSpec("P")
T = TypeVar("T")


def _in_run_context(
    method: Callable[Concatenate["Run", P], T],
) -> Callable[Concatenate["Run", P], T]:
    """Run `method` with the run's variables and kernels, and with JAX's options pinned."""

    @functools.wraps(method)
    def call_in_context(run: "Run", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        with env_override(run._env_set), using(run.config.kernels), pin_options():
            return method(run, *arguments, **keywords)

    return call_in_context


class Run:
    def __init__(self, folder: RunFolder, best: bool = False) -> None:
        """With `best`, the policy is that of the best evaluation, and not the last."""
        self.folder, self._best = folder, best
        self.summary: dict[str, Any] = folder.summary()

    @functools.cached_property
    def config(self) -> DictConfig:
        return OmegaConf.create(self.folder.config())

    @functools.cached_property
    def _env_set(self) -> dict[str, str]:
        return get_trusted_env_set(self.folder.job())

    @functools.cached_property
    def metrics(self) -> Columns:
        return {name: np.array(column) for name, column in self.folder.metrics().items()}

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, {self.summary['status']})"

    @property
    def path(self) -> Path:
        return self.folder.path

    @functools.cached_property
    @_in_run_context
    def task(self) -> Task:
        return build_task(self.folder.job())

    @functools.cached_property
    @_in_run_context
    def actor(self) -> Actor:
        return load_actor(self.folder, self.task, self._best)

    def playing(self, task: Task) -> "Run":
        """This run's policy in another world."""
        other = Run(self.folder)
        vars(other).update(config=self.config, actor=self.actor, task=task)
        return other

    @_in_run_context
    def _agent_for(self, actor: Actor) -> CompiledAgent:
        return CompiledAgent(actor, self.task)

    @functools.cached_property
    def _agent(self) -> CompiledAgent:
        return self._agent_for(self.actor)

    def _refuse_memory(self) -> None:
        if self.actor.has_memory:
            raise BadInput(
                "This policy has a memory, so one observation does not settle what it does. "
                "Play it with: action, memory = run.step(obs, memory), from memory=None."
            )

    def act(self, obs: Any, mask: Any = None) -> Any:
        """Noise-free actions for raw observations, both in the environment's own terms."""
        self._refuse_memory()
        return self.step(obs, None, mask)[0]

    @_in_run_context
    def step(self, obs: Any, memory: Any = None, mask: Any = None) -> tuple[Any, Any]:
        """The same with the memory for the next step. An episode starts from `memory=None`."""
        actions, memory = self._agent.step(self.task.flat_observations(obs, mask), memory)
        return self.task.native_actions(actions), memory

    @_in_run_context
    def forecast(self, obs: Any) -> np.ndarray:
        """The task's auxiliary prediction."""
        self._refuse_memory()
        forecast = self._agent.forecast(self.task.flat_observations(obs))
        if forecast is None:
            raise BadInput("This run's policy makes no forecast.")
        return forecast

    @_in_run_context
    def simulate(
        self, agents: int = 1000, periods: int | None = None, seed: int | None = None
    ) -> Columns:
        """A panel: whole lives, or 100 periods of the stationary population."""
        seed = self.config.seed if seed is None else seed
        return tables.panel(self.task, self.actor, agents, periods, seed)

    @_in_run_context
    def policy_grid(
        self, axes: Mapping[str, ArrayLike] | None = None, **named: ArrayLike
    ) -> Columns:
        """Actions and moments at all combinations of the axes. A missing one spans the agents."""
        self._refuse_memory()
        task, axes, seen = self.task, {**(axes or {}), **named}, {}
        if set(task.observation_names) - set(axes):
            seen = self.simulate()
        obs = tables.grid(
            {name: seen.get(name, np.zeros(1)) for name in task.observation_names}, axes
        )
        actions, names = self._agent.packed_actions(obs), quantity_names(task)
        moments = call(moments_at, task, obs, actions)
        columns = [*obs.T, *actions.reshape(len(obs), -1).T]
        del names[len(columns)]  # A reward needs a shock.
        return dict(zip(names, [*columns, *map(np.asarray, moments)], strict=True))

    @_in_run_context
    def value(self, obs: Any) -> np.ndarray:
        """The discounted return that the policy expects from these states."""
        self._refuse_memory()
        obs = np.asarray(self.task.flat_observations(obs), float)
        self._agent.packed_actions(obs)  # It refuses a wrong shape.
        if (exact := self.task.grid_value(self._agent, obs)) is not None:
            return exact
        return tables.simulated_value(self.task, self.actor, obs, self.config.seed)

    @_in_run_context
    def distribution(self) -> Columns:
        """The population: observations and actions, each row with its `mass`."""
        if not self.actor.has_memory and (exact := self.task.grid_distribution(self._agent)):
            return exact
        panel = self.simulate()
        return panel | {"mass": np.full(rows := len(next(iter(panel.values()))), 1 / rows)}

    def history(self) -> History:
        """The policy at each evaluation."""
        history: History = []
        for path in self.folder.numbered(SNAPSHOTS):
            saved, notes = arrays.load(path)
            actor = arrays.filled(self.actor, saved, path)
            history.append((notes["env_steps"], self._agent_for(actor)))
        return history or [(0, self._agent)]
