"""Finite differences: play perturbed policies, and regress their returns on the perturbations."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from pgrun.core.errors import BadInput
from pgrun.core.node import Auto, Positive, Size
from pgrun.envs.environment import Environment
from pgrun.formulas.estimators import finite_difference
from pgrun.learning.algorithm import Learner
from pgrun.learning.episodic import Episodic
from pgrun.learning.metrics import Metrics, batch_metrics
from pgrun.learning.rollout import Batch
from pgrun.policies.actor import Actor, Situation
from pgrun.policies.distributions import Distribution
from pgrun.policies.networks import Params
from pgrun.policies.policy import Policy, count_parameters
from pgrun.policies.settings import PolicySettings
from pgrun.policies.torsos import Memory


class Perturbed(Actor):
    """A policy with its own parameters in each environment."""

    policy: Policy
    params: Params

    def initial_memory(self, shape: tuple[int, ...]) -> Memory:
        return self.policy.initial_memory(shape)

    def respond(self, situation: Situation) -> tuple[Memory, Distribution]:
        return jax.vmap(self.policy.apply)(self.params, self.policy.scaled(situation))[:2]

    def to_action(self, obs: Array, draw: Array) -> Array:
        return self.policy.to_action(obs, draw)


class FiniteDifference(Episodic):
    num_envs: Auto[Size]
    perturbation: Positive

    def prepared(self, env: Environment, policy: PolicySettings) -> Self:
        if policy.fits_scales(env):
            raise BadInput(
                "algo=finite_difference needs few parameters, so it takes no fitted scales."
            )
        parameters, size = count_parameters(policy, env), self.group_size
        # Each group, or else the whole batch, spends one episode on its reference return.
        needed = parameters + 1 if size == 1 else -(-parameters // (size - 1)) * size
        if self.num_envs is not None and self.num_envs < needed:
            raise BadInput(
                f"algo.num_envs={self.num_envs} is too few perturbations for {parameters} "
                f"parameters: the regression needs {needed} or more, or else a smaller policy."
            )
        self = self.replace(num_envs=self.num_envs or max(2 * needed, 16 * size))
        return super().prepared(env, policy)

    def extra_floats(self, parameters: int) -> int:
        return 4 * self.num_envs * parameters

    def collect(
        self, env: Environment, learner: Learner, key: Array
    ) -> tuple[Learner, Batch, Metrics]:
        policy, (perturbation_key, play_key) = learner.policy, jax.random.split(key)
        theta, unravel = ravel_pytree(policy.params)
        delta = self.perturbation * jax.random.normal(perturbation_key, (self.num_envs, len(theta)))
        actor = Perturbed(policy=policy, params=jax.vmap(lambda d: unravel(theta + d))(delta))
        # The perturbations explore. A softmax keeps its noise, without which J is a step function.
        batch = self.play(
            env, actor, play_key, noise_scale=1.0 if env.action_space.choices else 0.0
        )
        return learner.replace(method_state=delta), batch, batch_metrics(batch)

    def init(self, env: Environment, policy: Policy, key: Array) -> Learner:
        delta = jnp.zeros((self.num_envs, len(ravel_pytree(policy.params)[0])))
        return super().init(env, policy, key).replace(method_state=delta)

    def gradient(self, env: Environment, learner: Learner, batch: Batch) -> tuple[Array, Metrics]:
        returns = (self.time_weight(batch.reward) * batch.reward).sum(0)
        gradient, reference = finite_difference(learner.method_state, returns, self.peers)
        return gradient, {"reference_return": reference * learner.reward_unit}
