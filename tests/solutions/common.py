"""Simulation, scores and numerical tools for the solutions."""

import functools

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import map_coordinates


class Solution:
    """A dataclass of parameters that defines `solve`, `rule`, `start` and `move`."""

    population = 2000
    census = range(120, 201, 20)
    """The periods at which the population is recorded."""

    def bounds(self, obs):
        return -np.inf, np.inf

    def chosen(self, act, obs):
        return np.clip(np.asarray(act(obs), float), *self.bounds(obs))

    def visits(self, act):
        """Observations under a policy. Every policy meets the same shocks."""
        rng = np.random.default_rng(0)
        path = [self.start(rng, self.population)]
        for _ in range(self.census[-1]):
            path.append(self.move(rng, path[-1], self.chosen(act, path[-1])))
        return np.concatenate([path[period] for period in self.census])

    @functools.cached_property
    def visited(self):
        return self.visits(self.rule)

    def error(self, chosen, best):
        return np.mean(np.abs(chosen / best - 1))

    def matters(self, obs, chosen):
        """Where each entry of the action has an effect. Elsewhere `rms` counts no gap."""
        return True

    def score(self, act):
        """`error` where the optimal policy goes, and `rms` where the given one does."""
        error = self.error(self.chosen(act, self.visited)[:, 0], self.rule(self.visited)[:, 0])
        obs = self.visits(act)
        chosen = self.chosen(act, obs)
        gap = np.where(self.matters(obs, chosen), self.rule(obs) - chosen, 0)
        miss, size = (np.linalg.norm(x, axis=0) for x in (gap, chosen))
        with np.errstate(divide="ignore"):
            rms = miss / size
        entries = {f"rms_{i}": float(x) for i, x in enumerate(rms)}
        return {"error": float(error), "rms": float(rms.max()), **entries}


class DiscreteSolution(Solution):
    """It also defines a policy's `value`, and the `best` one. Both are negative: costs."""

    def chosen(self, act, obs):
        return np.asarray(act(obs), int).reshape(len(obs))

    def score(self, act):
        obs = self.visits(act)
        return {
            "loss": float(self.value(act) / self.best - 1),
            "disagreement": float(np.mean(self.chosen(act, obs) != self.rule(obs))),
        }


def gaussian_weights(deviations):
    """The trapezoid rule on evenly spaced nodes. Kinks hurt it less than Gauss–Hermite."""
    density = np.exp(-0.5 * deviations**2)
    return density / density.sum(-1, keepdims=True)


def autoregression(rho, sigma):
    """Nodes and a transition matrix for a Gaussian AR(1) with mean zero."""
    reach = 6.5 / np.sqrt(1 - rho**2)
    nodes = np.linspace(-reach, reach, int(7 * reach))
    return sigma * nodes, gaussian_weights(nodes - rho * nodes[:, None])


def refined(nodes, rows):
    """Rows that are smooth in the nodes, on six times as many."""
    finer = np.linspace(nodes[0], nodes[-1], 6 * len(nodes))
    return finer, CubicSpline(nodes, rows)(finer)


def bilinear(table, axes, point):
    """Interpolation on evenly spaced axes, flat beyond their ends."""
    places = [(x - axis[0]) / (axis[1] - axis[0]) for axis, x in zip(axes, point, strict=True)]
    places = [np.clip(x, 0, len(axis) - 1) for axis, x in zip(axes, places, strict=True)]
    return map_coordinates(table, places, order=1, mode="nearest")


def extrapolated(x, xs, ys):
    """Linear interpolation that carries on past the last point."""
    slope = (ys[-1] - ys[-2]) / (xs[-1] - xs[-2])
    return np.interp(x, xs, ys) + slope * np.maximum(x - xs[-1], 0)


def fixed_point(update, x, tolerance=1e-7):
    """Iterate a contraction, with a reduced-rank extrapolation after every few steps."""
    for _ in range(300):
        path = [x]
        for _ in range(12):
            path.append(update(path[-1]))
        steps = np.diff(path, axis=0).reshape(12, -1)
        x, change = path[-1], np.abs(steps[-1]).max()
        if change < tolerance:
            return x
        if change > 0.01:  # too far out for the update to be nearly linear
            continue
        gram = steps @ steps.T
        weights = np.linalg.solve(gram + 1e-10 * np.trace(gram) * np.eye(12), np.ones(12))
        x = np.tensordot(weights / weights.sum(), path[1:], 1)
    raise ArithmeticError("The iteration did not converge.")


def uniform(rng, **ranges):
    return {key: rng.uniform(*ends) for key, ends in ranges.items()}
