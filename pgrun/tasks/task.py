"""How a policy is judged. Everything here is optional."""

from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from pgrun.envs.environment import Environment
from pgrun.envs.model import EPISODE_CAP
from pgrun.envs.spaces import Action
from pgrun.formulas.returns import effective_horizon
from pgrun.policies.actor import Actor, Rule
from pgrun.policies.policy import Policy
from pgrun.tasks.figure import Figure

Scores = dict[str, float]
Columns = dict[str, np.ndarray]
"""A table, as pandas takes it."""
_EVALUATION_TAIL = 1e-4


class Agent(Protocol):
    """A trained policy or an exact solution, on NumPy observations with any leading axes."""

    def act(self, obs: Any) -> Action:
        """Noise-free actions, in the form that `step` takes."""

    def output(self, obs: ArrayLike) -> np.ndarray:
        """Logits, or the mean of the Gaussian draw."""

    def forecast(self, obs: ArrayLike) -> np.ndarray | None:
        """The auxiliary prediction, if the policy makes one."""


History = list[tuple[int, Agent]]
"""The policy at each evaluation, with the steps taken by then. The last is the final one."""


class Headline(NamedTuple):
    metric: str
    higher_is_better: bool


class Score(NamedTuple):
    """How a score is read."""

    higher_is_better: bool
    percent: bool = False


RELATIVE_ERROR = Score(higher_is_better=False, percent=True)


class Task(Environment):
    score_formats: ClassVar[dict[str, Score]] = {}
    """For those that have a direction."""
    table_columns: ClassVar[dict[str, list[str]]] = {}
    """For each key that names a CSV file, some of its columns, by which its header is found."""

    @property
    def headline(self) -> Headline:
        """The key of the summary that comparisons and searches use."""
        return self.simulated_headline

    @property
    def simulated_headline(self) -> Headline:
        name = "return_greedy_discounted" if self.states_discount else "return_greedy"
        return Headline(name, higher_is_better=True)

    @property
    def evaluation_steps(self) -> int:
        """Enough for the discounted return."""
        if self.time_limit or self.discount == 1:
            return self.time_limit or EPISODE_CAP
        return effective_horizon(self.discount, _EVALUATION_TAIL)

    def optimal_action(self, obs: Array) -> Action:
        """A closed-form solution, for one observation."""
        raise NotImplementedError

    def solve(self) -> Actor:
        """The exact solution. Override this where it takes computing."""
        return ClosedForm(task=self)

    @property
    def solvable(self) -> bool:
        cls = type(self)
        return cls.solve is not Task.solve or cls.optimal_action is not Task.optimal_action

    def track(self, agent: Agent) -> Scores:
        """Exact scores that are cheap enough for every evaluation."""
        return {}

    def score(self, agent: Agent) -> Scores:
        """All the exact scores, for the summary."""
        return self.track(agent)

    def statistics(self, agent: Agent) -> Scores:
        """Those of the scores that describe the population, if they are cheaper than all."""
        return {}

    def unbounded(self) -> str | None:
        """Why these parameters give no stationary population, where that is known beforehand."""
        return None

    def remarks(self, scores: Scores) -> list[str]:
        """What the user should know about this result."""
        return []

    def figures(self, history: History) -> list[Figure]:
        return []

    def grid_value(self, agent: Agent, obs: np.ndarray) -> np.ndarray | None:
        """The agent's value function, if the task can compute it without simulating."""
        return None

    def grid_distribution(self, agent: Agent) -> Columns | None:
        """Likewise the stationary population: observations, actions and their `mass`."""
        return None

    def exact_return(self, policy: Policy) -> Array | None:
        """J of the stochastic policy, differentiable in its parameters."""
        return None


class ClosedForm(Rule):
    task: Task

    def action(self, obs: Array) -> Array:
        return self.task.action_space.packed(self.task.for_each(self.task.optimal_action, obs))
