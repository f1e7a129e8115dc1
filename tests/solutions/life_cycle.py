"""Backward induction on an endogenous grid, with the portfolio from its first-order condition.

Someone who saves nothing has no best portfolio. The rule gives its limit for small savings.
"""

from dataclasses import dataclass

import numpy as np

from solutions import common

YEARS, RETIREMENT, SAFE, WAGE_RISK = 40, 30, 1.01, 0.2
SAVINGS = 0.3 * np.sinh(np.linspace(1e-7, 7.5, 500))
WEALTH = 0.3 * np.sinh(np.linspace(0, 9, 2000))
WAGE_SHOCKS, STOCK_SHOCKS = np.linspace(-6, 6, 61), np.linspace(-6, 6, 25)


@dataclass(unsafe_hash=True)
class Solved(common.Solution):
    beta: float = 0.96
    crra: float = 3.0
    premium: float = 0.04
    volatility: float = 0.18
    pension: float = 0.4

    population = 250
    census = range(YEARS)

    @staticmethod
    def random_parameters(rng):
        return common.uniform(
            rng,
            beta=(0.92, 0.99),
            crra=(1.5, 5),
            premium=(0.02, 0.06),
            volatility=(0.14, 0.25),
            pension=(0.2, 0.8),
        )

    def excess(self, shock):
        return np.expm1(self.premium + self.volatility * (shock - self.volatility / 2))

    def consumption(self, age, cash):
        if age == YEARS - 1:
            return cash
        spent = self.spent[age]
        return np.minimum(cash, common.extrapolated(cash, SAVINGS + spent, spent))

    def solve(self):
        self.spent, self.shares = {}, {YEARS - 1: np.ones_like(SAVINGS)}
        for age in reversed(range(YEARS - 1)):
            self.spent[age], self.shares[age] = self.choices(age)

    def choices(self, age):
        """The consumption and the risky share that go with each saving."""
        income, odds = np.array([self.pension]), np.ones(1)
        if age + 1 < RETIREMENT:
            income, odds = np.exp(WAGE_RISK * WAGE_SHOCKS), common.gaussian_weights(WAGE_SHOCKS)
        # The sure consumption with the same marginal utility is nearly linear in wealth.
        later = self.consumption(age + 1, income[:, None] + WEALTH)
        sure = (odds @ later**-self.crra) ** (-1 / self.crra)
        excess, weights = self.excess(STOCK_SHOCKS)[:, None], common.gaussian_weights(STOCK_SHOCKS)

        def marginal(share):
            wealth = SAVINGS * SAFE * (1 + share * excess)
            return common.extrapolated(wealth, WEALTH, sure) ** -self.crra

        slope = lambda share: weights @ (excess * marginal(share))
        low, width = np.zeros_like(SAVINGS), 1.0
        for _ in range(8):
            width /= 2
            low += width * (slope(low + width) > 0)
        left, right = slope(low), slope(low + width)
        share = low + width * np.clip(left / np.maximum(left - right, 1e-300), 0, 1)
        worth = self.beta * SAFE * (weights @ ((1 + share * excess) * marginal(share)))
        return worth ** (-1 / self.crra), share

    def rule(self, obs):
        obs = np.asarray(obs, float)
        action = np.empty_like(obs)
        for age in np.unique(obs[:, 0]).astype(int):
            rows = obs[:, 0] == age
            cash = obs[rows, 1]
            spent = self.consumption(age, cash)
            action[rows] = np.c_[spent / cash, np.interp(cash - spent, SAVINGS, self.shares[age])]
        return action

    def bounds(self, obs):
        return [0.02, 0], [1, 1]

    def matters(self, obs, chosen):
        invests = (chosen[:, 0] < 1) & (obs[:, 0] < YEARS - 1)
        return np.c_[np.ones_like(invests), invests]

    def score(self, act):
        best = self.rule(self.visited)
        gap = np.abs(self.chosen(act, self.visited) - best)[:, 1]
        savings = self.visited[:, 1] * (1 - best[:, 0])
        return super().score(act) | {"share_gap": float(np.average(gap, weights=savings))}

    def start(self, rng, n):
        return np.tile([0.0, 1.0], (n, 1))

    def move(self, rng, obs, action):
        age, (stock, wage) = obs[:, 0] + 1, rng.normal(size=(2, len(obs)))
        wealth = obs[:, 1] * (1 - action[:, 0]) * SAFE * (1 + action[:, 1] * self.excess(stock))
        return np.c_[
            age, wealth + np.where(age < RETIREMENT, np.exp(WAGE_RISK * wage), self.pension)
        ]
