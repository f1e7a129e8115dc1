"""The point at which noisy moments meet their targets, from trials that cost as much as they tell.

Points are in the unit cube of the keys' intervals. Cheap trials let SciPy come close. Dearer ones
around that point give the slopes, and Newton steps of rising effort end the search.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pgrun.core.errors import RunFailed

CHEAP = 0.1
"""Efforts are shares of an ordinary run."""
_AROUND, _LAST = 0.5, (0.4, 0.8)
_STEP, _ROUGH_STEP = 0.015, 0.08
"""Of the finite differences. The step grows with the number of keys, whose effects may be alike."""
_ROUGH, _EXACT = 0.01, 1e-6
_CLOSEST_TO_A_WALL = 0.002
_MOST_STEPS = 8
_MAX_SHIFT = 0.05
"""The share of an interval by which the miss of the final run may imply that the answer is off."""
_MAX_STANDARD_ERRORS = 6.0
"""In a trial's errors. A trial and the final run differ by 1.7 of them, so this is 3.5 σ."""
_WILD = 100
"""A miss, as a multiple of those around the answer."""


class Trial(NamedTuple):
    x: np.ndarray
    effort: float
    miss: np.ndarray
    """Each moment less its target. NaN if there is a `problem`."""
    covariance: np.ndarray
    """Of the misses, from simulation and from the targets' own errors."""
    problem: str | None = None


class NoAnswer(RunFailed):
    pass


@dataclasses.dataclass
class Answer:
    x: np.ndarray
    expected: np.ndarray
    """The misses there, which need not be 0 if targets outnumber keys."""
    sensitivity: np.ndarray
    """[key, target]: how far a miss moves the answer."""
    variance: np.ndarray
    """From the covariance of the misses."""
    scatter: list[np.ndarray]
    """How far each dear trial alone would have moved the answer, which shows learning's noise."""

    def errors(self, fresh_miss: np.ndarray | None = None) -> np.ndarray:
        fresh = [] if fresh_miss is None else [self.sensitivity @ (fresh_miss - self.expected)]
        scatter = [*self.scatter, *fresh]
        return np.sqrt(self.variance + (np.mean(np.square(scatter), 0) if scatter else 0))


@dataclasses.dataclass
class RootSearch:
    run_trial: Callable[[np.ndarray, float], Trial]
    describe: Callable[[Trial], str]
    keys: list[str]
    weights: Callable[[], np.ndarray]
    """Of the squared misses. It is called after the first sound trial."""
    learned: bool
    """If not, a trial's effort changes nothing."""
    trials: list[Trial] = dataclasses.field(default_factory=list)

    def _miss(self, x: np.ndarray | float, effort: float = CHEAP) -> np.ndarray:
        x = np.clip(np.atleast_1d(x), 0.0, 1.0).round(12)
        for trial in self.trials:
            if effort == CHEAP and np.array_equal(trial.x, x):
                return trial.miss
        self.trials.append(self.run_trial(x, effort))
        return self.trials[-1].miss

    @property
    def _sound(self) -> list[Trial]:
        return [trial for trial in self.trials if not trial.problem]

    def _no_answer(self, near: np.ndarray) -> NoAnswer:
        """Why the search has come to a stop at `near`."""
        distance = lambda trial: np.abs(trial.x - near).max()
        failed = min((t for t in self.trials if t.problem), key=distance, default=None)
        if failed and (not self._sound or distance(failed) < _ROUGH_STEP):
            return NoAnswer(f"No answer: the search leads to {self.describe(failed)}.")
        misses = np.array([trial.miss for trial in self._sound])
        noise = np.sqrt(np.diag(self._sound[0].covariance))
        if (np.ptp(misses, axis=0) <= noise + 1e-9 * np.abs(misses).max(0)).all():
            return self._unresponsive(self.keys)
        closest = min(self._sound, key=distance)
        return NoAnswer(
            f"The target lies outside the interval. The closest is {self.describe(closest)}."
        )

    def _unresponsive(self, keys: list[str]) -> NoAnswer:
        apart = ", apart from the other keys" * (len(self.keys) > 1)
        return NoAnswer(
            f"The moments do not respond to {', '.join(keys)} beyond their noise{apart}, so no "
            f"value can be found. The last trial was {self.describe(self._sound[-1])}."
        )

    def _start(self) -> np.ndarray:
        for place in (0.5, 0.25, 0.75, 0.1, 0.9, 0.0, 1.0):
            if np.isfinite(self._miss(x := np.full(len(self.keys), place))).all():
                return x
        raise self._no_answer(self.trials[0].x)

    def _bracket(self, start: float) -> tuple[float, float]:
        """Halve the way to the end toward which the miss shrinks, or to a trial that failed."""
        miss = lambda x: self._miss(x)[0]
        beside = start + 0.25 if start <= 0.5 else start - 0.25
        if miss(beside) * miss(start) <= 0:
            return beside, start
        onward = abs(miss(beside)) < abs(miss(start))
        first_end = float((beside > start) == onward)
        stops: list[float] = []
        for edge, end in ((beside if onward else start, first_end), (start, 1 - first_end)):
            walls = [
                t.x[0] for t in self.trials if t.problem and (t.x[0] - edge) * (end - edge) > 0
            ]
            wall = min(walls, key=lambda x: abs(x - edge), default=None)
            while edge != end and (wall is None or abs(wall - edge) > _CLOSEST_TO_A_WALL):
                limit = end if wall is None else wall
                leap = wall is None and (bool(stops) or abs(end - edge) < 0.1)
                if np.isnan(miss(x := end if leap else (edge + limit) / 2)):
                    wall = x
                elif miss(x) * miss(edge) <= 0:
                    return x, edge
                else:
                    edge = x
            stops.append(edge)
        raise self._no_answer(np.array([min(stops, key=lambda x: abs(miss(x)))]))

    @property
    def _tolerance(self) -> float:
        return _ROUGH if self.learned else _EXACT

    def _roughly(self) -> np.ndarray:
        from scipy import optimize

        start = self._start()
        if len(start) == len(self._sound[0].miss) == 1:
            ends = sorted(self._bracket(float(start[0])))

            def miss(x: float) -> float:
                if np.isnan(found := self._miss(x)[0]):
                    raise self._no_answer(np.array([x]))
                return float(found)

            return np.array([optimize.brentq(miss, *ends, xtol=self._tolerance)])

        # SciPy's tolerance and first step are relative to x, so the cube is moved to around 1.
        residual = lambda x: np.sqrt(self.weights()) * self._miss(x - 0.5)

        def slopes(x: np.ndarray) -> np.ndarray:
            columns, size = [], _ROUGH_STEP if self.learned else _STEP
            for step in np.diag(np.where(x < 1, size, -size)):
                change = residual(x + step) - residual(x)
                if not np.isfinite(change).all():
                    change = residual(x) - residual(x - step)
                columns.append(np.nan_to_num(change) / step.sum())
            return np.transpose(columns)

        most = _MOST_STEPS if self.learned else 10 * _MOST_STEPS
        tolerances = {"xtol": 3 * self._tolerance, "ftol": None, "gtol": 1e-14, "max_nfev": most}
        return (
            optimize.least_squares(residual, start + 0.5, slopes, (0.5, 1.5), **tolerances).x - 0.5
        )

    def _newton(self, x: np.ndarray, step: float) -> Answer:
        """From a plane through the trials, which favours those near x and those of most effort."""
        places, efforts, misses = (
            np.array(part) for part in list(zip(*self._sound, strict=True))[:3]
        )
        places = places - x
        nearness = 1 / (1 + np.square(places / step).sum(1)) ** 2
        if (dear := efforts > CHEAP).any():
            # However little it weighs, a trial whose population ran away would set the slopes.
            nearness *= (np.abs(misses) <= _WILD * np.abs(misses[dear]).max(0)).all(1)
        root = np.sqrt(nearness * efforts)[:, None]
        slopes = np.linalg.lstsq(root * np.c_[places, np.ones(len(places))], root * misses)[0][:-1]
        level = np.average(misses - places @ slopes, 0, nearness * efforts**3)
        scale = np.sqrt(self.weights())
        sensitivity = np.linalg.pinv(scale[:, None] * slopes.T, 1e-6) * scale
        if weak := [
            k
            for k, own in zip(self.keys, np.diag(sensitivity @ slopes.T), strict=True)
            if own < 0.9
        ]:
            raise self._unresponsive(weak)
        move = -sensitivity @ level
        covariance = max(self._sound, key=lambda trial: trial.effort).covariance
        scatter = (misses - level - places @ slopes)[dear] @ sensitivity.T
        return Answer(
            x + move,
            level + move @ slopes,
            sensitivity,
            np.diag(sensitivity @ covariance @ sensitivity.T),
            list(scatter[-len(_LAST) :]) if self.learned else [],
        )

    def answer(self) -> Answer:
        x, count = self._roughly(), len(self.keys)
        step = _STEP * count**2 if self.learned else _STEP / 3
        for offset in np.vstack([step * np.eye(count), -step * np.eye(count)]):
            self._miss(x + offset, max(_AROUND / count / 2, 1.5 * CHEAP))
        for effort in _LAST if self.learned else ():
            x = np.clip(self._newton(x, step).x, x - 3 * step, x + 3 * step).clip(0, 1)
            if np.isnan(self._miss(x, effort)).any():
                raise self._no_answer(x)
        answer = self._newton(x, step)
        if weak := [
            key for key, error in zip(self.keys, answer.errors(), strict=True) if error > 0.3
        ]:
            raise self._unresponsive(weak)
        if np.abs(answer.x - 0.5).max() > 0.5 + step / 3:
            raise self._no_answer(x)
        if np.abs(answer.x - x).max() > 4 * step:
            if any(
                trial.problem and np.abs(trial.x - x).max() < _ROUGH_STEP for trial in self.trials
            ):
                raise self._no_answer(x)
            raise NoAnswer(
                f"The search did not settle. Its last trial was {self.describe(self._sound[-1])}. "
                "Try narrower intervals, or more total_steps."
            )
        return dataclasses.replace(answer, x=answer.x.clip(0, 1) if self.learned else x)

    def confirms(self, answer: Answer, final_miss: np.ndarray) -> bool:
        """Return whether `final_miss`, from a fresh run at `answer`, meets the targets.

        A moment that jumps over its target has a steep slope across the jump, by which any miss
        looks small. So each miss is also divided by the slope among the trials on its own side.
        """
        residual = final_miss - answer.expected
        if not (np.abs(answer.sensitivity @ residual) < _MAX_SHIFT).all():
            return False
        distances = np.array([np.abs(trial.x - answer.x).max() for trial in self._sound])
        misses = np.array([trial.miss for trial in self._sound])
        is_distant = distances > _STEP / 6
        distances, misses = distances[is_distant, None], misses[is_distant]
        is_same_side = (misses - answer.expected) * residual >= 0
        slopes = np.abs(misses - final_miss) / distances
        slope = slopes.max(0, initial=0, where=is_same_side | ~is_same_side.any(0))
        variance = np.diag(max(self._sound, key=lambda trial: trial.effort).covariance)
        max_shift = _MAX_SHIFT if self.learned else _STEP / 3
        tolerance = max_shift * slope + _MAX_STANDARD_ERRORS * np.sqrt(variance)
        return bool((np.abs(residual) <= tolerance).all())
