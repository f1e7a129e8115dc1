"""Backward induction on the worth of one more share, on an endogenous grid.

Without shares the bounds meet, so a sale that could have no effect never counts as a gap.
"""

from dataclasses import dataclass

import numpy as np

from solutions import common

PERIODS = 20
SHARES = np.linspace(0, 1, 800)  # as a part of the block


@dataclass(unsafe_hash=True)
class Solved(common.Solution):
    block: float = 100_000.0
    impact: float = 2e-6
    risk: float = 2e-8
    rho: float = 0.8
    sigma: float = 0.006

    population = 500
    census = range(PERIODS)

    @staticmethod
    def random_parameters(rng):
        block, impact = 10 ** rng.uniform(4, 6), rng.uniform(0.1, 0.5)
        return {
            "block": block,
            "impact": impact / block,
            "risk": impact / block * rng.uniform(0.002, 0.02),
            "rho": rng.uniform(0.6, 0.88),
            "sigma": impact * rng.uniform(0.02, 0.05),
        }

    def wanted(self, worth):
        """The sale before its bounds, by shares in hand, from the worth by shares kept."""
        shares, sales = self.block * SHARES, -worth / (2 * self.impact)
        return np.array([common.extrapolated(shares, shares + sale, sale) for sale in sales])

    def solve(self):
        # The corners put kinks in the integrand, so the integral is taken on the finer nodes.
        nodes, _ = common.autoregression(self.rho, self.sigma)
        nodes = np.linspace(nodes[0], nodes[-1], 4 * len(nodes))
        transition = common.gaussian_weights((nodes - self.rho * nodes[:, None]) / self.sigma)
        shares = self.block * SHARES
        later, self.axes, self.tables = -2 * self.impact * shares, (nodes, shares), {}
        for period in reversed(range(PERIODS)):
            worth = nodes[:, None] - 2 * self.risk * shares + later
            sale = self.tables[period] = self.wanted(worth)
            later = transition @ np.where(
                sale > 0, -2 * self.impact * np.minimum(sale, shares), worth
            )

    def rule(self, obs):
        obs = np.asarray(obs, float)
        action = np.empty((len(obs), 1))
        for period in np.unique(obs[:, 0]).astype(int):
            rows = obs[:, 0] == period
            point = obs[rows, 2], obs[rows, 1]
            action[rows, 0] = common.bilinear(self.tables[period], self.axes, point)
        return np.clip(action, *self.bounds(obs))

    def bounds(self, obs):
        return 0, obs[:, 1:2]

    def error(self, chosen, best):
        return np.abs(chosen - best).mean() / best.mean()

    def start(self, rng, n):
        drift = rng.normal(0, self.sigma / np.sqrt(1 - self.rho**2), n)
        return np.c_[np.zeros(n), np.full(n, self.block), drift]

    def move(self, rng, obs, action):
        drift = rng.normal(self.rho * obs[:, 2], self.sigma)
        return np.c_[obs[:, 0] + 1, obs[:, 1] - action[:, 0], drift]
