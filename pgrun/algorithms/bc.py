"""Behavioural cloning: maximise Σ log π_θ(a | s) over an expert's (s, a) pairs."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from pgrun.core.errors import BadInput
from pgrun.core.node import Node, Size
from pgrun.envs.environment import Environment
from pgrun.learning.algorithm import Algorithm, Learner, stream_horizon
from pgrun.learning.metrics import Metrics, batch_metrics
from pgrun.learning.minibatches import Passes, check_split
from pgrun.learning.rollout import Sampler, played
from pgrun.policies.actor import Actor, Situation
from pgrun.policies.distributions import Mixed
from pgrun.policies.networks import Params
from pgrun.policies.policy import Policy
from pgrun.policies.settings import PolicySettings
from pgrun.policies.torsos import Memory


class Demonstrations(Node):
    """Observations and the actions taken, in the environment's own units."""

    obs: Array
    action: Array
    memory: Memory = ()
    fresh: Array | None = None
    """With `memory`, the pupil's at the first step, these are sequences."""


def log_likelihood(
    env: Environment, policy: Policy, params: Params, shown: Demonstrations
) -> Array:
    """An action on a bound says only that the draw was there or beyond."""
    feasible = env.feasible(shown.obs)
    situation = Situation(shown.obs, shown.memory, feasible, shown.fresh)
    distribution = policy.apply(params, policy.scaled(situation)).distribution
    draw = policy.from_action(shown.obs, env.action_space.nearest(shown.action, feasible))
    gaussian, ends = distribution.gaussian(draw), policy.draw_bounds(shown.obs, feasible)
    if gaussian is None or ends is None or feasible.bounds is None:
        return distribution.log_prob(draw)
    count = env.action_space.amounts
    amounts, drawn = shown.action[..., :count], draw[..., :count]
    side = jnp.sign(jnp.abs(drawn - ends.low) - jnp.abs(drawn - ends.high))
    on_bound = (amounts <= feasible.bounds.low) | (amounts >= feasible.bounds.high)
    total = gaussian.censored_log_prob(drawn, jnp.where(on_bound, side, 0.0))
    if isinstance(distribution, Mixed):
        total += distribution.choice.log_prob(draw[..., count:].astype(int))
    return total


class BehaviouralCloning(Algorithm):
    demonstrations: Demonstrations | Actor
    rollout_steps: Size
    epochs: Size
    minibatches: Size

    def prepared(self, env: Environment, policy: PolicySettings) -> Self:
        if policy.has_memory and not self.steps_environment:
            raise BadInput(
                "A policy with memory learns from whole episodes, and a file's rows are taken one "
                "by one. Give a run as algo.demonstrations, or use policy=mlp."
            )
        check_split(self.rollout_steps, self.num_envs, self.minibatches, policy.has_memory)
        return self.replace(horizon=self.horizon or stream_horizon(env, env.discount))

    def idle_keys(self, env: Environment, policy: PolicySettings) -> dict[str, str]:
        unused = () if self.steps_environment else ("horizon", "wide_starts")
        return super().idle_keys(env, policy) | dict.fromkeys(unused, "the examples are in a file")

    @property
    def batch_steps(self) -> int:
        return self.num_envs * self.rollout_steps

    @property
    def steps_environment(self) -> bool:
        return isinstance(self.demonstrations, Actor)

    def _sampler(self, env: Environment) -> Sampler:
        return Sampler(
            env=env, count=self.num_envs, horizon=self.horizon, wide_starts=self.wide_starts
        )

    def init(self, env: Environment, policy: Policy, key: Array) -> Learner:
        learner = super().init(env, policy, key)
        if isinstance(self.demonstrations, Demonstrations):
            return learner
        cursor = self._sampler(env).start(self.demonstrations, key, staggered=not env.time_limit)
        memory = policy.initial_memory((1, self.num_envs)) if policy.has_memory else None
        return learner.replace(cursor=cursor, method_state=memory)

    def collect(
        self, env: Environment, learner: Learner, key: Array
    ) -> tuple[Learner, Demonstrations, Metrics]:
        source = self.demonstrations
        if isinstance(source, Demonstrations):
            rows = jax.random.randint(key, (self.rollout_steps, self.num_envs), 0, len(source.obs))
            shown = jax.tree.map(lambda x: x[rows], source)
            return learner, shown, {"steps": jnp.int32(self.batch_steps)}
        assert learner.cursor is not None
        cursor, batch = self._sampler(env).stream(source, learner.cursor, key, self.rollout_steps)
        # A Gaussian expert's noise only spreads the states. A softmax's can be the policy itself.
        draw = batch.behaviour.mode() if env.action_space.box else batch.draw
        action = played(env, source, batch.situation, draw)
        shown = Demonstrations(obs=batch.obs, action=action)
        if learner.policy.has_memory:
            shown = shown.replace(memory=learner.method_state, fresh=batch.clock == 0)
            seen = batch.seen_by(learner.policy)._replace(memory=shown.memory)
            learner = learner.replace(method_state=learner.policy.respond(seen)[0][-1:])
        return learner.replace(cursor=cursor), shown, batch_metrics(batch)

    def update(
        self, env: Environment, learner: Learner, data: Demonstrations, key: Array
    ) -> tuple[Learner, Metrics]:
        policy = learner.policy.update_normalizer(data.obs, jnp.ones(data.obs.shape[:-1]))
        learner = learner.replace(policy=policy)

        def loss(params: Params, shown: Demonstrations) -> tuple[Array, Metrics]:
            total = -log_likelihood(env, policy, params, shown).mean()
            return total, {"policy_loss": total}

        passes = Passes(key, self.epochs, self.minibatches, sequences=policy.has_memory)
        optimizer = self.optimizer_at(self.actor_lr(learner))
        actor, metrics = passes.descend(loss, learner.actor, optimizer, data)
        return learner.with_actor(actor), metrics
