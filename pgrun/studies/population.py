"""The population that a policy leads to: all the ages of a life, or else the stationary one."""

import dataclasses
from typing import NamedTuple

import numpy as np

from pgrun.audit.trials import visit
from pgrun.envs.model import EPISODE_CAP
from pgrun.learning.rollout import Cursor
from pgrun.studies.crowd import Crowd, Stretch
from pgrun.xla.devices import call

LONGEST_BURN_IN = 8192
_FIRST_WINDOW, _SHORTEST_MEASURE = 64, 256
_LONGEST_LIFE = 1024
"""If most agents outlast it, their world is taken as endless, and those who end are replaced."""
_DOUBT, _NEGLIGIBLE = 3.0, 1e-3
"""A drift counts beyond this many standard errors, and this share of the quantity's size."""
_MEASURE, _LATER = 100, 101
"""Stages."""


class Means(NamedTuple):
    """Of each quantity. Agents are independent but for twins, so errors are taken across pairs."""

    value: np.ndarray
    influence: np.ndarray
    """[..., pair]: each pair's part in the error of the mean."""

    @classmethod
    def of(cls, totals: np.ndarray, counts: np.ndarray) -> "Means":
        """From sums over time, [..., agent]."""
        totals, counts = (
            np.add.reduceat(x, range(0, x.shape[-1], 2), -1) for x in (totals, counts)
        )
        count = counts.sum(-1, keepdims=True)
        with np.errstate(all="ignore"):
            value = totals.sum(-1, keepdims=True) / count
            return cls(value[..., 0], (totals - value * counts) / count)

    @property
    def error(self) -> np.ndarray:
        return np.sqrt(np.square(self.influence).sum(-1))


class _Window(NamedTuple):
    cursor: Cursor
    means: Means
    size: np.ndarray
    steps: int


@np.errstate(all="ignore")
def _window(
    crowd: Crowd, cursor: Cursor, weights: np.ndarray, seed: int, stage: int, reborn: bool
) -> _Window:
    totals, counts = np.zeros((len(crowd.names), crowd.count)), np.zeros(crowd.count)
    size, steps, last = np.zeros(len(crowd.names)), 0, cursor
    for last, stretch in crowd.play(cursor, len(weights), seed, stage, reborn):  # noqa: B007
        now = weights[steps : steps + len(stretch.alive)].astype(np.float32)
        totals += np.einsum("t,tqa->qa", now, stretch.values)
        counts += np.einsum("t,ta->a", now, stretch.alive)
        size = np.maximum(size, np.abs(stretch.values[-1]).mean(-1))
        steps += int(stretch.alive.any(1).sum())
    return _Window(last, Means.of(totals, counts), size, steps)


@dataclasses.dataclass(frozen=True)
class Population:
    crowd: Crowd
    seed: int
    cursor: Cursor
    """The newborn, or the agents after the burn-in. If they never settle, those at the start."""
    means: Means
    life: int | None = None
    """The longest, if the population is one of whole lives."""
    burn_in: int = 0
    unsettled: tuple[str, ...] = ()

    @classmethod
    def of(cls, crowd: Crowd, seed: int) -> "Population":
        env, born = crowd.env, crowd.start(seed)
        if crowd.lives:
            for longest in [env.time_limit] if env.time_limit else [_LONGEST_LIFE, EPISODE_CAP]:
                lives = _window(crowd, born, np.ones(longest), seed, _MEASURE, False)
                if lives.cursor.finished.all() or longest == EPISODE_CAP:
                    return cls(crowd, seed, born, lives.means, life=lives.steps)
                if lives.cursor.finished.mean() < 0.5:
                    break
        return cls._stationary(crowd, seed, born)

    @classmethod
    def _stationary(cls, crowd: Crowd, seed: int, born: Cursor) -> "Population":
        """Windows double until one shows no drift from the last. A taper hides seasons."""
        window = _window(crowd, born, np.hanning(_FIRST_WINDOW), seed, 1, True)
        burn_in = _FIRST_WINDOW
        while True:
            earlier, stage = window.means, burn_in.bit_length()
            window = _window(crowd, window.cursor, np.hanning(burn_in), seed, stage, True)
            burn_in *= 2
            with np.errstate(invalid="ignore"):
                drift = Means(*(a - b for a, b in zip(window.means, earlier, strict=True)))
            settled = np.abs(drift.value) <= _DOUBT * drift.error + _NEGLIGIBLE * window.size
            if settled.all():
                break
            if burn_in == LONGEST_BURN_IN or not np.isfinite(drift.value).all():
                # What still drifts is judged more leniently: among many, one does so by chance.
                settled |= np.abs(drift.value) <= 1.5 * _DOUBT * drift.error
                break
        weights = np.ones(max(burn_in, _SHORTEST_MEASURE) if settled.all() else _SHORTEST_MEASURE)
        value, influence = _window(crowd, window.cursor, weights, seed, _MEASURE, True).means
        means = Means(
            np.where(settled, value, np.nan), np.where(settled[:, None], influence, np.nan)
        )
        unsettled = tuple(name for name, ok in zip(crowd.names, settled, strict=True) if not ok)
        cursor = born if unsettled else window.cursor
        return cls(crowd, seed, cursor, means, burn_in=burn_in, unsettled=unsettled)

    def moments(self) -> dict[str, float]:
        """The model's moments with their standard errors, for a summary."""
        names, found = self.crowd.env.moment_names, {}
        first = len(self.crowd.names) - len(names)
        for name, *both in zip(
            names, self.means.value[first:], self.means.error[first:], strict=True
        ):
            found[name], found[f"{name}_se"] = map(float, both)
        return found

    @property
    def remark(self) -> str | None:
        if not self.unsettled:
            return None
        return (
            f"There is no stationary population: the mean of {', '.join(self.unsettled[:5])} was "
            f"still moving after {self.burn_in:,} periods, and is not reported."
        )

    def panel(self, periods: int) -> Stretch:
        """Lives from birth, or else the periods after the burn-in."""
        return self.crowd.recorded(self.cursor, periods, self.seed, _MEASURE, self.life is None)

    def _cross_section(self) -> Cursor:
        if self.life is None:
            return self.cursor
        keys = np.random.default_rng(self.seed).integers(2**32, size=(self.crowd.count, 2))
        span = 4 * min(self.life, _LONGEST_LIFE)
        return call(visit, self.crowd.env, self.crowd.actor, keys.astype(np.uint32), span).cursor

    def responses(self, periods: int) -> dict[str, Means]:
        """What each impulse adds to each quantity, [period, quantity], among those still alive."""
        cursor, found = self._cross_section(), {}
        usual = self.crowd.recorded(cursor, periods, self.seed, _LATER)
        for name, shocked in self.crowd.shocked(cursor).items():
            path = self.crowd.recorded(shocked, periods, self.seed, _LATER)
            steps = min(len(path.alive), len(usual.alive))
            both = (path.alive[:steps] & usual.alive[:steps])[:, None] * 1.0
            found[name] = Means.of(both * (path.values[:steps] - usual.values[:steps]), both)
        return found
