"""The natural policy gradient: a step along F⁻¹g whose KL, to second order, is `max_kl`."""

from collections.abc import Callable
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from pgrun.core.node import NonNegative, Positive, Size, Steps
from pgrun.envs.environment import Environment
from pgrun.formulas.natural_gradient import Product, fisher_product, natural_step
from pgrun.kernels.blocks import mean_by_blocks, operator_by_blocks
from pgrun.learning.actor_critic import ActorCritic, Samples
from pgrun.learning.algorithm import Fit, Learner
from pgrun.learning.metrics import Metrics
from pgrun.learning.minibatches import Passes
from pgrun.learning.rollout import Batch
from pgrun.policies.distributions import Distribution
from pgrun.policies.networks import Params
from pgrun.policies.policy import Policy
from pgrun.policies.settings import PolicySettings

_SCALES_SHARE = 0.25
Judge = Callable[[Array], tuple[Array, Array]]


class NPG(ActorCritic):
    max_kl: Positive
    cg_iterations: Steps
    damping: NonNegative
    fisher_stride: Size

    def prepared(self, env: Environment, policy: PolicySettings) -> Self:
        self.critic.refuse_sharing("here the critic's steps would leave the trust region")
        return super().prepared(env, policy)

    def idle_keys(self, env: Environment, policy: PolicySettings) -> dict[str, str]:
        idle = {"forecast_coef": "the forecast head is fitted apart from the policy, at algo.lr"}
        return super().idle_keys(env, policy) | idle

    def before_step(self, learner: Learner, batch: Batch) -> Learner:
        """New input scales change the policy too. So they move first, within a part of the KL."""
        policy, scales = learner.policy, learner.policy.scales
        if not (scales.normalizer or scales.fitted):
            return learner
        new = policy.update_normalizer(batch.obs, batch.valid)

        def moved(share: Array) -> Policy:
            params = jax.tree.map(lambda a, b: a + share * (b - a), policy.params, new.params)
            return policy.replace(scales=scales.toward(new.scales, share), params=params)

        def too_far(share: Array) -> Array:
            kl = batch.behaviour.kl(moved(share).respond(batch.situation)[1]).mean(
                where=batch.valid
            )
            return (share > 0) & (kl > _SCALES_SHARE * self.max_kl * self.decay(learner))

        halved = lambda share: jnp.where(share > 2**-10, share / 2, 0.0)
        return learner.replace(policy=moved(jax.lax.while_loop(too_far, halved, jnp.float32(1))))

    def after_step(self, learner: Learner, batch: Batch) -> Learner:
        return learner

    def accepted(self, step: Array, judge: Judge, max_kl: Array) -> Array:
        """The part of the natural step that is taken: here, all of it."""
        return step

    def improve(
        self, env: Environment, learner: Learner, samples: Samples, passes: Passes
    ) -> tuple[Fit, Metrics]:
        policy, without_forecast = learner.policy, self.replace(forecast_coef=0.0)
        # A row is a step, or with memory, all the steps of one environment.
        turned = lambda x: x.swapaxes(0, 1) if passes.sequences else x
        flat = lambda x: x.reshape(-1, *x.shape[2:])
        rows = jax.tree.map(turned if passes.sequences else flat, samples)
        in_order = partial(jax.tree.map, turned)
        theta, unravel = ravel_pytree(policy.params)

        def loss(theta: Array, rows: Samples) -> tuple[Array, Metrics]:
            return without_forecast.actor_loss(env, learner, unravel(theta), in_order(rows))

        def distribution(theta: Array, rows: Samples) -> Distribution:
            return in_order(policy.apply(unravel(theta), in_order(rows.scaled)).distribution)

        def mean_kl(new: Distribution, rows: Samples) -> Array:
            return (rows.weight * rows.behaviour.kl(new)).mean()

        def fisher_on(rows: Samples) -> Product:
            return fisher_product(
                partial(distribution, rows=rows), partial(mean_kl, rows=rows), theta
            )

        def judge(step: Array) -> tuple[Array, Array]:
            def after(rows: Samples) -> tuple[Array, Array]:
                return loss(theta + step, rows)[0], mean_kl(distribution(theta + step, rows), rows)

            end, kl = mean_by_blocks(after, rows)
            return start - end, kl

        slope = partial(jax.value_and_grad(loss, has_aux=True), theta)
        (start, metrics), gradient = mean_by_blocks(slope, rows)
        fisher = operator_by_blocks(
            fisher_on, jax.tree.map(lambda x: x[:: self.fisher_stride], rows)
        )
        # The Fisher matrix of a Gaussian's mean grows as 1/σ², and the damping keeps up with it.
        damping = self.damping / policy.noise_decay**2
        max_kl = self.max_kl * self.decay(learner) * self.pace(learner) ** 2
        step = natural_step(
            -gradient, lambda v: fisher(v) + damping * v, max_kl, self.cg_iterations
        )
        step = self.accepted(step, judge, max_kl)

        actor = learner.actor.replace(params=unravel(theta + step))
        if policy.forecasts:
            actor = self._fit_forecast(env, learner, actor, samples, passes)
        return actor, metrics | {"kl": judge(step)[1], "gradient_norm": jnp.linalg.norm(gradient)}

    def _fit_forecast(
        self, env: Environment, learner: Learner, actor: Fit, samples: Samples, passes: Passes
    ) -> Fit:
        """Only the head learns: a change in the shared layers would leave the trust region."""

        def loss(params: Params, samples: Samples) -> tuple[Array, Metrics]:
            head_only = actor.params | {"forecast": params["forecast"]}
            return self.actor_loss(env, learner, head_only, samples)[1]["forecast_loss"], {}

        optimizer = self.optimizer_at(self.actor_lr(learner))
        return passes.descend(loss, actor, optimizer, samples)[0]
