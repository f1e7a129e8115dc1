"""The `find` group of a config: the keys to find, and the targets to meet."""

import contextlib
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pgrun.core.errors import BadInput, suggestion
from pgrun.core.node import Node, Positive

MAX_KEYS = 8


class Target(NamedTuple):
    name: str
    value: float | str
    """A number, or the name of another moment, as in supply=demand."""
    error: float

    @classmethod
    def parsed(cls, text: str) -> "Target":
        name, _, value = (part.strip() for part in text.partition("="))
        value, _, error = value.replace("±", "+-").partition("+-")
        with contextlib.suppress(ValueError):
            if name and math.isfinite(float(value)) and 0 <= float(error or 0) < math.inf:
                return cls(name, float(value), float(error or 0))
        if name and value.isidentifier() and value.lower() not in ("nan", "inf") and not error:
            return cls(name, value, 0.0)
        raise BadInput(f"The target {text} must be NAME=NUMBER, NAME=NUMBER+-ERROR or NAME=OTHER.")

    def goal(self, numbers: Mapping[str, float]) -> float:
        return numbers[self.value] if isinstance(self.value, str) else self.value


class Find(Node):
    keys: list[str]
    low: list[float]
    high: list[float]
    targets: list[str]
    weights: list[Positive | None]

    def __bool__(self) -> bool:
        return bool(self.keys or self.targets)

    def check(self) -> None:
        if not 0 < len(self.keys) <= MAX_KEYS:
            raise BadInput(
                f"find needs from 1 to {MAX_KEYS} keys, as in 'env.beta=interval(0.9,0.99)'."
            )
        if len(self.parsed) < len(self.keys):
            raise BadInput(
                f"find needs as many targets as keys, and has {len(self.parsed)} for "
                f"{len(self.keys)}. Add one, as in --target mean_assets=5.6."
            )
        if not len(self.keys) == len(self.low) == len(self.high):
            raise BadInput("find.keys, find.low and find.high must have one length.")
        if len(self.weights) not in (0, len(self.targets)):
            raise BadInput("find.weights must be empty, or as long as find.targets.")
        for key, low, high in zip(self.keys, self.low, self.high, strict=True):
            if not key.startswith("env."):
                raise BadInput(f"find takes env keys, and not {key}. A search tunes the others.")
            if low >= high:
                raise BadInput(f"The interval of {key} is empty.")

    @property
    def parsed(self) -> list[Target]:
        return list(map(Target.parsed, self.targets))

    @property
    def names(self) -> list[str]:
        """Of all the numbers that the targets use."""
        both = (name for target in self.parsed for name in target[:2] if isinstance(name, str))
        return list(dict.fromkeys(both))

    @property
    def widths(self) -> np.ndarray:
        return np.subtract(self.high, self.low)

    def at(self, x: np.ndarray | float) -> dict[str, float]:
        """The keys at a point of the unit cube, to the digits that training can tell apart."""
        values = np.add(self.low, x * self.widths)
        return {key: float(f"{value:.8g}") for key, value in zip(self.keys, values, strict=True)}

    def misses(self, numbers: Mapping[str, float]) -> np.ndarray:
        for name in set(self.names) - set(numbers):
            raise BadInput(f"No number of the summary is named {name}. {suggestion(name, numbers)}")
        return np.array(
            [numbers[target.name] - target.goal(numbers) for target in self.parsed], float
        )

    def weights_given(self, numbers: Mapping[str, float]) -> np.ndarray:
        """By default, misses count in standard errors if all have one, and else in proportion."""
        in_errors = all(target.error for target in self.parsed)
        sizes = [
            target.error if in_errors else abs(target.goal(numbers) or numbers[target.name] or 1)
            for target in self.parsed
        ]
        given = self.weights or [None] * len(sizes)
        return np.array([weight or size**-2 for weight, size in zip(given, sizes, strict=True)])
