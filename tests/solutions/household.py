"""The endogenous grid method. The factors matter only through their sum, itself an AR(1).

If β(1 + r) ≥ 1 the rule is still right, but wealth grows for ever, so `visited` is only the
population of the years in `census`.
"""

from dataclasses import dataclass

import numpy as np

from solutions import common

SAVINGS = 0.2 * np.sinh(np.linspace(0, 11, 600))
LOG_CASH = np.linspace(-7, 9, 3000)


@dataclass(unsafe_hash=True)
class Solved(common.Solution):
    beta: float = 0.95
    crra: float = 2.0
    r: float = 0.03
    rho: float = 0.85
    sigma: float = 0.2
    unit: float = 1.0
    factors: int = 1

    @staticmethod
    def random_parameters(rng):
        drawn = common.uniform(
            rng, beta=(0.9, 0.99), crra=(1.5, 5), rho=(0.5, 0.92), sigma=(0.1, 0.25)
        )
        # Impatient enough for wealth to settle.
        drawn["r"] = rng.uniform(0, 0.7) * min(1 / drawn["beta"] - 1, 0.07)
        drawn["unit"] = 10 ** rng.uniform(-1, 4.7)
        return drawn | {"factors": int(rng.choice([1, 1, 2, 4, 11]))}

    def solve(self):
        nodes, transition = common.autoregression(self.rho, self.sigma)
        gross = 1 + self.r
        cash = gross * SAVINGS + np.exp(nodes)[:, None]

        def euler(log_consumption):
            """Log consumption that goes with each saving, from the same a year later."""
            rows = zip(cash, np.exp(log_consumption), strict=True)
            later = np.minimum(cash, [common.extrapolated(m, SAVINGS + c, c) for m, c in rows])
            return -np.log(self.beta * gross * (transition @ later**-self.crra)) / self.crra

        propensity = max(1 - (self.beta * gross) ** (1 / self.crra) / gross, 1e-3)
        guess = np.log(np.exp(0.5 * nodes)[:, None] + propensity * SAVINGS)
        nodes, rows = common.refined(nodes, common.fixed_point(euler, guess))
        # Consumption stays flat below the kink, and `rule` caps it at the cash.
        table = [common.extrapolated(np.exp(LOG_CASH), SAVINGS + c, c) for c in np.exp(rows)]
        self.axes, self.table = (nodes, LOG_CASH), np.log(table)

    def log_income(self, factors):
        return factors.sum(1) / np.sqrt(self.factors)

    def rule(self, obs):
        obs = np.asarray(obs, float)
        point = self.log_income(obs[:, 1:]), np.log(obs[:, 0] / self.unit)
        wanted = self.unit * np.exp(common.bilinear(self.table, self.axes, point))
        return np.clip(wanted[:, None], *self.bounds(obs))

    def bounds(self, obs):
        return obs[:, :1] / 1000, obs[:, :1]

    def start(self, rng, n):
        factors = rng.normal(0, self.sigma / np.sqrt(1 - self.rho**2), (n, self.factors))
        return np.c_[self.unit * np.exp(self.log_income(factors)), factors]

    def move(self, rng, obs, action):
        factors = rng.normal(self.rho * obs[:, 1:], self.sigma)
        income = self.unit * np.exp(self.log_income(factors))
        return np.c_[(1 + self.r) * (obs[:, 0] - action[:, 0]) + income, factors]
