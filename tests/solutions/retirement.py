"""Enumerate the dates of retirement. Given one, consumption is the least over the next wages."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from solutions import common


@dataclass(unsafe_hash=True)
class Solved:
    beta: float = 0.98
    wage: float = 20.0
    toil: float = 1.0
    periods: int = 6

    @staticmethod
    def random_parameters(rng):
        drawn = common.uniform(rng, beta=(0.92, 0.99), wage=(1, 100), toil=(0.8, 1.5))
        return drawn | {"periods": int(rng.integers(5, 9))}

    def solve(self):
        cash = self.wage * (0.2 + 1.25 * self.periods * (np.arange(2000) + 0.5) / 2000)
        self.starts = [(age, cash) for age in range(self.periods - 1)]
        self.visited = np.concatenate([np.c_[age + 0 * x, x, 0 * x] for age, x in self.starts])

    def plan(self, left, cash, wages):
        """The value of working for `wages` more periods, and the first consumption."""
        value, first = 0, None
        for t in range(left):
            coming = np.minimum(np.arange(left - t), max(wages - t, 0)) * self.wage
            annuities = np.cumsum(self.beta ** np.arange(left - t))
            consumption = ((np.asarray(cash)[..., None] + coming) / annuities).min(-1)
            first = consumption if first is None else first
            value += self.beta**t * (np.log(consumption) - self.toil * (t < wages))
            cash = cash - consumption + self.wage * (t < wages)
        return value, first

    def values(self, left, cash):
        return np.array([self.plan(left, cash, wages)[0] for wages in range(left)])

    def threshold(self, left):
        gain = lambda cash: (values := self.values(left, cash))[1:].max() - values[0]
        return brentq(gain, 0.01 * self.wage, 100 * self.wage)

    def rule(self, obs):
        consumption, work = np.zeros((2, len(obs)))
        for age in np.unique(obs[:, 0]).astype(int):
            rows, left = obs[:, 0] == age, self.periods - age
            values, firsts = np.stack([self.plan(left, obs[rows, 1], n) for n in range(left)], 1)
            wages = np.where(obs[rows, 2] > 0, 0, values.argmax(0))
            consumption[rows], work[rows] = np.take_along_axis(firsts, wages[None], 0)[0], wages > 0
        return {"consumption": consumption, "work": work.astype(int)}

    def played(self, act, first_age, cash):
        value, retired = 0, np.zeros(len(cash), bool)
        for t, age in enumerate(range(first_age, self.periods)):
            action = act(np.c_[np.full(len(cash), age), cash, retired])
            consumption = np.minimum(action["consumption"], cash)
            retired = retired | (action["work"] == 0)
            value += self.beta**t * (np.log(consumption) - self.toil * ~retired)
            cash = np.maximum(cash - consumption + self.wage * ~retired, 1e-3 * self.wage)
        return value

    def threshold_of(self, act, left):
        """From the share of a fine grid of cash at which the policy works."""
        cash = np.linspace(0.5, 1.5, 4001) * self.threshold(left)
        work = act(np.c_[np.full(len(cash), self.periods - left), cash, 0 * cash])["work"]
        return cash[0] + work.mean() * np.ptp(cash)

    def score(self, act):
        """The worst threshold with 2 to 5 periods left, and the loss as a share of consumption."""
        misses = [self.threshold_of(act, left) / self.threshold(left) - 1 for left in range(2, 6)]
        losses = [
            (self.values(self.periods - age, cash).max(0) - self.played(act, age, cash)).mean()
            / np.sum(self.beta ** np.arange(self.periods - age))
            for age, cash in self.starts
        ]
        return {"threshold": np.abs(misses).max(), "loss": float(-np.expm1(-np.mean(losses)))}
