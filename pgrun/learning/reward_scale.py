"""Reward normalisation: the unit, and the zero, in which a learner measures rewards."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from pgrun.core.node import Node
from pgrun.learning.rollout import Batch
from pgrun.policies.fitted import RobustScale, fitting_rate
from pgrun.policies.normalizer import Normalizer


class ReturnSpread(Node):
    """For a critic that bootstraps: the unit is the spread of a running discounted sum.

    While no episode has ended, a constant in the rewards changes nothing but the size of the
    values, which would swamp their differences. So the first batch's reward that is nearest to
    zero is taken off, until the first true ending.
    """

    running: Array
    statistics: Normalizer
    constant: Array
    finds_constant: bool

    @classmethod
    def empty(cls, envs: int, finds_constant: bool) -> Self:
        return cls(
            running=jnp.zeros(envs),
            statistics=Normalizer.empty(()),
            constant=jnp.zeros(()),
            finds_constant=finds_constant,
        )

    @property
    def unit(self) -> Array:
        mean, spread = self.statistics.mean, self.statistics.spread
        return jnp.where(spread > 0, spread, jnp.where(mean != 0, jnp.abs(mean), 1.0))

    def __call__(self, reward: Array) -> Array:
        return (reward - self.constant) / self.unit

    def updated(self, batch: Batch, gamma: float, progress: Array) -> Self:
        low = batch.reward.min(initial=jnp.inf, where=batch.valid)
        high = batch.reward.max(initial=-jnp.inf, where=batch.valid)
        first = self.finds_constant & (self.statistics.count == 0) & (low < high)
        constant = jnp.where(first, jnp.clip(0.0, low, high), self.constant)
        constant = jnp.where(batch.terminated.any(), 0.0, constant)

        def step(running: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            reward, ended = now
            total = gamma * running + reward
            return jnp.where(ended, 0.0, total), total

        rewards = batch.valid * (batch.reward - constant)
        running, totals = jax.lax.scan(step, self.running, (rewards, batch.ended))
        statistics = self.statistics.updated(totals, batch.valid)
        return self.replace(running=running, statistics=statistics, constant=constant)


class TypicalReward(Node):
    """For whole episodes: the unit is the median size of the first rewards that are not zero.

    It then stays, so that gradients shrink as the policy settles.
    """

    size: Array

    @property
    def unit(self) -> Array:
        return jnp.where(self.size > 0, self.size, 1.0)

    def __call__(self, reward: Array) -> Array:
        return reward / self.unit

    def updated(self, batch: Batch, gamma: float, progress: Array) -> Self:
        def median() -> Array:
            sizes = jnp.sort(jnp.abs(batch.reward).ravel())
            return sizes[-1 - (sizes > 0).sum() // 2]

        unknown = (self.size == 0) & batch.reward.any()
        return self.replace(size=jax.lax.cond(unknown, median, lambda: self.size))


class RewardSpread(Node):
    """For probes: the unit is the rewards' robust spread over a horizon, fitted early on."""

    rewards: RobustScale
    horizon: Array
    centred: bool
    """A constant can be taken off only where no episode ends."""
    endings_differ: Array
    """Whether the members of a pair have ever ended apart."""

    @property
    def unit(self) -> Array:
        return self.horizon * self.rewards.spread

    def __call__(self, reward: Array) -> Array:
        return (reward - self.centred * self.rewards.centre) / self.unit

    def updated(self, batch: Batch, gamma: float, progress: Array) -> Self:
        rewards = self.rewards.updated(
            batch.reward.ravel(), batch.valid.ravel(), fitting_rate(progress)
        )
        apart = (batch.terminated[:, ::2] != batch.terminated[:, 1::2]).any()
        return self.replace(rewards=rewards, endings_differ=self.endings_differ | apart)


RewardScale = ReturnSpread | TypicalReward | RewardSpread
