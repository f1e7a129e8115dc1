"""REINFORCE: ∇J = E[Σ_t c_t ∇log π(a_t | s_t) (G_t − b)], with its choices of G and b."""

from typing import Literal, Self

import jax.numpy as jnp
from jax import Array

from pgrun.core.node import Size, field_types
from pgrun.envs.environment import Environment
from pgrun.formulas.baselines import mean_of_others
from pgrun.formulas.estimators import likelihood_ratio, with_optimal_baseline
from pgrun.formulas.returns import reward_to_go
from pgrun.learning.algorithm import Learner
from pgrun.learning.critic import CriticSettings, Targets
from pgrun.learning.episodic import Episodic
from pgrun.learning.metrics import Metrics
from pgrun.learning.minibatches import Passes, check_enough
from pgrun.learning.rollout import Batch
from pgrun.learning.shared_shocks import Groups
from pgrun.policies.networks import Params
from pgrun.policies.policy import Policy
from pgrun.policies.settings import PolicySettings


class Reinforce(Episodic):
    returns: Literal["total", "reward_to_go"]
    baseline: Literal["none", "constant", "optimal", "critic"]
    discount_states: bool
    epochs: Size
    minibatches: Size
    critic: CriticSettings

    @property
    def drops_discount(self) -> bool:
        discounted = self.returns == "reward_to_go" and self.time_weights == "discounted"
        return discounted and not self.discount_states

    def prepared(self, env: Environment, policy: PolicySettings) -> Self:
        self = super().prepared(env, policy)
        self.check_baseline(self.baseline)
        if self.baseline == "critic":
            check_enough(self.length, self.num_envs, self.minibatches, policy.has_memory)
        self.critic.refuse_sharing("here the policy takes one step and the critic many")
        return self.replace(critic=self.critic.prepared(policy, self.lr))

    def idle_keys(self, env: Environment, policy: PolicySettings) -> dict[str, str]:
        idle = super().idle_keys(env, policy) | self.critic.idle_keys(env)
        if self.baseline != "critic":
            keys = [
                "epochs",
                "minibatches",
                *(f"critic.{key}" for key in field_types(CriticSettings)),
            ]
            idle |= dict.fromkeys(keys, "algo.baseline is not critic")
        if self.returns == "total" or self.time_weights == "average":
            idle["discount_states"] = "it applies to the discounted reward-to-go"
        return idle

    def extra_floats(self, parameters: int) -> int:
        return 6 * self.num_envs * parameters if self.baseline == "optimal" else 0

    def init(self, env: Environment, policy: Policy, key: Array) -> Learner:
        learner = super().init(env, policy, key)
        if self.baseline != "critic":
            return learner
        critic = self.critic.of(env, learner)
        fit, memory = self.with_optimizer(critic.init(key)), critic.initial_memory(self.num_envs)
        return learner.replace(critic=fit, critic_memory=memory)

    def gradient(self, env: Environment, learner: Learner, batch: Batch) -> tuple[Array, Metrics]:
        log_prob, theta = learner.policy.log_prob, learner.policy.params
        steps, whole = self.steps(learner.policy, batch), learner.policy.has_memory
        returns = reward_to_go(batch.reward, self.discount)
        if self.baseline == "critic":
            returns -= self.critic.of(env, learner).value(batch)

        credit = self.time_weight(returns)
        if self.returns == "total":
            returns = jnp.broadcast_to(returns[0], returns.shape)
            credit = jnp.broadcast_to(credit[0], credit.shape)
        credit *= batch.valid

        if self.baseline == "optimal":
            return with_optimal_baseline(
                log_prob, theta, steps, credit, returns, self.peers, whole
            ), {}
        if self.baseline == "constant":
            counted = jnp.ones_like(returns) if self.returns == "total" else batch.valid
            returns -= mean_of_others(returns, counted, self.peers)
        return likelihood_ratio(log_prob, theta, steps, credit * returns, whole), {}

    def update(
        self, env: Environment, learner: Learner, data: Batch, key: Array
    ) -> tuple[Learner, Metrics]:
        updated, metrics = super().update(env, learner, data, key)
        if learner.critic is None:
            return updated, metrics
        scaled, batch = self.normalized(learner, data)
        critic, returns = self.critic.of(env, scaled), reward_to_go(batch.reward, self.discount)
        targets = critic.targets(batch, returns)
        if self.drops_discount:
            targets = targets.replace(weight=targets.weight * self.time_weight(returns))

        def loss(params: Params, targets: Targets) -> tuple[Array, Metrics]:
            """½ Σ_t (G_t − V(s_t))², averaged over episodes like the policy's gradient."""
            output = critic.replace(params=params).outputs(targets)["value"]
            squares, _ = critic.squared_errors(output, targets, Groups())
            total = squares.mean() * self.length / (2 * self.minibatches)
            return total, {"value_loss": total}

        passes = Passes(key, self.epochs, self.minibatches, sequences=critic.has_memory)
        optimizer = self.optimizer_at(self.critic.lr * self.decay(learner))
        fitted, critic_metrics = passes.descend(loss, learner.critic, optimizer, targets)
        return updated.replace(critic=fitted), metrics | critic_metrics
