"""Stochastic growth (Brock and Mirman): log utility, output z·k^α, full depreciation."""

from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from msgspec import Meta

from pgrun.core.node import ArrayT
from pgrun.envs.spaces import Box
from pgrun.tasks.figure import Figure, Panel, Series
from pgrun.tasks.task import RELATIVE_ERROR, Agent, Headline, History, Scores, Task

_MARGIN = 1e-6


class Growth(Task):
    """The state is output and the action is consumption; the rest is next period's capital."""

    differentiable: ClassVar = True
    headline: ClassVar = Headline("consumption_error", higher_is_better=False)
    score_formats: ClassVar = dict.fromkeys(
        ("consumption_error", "consumption_error_p99"), RELATIVE_ERROR
    )

    alpha: Annotated[float, Meta(gt=0, lt=1)]
    beta: Annotated[float, Meta(gt=0, le=0.9999)]
    sigma: Annotated[float, Meta(ge=0, le=1)]

    @property
    def action_space(self) -> Box:
        return Box(low=[0.0], high=[np.inf])

    @property
    def discount(self) -> float:
        return self.beta

    @property
    def observation_names(self) -> tuple[str, ...]:
        return ("output",)

    @property
    def action_names(self) -> tuple[str, ...]:
        return ("consumption",)

    def reset(self, key: Array) -> Array:
        return jnp.ones(1)

    def action_bounds(self, obs: Array) -> tuple[Array, Array]:
        return _MARGIN * obs, (1 - _MARGIN) * obs

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Array, bool]:
        output = jnp.exp(self.sigma * jax.random.normal(key)) * (state - action) ** self.alpha
        return output, jnp.log(action[0]), False

    def training_reset(self, key: Array) -> Array:
        return jnp.exp(jax.random.uniform(key, (1,), minval=-2.0, maxval=1.0))

    def features(self, obs: Array) -> Array:
        return jnp.log(obs)

    def to_action(self, obs: Array, draw: Array) -> Array:
        return obs * jax.nn.sigmoid(draw)

    def from_action(self, obs: Array, action: Array) -> Array:
        return jnp.log(action / (obs - action))

    def optimal_action(self, obs: ArrayT) -> ArrayT:
        """c = (1 − αβ) × output."""
        return (1 - self.alpha * self.beta) * obs

    def _stationary_output(self, deviations: np.ndarray) -> np.ndarray:
        """Under the optimal rule, log output is a Gaussian AR(1) with coefficient α."""
        mean = self.alpha * np.log(self.alpha * self.beta) / (1 - self.alpha)
        return np.exp(mean + deviations * self.sigma / np.sqrt(1 - self.alpha**2))[:, None]

    def track(self, agent: Agent) -> Scores:
        deviations = np.linspace(-5, 5, 401)
        output, density = self._stationary_output(deviations), np.exp(-0.5 * deviations**2)
        error = np.abs(agent.act(output) / self.optimal_action(output) - 1)[:, 0]
        mean = np.average(error, weights=density)
        p99 = np.quantile(error, 0.99, weights=density, method="inverted_cdf")
        return {"consumption_error": mean, "consumption_error_p99": p99}

    def figures(self, history: History) -> list[Figure]:
        typical = self._stationary_output(np.array([-4.0, 4.0]))
        output = np.linspace(0.8 * typical[0], 1.2 * typical[1], 100)
        series = [
            Series("learned", output[:, 0], history[-1][1].act(output)[:, 0], colour=0),
            Series("exact", output[:, 0], self.optimal_action(output)[:, 0], "reference"),
        ]
        panel = Panel("output", "consumption", series)
        return [Figure("consumption_rule", "The rule and c = (1 − αβ) × output.", [panel])]
