"""What A2C, the natural gradient, TRPO and PPO share: all but the actor's step."""

import math
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from pgrun.core.errors import BadInput
from pgrun.core.node import Fraction, Node, NonNegative, Scalar, Size
from pgrun.envs.environment import Environment
from pgrun.envs.mirror import can_mirror
from pgrun.envs.spaces import Bounds
from pgrun.formulas.returns import gae, td_error
from pgrun.formulas.surrogates import overshoot, sampled_kl, surrogate
from pgrun.kernels.cores import side_by_side
from pgrun.learning import probes
from pgrun.learning.algorithm import Fit, Learner, RewardSeeker, stream_horizon
from pgrun.learning.critic import Critic, CriticSettings, Targets
from pgrun.learning.metrics import Metrics, batch_metrics, explained_variance, merge_metrics
from pgrun.learning.minibatches import Passes, check_split
from pgrun.learning.probe_critic import ProbeCritic
from pgrun.learning.probe_state import ProbeState
from pgrun.learning.reward_scale import ReturnSpread, RewardScale, RewardSpread
from pgrun.learning.rollout import Batch
from pgrun.policies.actor import Situation
from pgrun.policies.distributions import Distribution, Draw
from pgrun.policies.networks import Params
from pgrun.policies.normalizer import safe_divide
from pgrun.policies.policy import Policy
from pgrun.policies.settings import PolicySettings


class Samples(Node):
    """What the actor learns from."""

    scaled: Situation
    behaviour: Distribution
    draw: Draw
    probed: Array | None
    log_prob: Array
    advantage: Array
    weight: Array
    """Averages 1, and is 0 for padding."""
    bounds: Bounds | None
    forecast_target: Array | None
    targets: Targets | None = None
    """For a critic that shares the torso."""


class ActorCritic(RewardSeeker):
    learns_forecast: ClassVar[bool] = True

    rollout_steps: Size
    epochs: Size
    minibatches: Size
    gae_lambda: Fraction
    entropy_coef: NonNegative
    forecast_coef: NonNegative
    value_coef: NonNegative
    bound_coef: NonNegative
    difference_coef: NonNegative
    critic_lambda: Fraction | None
    noise_steps: Size
    discount_states: bool
    normalize_advantages: bool
    probe: bool
    strata: Size
    critic: CriticSettings

    def prepared(self, env: Environment, policy: PolicySettings) -> Self:
        self = super().prepared(env, policy)
        check_split(
            self.rollout_steps, self.num_envs, self.minibatches, policy.has_memory, self.group_size
        )
        pairs = self.num_envs // 2 if self.group_size == 2 else 0
        probe = self.probe and pairs >= self.minibatches and policy.fits_scales(env)
        probe &= not self.critic.shared
        if probe and self.rollout_steps < 2:
            raise BadInput(
                "algo.rollout_steps=1 leaves the critic no data under algo.probe, which perturbs "
                "the first step. Use 2 or more, or algo.probe=false."
            )
        strata = (
            math.gcd(self.strata, pairs // self.minibatches) if probe and can_mirror(env) else 1
        )
        return self.replace(
            probe=probe,
            strata=strata,
            horizon=self.horizon or stream_horizon(env, self.gamma),
            critic=self.critic.prepared(policy, self.lr),
        )

    def idle_keys(self, env: Environment, policy: PolicySettings) -> dict[str, str]:
        idle = super().idle_keys(env, policy) | self.critic.idle_keys(env)
        if self.probe:
            keys = ("difference_coef", "noise_steps", "normalize_rewards")
            idle |= dict.fromkeys(keys, "algo.probe is on; hparams=general turns it off")
        else:
            idle["strata"] = "algo.probe is off"
            if self.group_size != 2 or not policy.fits_scales(env):
                idle["probe"] = "it needs algo.group_size=2 and policy.fitted=true"
            elif self.critic.shared:
                idle["probe"] = "it needs a critic of its own"
        if not self.critic.shared:
            idle["value_coef"] = "algo.critic.name is not shared"
        if self.group_size == 1:
            idle["difference_coef"] = "algo.group_size is 1"
        if not env.gives("auxiliary"):
            idle["forecast_coef"] = "the environment declares nothing to forecast"
        if not env.action_space.choices and policy.final_noise is not None:
            idle["entropy_coef"] = "the noise follows a schedule; policy.final_noise=null learns it"
        return idle

    @property
    def batch_steps(self) -> int:
        return self.num_envs * self.rollout_steps

    @property
    def shares_torso(self) -> bool:
        return self.critic.shared

    @property
    def _effective_horizon(self) -> Array:
        return jnp.minimum(1 / jnp.maximum(1 - self.gamma, 1e-3), self.horizon)

    def init(self, env: Environment, policy: Policy, key: Array) -> Learner:
        critic_key, start_key = jax.random.split(key)
        learner = super().init(env, policy, key)
        learner = learner.replace(reward_scale=self._reward_scale(env, policy))
        if isinstance(learner.reward_scale, RewardSpread):
            learner = learner.replace(probe_state=ProbeState.create(policy, learner.reward_scale))
        critic = self._critic(env, learner)
        return learner.replace(
            critic=None if self.shares_torso else self.with_optimizer(critic.init(critic_key)),
            critic_memory=critic.initial_memory(self.num_envs),
            cursor=self.sampler(env).start(policy, start_key, staggered=env.time_limit is None),
        )

    def _reward_scale(self, env: Environment, policy: Policy) -> RewardScale | None:
        unmapped = not self.critic.is_mapped(env)
        if self.probe and policy.scales.fitted:
            return RewardSpread(
                rewards=policy.scales.fitted.rewards,
                horizon=self._effective_horizon,
                centred=unmapped and not env.can_end,
                endings_differ=jnp.bool(False),
            )
        return ReturnSpread.empty(self.num_envs, unmapped) if self.normalize_rewards else None

    def _critic(self, env: Environment, learner: Learner) -> Critic:
        critic, scale = self.critic.of(env, learner), learner.reward_scale
        if isinstance(scale, RewardSpread) and learner.probe_state:
            return ProbeCritic(
                **vars(critic),
                endings_differ=scale.endings_differ,
                linear_above=learner.probe_state.linear_above,
            )
        return critic

    def _phased(self, learner: Learner) -> Self:
        if not self.probe:
            return self
        policy = learner.policy
        return self.replace(
            gamma=self.gamma * probes.patience(policy),
            gae_lambda=probes.phased_lambda(self.gae_lambda, policy.progress),
            momentum=probes.phased_momentum(self.momentum, policy.progress),
        )

    def pace(self, learner: Learner) -> Scalar:
        """A further factor on the actor's steps."""
        return probes.pace(learner.policy.progress) if self.probe else 1.0

    def actor_lr(self, learner: Learner) -> Array:
        return (
            self.lr * self.decay(learner) * self.pace(learner)
            if self.probe
            else super().actor_lr(learner)
        )

    def collect(
        self, env: Environment, learner: Learner, key: Array
    ) -> tuple[Learner, Batch, Metrics]:
        assert learner.cursor is not None
        sampler = self.sampler(env).replace(noise_steps=self.noise_steps)
        given = learner.policy, learner.cursor, key, self.rollout_steps
        cursor, batch = (
            probes.probe(sampler, *given, self.strata) if self.probe else sampler.stream(*given)
        )
        memory = (
            learner.critic_memory if env.on_host else self.groups.rejoined(learner.critic_memory)
        )
        return learner.replace(cursor=cursor, critic_memory=memory), batch, batch_metrics(batch)

    def update(
        self, env: Environment, learner: Learner, data: Batch, key: Array
    ) -> tuple[Learner, Metrics]:
        self, (learner, batch) = self._phased(learner), self.normalized(learner, data)
        critic = self._critic(env, learner)

        # δ = r + γV(s′) − V(s), and from it Â and the critic's targets.
        value, next_value, memory = critic.values(batch)
        delta = td_error(batch.reward, value, next_value, batch.terminated, self.gamma)
        advantage, targets = self._estimates(critic, batch, value, delta)

        # θ moves along Â ∇log π, and φ toward the targets.
        learner = self.before_step(learner, batch).replace(critic_memory=memory)
        passes = self._passes(key, learner.policy)
        fit = {"explained_variance": explained_variance(value, targets.value, targets.weight)}

        def update_actor() -> tuple[Fit, Metrics, Array | None]:
            steps, scaled_advantage = critic.for_actor(batch, advantage, targets)
            choice_scale = None
            if learner.probe_state:
                scaled_advantage, choice_scale = probes.shape_advantages(
                    learner.policy, steps, scaled_advantage, learner.probe_state.choice_scale
                )
            samples = self._samples(learner.policy, steps, scaled_advantage)
            if self.shares_torso:
                samples = samples.replace(targets=targets)
            return *self.improve(env, learner, samples, passes), choice_scale

        if self.shares_torso:
            actor, metrics, _ = update_actor()
            return self.after_step(learner.with_actor(actor), batch), metrics | fit
        (actor, actor_metrics, choice_scale), (fitted, critic_metrics) = side_by_side(
            update_actor, lambda: self._fit_critic(critic, learner, targets, passes)
        )
        learner = self.after_step(learner.with_actor(actor).replace(critic=fitted), batch)
        if state := learner.probe_state:
            progress = learner.extension.share if learner.extension else learner.policy.progress
            average, policy = state.average.updated(
                learner.policy, progress, self._effective_horizon
            )
            state = state.replace(average=average, choice_scale=choice_scale)
            learner = learner.replace(policy=policy, probe_state=state)
        return learner, actor_metrics | critic_metrics | fit

    def before_step(self, learner: Learner, batch: Batch) -> Learner:
        """The learner from which the actor's step starts."""
        return learner

    def after_step(self, learner: Learner, batch: Batch) -> Learner:
        """The learner that plays next. An override must keep the normaliser moving."""
        return learner.replace(policy=learner.policy.update_normalizer(batch.obs, batch.valid))

    def advantage(self, delta: Array, ended: Array) -> Array:
        return gae(delta, ended, self.gamma, self.gae_lambda)

    def improve(
        self, env: Environment, learner: Learner, samples: Samples, passes: Passes
    ) -> tuple[Fit, Metrics]:
        """The actor's step."""
        raise NotImplementedError

    def objective(self, ratio: Array, advantage: Array) -> tuple[Array, Metrics]:
        """The surrogate that the actor maximises, per step."""
        return surrogate(ratio, advantage), {}

    def actor_loss(
        self, env: Environment, learner: Learner, params: Params, samples: Samples
    ) -> tuple[Array, Metrics]:
        """L = −L_surrogate − α_ent·entropy + α_forecast·(r̂ − r′)², and a pull into the bounds."""
        _, distribution, forecast, value = learner.policy.apply(params, samples.scaled)
        log_ratio = distribution.probed_log_prob(samples.draw, samples.probed) - samples.log_prob
        objective, terms = self.objective(jnp.exp(log_ratio), samples.advantage)
        terms = merge_metrics(
            {"entropy": distribution.entropy(), "kl": sampled_kl(log_ratio)}, terms
        )
        loss = -objective - self.entropy_coef * terms["entropy"]
        if samples.bounds is not None and (amounts := distribution.gaussian(samples.draw)):
            loss += self.bound_coef * overshoot(amounts.mean, *samples.bounds)
        if forecast is not None and samples.forecast_target is not None:
            terms["forecast_loss"] = ((forecast - samples.forecast_target) ** 2).sum(-1)
            loss += self.forecast_coef * terms["forecast_loss"]
        means = {k: (samples.weight * v).mean() for k, v in (terms | {"policy_loss": loss}).items()}
        if value is None or samples.targets is None:
            return means["policy_loss"], means
        means["value_loss"] = self._value_loss(self._critic(env, learner), value, samples.targets)
        return means["policy_loss"] + self.value_coef * means["value_loss"], means

    def _passes(self, key: Array, policy: Policy) -> Passes:
        together = self.group_size * self.strata
        return Passes(key, self.epochs, self.minibatches, together, policy.has_memory)

    def _estimates(
        self, critic: Critic, batch: Batch, value: Array, delta: Array
    ) -> tuple[Array, Targets]:
        """Advantages, relative to the rest of their groups, and the critic's targets."""
        delta = jnp.where(batch.valid, delta, 0)
        advantage = error = self.advantage(delta, batch.ended)
        if self.critic_lambda is not None:
            error = gae(delta, batch.ended, self.gamma, self.critic_lambda)
        advantage = self.groups.relative(advantage, batch.valid)
        targets = critic.targets(batch, value + error)
        if self.probe:
            targets = targets.replace(advantage=advantage)
        return advantage, targets

    def _samples(self, policy: Policy, batch: Batch, advantage: Array) -> Samples:
        weight = safe_divide(batch.valid, batch.valid.mean())
        if self.normalize_advantages and advantage.size > 1:
            advantage -= (weight * advantage).mean()
            # In two stages, so that no square underflows.
            advantage = safe_divide(advantage, (weight * jnp.abs(advantage)).mean())
            advantage = safe_divide(advantage, jnp.sqrt((weight * advantage**2).mean()))
        if self.discount_states:
            advantage *= self.gamma**batch.clock
        bounds = policy.draw_bounds(batch.obs, batch.feasible)
        if self.probe and bounds:
            bounds = Bounds(bounds.low - probes.LEEWAY, bounds.high + probes.LEEWAY)
        return Samples(
            scaled=policy.scaled(batch.seen_by(policy)),
            behaviour=batch.behaviour,
            draw=batch.draw,
            probed=batch.probed,
            log_prob=batch.behaviour.probed_log_prob(batch.draw, batch.probed),
            advantage=advantage,
            weight=weight,
            bounds=bounds,
            forecast_target=policy.forecast_target(batch.obs, batch.next_obs),
        )

    def _value_loss(self, critic: Critic, output: Array, targets: Targets) -> Array:
        level, slope = critic.squared_errors(output, targets, self.groups)
        if self.group_size > 1:
            policy = critic.policy
            # Differences within a group are of the size of the action noise.
            variance = jnp.exp(2 * policy.log_std(policy.params)).mean() if policy.continuous else 1
            level += self.difference_coef / variance * slope
        return level.mean()

    def _fit_critic(
        self, critic: Critic, learner: Learner, targets: Targets, passes: Passes
    ) -> tuple[Fit, Metrics]:
        assert learner.critic is not None
        policy = learner.policy

        def loss(params: Params, targets: Targets) -> tuple[Array, Metrics]:
            moved = critic.replace(params=params)
            if isinstance(moved, ProbeCritic):
                total = moved.loss(targets)
            else:
                total = self._value_loss(moved, moved.outputs(targets)["value"], targets)
            return total, {"value_loss": total}

        decay = self.decay(learner)
        if self.probe:
            # A probe's advantage leans on the critic, which must keep up with the actor to the end.
            decay = decay**0.6 * probes.caution(policy.progress)
        optimizer = self.optimizer_at(self.critic.lr * decay)
        return passes.descend(loss, learner.critic, optimizer, targets)
