"""What a run with probes carries between iterations, beside its networks."""

from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from pgrun.core.node import Node
from pgrun.learning.reward_scale import RewardSpread
from pgrun.policies.networks import Params
from pgrun.policies.normalizer import safe_divide
from pgrun.policies.policy import Policy

_SETTLED = 0.995
_HORIZONS, _AVERAGING_STARTS = (20.0, 100.0), (0.5, 0.7)
"""The progress from which weights are averaged, interpolated between two effective horizons.

An error in the critic decays by the discount at each step. Under a long horizon it outlasts the
large steps of a run's first half, and an average that began there would keep it.
"""


class Average(NamedTuple):
    """Of the actor's weights late in a run, which holds the shocks of all those iterations."""

    params: Params
    seen: Array

    def updated(self, policy: Policy, progress: Array, horizon: Array) -> tuple["Average", Policy]:
        """For its last few iterations the policy is the average. An extension begins a new one."""
        start = jnp.interp(horizon, jnp.array(_HORIZONS), jnp.array(_AVERAGING_STARTS))
        seen = jnp.where(progress > start, self.seen + (progress < _SETTLED), 0.0)
        share = jnp.where(seen == 0, 1.0, safe_divide(seen - self.seen, seen))
        mean = jax.tree.map(lambda old, new: old + share * (new - old), self.params, policy.params)
        params = jax.tree.map(partial(jnp.where, progress < _SETTLED), policy.params, mean)
        return Average(mean, seen), policy.replace(params=params)


class ProbeState(Node):
    average: Average
    choice_scale: Array
    """The argument of `probes.shape_advantages`."""
    linear_above: Array
    """The argument of `probe_critic.expand_value`. It is fixed for the run."""

    @classmethod
    def create(cls, policy: Policy, reward_scale: RewardSpread) -> Self:
        """The value map is linear above the value of the typical reward, if that is positive."""
        typical_value = reward_scale.horizon * reward_scale(reward_scale.rewards.centre)
        return cls(
            average=Average(policy.params, jnp.zeros(())),
            choice_scale=jnp.zeros(()),
            linear_above=jnp.arcsinh(jnp.maximum(typical_value, 0.0)),
        )
