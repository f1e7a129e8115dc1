"""Any Gymnasium environment: stepped on the host, by a callback from the compiled rollout."""

import contextlib
import dataclasses
import functools
import inspect
import itertools
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Self, SupportsInt

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.envs import registration
from jax import Array

from pgrun.core.errors import BadInput, RunFailed, needs_extra, with_own_line
from pgrun.core.generators import GENERATOR_TYPES, seed_generators
from pgrun.core.node import Size, Steps, derived
from pgrun.envs import gymnasium_wrappers
from pgrun.envs.environment import Environment
from pgrun.envs.gymnasium_action_scale import ActionScales
from pgrun.envs.gymnasium_actions import native, own_space
from pgrun.envs.gymnasium_api import refuse_old_api, takes_argument
from pgrun.envs.gymnasium_generators import IsolateGenerators
from pgrun.envs.gymnasium_instance import Instance
from pgrun.envs.gymnasium_masks import MASK_KEY, MaskEncoder, MaskSource, find_mask_source
from pgrun.envs.gymnasium_observations import (
    InvalidOutput,
    ObservationEncoder,
    Offsets,
    shift_entries,
)
from pgrun.envs.gymnasium_pool import Pool
from pgrun.envs.gymnasium_trial import explain_errors
from pgrun.envs.images import Images
from pgrun.envs.model import EpisodeCycle, State
from pgrun.envs.spaces import Action, Choices, Space
from pgrun.kernels.callback import on_host

_pools: dict[int, Pool] = {}
_handles = itertools.count(1)
_EXTRAS = ("mujoco", "box2d")


def _on_host(method: Callable[..., None], results: tuple[Array, ...], *inputs: object) -> Any:
    """Call a method of the pool that inputs[0] names, giving it the results to fill."""
    shapes = tuple(jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results)
    return on_host(lambda handle, *arrays: _pool(handle).guarded(method, *arrays), shapes, *inputs)


def _pool(handle: SupportsInt) -> Pool:
    return _pools[int(handle)]


def _create_recorded_field(default: object) -> Any:
    """Return a field that a new run measures, and that a saved run reads from its config."""
    return dataclasses.field(default=default, metadata={"derived": True})


class GymnasiumEnvironment(Environment):
    """The state that JAX carries is the observation, and the seed of a start not yet made.

    A mask need not follow from the observation, so it travels at the observation's end.
    """

    on_host: ClassVar[bool] = True

    id: str | None
    module: str | None = None
    """The user's module, if `id` names a class or a function in it."""
    gamma: float
    max_episode_steps: Size | None = None
    action_masks: bool = True
    options: str
    """Keyword arguments for the constructor, as JSON."""
    space: Space = derived()
    size: int = derived()
    images: Images = derived()
    masks: MaskSource = derived()
    available_masks: MaskSource = derived()
    """`masks`, whatever `action_masks` is."""
    removed_wrappers: tuple[str, ...] = derived()
    has_running_normalizer: bool = derived()
    """Whether observations pass through `NormalizeObservation`, as they did in format 2."""
    has_user_code_on_host: bool = derived()
    """False for Gymnasium's own environments, which need no trial."""
    pool: Steps = derived()

    is_format_2: bool = _create_recorded_field(False)
    """Whether to convert observations and masks as release 0.2.0 did, with all wrappers kept."""
    generator_paths: tuple[str, ...] = _create_recorded_field(())
    """For `IsolateGenerators`."""
    is_reproducible: bool = _create_recorded_field(True)
    cycle: tuple[str, int, int] | None = _create_recorded_field(None)
    observation_offsets: Offsets = _create_recorded_field(())
    action_scales: ActionScales = _create_recorded_field(())

    def _find_spec(self) -> registration.EnvSpec:
        # It may import the environment's module. `gymnasium.spec` does not take `module:Name`.
        with seed_generators():
            return registration._find_spec(str(self.id))

    def _get_constructor(self) -> Callable[..., Any]:
        if self.module is not None:
            return getattr(sys.modules[self.module], str(self.id))
        entry_point = self._find_spec().entry_point
        if callable(entry_point):
            return entry_point
        with seed_generators():
            return registration.load_env_creator(str(entry_point))

    def _construct(self, **more: object) -> Any:
        """Return the environment as the user's code makes it, with the same draws each time."""
        options, constructor = json.loads(self.options), self._get_constructor()
        namespace = vars(inspect.getmodule(constructor) or object).values()
        module_generators = [x for x in namespace if type(x) in GENERATOR_TYPES]
        with contextlib.nullcontext() if self.is_format_2 else seed_generators(module_generators):
            if self.module is None:
                # In the spec, no argument is taken for one of `gymnasium.make`'s own.
                spec = self._find_spec()
                spec = dataclasses.replace(spec, kwargs=spec.kwargs | options | more)
                return gymnasium.make(spec, self.max_episode_steps, disable_env_checker=True)
            accepted = inspect.signature(constructor).parameters if more else {}
            env = constructor(**options | {name: more[name] for name in more if name in accepted})
        if not isinstance(env, gymnasium.Env):
            is_old = any(cls.__module__.startswith("gym.") for cls in type(env).__mro__)
            cause = ", but uses the old Gym API" * is_old
            raise TypeError(f"it gave a {type(env).__name__}, which is not a gymnasium.Env{cause}")
        for name in set(more) - set(accepted):
            setattr(env.unwrapped, name, more[name])
        limit = self.max_episode_steps
        return gymnasium.wrappers.TimeLimit(env, limit) if limit else env

    def _adapt(self, env: gymnasium.Env) -> tuple[Any, tuple[str, ...]]:
        """Return `env` as pgrun steps it, and the names of the wrappers that were removed."""
        if self.is_format_2:
            return env, ()
        env, removed_names = gymnasium_wrappers.remove_scaling_wrappers(env)
        paths = self.generator_paths
        return IsolateGenerators(env, paths) if paths else env, removed_names

    def make(self, **more: object) -> Any:
        """Return a new instance, with `more` as further arguments or attributes."""
        return self._adapt(self._construct(**more))[0]

    def list_unset_arguments(self, names: list[str]) -> list[str]:
        """Return those of `names` that the constructor takes and `options` does not set."""
        if not (names := [name for name in names if name not in json.loads(self.options)]):
            return []
        with self.make() as env:
            return [name for name in names if takes_argument(self._get_constructor(), env, name)]

    def describe_error(self, error: Exception) -> str:
        """Return the message for `error`, which the environment caused."""
        cause = (
            str(error) if isinstance(error, InvalidOutput) or self.space is None else repr(error)
        )
        if isinstance(error, gymnasium.error.DependencyNotInstalled):
            extras = (f"it {needs_extra(x)}" for x in _EXTRAS if f"[{x}]" in str(error))
            cause = next(extras, cause)
        if isinstance(error, TypeError) and "required" in cause:
            cause += (
                ". env.kwargs.NAME=VALUE sets an argument, even one named like a key of pgrun's"
            )
        return f"Gymnasium cannot run {self.id if self.module else f'env.id={self.id}'}: {cause}"

    def _inspect(self, env: gymnasium.Env) -> Self:
        """Take one step of `env`, and return this adapter with what that shows."""
        _, info = env.reset(seed=0)
        if not isinstance(info, dict):
            raise TypeError("reset() must return (obs, info)")
        source = self._find_masks(env, info)
        instance = Instance(self.replace(masks=self._select_masks(source), cycle=None), env=env)
        instance.reset(0)
        instance.step(instance.sample_action(np.random.default_rng(0)))
        # The step's info may have a mask where the reset's has none.
        if not (source or self.is_format_2):
            source = self._find_masks(env, instance.last_info)
        layers = gymnasium_wrappers.list_layers(env)
        normalizer = gymnasium.wrappers.NormalizeObservation
        return self.replace(
            space=instance.space,
            size=instance.encoder.size,
            images=instance.encoder.images,
            masks=self._select_masks(source),
            available_masks=source,
            has_running_normalizer=any(
                gymnasium_wrappers.is_running_normalizer(layer, normalizer) for layer in layers
            ),
            has_user_code_on_host=not gymnasium_wrappers.is_builtin(self._get_constructor()),
            max_episode_steps=gymnasium_wrappers.get_time_limit(env),
            pool=0,
        )

    def _find_masks(self, env: gymnasium.Env, info: dict[str, Any]) -> MaskSource:
        source = find_mask_source(env, info) if own_space(env.action_space).choices else None
        return None if self.is_format_2 and source not in ("method", "info") else source

    def _select_masks(self, source: MaskSource) -> MaskSource:
        if self.action_masks and source == "wrapped_observation":
            raise BadInput(
                f'{self.id} has obs["{MASK_KEY}"], and a wrapper transforms that observation. '
                "Remove the wrapper, since pgrun flattens a Dict itself, or define action_masks(). "
                "env.action_masks=false ignores the mask."
            )
        return source if self.action_masks else None

    def prepared(self) -> Self:
        if self.id is None:
            raise BadInput("env=gymnasium needs env.id=…, or env.path=FILE.py:Name.")
        with explain_errors(self), seed_generators():
            env, removed_names = self._adapt(self._construct())
            with env:
                try:
                    return self._inspect(env).replace(removed_wrappers=removed_names)
                except (TypeError, ValueError):
                    refuse_old_api(env)
                    raise

    def idle_keys(self, typed: Iterable[str]) -> dict[str, str]:
        return {} if self.available_masks else {"action_masks": f"{self.id} gives no mask"}

    def get_episode_cycle(self) -> EpisodeCycle | None:
        return EpisodeCycle(*self.cycle) if self.cycle else None

    @property
    def interface(self) -> tuple[object, ...]:
        return *super().interface, self.observation_offsets, self.has_running_normalizer

    def gives(self, *aids: str) -> bool:
        return super().gives(*aids) or ("to_action" in aids and bool(self.action_scales))

    def _centre_and_radius(self, obs: Array) -> tuple[Array, Array]:
        center, radius = super()._centre_and_radius(obs)
        if not self.action_scales:
            return center, radius
        indices, centers, radii = map(np.array, zip(*self.action_scales, strict=True))
        return center.at[indices].set(centers), radius.at[indices].set(radii)

    def remove_offsets(self, obs: Any) -> Any:
        offsets = self.observation_offsets
        return shift_entries(obs, offsets, -1) if offsets else obs

    def restore_offsets(self, obs: Any) -> Any:
        offsets = self.observation_offsets
        return shift_entries(obs, offsets, 1) if offsets else obs

    @property
    def has_mask(self) -> bool:
        return self.masks is not None

    @property
    def _options(self) -> int:
        """How many entries of the observation are the mask."""
        return self.has_mask * (self.space.outputs - self.space.amounts)

    def action_mask(self, obs: Array) -> Array:
        return obs[self.size :] > 0

    @property
    def observation_images(self) -> Images:
        return self.images

    @property
    def observation_names(self) -> tuple[str, ...]:
        counts = {"obs": self.size, "mask": self._options}
        return tuple(f"{name}_{i}" for name, count in counts.items() for i in range(count))

    @functools.cached_property
    def _native_spaces(self) -> tuple[Any, Any]:
        with self.make() as env:
            return env.observation_space, env.action_space

    @functools.cached_property
    def _encoders(self) -> tuple[ObservationEncoder, MaskEncoder]:
        observation_space, action_space = self._native_spaces
        return (
            ObservationEncoder(observation_space, bool(self.observation_offsets)),
            MaskEncoder(action_space, self.is_format_2),
        )

    def flat_observations(self, obs: Any, mask: Any = None) -> Any:
        if not self.has_mask:
            return super().flat_observations(obs, mask) if mask is not None else self._flat(obs)
        if mask is None and isinstance(obs, np.ndarray):
            if obs.shape[-1:] == (self.observation_size,):
                return obs
        elif mask is None and self.masks == "observation" and isinstance(obs, dict):
            mask = obs.get(MASK_KEY)
        if mask is None:
            raise BadInput(
                f'This policy learned with {self.id}\'s masks. Pass mask=info["action_mask"], or '
                "mask=env.unwrapped.action_masks()."
            )
        flat = np.asarray(self._flat(obs))
        try:
            return np.concatenate([flat, self._encoders[1].encode(mask, flat.shape[:-1])], -1)
        except (ValueError, LookupError, TypeError) as error:
            raise BadInput(
                f"mask needs {self._options} entries for each observation: {error}."
            ) from error

    def _flat(self, obs: Any) -> Any:
        space = self._native_spaces[0]
        if not isinstance(obs, dict | tuple) and np.shape(obs)[-1:] == (self.size,):
            one_hot = np.isin(obs, (0, 1)).all() and (np.sum(obs, -1) == 1).all()
            if one_hot or not isinstance(space, gymnasium.spaces.Discrete):
                return obs
        try:
            return self._encoders[0].encode(obs, is_batch=True)
        except (ValueError, LookupError, TypeError) as error:
            raise BadInput(f"obs does not fit the space {space}: {error}.") from error

    def native_actions(self, actions: np.ndarray) -> Action:
        leading = actions.shape[: actions.ndim - len(self.space.shape)]
        return native(self._native_spaces[1], self.space.unpacked(actions), leading)

    @property
    def states_discount(self) -> bool:
        return False

    @property
    def can_end(self) -> bool:
        return True

    @property
    def action_space(self) -> Space:
        return self.space

    @property
    def discount(self) -> float:
        return self.gamma

    @property
    def time_limit(self) -> int | None:
        return self.max_episode_steps

    def reset(self, key: Array) -> State:
        return jnp.zeros(self.size + self._options), jax.random.bits(key)

    def observe(self, state: State) -> Array:
        return state[0]

    def restart_batch(self, where: Array, starts: State, states: State) -> State:
        obs, seeds = states[0], starts[1]
        return _on_host(Pool.reset, (obs,), self.pool, where, seeds, obs)[0], states[1]

    def step_batch(
        self, keys: Array, states: State, actions: Array, active: Array
    ) -> tuple[State, Array, Array, Array]:
        obs, seeds = states
        if isinstance(self.space, Choices):
            actions -= jnp.broadcast_to(jnp.array(self.space.start), actions.shape)
        results = (obs, jnp.zeros(len(obs)), active, active)
        obs, reward, terminated, truncated = _on_host(
            Pool.step, results, self.pool, active, actions, obs
        )
        return (obs, seeds), reward, terminated, truncated

    @contextlib.contextmanager
    def opened(self) -> Iterator[Self]:
        handle = next(_handles)
        pool = _pools[handle] = Pool(self)
        try:
            yield self.replace(pool=handle)
        finally:
            _pools.pop(handle).close()
            if isinstance(pool.failure, KeyboardInterrupt | RunFailed):
                raise pool.failure
            if pool.failure:
                cause = with_own_line(pool.failure, f"{self.id} raised {pool.failure!r}")
                raise RunFailed(cause) from pool.failure

    def take_info(self) -> dict[str, float]:
        return _pool(self.pool).take_info()

    def host_state(self) -> dict[str, np.ndarray]:
        return _pool(self.pool).history()

    def restore_host_state(self, saved: dict[str, np.ndarray]) -> bool:
        return _pool(self.pool).replay(saved)
