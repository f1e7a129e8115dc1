"""The importance-sampled gradient: ∇J = E_{τ∼π′}[(π_θ(τ)/π′(τ)) Σ_t ∇log π_θ(a_t | s_t) R(τ)]."""

from functools import partial
from typing import Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgrun.core.errors import BadInput
from pgrun.core.node import Positive, Size
from pgrun.envs.environment import Environment
from pgrun.formulas import importance
from pgrun.formulas.baselines import mean_of_others
from pgrun.formulas.estimators import likelihood_ratio
from pgrun.formulas.returns import reward_to_go
from pgrun.kernels.padding import at_each_step
from pgrun.learning.algorithm import Learner
from pgrun.learning.episodic import Episodic
from pgrun.learning.metrics import Metrics, batch_metrics
from pgrun.learning.rollout import Batch
from pgrun.policies.actor import Actor, Rule, Situation
from pgrun.policies.distributions import Distribution
from pgrun.policies.policy import Policy
from pgrun.policies.settings import PolicySettings
from pgrun.policies.torsos import Memory


def _same(saved: Array, ours: Array) -> bool:
    return np.array_equal(np.float32(saved), np.float32(ours))


def _kept(batch: Batch) -> Batch:
    """Without what the gradient does not need. Bounds do not change a Gaussian's density."""
    feasible = batch.feasible._replace(bounds=None)
    return batch.replace(next_obs=None, cut=None, memory=(), feasible=feasible)


class Explorer(Actor):
    """π′: an actor with more noise. A Gaussian's σ is multiplied, and logits are divided."""

    actor: Actor
    temperature: float

    def initial_memory(self, shape: tuple[int, ...]) -> Memory:
        return self.actor.initial_memory(shape)

    def respond(self, situation: Situation) -> tuple[Memory, Distribution]:
        memory, distribution = self.actor.respond(situation)
        return memory, distribution.heated(self.temperature)

    def to_action(self, obs: Array, draw: Array) -> Array:
        return self.actor.to_action(obs, draw)


class OffPolicy(Episodic):
    behaviour: Actor | None
    temperature: Positive
    replay: Size
    weights: Literal["trajectory", "per_decision"]
    self_normalize: bool
    baseline: Literal["none", "constant"]

    def prepared(self, env: Environment, policy: PolicySettings) -> Self:
        self.check_baseline(self.baseline)
        if isinstance(self.behaviour, Rule):
            raise BadInput("algo.behaviour is deterministic, so it has no importance weights.")
        if isinstance(self.behaviour, Policy) and env.action_space.box:
            theirs, ours = (
                jax.tree.leaves(x.replace(pool=0) if x.on_host else x)
                for x in (self.behaviour.scales.training_env, env)
            )
            same = len(theirs) == len(ours) and all(map(_same, theirs, ours))
            other = self.behaviour.settings
            if not same or (other.action_map, other.head) != (policy.action_map, policy.head):
                raise BadInput(
                    "algo.behaviour must come from a run with the same env keys, policy.head "
                    "and policy.action_map; otherwise its draws stand for other actions."
                )
        return super().prepared(env, policy)

    @property
    def batch_steps(self) -> int:
        return super().batch_steps * self.replay

    def _draw(self, env: Environment, policy: Policy, key: Array) -> Batch:
        explorer = Explorer(actor=self.behaviour or policy, temperature=self.temperature)
        return self.play(env, explorer, key)

    def init(self, env: Environment, policy: Policy, key: Array) -> Learner:
        learner = super().init(env, policy, key)
        if self.replay == 1:
            return learner
        shapes = _kept(jax.eval_shape(self._draw, env, policy, key))
        empty = jax.tree.map(lambda x: self._tiled(jnp.zeros(x.shape, x.dtype)), shapes)
        return learner.replace(method_state=empty)

    def _tiled(self, x: Array) -> Array:
        return jnp.concatenate([x] * self.replay, 1)

    def collect(
        self, env: Environment, learner: Learner, key: Array
    ) -> tuple[Learner, Batch, Metrics]:
        batch = self._draw(env, learner.policy, key)
        if self.replay == 1:
            return learner, batch, batch_metrics(batch)

        def push(new: Array, old: Array) -> Array:
            shifted = jnp.concatenate([new, old[:, : -self.num_envs]], 1)
            return jnp.where(learner.iteration == 0, self._tiled(new), shifted)

        replayed = jax.tree.map(push, _kept(batch), learner.method_state)
        return learner.replace(method_state=replayed), replayed, batch_metrics(batch)

    def gradient(self, env: Environment, learner: Learner, batch: Batch) -> tuple[Array, Metrics]:
        log_prob, theta = learner.policy.log_prob, learner.policy.params
        steps, in_order = self.steps(learner.policy, batch), learner.policy.has_memory
        reward, under_theta = (
            self.time_weight(batch.reward) * batch.reward,
            partial(log_prob, theta),
        )
        ours = under_theta(steps) if in_order else at_each_step(under_theta, steps, batch.valid)
        log_ratio = jnp.where(batch.valid, ours - batch.behaviour.log_prob(batch.draw), 0.0)

        whole = self.weights == "trajectory"
        logs = importance.trajectory_log_weights if whole else importance.per_decision_log_weights
        weight = (importance.self_normalized if self.self_normalize else jnp.exp)(logs(log_ratio))
        if self.baseline == "constant":
            # Each step's reward has its own, owed by finished episodes too, as in G(PO)MDP.
            reward -= mean_of_others(reward, weight, self.peers)

        returns = reward_to_go(weight * reward, 1.0)
        if whole:
            returns = jnp.broadcast_to(returns[0], returns.shape)
        gradient = likelihood_ratio(log_prob, theta, steps, batch.valid * returns, in_order)
        return gradient, {
            "effective_sample_size": importance.effective_sample_size(log_ratio.sum(0))
        }
