"""The Riccati equation, with a cross term for the changes in the instruments."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_discrete_are

from solutions import common

STATES = 12
INFLATION, GAP, LAST_RATE, LAST_DEFICIT, DEBT, PUSH, RATE, DEFICIT = 0, 4, 6, 9, 10, 11, 12, 13


@dataclass(unsafe_hash=True)
class Solved(common.Solution):
    beta: float = 0.98
    phillips: float = 0.14
    rate_effect: float = 0.1
    multiplier: float = 0.2
    rho: float = 0.7
    sigma: float = 0.8
    gap_weight: float = 1.0
    debt_weight: float = 0.05
    smoothing: float = 0.5
    deficit_weight: float = 0.5

    @staticmethod
    def random_parameters(rng):
        return common.uniform(
            rng,
            beta=(0.95, 0.99),
            phillips=(0.08, 0.3),
            rate_effect=(0.06, 0.25),
            multiplier=(0.1, 0.4),
            rho=(0.3, 0.85),
            sigma=(0.3, 1.2),
            gap_weight=(0.25, 2),
            debt_weight=(0.01, 0.15),
            smoothing=(0.1, 1),
            deficit_weight=(0.2, 1.5),
        )

    def solve(self):
        # Each variable is a row of coefficients on the state and the action, stacked.
        x = np.eye(STATES + 2)
        law = np.roll(x, 1, axis=0)[:STATES]  # the lags
        law[INFLATION] = [0.7, -0.1, 0.28, 0.12] @ x[:4] + self.phillips * x[GAP] + x[PUSH]
        real_rate = (x[RATE] + x[LAST_RATE:LAST_DEFICIT].sum(0) - x[:4].sum(0)) / 4
        law[GAP] = 1.16 * x[GAP] - 0.25 * x[GAP + 1]
        law[GAP] += self.multiplier * x[DEFICIT] - self.rate_effect * real_rate
        law[[LAST_RATE, LAST_DEFICIT]] = x[[RATE, DEFICIT]]
        law[DEBT], law[PUSH] = 0.99 * x[DEBT] + x[DEFICIT] / 4, self.rho * x[PUSH]
        levels = x[[INFLATION, GAP, DEBT, DEFICIT]]
        changes = x[[RATE, DEFICIT]] - x[[LAST_RATE, LAST_DEFICIT]]
        weights = [1, self.gap_weight, self.debt_weight, self.deficit_weight]
        loss = (levels.T * weights) @ levels + self.smoothing * changes.T @ changes
        a, b = np.hsplit(np.sqrt(self.beta) * law, [STATES])
        q, r, cross = loss[:STATES, :STATES], loss[STATES:, STATES:], loss[:STATES, STATES:]
        p = solve_discrete_are(a, b, q, r, s=cross)
        self.law, self.gain = law, np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a + cross.T)

    def rule(self, obs):
        return -np.asarray(obs, float) @ self.gain.T

    def error(self, chosen, best):
        return np.abs(chosen - best).mean() / np.abs(best).mean()

    def score(self, act):
        """`error` covers both instruments."""
        error = self.error(self.chosen(act, self.visited), self.rule(self.visited))
        return super().score(act) | {"error": float(error)}

    def start(self, rng, n):
        return rng.normal(size=(n, STATES))

    def move(self, rng, obs, action):
        obs = np.c_[obs, action] @ self.law.T
        obs[:, [INFLATION, GAP, PUSH]] += rng.normal(0, self.sigma, (len(obs), 3)) * [1, 1, 0.2]
        # The cap keeps a runaway policy's observations within float32.
        return np.clip(obs, -1e30, 1e30)
