"""Backward induction on an endogenous grid, with survival folded into the discount."""

from dataclasses import dataclass

import numpy as np

from solutions import common

FIRST_AGE, YEARS = 65, 35
SAVINGS = 0.3 * np.sinh(np.linspace(0, 9, 2000))  # in pensions
SHOCKS = np.linspace(-6, 6, 61)


@dataclass(unsafe_hash=True)
class Solved(common.Solution):
    beta: float = 0.97
    crra: float = 4.0
    wealth: float = 300.0
    pension: float = 8.0
    r: float = 0.03
    volatility: float = 0.1
    hazard: float = 0.012
    ageing: float = 0.1

    population = 500
    census = range(YEARS)

    @staticmethod
    def random_parameters(rng):
        return common.uniform(
            rng,
            beta=(0.93, 0.99),
            crra=(3, 6),
            wealth=(100, 800),
            pension=(4, 15),
            r=(0.01, 0.05),
            volatility=(0.04, 0.16),
            hazard=(0.007, 0.02),
            ageing=(0.08, 0.12),
        )

    def survival(self, year):
        return np.exp(-self.hazard * np.exp(self.ageing * year))

    def gross(self, shock):
        return np.exp(self.r + self.volatility * (shock - self.volatility / 2))

    def spending(self, year, cash):
        if year == YEARS - 1:
            return cash
        spent = self.spent[year]
        return np.minimum(cash, common.extrapolated(cash, SAVINGS + spent, spent))

    def solve(self):
        gross, weights = self.gross(SHOCKS)[:, None], common.gaussian_weights(SHOCKS)
        self.spent = {}
        for year in reversed(range(YEARS - 1)):
            later = self.spending(year + 1, 1 + gross * SAVINGS)
            worth = self.beta * self.survival(year) * (weights @ (gross * later**-self.crra))
            self.spent[year] = worth ** (-1 / self.crra)

    def rule(self, obs):
        obs = np.asarray(obs, float)
        years, action = obs[:, 0].astype(int) - FIRST_AGE, np.empty((len(obs), 1))
        for year in np.unique(years):
            rows = years == year
            action[rows, 0] = self.pension * self.spending(year, obs[rows, 1] / self.pension)
        return np.clip(action, *self.bounds(obs))

    def bounds(self, obs):
        return obs[:, 1:] / 100, obs[:, 1:]

    def visits(self, act):
        """Only the living. Death does not depend on the policy, so it is drawn afterwards."""
        alive = np.cumprod(np.append(1, self.survival(np.arange(YEARS - 1))))
        frailty = (np.arange(self.population) + 0.5) / self.population
        return super().visits(act)[(frailty < alive[:, None]).ravel()]

    def start(self, rng, n):
        return np.c_[np.full(n, FIRST_AGE), self.wealth * rng.lognormal(0, 0.4, n) + self.pension]

    def move(self, rng, obs, action):
        wealth = (obs[:, 1] - action[:, 0]) * self.gross(rng.normal(size=len(obs)))
        return np.c_[obs[:, 0] + 1, wealth + self.pension]
