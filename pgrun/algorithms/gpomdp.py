"""G(PO)MDP: each reward is credited to the actions before it, less a baseline for its step."""

from typing import Literal, Self

from jax import Array

from pgrun.core.errors import BadInput
from pgrun.envs.environment import Environment
from pgrun.formulas.estimators import gpomdp, likelihood_ratio
from pgrun.formulas.returns import reward_to_go
from pgrun.learning.algorithm import Learner
from pgrun.learning.episodic import Episodic
from pgrun.learning.metrics import Metrics
from pgrun.learning.rollout import Batch
from pgrun.policies.settings import PolicySettings


class GPOMDP(Episodic):
    baseline: Literal["none", "optimal"]

    def prepared(self, env: Environment, policy: PolicySettings) -> Self:
        self.check_baseline(self.baseline)
        if policy.has_memory and self.baseline == "optimal":
            raise BadInput(
                "algo.baseline=optimal needs each step's own gradient, which with memory takes a "
                "pass through all the earlier steps. Use algo.baseline=none, or algo=reinforce."
            )
        return super().prepared(env, policy)

    def extra_floats(self, parameters: int) -> int:
        return 6 * self.num_envs * parameters

    def gradient(self, env: Environment, learner: Learner, batch: Batch) -> tuple[Array, Metrics]:
        log_prob, theta = learner.policy.log_prob, learner.policy.params
        reward = self.time_weight(batch.reward) * batch.reward
        steps = self.steps(learner.policy, batch)
        if learner.policy.has_memory:
            # With no baseline, the same sum taken action by action.
            weight = batch.valid * reward_to_go(reward, 1.0)
            return likelihood_ratio(log_prob, theta, steps, weight, whole=True), {}
        # An episode with no peers has a baseline of zero.
        peers = self.peers if self.baseline == "optimal" else 1
        return gpomdp(log_prob, theta, steps, batch.valid, reward, peers), {}
