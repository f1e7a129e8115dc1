"""Summaries over seeds, which lie along the last axis, with 95% intervals."""

from typing import NamedTuple

import numpy as np

from pgrun.envs.gymnasium_info import SUCCESS

_IMPLAUSIBLE = 2.0
"""A log likelihood ratio."""


class Estimate(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def of(self, metric: str) -> "Estimate":
        """Within the values that this metric can take."""
        return Estimate(*np.clip(self, 0, 1)) if metric == SUCCESS else self


def mean(values: np.ndarray) -> Estimate:
    return _estimate(values, 0)


def interquartile_mean(values: np.ndarray) -> Estimate:
    """The mean without the lowest and highest quarter, each rounded down to whole runs."""
    return _estimate(values, values.shape[-1] // 4)


def _compute_t_value(degrees: int, level: float) -> float:
    """Return the t with P(|T| < t) = `level`, for `degrees` degrees of freedom."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees, (1 + level) / 2))


def _trimmed(values: np.ndarray, cut: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean without `cut` values at each end, and Yuen's variance of that mean."""
    run_count = values.shape[-1]
    if not cut:
        return values.mean(-1), values.var(-1) / (run_count - 1)
    # Only here, since scipy.stats takes longer to import than a small sweep takes to run.
    from scipy.stats import trim_mean

    ordered, selected_count = np.sort(values), run_count - 2 * cut
    winsorised = ordered.clip(ordered[..., cut, None], ordered[..., -1 - cut, None])
    variance = run_count * winsorised.var(-1) / (selected_count * (selected_count - 1))
    # SciPy rounds the product of the proportion and the count down.
    return trim_mean(values, (cut + 0.5) / run_count, axis=-1), variance


@np.errstate(all="ignore")
def _estimate(values: np.ndarray, cut: int) -> Estimate:
    """Student's interval, joined with a log-normal one where the values could be log-normal.

    Student's alone covers the mean of skewed errors about 83% of the time. One run has no
    interval, and values that are not all finite have no estimate.
    """
    runs = values.shape[-1]
    values = np.sort(np.where(np.isfinite(values).all(-1, keepdims=True), values, np.nan))
    if runs < 2:
        unknown = np.full(values.shape[:-1], np.nan)
        return Estimate(values[..., 0] if runs else unknown, unknown, unknown)
    # A power of two, so that squares stay in range and nothing is rounded.
    unit = np.ldexp(np.where(values[..., 0] < 0, -0.5, 0.5), np.frexp(np.abs(values).max(-1))[1])
    values = values / unit[..., None]
    logs = np.log(values)
    (centre, variance), (log_centre, log_variance) = _trimmed(values, cut), _trimmed(logs, cut)
    if not cut:
        # Cox's interval: the mean of a log-normal is exp(μ + σ²/2).
        spread = runs * log_variance
        log_centre = log_centre + spread / 2
        log_variance = log_variance + spread**2 / (2 * runs - 2)
    # Yuen's and Cox's variances are approximate, and cover a point less than they are asked to.
    t, log_t = (
        _compute_t_value(runs - 2 * cut - 1, level) for level in (0.96 if cut else 0.95, 0.96)
    )
    against_logs = runs * (np.log(logs.std(-1) / values.std(-1)) + logs.mean(-1))
    reach = t * np.sqrt(variance)
    if cut:
        # A few middle runs can agree by chance or by a tie, however far apart the others are.
        untrimmed = _compute_t_value(runs - 1, 0.95) * np.sqrt(_trimmed(values, 0)[1])
        reach = np.where((cut == 1) | (reach == 0), np.maximum(reach, untrimmed), reach)
    ends = []
    for side in (-1, 1):
        plain = centre + side * reach
        skewed = np.exp(log_centre + side * log_t * np.sqrt(log_variance))
        ends += [plain, np.where(against_logs < _IMPLAUSIBLE, skewed, plain)]
    bounds = unit * np.array(ends)
    return Estimate(unit * centre, bounds.min(0), bounds.max(0))
