"""Every gradient estimator at one policy, for measuring their bias and variance."""

import jax
from jax import Array
from jax.flatten_util import ravel_pytree

from pgrun.algorithms.gpomdp import GPOMDP
from pgrun.algorithms.off_policy import OffPolicy
from pgrun.algorithms.reinforce import Reinforce
from pgrun.core.node import Node
from pgrun.envs.environment import Environment
from pgrun.formulas.estimators import likelihood_ratio
from pgrun.formulas.returns import gae, td_error
from pgrun.learning.algorithm import Algorithm, Learner
from pgrun.learning.rollout import Batch

_REINFORCE = {
    "total return": ("total", "none"),
    "total return, constant baseline": ("total", "constant"),
    "total return, optimal baseline": ("total", "optimal"),
    "reward-to-go": ("reward_to_go", "none"),
    "reward-to-go, constant baseline": ("reward_to_go", "constant"),
    "reward-to-go, critic baseline": ("reward_to_go", "critic"),
}
_LAMBDAS = (1.0, 0.95, 0.8, 0.5, 0.0)
_OFF_POLICY = {
    "off-policy, trajectory weights": ("trajectory", False),
    "off-policy, per-decision weights": ("per_decision", False),
    "off-policy, self-normalised": ("per_decision", True),
}


class Survey(Node):
    env: Environment
    learner: Learner
    """The policy, with a critic that was fitted to it."""
    reinforce: Reinforce
    gpomdp: GPOMDP
    off_policy: OffPolicy
    others: dict[str, Algorithm]
    """Methods that are measured by their plain SGD step."""

    def _gae(self, batch: Batch, gae_lambda: float) -> Array:
        method, policy = self.reinforce, self.learner.policy
        values = method.critic.of(self.env, self.learner).values(batch)[:2]
        delta = batch.valid * td_error(batch.reward, *values, batch.terminated, method.gamma)
        weight = method.time_weight(delta) * gae(delta, batch.ended, method.gamma, gae_lambda)
        steps = batch.situation, batch.draw
        return likelihood_ratio(policy.log_prob, policy.params, steps, weight)

    def _step(self, method: Algorithm, key: Array) -> Array:
        policy = self.learner.policy
        fresh = method.init(self.env, policy, key)
        learner, data, _ = method.collect(self.env, fresh, key)
        moved, _ = method.update(self.env, learner, data, key)
        return (ravel_pytree(moved.policy.params)[0] - ravel_pytree(policy.params)[0]) / method.lr

    def estimates(self, key: Array) -> dict[str, Array]:
        """One estimate from each method. Those that can share a batch do."""
        env, learner, found = self.env, self.learner, {}
        batch = self.reinforce.collect(env, learner, key)[1]
        for label, (returns, baseline) in _REINFORCE.items():
            method = self.reinforce.replace(returns=returns, baseline=baseline)
            found[label] = method.gradient(env, learner, batch)[0]
        found["G(PO)MDP, optimal baseline"] = self.gpomdp.gradient(env, learner, batch)[0]
        by_lambda = jax.lax.map(lambda x: self._gae(batch, x), jax.numpy.array(_LAMBDAS))
        found |= {f"GAE, λ = {x:g}": by_lambda[i] for i, x in enumerate(_LAMBDAS)}

        explored = self.off_policy.collect(env, learner, key)[1]
        for label, (weights, normalised) in _OFF_POLICY.items():
            weighted = self.off_policy.replace(weights=weights, self_normalize=normalised)
            found[label] = weighted.gradient(env, learner, explored)[0]
        found |= {label: self._step(method, key) for label, method in self.others.items()}
        # JAX sorts a dictionary's keys; the numbers keep the order of the story.
        return {f"{index:02d} {label}": value for index, (label, value) in enumerate(found.items())}
