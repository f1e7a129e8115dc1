"""Advantage actor-critic: one step along Â ∇log π for each batch."""

import functools

from jax import Array

from pgrun.core.node import Steps
from pgrun.envs.environment import Environment
from pgrun.formulas.returns import n_step_advantage
from pgrun.learning.actor_critic import ActorCritic, Samples
from pgrun.learning.algorithm import Fit, Learner
from pgrun.learning.metrics import Metrics
from pgrun.learning.minibatches import Passes
from pgrun.policies.settings import PolicySettings


class A2C(ActorCritic):
    n_step: Steps | None

    def idle_keys(self, env: Environment, policy: PolicySettings) -> dict[str, str]:
        idle = {} if self.n_step is None else {"gae_lambda": "algo.n_step replaces GAE"}
        return super().idle_keys(env, policy) | idle

    def advantage(self, delta: Array, ended: Array) -> Array:
        if self.n_step is None:
            return super().advantage(delta, ended)
        return n_step_advantage(delta, ended, self.gamma, self.n_step)

    def improve(
        self, env: Environment, learner: Learner, samples: Samples, passes: Passes
    ) -> tuple[Fit, Metrics]:
        return passes._replace(epochs=1, minibatches=1).descend(
            functools.partial(self.actor_loss, env, learner),
            learner.actor,
            self.optimizer_at(self.actor_lr(learner)),
            samples,
        )
