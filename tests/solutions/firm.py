"""Iteration on q, the worth today of a unit of next year's capital, on an endogenous grid."""

from dataclasses import dataclass

import numpy as np

from solutions import common

LOG_CAPITAL = np.linspace(-3, 16, 1200)


@dataclass(unsafe_hash=True)
class Solved(common.Solution):
    beta: float = 0.94
    alpha: float = 0.6
    delta: float = 0.1
    cost: float = 1.5
    rho: float = 0.7
    sigma: float = 0.25

    @staticmethod
    def random_parameters(rng):
        return common.uniform(
            rng,
            beta=(0.9, 0.99),
            alpha=(0.45, 0.7),
            delta=(0.06, 0.15),
            cost=(0.5, 4),
            rho=(0.4, 0.9),
            sigma=(0.1, 0.3),
        )

    def rate(self, q):
        return np.clip((q - 1) / self.cost, 0, 1)

    def by_present_capital(self, log_q, grid):
        """From log q as a function of next year's capital."""
        present = LOG_CAPITAL - np.log(1 - self.delta + self.rate(np.exp(log_q)))
        return np.array([np.interp(grid, *row) for row in zip(present, log_q, strict=True)])

    def solve(self):
        nodes, transition = common.autoregression(self.rho, self.sigma)
        product = self.alpha * np.exp(nodes[:, None] + (self.alpha - 1) * LOG_CAPITAL)

        def envelope(log_q):
            q = np.exp(self.by_present_capital(log_q, LOG_CAPITAL))
            rate = self.rate(q)
            marginal = product + (1 - self.delta) * q + rate * (q - 1 - self.cost * rate / 2)
            return np.log(self.beta * (transition @ marginal))

        log_q = common.fixed_point(envelope, 0.5 * np.log(product / self.delta))
        nodes, log_q = common.refined(nodes, log_q)
        self.axes = nodes, np.linspace(LOG_CAPITAL[0], LOG_CAPITAL[-1], 4000)
        self.table = self.by_present_capital(log_q, self.axes[1])

    def rule(self, obs):
        capital, productivity = np.log(np.asarray(obs, float)).T
        log_q = common.bilinear(self.table, self.axes, (productivity, capital))
        return self.rate(np.exp(log_q))[:, None]

    def bounds(self, obs):
        return 0, 1

    def error(self, chosen, best):
        return np.abs(chosen - best).mean() / best.mean()

    def start(self, rng, n):
        return np.tile([15.0, 1.0], (n, 1))

    def move(self, rng, obs, action):
        productivity = rng.lognormal(self.rho * np.log(obs[:, 1]), self.sigma)
        # The cap keeps a runaway policy's observations within float32.
        return np.c_[np.minimum(obs[:, 0] * (1 - self.delta + action[:, 0]), 1e30), productivity]
