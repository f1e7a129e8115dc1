"""V_φ: the `algo.critic` keys, the value function, and its regression."""

from typing import Literal, Self

import jax
import jax.numpy as jnp
from jax import Array

from pgrun.core.errors import BadInput
from pgrun.core.node import Auto, Node, NonNegative, Scalar
from pgrun.envs.environment import Environment
from pgrun.kernels.cores import across_environments
from pgrun.kernels.padding import at_successors
from pgrun.learning.algorithm import Learner
from pgrun.learning.rollout import Batch, played
from pgrun.learning.shared_shocks import Groups
from pgrun.policies.networks import Network, Params
from pgrun.policies.policy import Policy
from pgrun.policies.settings import PolicySettings
from pgrun.policies.torsos import Activation, Depth, Memory, TorsoName, Widths


class CriticSettings(Node):
    name: Auto[TorsoName | Literal["shared"]]
    width: Auto[Widths]
    depth: Auto[Depth]
    activation: Auto[Activation]
    lr: Auto[NonNegative]
    aids: bool

    def prepared(self, policy: PolicySettings, lr: float) -> Self:
        if self.name not in (None, "mlp", "linear", "shared", policy.name):
            raise BadInput(f"algo.critic.name={self.name} needs policy={self.name}.")
        return self.replace(
            name=self.name or ("mlp" if policy.name == "linear" else policy.name),
            width=self.width or policy.width,
            depth=self.depth or policy.depth,
            activation=self.activation or policy.activation,
            lr=lr if self.lr is None else self.lr,
        )

    @property
    def shared(self) -> bool:
        return self.name == "shared"

    def refuse_sharing(self, reason: str) -> None:
        if self.shared:
            raise BadInput(f"algo.critic.name=shared is for ppo and a2c: {reason}.")

    def idle_keys(self, env: Environment) -> dict[str, str]:
        idle: dict[str, str] = {}
        if self.name in ("linear", "custom", "shared"):
            keys = (
                "critic.width",
                "critic.depth",
                "critic.activation",
                *["critic.lr"] * self.shared,
            )
            idle |= dict.fromkeys(keys, f"the critic is {self.name}")
        elif isinstance(self.width, tuple):
            idle["critic.depth"] = "its width is a list"
        if not env.gives("stakes", "to_value"):
            idle["critic.aids"] = "the environment has no aids for a critic"
        return idle

    def is_mapped(self, env: Environment) -> bool:
        return self.aids and env.gives("to_value")

    def of(self, env: Environment, learner: Learner) -> "Critic":
        """The learner's critic as it stands."""
        return Critic(
            settings=self,
            env=env,
            policy=learner.policy,
            params=(learner.critic or learner.policy).params,
            unit=learner.reward_unit,
            memory=learner.critic_memory,
        )


class Targets(Node):
    """What the critic is fitted to."""

    obs: Array
    inputs: Array | None
    """None for images, which are scaled as they are used."""
    memory: Memory
    fresh: Array | None
    value: Array
    stakes: Array
    weight: Array
    """0 for padding."""
    probed: Array | None = None
    advantage: Array | None = None
    """With `probed`, what a probe's stakes are learned from."""


class Critic(Node):
    """The policy's scales, a torso of its own unless it shares the policy's, and one output."""

    settings: CriticSettings
    env: Environment
    policy: Policy
    params: Params
    unit: Scalar
    """The reward that the learner counts as 1. The aids speak in the environment's units."""
    memory: Memory
    """Its own, before a batch's first step."""

    @property
    def _network(self) -> Network:
        settings, linear = self.settings, self.settings.name == "linear"
        if settings.shared:
            return self.policy.network
        like_the_policy = self.policy.settings.replace(
            name=settings.name,
            width=settings.width,
            depth=settings.depth,
            activation=settings.activation,
            bias=self.policy.settings.bias or not linear,
        )
        # A value map supplies the scale. Without one, a small head saturates the layers below it.
        scale = 0.0 if linear else 0.1 if settings.is_mapped(self.env) else 1.0
        return Network(like_the_policy.torso, {"value": 1}, scale)

    def _inputs(self, obs: Array) -> Array:
        inputs = self.policy.scales.inputs(obs)
        expands = self.settings.name in ("linear", "shared")
        return self.policy.settings.basis(inputs) if expands else inputs

    def init(self, key: Array) -> Params:
        return self._network.init(key, self._inputs(jnp.zeros(self.env.observation_size)))

    def initial_memory(self, count: int) -> Memory:
        return () if self.settings.shared else self._network.torso.initial_memory((count,))

    @property
    def has_memory(self) -> bool:
        return self.policy.has_memory and self.settings.name in ("gru", "shared")

    def _sequences(self, batch: Batch) -> tuple[Memory, Array | None]:
        """The first memory, and where episodes begin."""
        if not self.has_memory:
            return (), None
        return batch.memory[:1] if self.settings.shared else self.memory[None], batch.clock == 0

    def _run(
        self, obs: Array, memory: Memory = (), fresh: Array | None = None
    ) -> tuple[Memory, Array]:
        def run(obs: Array) -> tuple[Memory, Array]:
            after, outputs = self._network(self.params, memory, self._inputs(obs), fresh)
            return after, self._to_value(obs, outputs["value"][..., 0])

        # A whole batch of images, as floats and feature maps, is far larger than its bytes.
        by_steps = self.policy.scales.images and not self.has_memory
        return jax.lax.map(run, obs) if by_steps else run(obs)

    def _to_value(self, obs: Array, output: Array) -> Array:
        if not self.settings.is_mapped(self.env):
            return output
        return self.env.for_each(self.env.to_value, obs, output) / self.unit

    def value(self, batch: Batch) -> Array:
        return self._run(batch.obs, *self._sequences(batch))[1]

    def values(self, batch: Batch) -> tuple[Array, Array, Memory]:
        """V(s_t); V(s_{t+1}) wherever the episode has a future; and the memory at the end."""

        def both(
            obs: Array,
            next_obs: Array,
            breaks: Array,
            sequences: tuple[Memory, Array | None],
            output: Array | None,
        ) -> tuple[Array, Array, Memory]:
            # A successor is valued with its own episode's memory, even where another follows.
            if output is None or self.has_memory:
                after, value = self._run(obs, *sequences)
            else:
                after, value = (), self._to_value(obs, output[..., 0])
            following = at_successors(lambda x: self._run(*x)[1], value, (next_obs, after), breaks)
            return (
                value,
                following,
                () if self.settings.shared else jax.tree.map(lambda x: x[-1], after),
            )

        given = batch.obs, batch.next_obs, batch.truncated | batch.cut, self._sequences(batch)
        return across_environments(
            both,
            (*given, batch.value),
            ((1,) * 5, (1, 1, 0)),
            batch.reward.shape,
            in_order=self.has_memory,
        )

    def targets(self, batch: Batch, value: Array) -> Targets:
        aided, (memory, fresh) = self.settings.aids, self._sequences(batch)
        return Targets(
            obs=batch.obs,
            inputs=None if self.policy.scales.images else self._inputs(batch.obs),
            memory=memory,
            fresh=fresh,
            value=value,
            stakes=stakes(self.env, self.policy, batch, self.unit)
            if aided
            else jnp.ones_like(value),
            weight=batch.valid.astype(float),
        )

    def for_actor(self, batch: Batch, advantage: Array, targets: Targets) -> tuple[Batch, Array]:
        """The steps that the actor learns from, and their advantages in units of the stakes."""
        return batch, advantage / targets.stakes

    def outputs(self, targets: Targets) -> Params:
        inputs = self._inputs(targets.obs) if targets.inputs is None else targets.inputs
        return self._network(self.params, targets.memory, inputs, targets.fresh)[1]

    def squared_errors(
        self, output: Array, targets: Targets, groups: Groups
    ) -> tuple[Array, Array]:
        """Weighted squares of V − V̂, and of its difference from the rest of the group.

        Shared shocks cancel in the difference, which therefore teaches the slope of V.
        """
        error = self._to_value(targets.obs, output[..., 0]) - targets.value
        valid = targets.weight > 0
        level, slope = error / targets.stakes, groups.relative(error, valid) / targets.stakes
        return targets.weight * level**2, groups.compared(valid) * targets.weight * slope**2


def stakes(env: Environment, policy: Policy, batch: Batch, unit: Scalar) -> Array:
    """The environment's stakes at the noise-free action, which the action noise cannot bias."""
    if not env.gives("stakes"):
        return jnp.ones_like(batch.reward)
    action = played(env, policy, batch.situation, batch.behaviour.mode())
    return env.for_each(env.stakes, batch.obs, env.action_space.unpacked(action)) / unit
