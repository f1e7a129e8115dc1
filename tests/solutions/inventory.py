"""Policy iteration on every level of stock, which is exact."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import poisson

from solutions import common

SHELF = 30
STOCK, ORDERS = np.arange(SHELF + 1), np.arange(15)


@dataclass(unsafe_hash=True)
class Solved(common.DiscreteSolution):
    beta: float = 0.98
    demand: float = 4.0
    order_cost: float = 8.0
    unit_cost: float = 2.0
    holding_cost: float = 0.6
    shortage_cost: float = 9.0

    @staticmethod
    def random_parameters(rng):
        return common.uniform(
            rng,
            beta=(0.95, 0.99),
            demand=(2, 6),
            order_cost=(3, 15),
            unit_cost=(1, 3),
            holding_cost=(0.3, 1),
            shortage_cost=(8, 20),
        )

    def solve(self):
        leaves = poisson.pmf(STOCK[:, None] - STOCK, self.demand)
        leaves[:, 0] = poisson.sf(STOCK - 1, self.demand)
        left = leaves @ STOCK
        upkeep = self.holding_cost * left + self.shortage_cost * (self.demand - STOCK + left)
        filled = np.minimum(STOCK[:, None] + ORDERS, SHELF)
        self.transition = leaves[filled]
        self.reward = -upkeep[filled] - self.order_cost * (ORDERS > 0) - self.unit_cost * ORDERS
        self.orders = np.zeros_like(STOCK)
        while True:
            value = self.values(self.orders)
            better = (self.reward + self.beta * self.transition @ value).argmax(1)
            if (better == self.orders).all():
                break
            self.orders = better
        self.best = value[0]

    def values(self, orders):
        system = np.eye(len(STOCK)) - self.beta * self.transition[STOCK, orders]
        return np.linalg.solve(system, self.reward[STOCK, orders])

    def rule(self, obs):
        return self.orders[np.asarray(obs, int)[:, 0]]

    def value(self, act):
        """The discounted return of a policy, from an empty shelf."""
        return self.values(self.chosen(act, STOCK[:, None].astype(float)))[0]

    def start(self, rng, n):
        return np.zeros((n, 1))

    def move(self, rng, obs, action):
        stock = np.minimum(obs[:, 0] + action, SHELF)
        return np.maximum(stock - rng.poisson(self.demand, len(obs)), 0)[:, None]
