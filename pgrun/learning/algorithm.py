"""What every method has: a learner's state, an optimiser, and an iteration in two steps."""

from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax.numpy as jnp
import optax
from jax import Array

from pgrun.core.errors import BadInput
from pgrun.core.node import (
    Auto,
    Fraction,
    Node,
    NonNegative,
    Positive,
    Scalar,
    Size,
    Steps,
)
from pgrun.envs.environment import Environment
from pgrun.envs.model import EPISODE_CAP
from pgrun.formulas.returns import effective_horizon
from pgrun.learning.metrics import Metrics
from pgrun.learning.probe_state import ProbeState
from pgrun.learning.reward_scale import RewardScale
from pgrun.learning.rollout import Batch, Cursor, Sampler
from pgrun.learning.shared_shocks import Groups
from pgrun.policies.networks import Params
from pgrun.policies.policy import Policy
from pgrun.policies.settings import PolicySettings
from pgrun.policies.torsos import Memory

_WARM_UP = 0.1


def stream_horizon(env: Environment, gamma: float) -> int:
    """The default length of a training episode, for a method that need not hold one whole."""
    if env.time_limit:
        return env.time_limit
    to_its_end = env.can_end and (gamma == 1 or not env.states_discount)
    return EPISODE_CAP if to_its_end else effective_horizon(gamma)


class Fit(Node):
    """Parameters under optimisation."""

    params: Params
    optimizer_state: Any

    def descended(self, optimizer: optax.GradientTransformation, gradient: Params) -> "Fit":
        updates, state = optimizer.update(gradient, self.optimizer_state, self.params)
        return Fit(params=optax.apply_updates(self.params, updates), optimizer_state=state)


class Extension(NamedTuple):
    """Where an extended run stands. The policy's own progress stays, with its noise and scales."""

    progress: Array
    """Through the new total, which the learning rate follows."""
    share: Array
    """Of the added steps."""


class Learner(Node):
    """Everything that an iteration changes."""

    iteration: Array
    policy: Policy
    optimizer_state: Any
    critic: Fit | None = None
    critic_memory: Memory = ()
    cursor: Cursor | None = None
    reward_scale: RewardScale | None = None
    probe_state: ProbeState | None = None
    method_state: Any = None
    """What else a method carries between iterations."""
    extension: Extension | None = None
    """Set for the length of an iteration."""

    @property
    def reward_unit(self) -> Scalar:
        return 1.0 if self.reward_scale is None else self.reward_scale.unit

    @property
    def actor(self) -> Fit:
        return Fit(params=self.policy.params, optimizer_state=self.optimizer_state)

    def with_actor(self, actor: Fit) -> "Learner":
        policy = self.policy.replace(params=actor.params)
        return self.replace(policy=policy, optimizer_state=actor.optimizer_state)


class Algorithm(Node):
    """Fields are the keys of the `algo` group; conf/ holds their defaults and meanings."""

    learns_forecast: ClassVar[bool] = False
    """Whether the policy gets a head for the environment's auxiliary prediction."""
    uses_derivative: ClassVar[bool] = False
    """Whether it differentiates the environment."""

    lr: NonNegative
    optimizer: Literal["adam", "muon", "sgd"]
    momentum: Fraction
    schedule: Literal["constant", "linear", "cosine", "robbins_monro", "harmonic_cosine"]
    decay_iterations: Positive
    max_grad_norm: Positive | None
    num_envs: Size
    horizon: Auto[Steps]
    wide_starts: bool

    def prepared(self, env: Environment, policy: PolicySettings) -> Self:
        """Refuse what cannot work, and fill in the keys that were left null. Never traced."""
        return self

    def idle_keys(self, env: Environment, policy: PolicySettings) -> dict[str, str]:
        """Keys that cannot act in this run, each with the reason."""
        idle = {}
        if self.schedule not in ("robbins_monro", "harmonic_cosine"):
            idle["decay_iterations"] = f"algo.schedule is {self.schedule}"
        if self.optimizer != "muon":
            idle["momentum"] = "algo.optimizer is not muon"
        if not env.gives("training_reset"):
            idle["wide_starts"] = "the environment has no wide starts"
        if not env.has_bounds:
            idle["bound_coef"] = "the actions are not continuous and bounded"
        return idle

    @property
    def batch_steps(self) -> int:
        """The most steps that an iteration holds at once."""
        raise NotImplementedError

    @property
    def episode_steps(self) -> int:
        """Where a training episode is cut."""
        return self.horizon

    def extra_floats(self, parameters: int) -> int:
        """Memory that grows with both the batch and the number of parameters."""
        return 0

    @property
    def steps_environment(self) -> bool:
        return True

    @property
    def shares_torso(self) -> bool:
        """Whether the policy's network has the critic's output."""
        return False

    def with_optimizer(self, params: Params) -> Fit:
        return Fit(params=params, optimizer_state=self.optimizer_at(0.0).init(params))

    def init(self, env: Environment, policy: Policy, key: Array) -> Learner:
        state = self.with_optimizer(policy.params).optimizer_state
        return Learner(iteration=jnp.int32(0), policy=policy, optimizer_state=state)

    def collect(
        self, env: Environment, learner: Learner, key: Array
    ) -> tuple[Learner, Any, Metrics]:
        """Gather the iteration's data. The metrics include `steps`."""
        raise NotImplementedError

    def update(
        self, env: Environment, learner: Learner, data: Any, key: Array
    ) -> tuple[Learner, Metrics]:
        """Learn from the data, without stepping the environment."""
        raise NotImplementedError

    def decay(self, learner: Learner) -> Array:
        """The schedule's factor. Robbins and Monro need Σα = ∞ and Σα² < ∞."""
        progress = (learner.extension or learner.policy).progress
        harmonic = 1 / (1 + learner.iteration / self.decay_iterations)
        cosine = (1 + jnp.cos(jnp.pi * progress)) / 2
        factor = {
            "constant": jnp.ones(()),
            "linear": 1 - progress,
            "cosine": cosine,
            "robbins_monro": harmonic,
            "harmonic_cosine": harmonic * cosine,
        }[self.schedule]
        if learner.extension is None or self.schedule in ("constant", "robbins_monro"):
            return factor
        # The rate had fallen to zero, and a jump would throw the policy off.
        return factor * jnp.clip(learner.extension.share / _WARM_UP, 0.01, 1.0)

    def actor_lr(self, learner: Learner) -> Array:
        """Steps shrink with √σ, so that a quieter policy is not thrown out of its own noise."""
        return self.lr * self.decay(learner) * jnp.sqrt(learner.policy.noise_decay)

    def optimizer_at(self, lr: Scalar) -> optax.GradientTransformation:
        limit = self.max_grad_norm
        clip = optax.identity() if limit is None else optax.clip_by_global_norm(limit)
        if self.optimizer == "muon":
            return optax.chain(clip, optax.contrib.muon(lr, beta=self.momentum))
        # One vector makes one kernel, where a tree makes one for each layer.
        return optax.flatten(optax.chain(clip, getattr(optax, self.optimizer)(lr)))


class RewardSeeker(Algorithm):
    """A method that maximises discounted reward: all but cloning."""

    gamma: Auto[Fraction]
    group_size: Size
    normalize_rewards: bool

    def prepared(self, env: Environment, policy: PolicySettings) -> Self:
        if self.num_envs % self.group_size:
            raise BadInput(
                f"algo.num_envs={self.num_envs} must be a multiple of "
                f"algo.group_size={self.group_size}."
            )
        gamma = float(env.discount) if self.gamma is None else self.gamma
        if gamma == 1 and not (env.time_limit or self.horizon or env.can_end):
            raise BadInput("An endless task needs algo.gamma below 1, or an algo.horizon.")
        return self.replace(gamma=gamma)

    @property
    def groups(self) -> Groups:
        return Groups(size=self.group_size)

    def normalized(self, learner: Learner, batch: Batch) -> tuple[Learner, Batch]:
        """The learner with its reward scale brought up to date, and the batch in that scale."""
        if learner.reward_scale is None:
            return learner, batch
        scale = learner.reward_scale.updated(batch, self.gamma, learner.policy.progress)
        reward = jnp.where(batch.valid, scale(batch.reward), 0.0)
        return learner.replace(reward_scale=scale), batch.replace(reward=reward)

    def sampler(self, env: Environment) -> Sampler:
        return Sampler(
            env=env,
            count=self.num_envs,
            groups=self.groups,
            horizon=self.episode_steps,
            wide_starts=self.wide_starts,
        )
