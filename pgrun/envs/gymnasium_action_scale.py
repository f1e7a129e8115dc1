"""Finds the scale of continuous actions whose bounds are too wide to state it.

Each entry's center is its best constant. Its radius comes from how far the best action at one
step, given the episode's seed, lies from that center.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from gymnasium.wrappers import ClipAction

from pgrun.envs.gymnasium_actions import get_anchors, has_wide_bounds, own_space
from pgrun.envs.gymnasium_instance import Instance
from pgrun.envs.gymnasium_wrappers import list_layers
from pgrun.envs.spaces import Box

if TYPE_CHECKING:
    from pgrun.envs.gymnasium_adapter import GymnasiumEnvironment

ActionScales = tuple[tuple[int, float, float], ...]
"""Triples of an index among the continuous entries, the action for a draw of 0, and the slope."""
Evaluate = Callable[[float], np.ndarray]
"""Maps a value of one entry to the return of each episode."""

_RATIO = 4.0
_DISTANCES = _RATIO ** np.arange(-10, 16)
"""From 1e-6 to 1e9."""
_STEP_BUDGET, _MIN_EPISODES, _MAX_EPISODES = 512, 8, 32
"""For one candidate value."""
_MIN_HORIZON, _MAX_HORIZON = 16, 128
_PLACEHOLDER_WIDTH = 1e5
"""Bounds this far apart do not set the scale even if the returns say nothing about it."""
_SUFFICIENT_GAIN = 0.9
_MIN_RELATIVE_RADIUS = 1 / 32
"""As a fraction of the center's distance from the anchor."""
_REFINEMENTS = 10


class _Episodes:
    """A fixed set of episodes, which any action can be played on."""

    def __init__(self, adapter: "GymnasiumEnvironment", horizon: int) -> None:
        self._adapter, self._horizon = adapter, horizon
        self._instance = Instance(adapter)
        self._lengths = np.ones(_MAX_EPISODES, int)

    def close(self) -> None:
        self._instance.close()

    def fit_budget(self, action: np.ndarray) -> None:
        """Choose the number of episodes from their lengths under the constant `action`."""
        lengths = np.array([self._play(x, lambda _: action)[1] for x in range(_MIN_EPISODES)])
        count = np.clip(_STEP_BUDGET // max(lengths.mean(), 1), _MIN_EPISODES, _MAX_EPISODES)
        self._lengths = np.resize(np.maximum(lengths, 1), int(count))

    def _play(self, seed: int, get_amounts: Callable[[int], np.ndarray]) -> tuple[float, int]:
        rewards: list[float] = []
        try:
            with np.errstate(all="ignore"):
                steps = self._instance.play_episode(seed, self._horizon, get_amounts)
                rewards.extend(reward for _, reward, _, _ in steps)
        except Exception:
            # An action of the wrong order of magnitude may be outside the environment's domain.
            return -np.inf, len(rewards)
        return sum(rewards) if np.isfinite(sum(rewards)) else -np.inf, len(rewards)

    def evaluate(
        self, action: np.ndarray, index: int, is_one_step: bool, value: float
    ) -> np.ndarray:
        """Return each episode's return under the constant `action` with `value` at `index`.

        With `is_one_step`, `value` applies to one step only, which differs between episodes.
        """
        if self._adapter.cycle:
            self._instance.close()
            self._instance = Instance(self._adapter)
        changed = action.copy()
        changed[index] = value
        returns = []
        for seed, length in enumerate(self._lengths):
            target = seed * length // len(self._lengths)
            select = lambda step, at=target: changed if step == at or not is_one_step else action
            returns.append(self._play(seed, select)[0])
        return np.array(returns)


def _scan(evaluate: Evaluate, origin: float, bound: float) -> tuple[np.ndarray, np.ndarray]:
    """Return values from `origin` toward `bound`, and their returns [value, episode].

    The scan ends once the returns only fall, so that no needlessly large action is played.
    """
    width, direction = abs(bound - origin), np.sign(bound - origin)
    values, returns = [origin], [evaluate(origin)]
    for distance in np.unique(np.minimum(_DISTANCES, width)) if width else ():
        values.append(origin + direction * distance)
        returns.append(evaluate(values[-1]))
        best = np.max(returns, 0)
        has_fallen = (np.array(returns[-2:]) < best).all(0)
        is_flat = (np.array(returns) == best).all(0)
        if distance >= 1 and has_fallen.any() and (has_fallen | is_flat).all():
            break
    return np.array(values), np.array(returns)


def _scan_both_directions(
    evaluate: Evaluate, origin: float, low: float, high: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of both scans by distance from `origin`, and their returns."""
    scans = [_scan(evaluate, origin, bound) for bound in (high, low)]
    values, returns = (np.concatenate(parts) for parts in zip(*scans, strict=True))
    order = np.argsort(np.abs(values - origin), kind="stable")
    return values[order], returns[order]


def _find_sufficient_index(returns: np.ndarray) -> int:
    """Return the first index with nearly all of the gain over `returns[0]`."""
    if not np.isfinite(returns[0]):
        return int(returns.argmax())
    gains = returns - returns[0]
    # A smaller gain is a rounding error.
    if gains.max() <= 1e-6 * abs(returns[0]):
        return 0
    return int((gains >= _SUFFICIENT_GAIN * gains.max()).argmax())


def _find_center(
    evaluate: Evaluate, anchor: float, low: float, high: float
) -> tuple[float, float] | None:
    """Return the best constant and the least radius around it, or None if all are equal."""
    values, returns = _scan_both_directions(evaluate, anchor, low, high)
    means = returns.mean(1)
    if (means == means[0]).all():
        return None
    best, sufficient = int(means.argmax()), _find_sufficient_index(means)
    if not sufficient:
        return anchor, 0.0
    if np.isfinite(means[0]):
        gains = returns[sufficient] - returns[0]
        if gains.mean() <= 2 * gains.std(ddof=1) / len(gains) ** 0.5:
            return anchor, 0.0
    offsets = values - anchor
    is_beyond = offsets / offsets[best] > 1
    if not (means[is_beyond] < means[best]).any():
        # The return saturates or rises up to the bound, where a policy would get no gradient.
        return anchor + offsets[sufficient] / 2, abs(offsets[sufficient]) / 2
    center, best_mean, ratio = values[best], means[best], _RATIO
    for _ in range(_REFINEMENTS):
        ratio **= 0.5
        for value in np.clip(anchor + (center - anchor) * np.array([ratio, 1 / ratio]), low, high):
            if (mean := evaluate(value).mean()) > best_mean:
                center, best_mean = value, mean
    return center, abs(center - anchor) * _MIN_RELATIVE_RADIUS


def _find_radius(evaluate: Evaluate, center: float, low: float, high: float) -> float:
    """Return the mean distance from `center` of the best value for one step, or 0."""
    values, returns = _scan_both_directions(evaluate, center, low, high)
    distances = np.abs(values[list(map(_find_sufficient_index, returns.T))] - center)
    # A return that rises without limit gives no scale.
    distances = distances[(distances > 0) & (distances < _DISTANCES[-1] / 2)]
    if not len(distances):
        return 0.0
    # The mean lies between the scan's coarse steps, and the limit keeps outliers from setting it.
    return float(np.minimum(distances, _RATIO * np.median(distances)).mean())


def _is_clipped_narrowly(adapter: "GymnasiumEnvironment") -> bool:
    """Return whether the infinite bounds are those of `ClipAction` around ordinary ones."""
    with adapter.make() as env:
        clipped = [x.env.action_space for x in list_layers(env) if isinstance(x, ClipAction)]
        boxes = [own_space(space).box for space in clipped]
    return any(box is not None and not has_wide_bounds(box).any() for box in boxes)


def _get_default_scales(box: Box) -> tuple[np.ndarray, np.ndarray]:
    """Return the centers and radii for entries about which the returns say nothing."""
    low, high, anchors = np.array(box.low), np.array(box.high), get_anchors(box)
    is_placeholder = high - low >= _PLACEHOLDER_WIDTH
    inward = (anchors == low).astype(float) - (anchors == high)
    low, high = (
        np.where(is_placeholder, anchors + inward + side, bound)
        for side, bound in ((-1, low), (1, high))
    )
    return (low + high) / 2, (high - low) / 2


def find_action_scales(adapter: "GymnasiumEnvironment") -> ActionScales:
    """Return the scales of the entries of `adapter.space` that have wide bounds."""
    box = adapter.space.box
    if box is None or not has_wide_bounds(box).any() or _is_clipped_narrowly(adapter):
        return ()
    indices, anchors = np.flatnonzero(has_wide_bounds(box)).tolist(), get_anchors(box)
    default_centers, default_radii = _get_default_scales(box)
    centers, radii = default_centers.copy(), np.zeros(len(anchors))
    horizon = max(_MIN_HORIZON, _MAX_HORIZON // len(indices))
    with contextlib.closing(_Episodes(adapter, horizon)) as episodes:
        episodes.fit_budget(centers)
        # One entry may have no effect until another is set, so there are two rounds.
        for index in indices * min(len(indices), 2):
            evaluate = functools.partial(episodes.evaluate, centers, index, False)
            found = _find_center(evaluate, anchors[index], box.low[index], box.high[index])
            centers[index], radii[index] = found or (default_centers[index], 0.0)
        episodes.fit_budget(centers)
        for index in indices:
            evaluate = functools.partial(episodes.evaluate, centers, index, True)
            radius = _find_radius(evaluate, centers[index], box.low[index], box.high[index])
            radii[index] = max(radii[index], radius)
    widths = np.subtract(box.high, box.low)
    centers = np.where((radii > 0) | (widths >= _PLACEHOLDER_WIDTH), centers, default_centers)
    radii = np.where(radii > 0, np.minimum(radii, widths / 2), default_radii)
    # The noise must reach the next whole number.
    radii = np.where(adapter.space.is_integer, np.maximum(radii, 2.0), radii)
    return tuple((index, float(centers[index]), float(radii[index])) for index in indices)
