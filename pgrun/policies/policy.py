"""π_θ in three parts: scales, a torso and a head."""

from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from pgrun.core.node import Scalar
from pgrun.envs.environment import Environment
from pgrun.envs.spaces import Action, Bounds, Feasible
from pgrun.policies.actor import Actor, Situation
from pgrun.policies.distributions import Distribution, Draw
from pgrun.policies.fitted import Fitted, fitting_rate, refinement
from pgrun.policies.heads import Head, head_for
from pgrun.policies.networks import Network, Params
from pgrun.policies.scales import Scales
from pgrun.policies.settings import PolicySettings
from pgrun.policies.torsos import Memory

_FITTING_ROWS = 256


class Outputs(NamedTuple):
    memory: Memory
    distribution: Distribution
    forecast: Array | None
    """Standardised."""
    value: Array | None
    """The output of a critic that shares the torso."""


class Policy(Actor):
    settings: PolicySettings
    scales: Scales
    params: Params
    """θ: the layers by name, and `log_std` when the noise is learned."""
    forecasts: int
    """How many numbers its auxiliary output predicts."""
    values: bool = False
    """Whether it has an output for the critic."""
    progress: Array
    """How far the noise schedule has gone, from 0 to 1."""

    @classmethod
    def create(
        cls,
        key: Array,
        settings: PolicySettings,
        env: Environment,
        forecast: bool,
        fitted: Fitted | None = None,
        values: bool = False,
    ) -> Self:
        obs = jnp.zeros(env.observation_size)
        wanted = forecast and settings.features != "state_action"
        target = _auxiliary(env, obs, obs) if wanted else None
        scales = Scales(
            training_env=env,
            normalizer=None,
            fitted=fitted,
            task_inputs=settings.task_inputs,
            action_map=settings.action_map,
            between_bounds=settings.head == "beta",
            images=settings.images,
        )
        policy = cls(
            settings=settings,
            scales=scales.with_empty_normalizer(obs)
            if settings.normalize and not fitted
            else scales,
            params={},
            forecasts=0 if target is None else len(target),
            values=values,
            progress=jnp.zeros(()),
        )
        params, shape = policy.network.init(key, policy.inputs(obs)), env.action_space.amounts
        if policy.continuous and settings.final_noise is None:
            params["log_std"] = jnp.full(shape, jnp.log(settings.noise), "float32")
        return policy.replace(params=params)

    def started_from(self, source: "Policy") -> Self:
        """Take another policy's layers and scales, and keep this one's noise."""
        layers = {k: v for k, v in source.params.items() if k in self.params and k != "log_std"}
        return self.replace(params=self.params | layers, scales=source.scales)

    @property
    def head(self) -> Head:
        return head_for(self.scales.training_env.action_space, self.settings.head == "beta")

    @property
    def network(self) -> Network:
        settings = self.settings
        sizes = {"action": 1 if settings.features == "state_action" else self.head.size}
        sizes |= {"forecast": self.forecasts} if self.forecasts else {}
        sizes |= {"value": 1} if self.values else {}
        return Network(settings.torso, sizes, scale=0.0 if settings.name == "linear" else 0.01)

    @property
    def continuous(self) -> bool:
        """Whether some entry of the action is a Gaussian draw, and so has a σ."""
        return self.head.space.box is not None and self.settings.head == "gaussian"

    @property
    def size(self) -> int:
        """The length of θ."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.params))

    def inputs(self, obs: Array) -> Array:
        if self.settings.features == "state_action":
            return jnp.asarray(
                self.scales.training_env.for_each(self.scales.training_env.action_features, obs)
            )
        return self.settings.basis(self.scales.inputs(obs))

    def scaled(self, situation: Situation) -> Situation:
        """With the torso's inputs in place of the observation, to be used many times.

        Images would be four times as large, so `apply` scales them.
        """
        return (
            situation if self.scales.images else situation._replace(obs=self.inputs(situation.obs))
        )

    def update_normalizer(self, obs: Array, valid: Array) -> Self:
        if self.scales.fitted is None:
            return self.replace(scales=self.scales.updated(obs, valid))
        stride, before = valid.size // _FITTING_ROWS | 1, self.scales.fitted.actions

        def refitted() -> "Policy":
            rows, counted = obs.reshape(valid.size, -1)[::stride], valid.ravel()[::stride]
            draws = self.distribution(rows).output[:, : self.head.space.amounts]
            scales = self.scales.refitted(rows, draws, counted, self.progress)
            # The output layer makes up for a new spread, so that the actions stay as they are.
            after = scales.fitted and scales.fitted.actions
            ratio = (
                self.head.over_outputs(before.spread / after.spread) if before and after else 1.0
            )
            output = jax.tree.map(
                lambda x: x * jnp.broadcast_to(ratio, x.shape), self.params["action"]
            )
            return self.replace(scales=scales, params=self.params | {"action": output})

        return jax.lax.cond(fitting_rate(self.progress) > 0, refitted, lambda: self)

    @property
    def noise_decay(self) -> Scalar:
        """σ/σ₀ under the geometric schedule. With fitted scales it waits for exploring to end."""
        settings = self.settings
        if settings.final_noise is None or not self.continuous:
            return 1.0
        fall = settings.final_noise / settings.noise
        if self.scales.fitted is None:
            return fall**self.progress
        first, last = self.scales.fitted.noise_factors
        fallen = 0.88 * refinement(self.progress) + 0.12 * self.progress
        return first * (fall * last / first) ** fallen

    def log_std(self, params: Params) -> Array:
        return params.get("log_std", jnp.log(self.settings.noise * self.noise_decay))

    @property
    def sigma(self) -> Array:
        """The mean σ, or 1 if there is none."""
        return jnp.exp(self.log_std(self.params)).mean() if self.continuous else jnp.ones(())

    def apply(self, params: Params, scaled: Situation) -> Outputs:
        """The torso and the head, for θ = `params`."""
        inputs = self.inputs(scaled.obs) if self.scales.images else scaled.obs
        memory, outputs = self.network(params, scaled.memory, inputs, scaled.fresh)
        output = outputs["action"]
        if self.settings.features == "state_action":
            output = output[..., 0]
        output += jnp.broadcast_to(self.scales.training_env.initial_output, output.shape)
        distribution = self.head.distribution(output, self.log_std(params), scaled.feasible)
        return Outputs(memory, distribution, outputs.get("forecast"), outputs.get("value"))

    def log_prob(self, params: Params, step: tuple[Situation, Draw]) -> Array:
        """log π_θ(a | s), for θ = `params`."""
        return self.apply(params, self.scaled(step[0])).distribution.log_prob(step[1])

    def initial_memory(self, shape: tuple[int, ...]) -> Memory:
        return self.settings.torso.initial_memory(shape)

    def respond(self, situation: Situation) -> tuple[Memory, Distribution]:
        return self.apply(self.params, self.scaled(situation))[:2]

    def respond_with_value(self, situation: Situation) -> tuple[Memory, Distribution, Array | None]:
        memory, distribution, _, value = self.apply(self.params, self.scaled(situation))
        return memory, distribution, value

    def _afresh(self, obs: Array) -> Outputs:
        situation = Situation(obs, self.initial_memory(obs.shape[:-1]))
        return self.apply(self.params, self.scaled(situation))

    def distribution(self, obs: Array) -> Distribution:
        return self._afresh(obs).distribution

    def to_action(self, obs: Array, draw: Draw) -> Action:
        return self.head.to_action(draw, partial(self.scales.to_action, obs))

    def from_action(self, obs: Array, action: Action) -> Draw:
        return self.head.from_action(action, partial(self.scales.from_action, obs))

    def draw_bounds(self, obs: Array, feasible: Feasible) -> Bounds | None:
        """The draws beyond which a continuous action is clipped."""
        if not (self.continuous and feasible.bounds):
            return None
        ends = [self.scales.from_action(obs, end) for end in feasible.bounds]
        return Bounds(jnp.fmin(*ends), jnp.fmax(*ends))

    def forecast_target(self, obs: Array, next_obs: Array) -> Array | None:
        target = _auxiliary(self.scales.training_env, obs, next_obs) if self.forecasts else None
        if target is None:
            return None
        centre, spread = self.scales.forecast_scale(target)
        return (target - centre) / spread

    def forecast(self, obs: Array) -> Array | None:
        standardised = self._afresh(obs).forecast
        if standardised is None:
            return None
        centre, spread = self.scales.forecast_scale(standardised)
        return centre + spread * standardised


def _auxiliary(env: Environment, obs: Array, next_obs: Array) -> Array | None:
    both = lambda now, following: env.for_each(partial(env.auxiliary, now), following)
    return env.for_each(both, obs, next_obs)


def count_parameters(settings: PolicySettings, env: Environment) -> int:
    """The length of θ, without allocating it."""
    return jax.eval_shape(lambda: Policy.create(jax.random.key(0), settings, env, False)).size
