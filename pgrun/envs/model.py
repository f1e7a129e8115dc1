"""The model: what an environment must define, and how a batch of copies is advanced."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgrun.core.errors import BadInput
from pgrun.core.node import Node
from pgrun.envs.images import Images, expanded, find_images
from pgrun.envs.observations import Layout, Observation, packed
from pgrun.envs.spaces import Action, Space

State = Any
T = TypeVar("T")
Outcome = tuple[State, Array | float, Array | bool]
EPISODE_CAP = 100_000
"""The most steps played of an episode that has an end of its own but no time limit."""


class EpisodeCycle(NamedTuple):
    """How the episodes of one instance repeat, as when it steps through a data set."""

    unit: str
    """What moves the instance on: each "reset", each "step", or each whole "episode"."""
    start: int
    """The number of units before the repetition begins."""
    period: int


def select(where: Array, chosen: State, otherwise: State) -> State:
    """Choose between two batches of states, one environment at a time."""

    def choose(a: Array, b: Array) -> Array:
        return jnp.where(jnp.expand_dims(where, range(1, a.ndim)), a, b)

    return jax.tree.map(choose, chosen, otherwise)


def each(function: Callable[..., T], obs: Array, *others: Action) -> T:
    """Apply a function of one observation over all the leading axes of `obs`."""
    for _ in obs.shape[:-1]:
        function = jax.vmap(function)
    return function(obs, *others)


def once_for_each_shape(inspect: Callable[["Model"], T]) -> Callable[["Model"], T]:
    """Caches what tracing shows of a model, which the values of its parameters cannot change."""

    @functools.lru_cache(64)
    def inspected(structure: Any, shapes: tuple[jax.ShapeDtypeStruct, ...]) -> T:
        found = []
        jax.eval_shape(lambda model: found.append(inspect(model)), structure.unflatten(shapes))
        return found[0]

    def cached(model: "Model") -> T:
        leaves, structure = jax.tree.flatten(model)
        shapes = (jax.ShapeDtypeStruct(np.shape(x), jnp.result_type(x)) for x in leaves)
        return inspected(structure, tuple(shapes))

    return cached


@once_for_each_shape
def _layout(model: "Model") -> Layout:
    return Layout(jax.eval_shape(lambda: model.observe(model.reset(jax.random.key(0)))))


@once_for_each_shape
def _can_end(model: "Model") -> bool:
    """Whether `terminated` depends on anything."""

    def terminated(model: "Model", key: Array, state: State, action: Action) -> Array | bool:
        ended = model.step_packed(key, state, action)[2]
        return key if ended is True else ended

    key = jax.random.key(0)
    program = jax.make_jaxpr(terminated)(
        model, key, model.reset(key), model.action_space.zero()
    ).jaxpr
    varying = set(map(id, program.invars))
    for equation in program.eqns:
        if varying & set(map(id, equation.invars)):
            varying |= set(map(id, equation.outvars))
    return any(id(out) in varying for out in program.outvars)


@once_for_each_shape
def _moment_names(model: "Model") -> tuple[str, ...]:
    """In the model's own order, which JAX would sort."""
    obs = _layout(model).unpacked(jnp.zeros(model.observation_size))
    return tuple(model.moments(obs, model.action_space.unpacked(model.action_space.zero())))


class Model(Node):
    """Pure functions of one state. Fields are the parameters; floats among them are traced."""

    differentiable: ClassVar[bool] = False
    """Whether gradients through `step` are meaningful."""

    on_host: ClassVar[bool] = False
    """Whether the true state lives outside JAX, where it cannot be copied."""

    @property
    def action_space(self) -> Space:
        raise NotImplementedError("action_space is not defined")

    @property
    def discount(self) -> float:
        return 0.99

    @property
    def time_limit(self) -> int | None:
        """Steps after which the environment truncates an episode, whose future still counts."""
        return None

    @property
    def states_discount(self) -> bool:
        """Whether the discount is part of the problem, and not only a device for learning."""
        return type(self).discount is not Model.discount

    @property
    def can_end(self) -> bool:
        """Whether `step` may ever end an episode. Never traced."""
        return _can_end(self)

    @property
    def moment_names(self) -> tuple[str, ...]:
        return _moment_names(self) if type(self).moments is not Model.moments else ()

    def reset(self, key: Array) -> State:
        raise NotImplementedError("reset(key) is not defined")

    def step(self, key: Array, state: State, action: Action) -> Outcome:
        """The next state, the reward, and whether the episode has truly ended."""
        raise NotImplementedError("step(key, state, action) is not defined")

    def moments(self, obs: Observation, action: Action) -> dict[str, Array]:
        """Numbers for one agent, whose means over the population go into the summary."""
        return {}

    def impulses(self, state: State) -> dict[str, State]:
        """Changed states by name, to which the report shows the responses."""
        return {}

    def step_packed(self, key: Array, state: State, action: Array) -> Outcome:
        return self.step(key, state, self.action_space.unpacked(action))

    def observe(self, state: State) -> Observation:
        return state

    @property
    def observation_size(self) -> int:
        return _layout(self).size

    @property
    def observation_images(self) -> Images:
        return find_images(_layout(self).parts)

    @property
    def has_images(self) -> bool:
        return any(image.clear for image in self.observation_images)

    @property
    def observation_names(self) -> tuple[str, ...]:
        return _layout(self).names

    def for_each(self, method: Callable[..., T], obs: Array, *others: Action) -> T:
        """Apply a method of one observation, as `observe` gave it, over a batch of vectors."""
        obs = expanded(self.observation_images, obs)
        return each(lambda row, *rest: method(_layout(self).unpacked(row), *rest), obs, *others)

    def as_observed(self, obs: Observation) -> Observation:
        """A lone array of several axes, which `for_each` flattens, in its own shape."""
        shapes = _layout(self).shapes
        return obs.reshape(shapes.shape) if _layout(self).is_array and shapes.ndim > 1 else obs

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.action_space.names

    @property
    def interface(self) -> tuple[object, ...]:
        """Equal for two environments when a policy made for one can act in the other."""
        space = self.action_space
        choices = (space.choices.sizes, space.choices.start) if space.choices else ()
        return self.observation_names, type(space), space.names, choices

    def flat_observations(self, obs: Observation, mask: Any = None) -> Observation:
        """Observations as a user holds them, as vectors."""
        if mask is not None:
            raise BadInput("mask is for a Gymnasium run with masks. A model has action_mask(obs).")
        layout = _layout(self)
        own = layout.shapes.shape if layout.is_array else ()
        shaped = isinstance(obs, dict) or (len(own) > 1 and np.shape(obs)[-len(own) :] == own)
        try:
            return layout.packed_batch(obs) if shaped else obs
        except ValueError as error:
            parts = ", ".join(f"{name} {list(shape)}" for name, shape, _ in layout.parts)
            raise BadInput(f"obs must have {parts}: {error}") from error

    def remove_offsets(self, obs: Any) -> Any:
        """Return flat observations `obs`, in the environment's values, as the learner gets them."""
        return obs

    def restore_offsets(self, obs: Any) -> Any:
        """The inverse of `remove_offsets`."""
        return obs

    def native_actions(self, actions: np.ndarray) -> Action:
        """Packed actions in the form that a user's own copy of the environment takes."""
        return self.action_space.unpacked(actions)

    def prepared(self) -> Self:
        """Check the parameters, raising `BadInput`, and fill in derived ones. Never traced."""
        return self

    def idle_keys(self, typed: Iterable[str]) -> dict[str, str]:
        """Keys, among those typed at least, that cannot act here, each with the reason."""
        return {}

    # The rollout calls the methods below. Only an environment on the host overrides them.

    def observe_batch(self, states: State) -> Array:
        return jax.vmap(lambda state: packed(self.observe(state)))(states)

    def step_batch(
        self, keys: Array, states: State, actions: Array, active: Array
    ) -> tuple[State, Array, Array, Array]:
        """States, rewards, terminations and the environment's own truncations.

        What it returns for an environment that is not `active` is ignored.
        """
        stepped, reward, terminated = jax.vmap(self.step_packed)(keys, states, actions)
        return (
            stepped,
            jnp.asarray(reward, jnp.float32),
            jnp.asarray(terminated, bool),
            jnp.zeros_like(active),
        )

    def restart_batch(self, where: Array, starts: State, states: State) -> State:
        return select(where, starts, states)

    @contextlib.contextmanager
    def opened(self) -> Iterator[Self]:
        """This environment, with whatever it needs on the host, for one stream of rollouts."""
        yield self

    def get_episode_cycle(self) -> EpisodeCycle | None:
        """Return None if an episode depends only on its seed and its actions."""
        return None

    def take_info(self) -> dict[str, float]:
        """Means of what the environment has reported beside its rewards, since the last call."""
        return {}

    def host_state(self) -> dict[str, np.ndarray]:
        """What a checkpoint must hold beyond the states that JAX carries."""
        return {}

    def restore_host_state(self, saved: dict[str, np.ndarray]) -> bool:
        """Return to a checkpoint, and say whether that was exact."""
        return True
