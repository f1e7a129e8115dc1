"""The pathwise gradient: differentiate the simulated return through the model."""

from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from pgrun.core.errors import BadInput
from pgrun.core.node import Node, NonNegative, Size
from pgrun.envs.environment import Environment
from pgrun.envs.spaces import Bounds
from pgrun.formulas.surrogates import overshoot
from pgrun.learning.algorithm import Learner
from pgrun.learning.critic import stakes
from pgrun.learning.episodic import MonteCarlo
from pgrun.learning.metrics import Metrics, batch_metrics
from pgrun.learning.minibatches import Passes, check_enough
from pgrun.learning.rollout import ENDLESS, Batch
from pgrun.policies.actor import Situation
from pgrun.policies.networks import Params
from pgrun.policies.normalizer import safe_divide
from pgrun.policies.settings import PolicySettings


class Slopes(Node):
    batch: Batch
    noise: Array
    slope: Array
    """∂R/∂u_t for each draw u_t, through all later states and actions."""


class Steps(NamedTuple):
    scaled: Situation
    noise: Array
    slope: Array
    bounds: Bounds
    valid: Array


class Pathwise(MonteCarlo):
    uses_derivative: ClassVar[bool] = True

    rollout_steps: Size
    minibatches: Size
    bound_coef: NonNegative
    discount_states: bool

    def prepared(self, env: Environment, policy: PolicySettings) -> Self:
        if not (env.differentiable and not env.action_space.choices):
            raise BadInput(
                "algo=pathwise needs continuous actions and a differentiable simulator, and this "
                "environment does not have both. Any other method works without them."
            )
        if policy.head == "beta":
            raise BadInput("algo=pathwise differentiates μ + σε, so it needs policy.head=gaussian.")
        self = super().prepared(env, policy)
        self = self.with_episodes(
            env, None if self.discount_states else lambda _: self.rollout_steps
        )
        check_enough(self.length, self.num_envs, self.minibatches, policy.has_memory)
        return self

    def idle_keys(self, env: Environment, policy: PolicySettings) -> dict[str, str]:
        reason = "it lengthens the paths of an endless task, when algo.discount_states is false"
        lengthens = not self.discount_states and self.horizon < (env.time_limit or ENDLESS)
        return super().idle_keys(env, policy) | ({} if lengthens else {"rollout_steps": reason})

    def collect(
        self, env: Environment, learner: Learner, key: Array
    ) -> tuple[Learner, Slopes, Metrics]:
        policy, (noise_key, episode_key) = learner.policy, jax.random.split(key)
        sampler = self.sampler(env)
        noise = sampler.noise(noise_key, self.length)

        def total_return(noise: Array) -> tuple[Array, Batch]:
            batch = sampler.differentiable_episodes(policy, episode_key, noise)
            return (self.gamma**batch.clock * batch.reward).sum(), batch

        by_noise, batch = jax.grad(total_return, has_aux=True)(noise)
        # u = μ + σε, so ∂R/∂u = (∂R/∂ε)/σ.
        slope = by_noise / jnp.broadcast_to(jnp.exp(policy.log_std(policy.params)), noise.shape)
        metrics = batch_metrics(batch) | {"model_derivative": jnp.abs(slope).max()}
        # Divergence is then blamed on the model, and not on the loss that follows.
        slope = jnp.where(jnp.isfinite(slope), slope, 0.0)
        return learner, Slopes(batch=batch, noise=noise, slope=slope), metrics

    def update(
        self, env: Environment, learner: Learner, data: Slopes, key: Array
    ) -> tuple[Learner, Metrics]:
        learner, batch = self.normalized(learner, data.batch)
        policy, slope = learner.policy, data.slope / learner.reward_unit
        if not self.discount_states:
            undone = self.gamma ** jnp.minimum(batch.clock, self.lead)
            slope /= stakes(env, policy, batch, learner.reward_unit)[..., None]
            slope = safe_divide(slope, undone[..., None])

        def loss(params: Params, steps: Steps) -> tuple[Array, Metrics]:
            """Its gradient is −Σ_t (∂R/∂u_t)(∂u_t/∂θ), averaged over episodes."""
            distribution = policy.apply(params, steps.scaled).distribution
            penalty = self.bound_coef * steps.valid * overshoot(distribution.output, *steps.bounds)
            each_step = penalty - (steps.slope * distribution.sample(steps.noise)).sum(-1)
            total = each_step.mean() * self.length / self.minibatches
            return total, {"policy_loss": total}

        bounds = policy.draw_bounds(batch.obs, batch.feasible)
        assert bounds is not None
        steps = Steps(policy.scaled(batch.seen_by(policy)), data.noise, slope, bounds, batch.valid)
        optimizer = self.optimizer_at(self.actor_lr(learner))
        actor, metrics = Passes(key, 1, self.minibatches, sequences=policy.has_memory).descend(
            loss, learner.actor, optimizer, steps
        )
        learner = learner.with_actor(actor)
        policy = learner.policy.update_normalizer(batch.obs, batch.valid)
        return learner.replace(policy=policy), metrics
