"""Any gymnax environment, behind pgrun's protocol."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable
from types import ModuleType
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgrun.core.errors import BadInput, suggestion
from pgrun.core.imports import import_deferring
from pgrun.core.node import Size, derived
from pgrun.envs.environment import Environment
from pgrun.envs.model import Outcome, State
from pgrun.envs.observations import packed
from pgrun.envs.spaces import Box, Discrete, Space


def _gymnax() -> ModuleType:
    """gymnax, without the two seconds that it spends importing libraries for rendering."""
    rendering = "seaborn", "matplotlib", "matplotlib.pyplot", "matplotlib.colors"
    return import_deferring("gymnax", *rendering)


@functools.cache
def _simulator(name: str) -> Any:
    simulator, _ = _gymnax().make(name)
    if simulator.supports_transition_gradients:
        return simulator.with_transition_gradients()
    return simulator


class GymnaxEnvironment(Environment):
    id: str
    gamma: float
    max_steps_in_episode: Size | None = None
    options: dict[str, Any]
    """Overrides of the environment's parameters. Once prepared, all its float parameters."""
    constants: tuple[tuple[str, int], ...] = derived()
    """Its other parameters, which may set shapes."""

    def idle_keys(self, typed: Iterable[str]) -> dict[str, str]:
        """A parameter is unused if the traced program is the same at another value."""

        constants = dict(self.constants)

        def program(env: GymnaxEnvironment) -> str:
            play = lambda key, action: (start := env.reset(key), env.step(key, start, action))
            return jax.jit(play).lower(jax.random.key(0), env.action_space.zero()).as_text()

        def changed(key: str) -> GymnaxEnvironment:
            if key in constants:
                value = constants[key]
                other = {key: not value if isinstance(value, bool) else value + 1}
                return self.replace(constants=tuple((constants | other).items()))
            given = {key: 2 * abs(self.options[key]) + 1}
            return self.replace(options=self.with_derived(self.options | given, given))

        keys = [key for key in typed if key in self.options | constants]
        unused = [key for key in keys if program(changed(key)) == program(self)]
        return dict.fromkeys(unused, f"gymnax's {self.id} does not use it")

    def with_derived(self, parameters: dict[str, float], given: Iterable[str]) -> dict[str, float]:
        """All the parameters, with those brought up to date that follow from the given ones."""
        return parameters

    def prepared(self) -> Self:
        if self.id not in (known := _gymnax().registered_envs):
            raise BadInput(f"env.id={self.id} is not in gymnax. {suggestion(self.id, known)}")
        defaults = dataclasses.asdict(_simulator(self.id).default_params)
        limit = int(defaults.pop("max_steps_in_episode"))
        tunable = {k: v for k, v in defaults.items() if isinstance(v, int | float)}
        for key, value in self.options.items():
            if key not in tunable:
                raise BadInput(f"{self.id} has no parameter env.{key}. {suggestion(key, tunable)}")
            kind = type(tunable[key])
            if not isinstance(value, int | float) or kind(value) != value:
                raise BadInput(f"env.{key} must be a {kind.__name__}, not {value!r}.")
            tunable[key] = kind(value)
        tunable = self.with_derived(tunable, self.options)
        return self.replace(
            max_steps_in_episode=self.max_steps_in_episode or limit,
            options={k: v for k, v in tunable.items() if isinstance(v, float)},
            constants=tuple((k, v) for k, v in tunable.items() if not isinstance(v, float)),
        )

    @property
    def _params(self) -> Any:
        return _simulator(self.id).default_params.replace(
            max_steps_in_episode=self.max_steps_in_episode, **self.options, **dict(self.constants)
        )

    @property
    def differentiable(self) -> bool:  # type: ignore[override]
        return bool(_simulator(self.id).supports_transition_gradients)

    @property
    def states_discount(self) -> bool:
        return False

    @property
    def discount(self) -> float:
        return self.gamma

    @property
    def time_limit(self) -> int | None:
        return self.max_steps_in_episode

    @property
    def action_space(self) -> Space:
        space = _simulator(self.id).action_space(self._params)
        if hasattr(space, "n"):
            return Discrete(n=int(space.n))
        ones = np.ones(space.shape, np.float32).ravel()
        return Box(low=space.low * ones, high=space.high * ones)

    def _advance(self, key: Array, inner: State, action: Array) -> Outcome:
        simulator = _simulator(self.id)
        if isinstance(self.action_space, Box):
            action = action.reshape(simulator.action_space(self._params).shape)
        with jax.numpy_rank_promotion("allow"):
            obs, inner, reward, terminated, _ = simulator.step_env(key, inner, action, self._params)
        return (obs, inner), jnp.squeeze(reward), jnp.squeeze(terminated)

    def reset(self, key: Array) -> State:
        with jax.numpy_rank_promotion("allow"):
            start = _simulator(self.id).reset_env(key, self._params)
        # Several environments start a field as a whole number and then step it as a float.
        stepped, _, _ = jax.eval_shape(self._advance, key, start[1], self.action_space.zero())
        return jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), start, stepped)

    def step(self, key: Array, state: State, action: Array) -> Outcome:
        return self._advance(key, state[1], action)

    def observe(self, state: State) -> Array:
        return state[0] if getattr(state[0], "ndim", 0) > 1 else packed(state[0])

    @property
    def _states(self) -> int | None:
        """How many there are, if an observation is only the number of one."""
        with contextlib.suppress(NotImplementedError):
            return getattr(_simulator(self.id).observation_space(self._params), "n", None)
        return None

    def features(self, obs: Array) -> Array:
        return jax.nn.one_hot(obs[0].astype(int), self._states) if self._states else obs

    def gives(self, *aids: str) -> bool:
        return super().gives(*(aid for aid in aids if aid != "features" or self._states))
