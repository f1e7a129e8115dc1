"""What the Monte Carlo methods share: play whole episodes, estimate ∇J, take one step."""

from collections.abc import Callable
from typing import Literal, Self

import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from pgrun.core.errors import BadInput
from pgrun.core.node import Steps, derived
from pgrun.envs.environment import Environment
from pgrun.formulas.returns import NEGLIGIBLE_TAIL, effective_horizon
from pgrun.kernels.padding import fold_over_time
from pgrun.learning.algorithm import Learner, RewardSeeker
from pgrun.learning.metrics import Metrics, batch_metrics
from pgrun.learning.reward_scale import TypicalReward
from pgrun.learning.rollout import Batch
from pgrun.policies.actor import Actor, Situation
from pgrun.policies.distributions import Draw
from pgrun.policies.policy import Policy
from pgrun.policies.settings import PolicySettings

_HORIZON_BLOCK = 50
_UNDISCOUNTED_HORIZON = 1000


class MonteCarlo(RewardSeeker):
    """A method that plays whole episodes, because it has no critic to bootstrap from."""

    length: int = derived()
    """The steps to which its episodes are padded."""
    lead: Steps = derived()
    """Steps at full weight. Later ones count as γ^(t − lead), as the horizon cuts their returns."""

    @property
    def batch_steps(self) -> int:
        return self.num_envs * self.length

    def with_episodes(self, env: Environment, lead: Callable[[int], int] | None) -> Self:
        """Fill in the lengths. A method that drops γ^t gives its lead, for a padded horizon."""
        endless = effective_horizon(self.gamma) if self.gamma < 1 else _UNDISCOUNTED_HORIZON
        limit = env.time_limit
        horizon = self.horizon or limit or endless
        cuts = limit is None or horizon < limit
        may_suffice = self.gamma == 1 and limit is None and env.can_end
        if cuts and self.gamma**horizon > NEGLIGIBLE_TAIL * (1 + 1e-9) and not may_suffice:
            least = min(filter(None, (self.gamma < 1 and endless, limit)), default=0)
            raise BadInput(
                f"algo.horizon={horizon} would solve another problem: with nothing to bootstrap "
                f"from, γ^horizon must be at most {NEGLIGIBLE_TAIL}. "
                + (f"Use {least} or more." if least else "Use algo.gamma below 1.")
            )
        # Rounding up lets nearby discounts share one compilation.
        padded = -(-horizon // _HORIZON_BLOCK) * _HORIZON_BLOCK
        steps = 0 if lead is None else lead(padded) if cuts else padded
        length = min(padded + steps, limit or padded + steps)
        return self.replace(horizon=horizon, length=length, lead=steps)

    @property
    def episode_steps(self) -> int:
        return self.horizon + self.lead

    def init(self, env: Environment, policy: Policy, key: Array) -> Learner:
        scale = TypicalReward(size=jnp.zeros(())) if self.normalize_rewards else None
        return super().init(env, policy, key).replace(reward_scale=scale)


class Episodic(MonteCarlo):
    time_weights: Literal["discounted", "average"]

    @property
    def drops_discount(self) -> bool:
        """Whether a late step counts as much as an early one, and not γ^t."""
        return False

    def prepared(self, env: Environment, policy: PolicySettings) -> Self:
        self = super().prepared(env, policy)
        if self.time_weights == "average" and self.horizon:
            return self.replace(length=min(self.horizon, env.time_limit or self.horizon), lead=0)
        return self.with_episodes(env, (lambda steps: steps // 2) if self.drops_discount else None)

    def check_baseline(self, baseline: str) -> None:
        if baseline in ("constant", "optimal") and self.num_envs < 2:
            raise BadInput(
                f"algo.baseline={baseline} comes from the other episodes of a batch, so it needs "
                "algo.num_envs of 2 or more."
            )

    def idle_keys(self, env: Environment, policy: PolicySettings) -> dict[str, str]:
        idle = {"gamma": "algo.time_weights is average"} if self.time_weights == "average" else {}
        return super().idle_keys(env, policy) | idle

    @property
    def peers(self) -> int:
        """How many neighbouring episodes serve as each other's baselines."""
        return self.group_size if self.group_size > 1 else self.num_envs

    @property
    def discount(self) -> float:
        """The ratio of one step's time weight to the one before: γ, or 1 for the average."""
        return self.gamma if self.time_weights == "discounted" else 1.0

    def time_weight(self, like: Array) -> Array:
        """c_t in R(τ) = Σ c_t r_t: γ^t, counted from the lead, or 1/H for the average reward."""
        first = 1.0 if self.time_weights == "discounted" else 1 / jnp.asarray(self.horizon)
        late = jnp.maximum(jnp.arange(len(like)) - self.lead, 0)
        return jnp.broadcast_to(first * self.discount ** late[:, None], like.shape)

    def play(self, env: Environment, actor: Actor, key: Array, noise_scale: float = 1.0) -> Batch:
        return self.sampler(env).episodes(actor, key, self.length, noise_scale)

    def steps(self, policy: Policy, batch: Batch) -> tuple[Situation, Draw]:
        """What `Policy.log_prob` takes. Another actor may have played, with its own memory."""
        memory = policy.initial_memory((1, batch.valid.shape[1]))
        return batch.seen_by(policy)._replace(memory=memory), batch.draw

    def collect(
        self, env: Environment, learner: Learner, key: Array
    ) -> tuple[Learner, Batch, Metrics]:
        batch = self.play(env, learner.policy, key)
        return learner, batch, batch_metrics(batch)

    def gradient(self, env: Environment, learner: Learner, batch: Batch) -> tuple[Array, Metrics]:
        """The estimate of ∇J, as one vector."""
        raise NotImplementedError

    def update(
        self, env: Environment, learner: Learner, data: Batch, key: Array
    ) -> tuple[Learner, Metrics]:
        learner, data = self.normalized(learner, data)
        gradient, metrics = self.gradient(env, learner, data)
        descent = ravel_pytree(learner.policy.params)[1](-gradient)
        learner = learner.with_actor(
            learner.actor.descended(self.optimizer_at(self.actor_lr(learner)), descent)
        )
        policy = fold_over_time(Policy.update_normalizer, learner.policy, data.obs, data.valid)
        metrics |= {"gradient_norm": jnp.linalg.norm(gradient)}
        return learner.replace(policy=policy), metrics
