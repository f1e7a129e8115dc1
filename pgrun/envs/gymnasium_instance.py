"""One live Gymnasium environment, behind flat observations and packed actions."""

import array
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, Discrete, Tuple

from pgrun.core.errors import RunFailed
from pgrun.envs import gymnasium_info
from pgrun.envs.gymnasium_actions import get_anchors, has_wide_bounds, native, own_space
from pgrun.envs.gymnasium_info import Sums
from pgrun.envs.gymnasium_masks import MASK_KEY, MaskEncoder
from pgrun.envs.gymnasium_observations import InvalidOutput, ObservationEncoder, shift_entries

if TYPE_CHECKING:
    from pgrun.envs.gymnasium_adapter import GymnasiumEnvironment

Transition = tuple[np.ndarray, float, bool, bool]
"""The next observation, the reward, `terminated` and `truncated`."""
MAX_TRIAL_EPISODE_STEPS = 10_000
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_LOG_TYPECODES = {"seeds": "I", "lengths": "I", "actions": "f"}


class Record(NamedTuple):
    """What brings a new instance to the state of another."""

    seed: int
    actions: list[Any]
    obs: Any
    info: Sums
    episode_log: dict[str, np.ndarray]
    """The seeds, lengths and actions of all earlier episodes, if later ones depend on them."""


class Instance:
    """Copy number `index` of `adapter`'s environment. `env` is that copy, if it exists already."""

    def __init__(self, adapter: "GymnasiumEnvironment", index: int = 0, env: Any = None) -> None:
        self._adapter, self._index = adapter, index
        self.env = adapter.make() if env is None else env
        # Each lookup of a space passes through every wrapper.
        observation_space, self._native_space = self.env.observation_space, self.env.action_space
        self.space = own_space(self._native_space)
        self.encoder = ObservationEncoder(observation_space, bool(adapter.observation_offsets))
        self._flatten: Callable[[Any], Any] = self.encoder.encode
        if adapter.is_format_2 and not isinstance(observation_space, gymnasium.spaces.Box):
            self._flatten = functools.partial(gymnasium.spaces.flatten, observation_space)
        elif adapter.is_format_2:
            self._flatten = np.ravel
        self._mask_encoder = MaskEncoder(self._native_space, adapter.is_format_2)
        self._mask = self._full_mask = np.ones(self._mask_encoder.option_count, bool)
        self._option_starts = np.cumsum(
            [0, *(self.space.choices.sizes if self.space.choices else ())]
        )
        self._is_integer = np.array(self.space.is_integer, bool)
        self.info: Sums = {}
        self.obs: Any = None
        self.last_info: dict[str, Any] = {}
        self._seek_start()

    def _seek_start(self) -> None:
        """Skip part of a data set, so that the instances of a pool are spread over all of it."""
        self._seed: int | None = None
        self._actions: list[Any] = []
        self._episode_log: dict[str, array.array] = {}
        if cycle := self._adapter.get_episode_cycle():
            remaining = int(self._index * _GOLDEN_RATIO % 1 * cycle.period)
            while remaining > 0:
                max_steps = 0 if cycle.unit == "reset" else MAX_TRIAL_EPISODE_STEPS
                step_count = sum(1 for _ in self.play_episode(remaining, max_steps))
                remaining -= step_count if cycle.unit == "step" else 1
            self._seed, self.info = None, {}
            self._episode_log = {name: array.array(code) for name, code in _LOG_TYPECODES.items()}

    def _read_mask(self, obs: Any, info: dict[str, Any]) -> Any:
        if self._adapter.masks == "observation":
            return obs[MASK_KEY]
        if self._adapter.masks == "info":
            # Some environments give a mask from their first step on.
            return info[MASK_KEY] if self._actions else info.get(MASK_KEY)
        attribute = self.env.get_wrapper_attr("action_masks")
        return attribute() if callable(attribute) else attribute

    def _observe(self, obs: Any, info: dict[str, Any], is_last: bool = False) -> None:
        flat = self._flatten(obs)
        if offsets := self._adapter.observation_offsets:
            flat = shift_entries(flat, offsets, -1).astype(float)
        if self._adapter.masks:
            # A last state is only valued, and may come with no mask.
            self._mask = (
                self._full_mask
                if is_last
                else self._mask_encoder.encode(self._read_mask(obs, info))
            )
            if not np.logical_or.reduceat(self._mask, self._option_starts[:-1]).all():
                raise RunFailed(
                    f"Every action is masked in the state {obs}. Allow one there, or end the "
                    "episode."
                )
            flat = np.concatenate([flat, self._mask])
        self.obs = flat

    def reset(self, seed: int) -> np.ndarray:
        if self._episode_log and self._seed is not None:
            cycle = self._adapter.get_episode_cycle()
            actions = [] if cycle and cycle.unit == "reset" else self._actions
            self._episode_log["seeds"].append(self._seed)
            self._episode_log["lengths"].append(len(actions))
            self._episode_log["actions"].extend(np.ravel(actions).tolist())
        self._seed, self._actions = seed, []
        self._observe(*self.env.reset(seed=seed))
        return self.obs

    def step(self, action: Any) -> Transition:
        """`action` is packed. If the space has no Dict or Tuple, a choice counts from 0."""
        self._actions.append(action)
        space = self._native_space
        if isinstance(space, Discrete):
            action += int(space.start)
        elif isinstance(space, Dict | Tuple):
            action = native(space, self.space.unpacked(np.array(action)))
        else:
            action = np.array(action, space.dtype).reshape(space.shape) + getattr(space, "start", 0)
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.last_info = info
        if getattr(reward, "ndim", 0):
            raise InvalidOutput(f"the reward is {reward}, not one number")
        try:
            self._observe(obs, info, terminated or truncated)
        except InvalidOutput:
            # Nothing depends on a terminal observation, which is often a placeholder.
            if not terminated:
                raise
        gymnasium_info.add(self.info, info, terminated or truncated)
        # NumPy's scalars are slow to send to another process.
        return self.obs, float(reward), bool(terminated), bool(truncated)

    def check_finite(self, output: tuple[np.ndarray, float]) -> None:
        """Raise `InvalidOutput` unless `output`, this step's observation and reward, is finite."""
        obs, reward = output
        is_valid = np.abs(obs) <= _FLOAT32_MAX
        if not is_valid.all():
            name, value = self.encoder.describe_entry(int(is_valid.argmin())), obs[~is_valid][0]
            problem = f"the observation entry {name} is {value:g}"
        elif not abs(reward) <= _FLOAT32_MAX:
            problem = f"the reward is {reward:g}"
        else:
            return
        raise InvalidOutput(
            f"{problem}, which is not a finite float32, after reset(seed={self._seed}) and "
            f"{len(self._actions)} steps"
        )

    @functools.cached_property
    def _sampling_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Wide bounds may be placeholders, so only the part next to the anchor is sampled."""
        if not (box := self.space.box):
            return np.zeros(0), np.zeros(0)
        radius = np.where(has_wide_bounds(box), 1.0, np.inf)
        anchors = get_anchors(box)
        return np.maximum(box.low, anchors - radius), np.minimum(box.high, anchors + radius)

    @functools.cached_property
    def _choices(self) -> list[tuple[int, slice]]:
        """For each choice, the value that `step` takes for its first option, and its options."""
        slices = [slice(*pair) for pair in itertools.pairwise(self._option_starts.tolist())]
        choices = self.space.choices if isinstance(self._native_space, Dict | Tuple) else None
        starts = np.broadcast_to(choices.start if choices else 0, len(slices)).tolist()
        return list(zip(starts, slices, strict=True))

    def sample_action(self, rng: np.random.Generator, amounts: np.ndarray | None = None) -> Any:
        """Return a random allowed action for `step`, with `amounts` as its continuous entries."""
        entries: list[Any] = []
        low, high = self._sampling_bounds
        if len(low):
            amounts = low + (high - low) * rng.random(len(low)) if amounts is None else amounts
            entries += np.where(self._is_integer, amounts.round(), amounts).tolist()
        for start, options in self._choices:
            allowed = self._mask[options].nonzero()[0]
            entries.append(start + int(allowed[int(rng.random() * len(allowed))]))
        return entries[0] if isinstance(self._native_space, Discrete) else entries

    def play_episode(
        self,
        seed: int,
        max_steps: int,
        get_amounts: Callable[[int], np.ndarray | None] = lambda step_index: None,
    ) -> Iterator[Transition]:
        """Reset now, and return an iterator over steps with actions that follow from `seed`."""
        self.reset(seed)

        def take_steps() -> Iterator[Transition]:
            rng = np.random.default_rng([seed, 0, 1])
            for step_index in range(max_steps):
                yield (result := self.step(self.sample_action(rng, get_amounts(step_index))))
                if result[2] or result[3]:
                    return

        return take_steps()

    def take_info(self, _: None = None) -> Sums:
        taken, self.info = self.info, {}
        return taken

    def record(self, _: None = None) -> Record:
        log = {name: np.array(values) for name, values in self._episode_log.items()}
        return Record(self._seed or 0, self._actions, self.obs, self.info, log)

    def replay(self, record: Record) -> None:
        episodes = [(record.seed, record.actions)]
        if self._episode_log:
            self.env.close()
            self.env = self._adapter.make()
            self._seek_start()
        if log := record.episode_log:
            actions = log["actions"].astype(float if self.space.box else int)
            parts = np.split(actions.reshape(-1, *self.space.shape), np.cumsum(log["lengths"]))
            episodes[:0] = [
                (int(x), part.tolist()) for x, part in zip(log["seeds"], parts[:-1], strict=True)
            ]
        for seed, episode_actions in episodes:
            self.reset(seed)
            for action in episode_actions:
                self.step(action)
        self.info = record.info

    def close(self, _: None = None) -> None:
        self.env.close()
