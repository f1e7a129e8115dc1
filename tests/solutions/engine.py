"""Value iteration on fine cells of wear, with one more state for a worn-out engine."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from solutions import common

CELLS = 20_000
EDGES = np.linspace(0, 1, CELLS + 1)
WEAR = np.append(EDGES[:-1] + 0.5 / CELLS, 1.0)


@dataclass(unsafe_hash=True)
class Solved(common.DiscreteSolution):
    beta: float = 0.95
    wear_rate: float = 0.1
    running_cost: float = 10.0
    repair_cost: float = 1.4
    replacement_cost: float = 3.5
    residual: float = 0.5

    @staticmethod
    def random_parameters(rng):
        drawn = common.uniform(
            rng,
            beta=(0.9, 0.99),
            wear_rate=(0.06, 0.15),
            running_cost=(6, 20),
            replacement_cost=(2.5, 5),
            residual=(0.35, 0.6),
        )
        share = (1 - drawn["residual"]) * rng.uniform(0.6, 0.85)
        return drawn | {"repair_cost": share * drawn["replacement_cost"]}

    def expected(self, value):
        """Next month's mean value from each edge. Exponential wear makes it a recursion."""
        passes = np.exp(-1 / (CELLS * self.wear_rate))
        terms = np.append((1 - passes) * value[:-1], value[-1])
        return lfilter([1], [1, -passes], terms[::-1])[::-1]

    def serviced(self, wear, action):
        return wear * np.array([1, self.residual, 0])[action]

    def worth(self, wear, action, expected):
        wear = self.serviced(wear, action)
        bill = np.array([0, self.repair_cost, self.replacement_cost])[action]
        return self.beta * np.interp(wear, EDGES, expected) - bill - self.running_cost * wear**2

    def options(self, wear, expected):
        return np.array([self.worth(wear, action, expected) for action in range(3)])

    def values(self, backup):
        """Iterate until MacQueen's bounds on the fixed point meet."""
        value = np.zeros_like(WEAR)
        while True:
            change = backup(self.expected(value)) - value
            value += change
            if np.ptp(change) <= 1e-10 * np.abs(value).max():
                return value + self.beta / (1 - self.beta) * change.mean()

    def solve(self):
        best = self.values(lambda expected: self.options(WEAR, expected).max(0))
        self.ahead, self.best = self.expected(best), best[:-1].mean()

    def rule(self, obs):
        return self.options(np.asarray(obs, float)[:, 0], self.ahead).argmax(0)

    def value(self, act):
        """The discounted return of a policy, from the uniform start."""
        action = self.chosen(act, WEAR[:, None])
        return self.values(lambda expected: self.worth(WEAR, action, expected))[:-1].mean()

    def start(self, rng, n):
        return rng.random((n, 1))

    def move(self, rng, obs, action):
        wear = self.serviced(obs[:, 0], action) + rng.exponential(self.wear_rate, len(obs))
        return np.minimum(wear, 1)[:, None]
