"""Proximal policy optimisation: several passes over a batch, on the clipped surrogate."""

import functools

import jax.numpy as jnp
from jax import Array

from pgrun.core.node import Positive
from pgrun.envs.environment import Environment
from pgrun.formulas.surrogates import clipped_surrogate
from pgrun.learning.actor_critic import ActorCritic, Samples
from pgrun.learning.algorithm import Fit, Learner
from pgrun.learning.metrics import Metrics
from pgrun.learning.minibatches import Passes


class PPO(ActorCritic):
    clip: Positive
    target_kl: Positive | None

    def objective(self, ratio: Array, advantage: Array) -> tuple[Array, Metrics]:
        clipped = jnp.abs(ratio - 1) > self.clip
        return clipped_surrogate(ratio, advantage, self.clip), {"clip_fraction": clipped}

    def improve(
        self, env: Environment, learner: Learner, samples: Samples, passes: Passes
    ) -> tuple[Fit, Metrics]:
        limit = self.target_kl
        return passes.descend(
            functools.partial(self.actor_loss, env, learner),
            learner.actor,
            self.optimizer_at(self.actor_lr(learner)),
            samples,
            stop=None if limit is None else lambda metrics: metrics["kl"] > limit,
        )
