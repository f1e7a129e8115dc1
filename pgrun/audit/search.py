"""The best value of one entry of the action at some states, from trials of rival values."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pgrun.audit.trials import RIVALS

Trials = Callable[[np.ndarray, bool], np.ndarray]
"""From values [state, rival] to what they add to the return, [state, pair, rival].

The flag asks for as many and as long futures as the budget allows, and not for a rough look.
"""
FINE_TAIL = 1e-4
_NEAR, _REACH = 0.02, 0.1
"""Relative to the action: the step of the finite differences, and how far they are trusted."""
_DOUBT = 3.0
"""Standard errors."""
_SPLITS = 32


class Best(NamedTuple):
    """For each state."""

    step: np.ndarray
    """best − chosen, or for a choice whether it is beaten."""
    square: np.ndarray
    """Of the step: a product of independent estimates, from which the noise drops out."""
    gain: np.ndarray
    stuck: np.ndarray
    """A distant value is better, and small steps would not lead there."""


def _mean_and_doubt(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return samples.mean(1), _DOUBT * samples.std(1, ddof=1) / np.sqrt(samples.shape[1])


def _screened(trials: Trials, values: np.ndarray) -> np.ndarray:
    """The rough mean gain of each of any number of values."""
    padded = np.pad(values, ((0, 0), (0, -values.shape[1] % RIVALS)), "edge")
    parts = np.split(padded, padded.shape[1] // RIVALS, 1)
    gains = np.hstack([trials(part, False).mean(1) for part in parts])
    return np.where(np.isfinite(gains), gains, -np.inf)[:, : values.shape[1]]


@np.errstate(all="ignore")
def best_choice(trials: Trials, chosen: np.ndarray, options: np.ndarray) -> Best:
    """Every option is screened, and the likeliest are tried again on fresh shocks."""
    values = np.broadcast_to(options, (len(chosen), len(options)))
    if len(options) > RIVALS:
        gains = np.where(values == chosen[:, None], -np.inf, _screened(trials, values))
        values = options[np.argsort(-gains, 1)[:, :RIVALS]]
    values = np.pad(values, ((0, 0), (0, RIVALS - values.shape[1])), "edge")
    gains = trials(values, True)
    mean, doubt = _mean_and_doubt(gains)
    better = mean > doubt + 2 * FINE_TAIL * np.abs(gains).mean(1)
    found = better.any(1)
    return Best(found * 1.0, found * 1.0, np.where(better, mean, 0).max(1), found & False)


@np.errstate(all="ignore")
def best_amount(
    trials: Trials,
    chosen: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    typical: float,
    rng: np.random.Generator,
) -> Best:
    """One Newton step, unless a distant value is better beyond doubt."""
    a, bottom, top = chosen[:, None], low[:, None], high[:, None]
    size = np.maximum(np.abs(a), typical / 4)
    start, end = np.fmax(bottom, a - 10 * size), np.fmin(top, a + 10 * size)
    start, end = np.where(bottom > -1e30, bottom, start), np.where(top < 1e30, top, end)
    across = start + (end - start) * (rng.random((len(a), 2)) + np.arange(2)) / 2
    around = a + size * [-0.35, 0.35, -0.1, 0.1, 1.5]
    distant = np.hstack([around, start, end, across]).clip(bottom, top)
    rough = _screened(trials, distant)
    far = np.take_along_axis(distant, rough.argmax(1)[:, None], 1)

    # The policy's own action is one of three evenly spaced points, the middle one if there is room.
    delta = np.minimum(_NEAR * size, (top - bottom) / 4)
    side = (a - delta < bottom) * 1.0 - (a + delta > top)
    near = a + delta * np.where(side == 0, [-1, 1], side * [1, 2])
    gains = trials(np.hstack([near, far]), True)
    first, second = (gains[..., i] / (near[:, i, None] - a) for i in (0, 1))
    bends = 2 * (second - first) / (near[:, 1:] - near[:, :1])
    slopes = first - bends * (near[:, :1] - a) / 2

    bend, doubt = _mean_and_doubt(bends)
    clear = bend + doubt < 0
    # Where rare jumps hide the curvature at one state, the wide steps at all of them show it.
    widths = distant[:, :2] - a
    wide = 2 * np.diff(rough[:, :2] / widths) / np.diff(widths) * size**2
    pooled = np.nansum(wide) / np.sum(~np.isnan(wide))
    bend = np.where(clear, bend, (pooled if -np.inf < pooled < 0 else -np.inf) / size[:, 0] ** 2)
    splits = rng.permuted(np.tile(np.arange(slopes.shape[1]) % 2, (_SPLITS, 1)), axis=1)
    halves = np.stack([splits, 1 - splits]) @ slopes.T / splits.sum(1)[:, None]
    (far_gain, far_doubt), leap = _mean_and_doubt(gains[..., 2]), far[:, 0] - chosen
    beaten = far_gain > far_doubt + 2 * FINE_TAIL * np.abs(gains[..., 2]).mean(1)
    reach = np.where(
        clear, np.maximum(_REACH * size[:, 0], 2 * beaten * np.abs(leap)), 10 * size[:, 0]
    )
    steps = np.nan_to_num(-halves / bend).clip(-reach, reach).clip(low - chosen, high - chosen)
    gain = np.nan_to_num(halves[0] * steps[1] + bend * steps[0] * steps[1] / 2).mean(0)
    step, square = steps.mean((0, 1)), steps.prod(0).mean(0)

    leaps = beaten & (~clear | (far_gain > 2 * gain))
    stuck = leaps & clear & (step / leap < 0.1)
    step, square, gain = np.where(leaps, [leap, leap**2, far_gain], [step, square, gain])
    return Best(step, square, gain, stuck)
