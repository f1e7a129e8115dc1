"""The numbers in Gymnasium's `info`, summed until they are logged."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

SUCCESS, PREFIX = "success_rate", "info_"
MAX_NAMES = 64
_EPISODES = "episodes"
_NUMBERS = (float, int, np.floating, np.integer, np.bool_)
Sums = dict[str, list[float]]
"""For each column, a total and a count."""


def add(sums: Sums, info: Mapping[Any, Any], ended: bool) -> None:
    _add_numbers(sums, info, PREFIX)
    if ended:
        _add(sums, _EPISODES, 1.0)
        if "is_success" in info:
            _add(sums, SUCCESS, float(np.all(info["is_success"])))


def _add_numbers(sums: Sums, info: Mapping[Any, Any], prefix: str) -> None:
    for key, value in info.items():
        if isinstance(value, _NUMBERS):
            name = f"{prefix}{key}"
            if (name in sums or len(sums) < MAX_NAMES) and math.isfinite(value):
                _add(sums, name, float(value))
        # RecordEpisodeStatistics repeats the return and the length there, with a wall-clock time.
        elif isinstance(value, dict) and prefix == PREFIX and key != "episode":
            _add_numbers(sums, value, f"{prefix}{key}_")


def _add(sums: Sums, name: str, value: float) -> None:
    pair = sums.get(name) or sums.setdefault(name, [0.0, 0])
    pair[0] += value
    pair[1] += 1


def means(parts: Iterable[Sums]) -> dict[str, float]:
    """An episode that ends with no `is_success`, where others have it, has failed."""
    totals: dict[str, np.ndarray] = {}
    for sums in parts:
        for name, pair in sums.items():
            name = " ".join(name.split())
            totals[name] = totals.get(name, np.zeros(2)) + pair
    totals.pop(f"{PREFIX}is_success", None)
    episodes = totals.pop(_EPISODES, (0, 0))[1]
    return {
        name: float(total / (episodes if name == SUCCESS else count))
        for name, (total, count) in totals.items()
    }
