"""Random episodes before training, which show what an environment's episodes depend on."""

import contextlib
import dataclasses
import hashlib
import itertools
import pickle
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.utils import passive_env_checker

from pgrun.core.errors import BadInput, RunFailed, with_own_line
from pgrun.core.generators import GLOBAL_GENERATORS, get_state, seed_generators
from pgrun.envs.gymnasium_actions import has_wide_bounds
from pgrun.envs.gymnasium_generators import (
    IsolateGenerators,
    find_generators,
    find_global_generator_names,
)
from pgrun.envs.gymnasium_instance import MAX_TRIAL_EPISODE_STEPS, Instance
from pgrun.envs.gymnasium_observations import InvalidOutput, Offsets
from pgrun.envs.gymnasium_wrappers import is_builtin, list_layers
from pgrun.envs.model import EpisodeCycle

if TYPE_CHECKING:
    from pgrun.envs.gymnasium_adapter import GymnasiumEnvironment

_TRIAL_STEPS, _MAX_TRIAL_EPISODES = 256, 32
_MAX_REPLAY_STEPS = 2048
_MIN_SEARCH_STEPS, MAX_SEARCH_STEPS = 4096, 300_000
"""Of the search for the period of a data set."""
_PREFIX_STEPS = 4
_RESETS_PER_EPISODE = 16
"""Further starts that are checked for non-finite entries, for each episode of the trial."""
_MAX_OFFSET_RATIO = 4096
"""An entry that is this many times its range keeps 12 of a float32's 24 bits."""
_LARGE_CONSTANT = 2**16
_NO_CYCLE = EpisodeCycle("episode", 0, 1)


@dataclasses.dataclass
class _Episode:
    digest: bytes
    step_count: int
    reward_count: int
    """The number of rewards that are not 0."""
    counters: list[tuple[str, int]] = dataclasses.field(compare=False)
    """The integer attributes of the layers after the reset, among which a row index would be."""


def _play(
    instance: Instance,
    seed: int,
    max_steps: int,
    inspect_output: Callable[[tuple[np.ndarray, float]], None],
) -> _Episode:
    """Play one episode. `inspect_output` gets each observation but a terminal one."""
    steps, step_count, reward_count = instance.play_episode(seed, max_steps), 0, 0
    counters = [
        (name, int(value))
        for layer in list_layers(instance.env)
        if not is_builtin(type(layer))
        for name, value in vars(layer).items()
        if isinstance(value, int | np.integer)
    ]
    digest = hashlib.blake2b(instance.obs.tobytes(), digest_size=8)
    inspect_output((instance.obs, 0.0))
    previous = instance.obs
    for obs, reward, terminated, _ in steps:
        previous, step_count = previous if terminated else obs, step_count + 1
        reward_count += reward != 0
        digest.update(previous.tobytes() + reward.hex().encode())
        inspect_output((previous, reward))
    return _Episode(digest.digest(), step_count, reward_count, counters)


def _play_trial(
    instance: Instance,
    seeds: list[int] | None = None,
    max_steps: int = _MAX_REPLAY_STEPS,
    outputs: list[tuple[np.ndarray, float]] | None = None,
) -> dict[int, _Episode]:
    """Play `seeds`, or enough seeds for `_TRIAL_STEPS`, and collect copies in `outputs`."""
    box = instance.space.box
    # With wide bounds the trial's actions may be far from any that training takes.
    has_typical_actions = box is None or not has_wide_bounds(box).any()
    is_first_output = True

    def inspect_output(output: tuple[np.ndarray, float]) -> None:
        nonlocal is_first_output
        if has_typical_actions or is_first_output:
            instance.check_finite(output)
        is_first_output = False
        if outputs is not None and len(outputs) < 2 * _TRIAL_STEPS:
            outputs.append((output[0][: instance.encoder.size].copy(), output[1]))

    episodes: dict[int, _Episode] = {}
    for seed in range(_MAX_TRIAL_EPISODES) if seeds is None else seeds:
        is_first_output = True
        try:
            episodes[seed] = _play(instance, seed, max_steps, inspect_output)
        except InvalidOutput:
            raise
        except Exception:
            # Random actions may cause it. If training meets it too, the run reports it.
            continue
        if seeds is None and sum(x.step_count for x in episodes.values()) >= _TRIAL_STEPS:
            break
    return episodes


def _list_changed_seeds(first: dict[int, _Episode], second: dict[int, _Episode]) -> list[int]:
    return [seed for seed in first if seed in second and first[seed] != second[seed]]


def _run_passive_checks(instance: Instance) -> None:
    """Gymnasium's errors are raised. Its warnings are about outputs that pgrun takes exactly."""
    with warnings.catch_warnings(action="ignore"):
        passive_env_checker.check_observation_space(instance.env.observation_space)
        passive_env_checker.check_action_space(instance.env.action_space)
        passive_env_checker.env_reset_passive_checker(instance.env, seed=0)


def _check_reward_precision(rewards: np.ndarray) -> None:
    """Raise `InvalidOutput` if a cast to float32 rounds away the variation of large `rewards`."""
    if len(rewards) and (magnitude := np.abs(rewards).min()) > _LARGE_CONSTANT:
        spread = np.ptp(rewards)
        if 64 * np.finfo(float).eps < spread / magnitude < 16 * np.finfo(np.float32).eps:
            raise InvalidOutput(
                f"its rewards are about {rewards[0]:g} and vary by only {spread:g}, which float32 "
                "cannot resolve. Subtract the constant from them"
            )


def _find_generator_paths(adapter: "GymnasiumEnvironment") -> tuple[str, ...]:
    """Return the paths of the generators that `reset(seed=...)` leaves unseeded."""
    with contextlib.closing(Instance(adapter)) as instance, seed_generators():
        states = {name: get_state(x) for name, x in GLOBAL_GENERATORS.items()}
        _run_passive_checks(instance)
        _play_trial(instance, max_steps=_TRIAL_STEPS)
        before = find_generators(instance.env)
        instance.env.reset(seed=0)
        paths = {path for path, x in find_generators(instance.env).items() if before.get(path) is x}
        paths |= {name for name, x in GLOBAL_GENERATORS.items() if get_state(x) != states[name]}
        return tuple(sorted(paths | find_global_generator_names(instance.env)))


def _refuse_stateful_wrapper(adapter: "GymnasiumEnvironment", seeds: list[int]) -> None:
    """Raise `BadInput` if a wrapper changes equal outputs of the layer below it unequally."""

    def record_outputs(method: Callable[..., Any], index: int) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            result = method(*arguments, **keywords)
            digests[index].update(pickle.dumps(result[:-1]))
            return result

        return call

    with contextlib.closing(Instance(adapter)) as instance:
        layers = [x for x in list_layers(instance.env) if not isinstance(x, IsolateGenerators)]
        for index, layer in enumerate(layers):
            layer.reset, layer.step = (record_outputs(x, index) for x in (layer.reset, layer.step))
        results = []
        for seed in [seeds[0], *seeds, seeds[0]]:
            digests = [hashlib.blake2b() for _ in layers]
            _play_trial(instance, [seed])
            results += [[digest.digest() for digest in digests]] if seed == seeds[0] else []
    is_changed = [len(set(column)) > 1 for column in zip(*results, strict=True)]
    if any(is_changed) and not is_changed[0]:
        raise BadInput(
            f"The wrapper {type(layers[is_changed.index(True)]).__name__} changes observations or "
            "rewards by a state that it keeps across episodes, such as running statistics, which "
            "cannot be saved with a policy. Remove it or make it stateless: pgrun normalises "
            "observations and rewards itself."
        )


def find_period(values: list[Any]) -> tuple[int, int] | None:
    """Return (start, period) if `values[start:]` repeats and `start` is in the first quarter."""
    tail = values[len(values) // 4 :]
    # The prefix function of Knuth, Morris and Pratt.
    borders = [0] * len(tail)
    for index in range(1, len(tail)):
        length = borders[index - 1]
        while length and tail[index] != tail[length]:
            length = borders[length - 1]
        borders[index] = length + (tail[index] == tail[length])
    period, start = len(tail) - borders[-1], len(values) - len(tail)
    if 2 * period > len(tail):
        return None
    while start and values[start - 1] == values[start - 1 + period]:
        start -= 1
    return start, period


def _repeat_episode(
    adapter: "GymnasiumEnvironment", seed: int, step_limits: Iterator[int] | list[int]
) -> Iterator[_Episode]:
    """Yield the episodes of one new instance, all with `seed`, each cut at its step limit."""
    with contextlib.closing(Instance(adapter)) as instance:
        for max_steps in step_limits:
            yield _play(instance, seed, max_steps, instance.check_finite)


def _find_cycle(adapter: "GymnasiumEnvironment", seed: int, max_steps: int) -> EpisodeCycle | None:
    """Return the cycle of the episodes of `seed`, or None if `max_steps` steps show none."""
    play = lambda step_limits: list(_repeat_episode(adapter, seed, step_limits))
    whole = [MAX_TRIAL_EPISODE_STEPS]
    reference, step_limit = play(3 * whole), whole[0]
    first_length = reference[0].step_count
    unit = "episode"
    if reference[0] != reference[2] or reference[0] != reference[1]:
        if play([0, 0, *whole])[-1] == reference[2] and play([0, *whole])[-1] == reference[1]:
            unit = "reset"
            # Short episodes make the search fast, if they tell the rows of the data set apart.
            if len({x.digest for x in play(8 * [_PREFIX_STEPS])}) == 8:
                step_limit = _PREFIX_STEPS
        elif first_length > 1 and play([*[1] * first_length, *whole])[-1] == reference[1]:
            unit = "step"

    digests: list[bytes] = []
    positions, step_count, next_check = [0], 0, _MIN_SEARCH_STEPS
    for episode in _repeat_episode(adapter, seed, itertools.repeat(step_limit)):
        digests.append(episode.digest)
        step_count += episode.step_count
        positions.append(step_count if unit == "step" else len(digests))
        if step_count >= next_check and len(digests) >= 4:
            if found := find_period(digests):
                start, stop = positions[found[0]], positions[sum(found)]
                return EpisodeCycle(unit, start, stop - start) if sum(found) > 1 else _NO_CYCLE
            if step_count >= max_steps:
                break
            next_check = min(step_count * 5 // 4, max_steps)
    return None


def run_trial(adapter: "GymnasiumEnvironment") -> "GymnasiumEnvironment":
    """Return `adapter` with `generator_paths`, `is_reproducible` and `cycle` measured."""
    adapter = adapter.replace(generator_paths=(), cycle=None, is_reproducible=True)
    with explain_errors(adapter):
        adapter = adapter.replace(generator_paths=_find_generator_paths(adapter))
        with contextlib.closing(Instance(adapter)) as instance:
            outputs: list[tuple[np.ndarray, float]] = []
            first = _play_trial(instance, outputs=outputs)
            _check_reward_precision(np.array([reward for _, reward in outputs if reward]))
            # In reverse, no period of a data set brings every seed back to the same row.
            second = _play_trial(instance, list(first)[::-1])
            _play_trial(instance, list(range(_RESETS_PER_EPISODE * len(first))), max_steps=0)
        changed_seeds = _list_changed_seeds(first, second)
        has_counter = any(first[seed].counters != x.counters for seed, x in second.items())
        if not (changed_seeds or has_counter):
            return adapter
        with contextlib.closing(Instance(adapter)) as instance:
            is_reproducible = not _list_changed_seeds(first, _play_trial(instance, list(first)))
        if is_reproducible and changed_seeds:
            _refuse_stateful_wrapper(adapter, changed_seeds)
        # An episode of idle actions may show nothing of the data.
        seed = max(
            changed_seeds or first, key=lambda x: (first[x].reward_count, first[x].step_count)
        )
        max_steps = MAX_SEARCH_STEPS if is_reproducible else _MIN_SEARCH_STEPS
        try:
            cycle = _find_cycle(adapter, seed, max_steps)
        except Exception as error:
            if changed_seeds or isinstance(error, InvalidOutput):
                raise
            # The counter has changed no output. If training meets the error too, it reports it.
            return adapter
    if cycle is None and is_reproducible:
        raise BadInput(
            f"An episode of {adapter.id} depends on the episodes before it, and with one seed and "
            f"the same actions they do not repeat within {MAX_SEARCH_STEPS:,} steps, so no set of "
            "episodes can score a policy. Make reset() set all of the state, and draw all random "
            "numbers, and the first row of a data set, from self.np_random."
        )
    is_stateless = cycle is None or (cycle == _NO_CYCLE and not changed_seeds)
    return adapter.replace(cycle=None if is_stateless else cycle, is_reproducible=is_reproducible)


@contextlib.contextmanager
def explain_errors(adapter: "GymnasiumEnvironment") -> Iterator[None]:
    """Turn an exception from the environment into `BadInput`."""
    try:
        yield
    except (BadInput, RunFailed):
        raise
    except Exception as error:
        raise BadInput(with_own_line(error, adapter.describe_error(error))) from error


def find_observation_offsets(adapter: "GymnasiumEnvironment") -> Offsets:
    """Return offsets for the entries whose variation a cast to float32 would round away."""
    outputs: list[tuple[np.ndarray, float]] = []
    with contextlib.closing(Instance(adapter.replace(observation_offsets=()))) as instance:
        _play_trial(instance, None, _TRIAL_STEPS, outputs)
    rows = np.array([obs for obs, _ in outputs])
    if np.can_cast(rows.dtype, np.float32) or not len(rows):
        return ()
    with np.errstate(invalid="ignore", over="ignore"):
        is_rounded = (rows.astype(np.float32).astype(rows.dtype) != rows).any(0)
        low, center, high = np.quantile(rows.astype(float), [0.05, 0.5, 0.95], 0, method="lower")
        magnitude, spread = np.abs(center), high - low
        # An entry that is constant, up to rounding errors, may vary later in an episode.
        is_constant = spread <= 64 * np.finfo(float).eps * magnitude
    needs_offset = np.isfinite(center) & np.where(
        is_constant,
        magnitude > _LARGE_CONSTANT,
        is_rounded & (magnitude > _MAX_OFFSET_RATIO * spread),
    )
    return tuple((int(index), float(center[index])) for index in np.flatnonzero(needs_offset))
