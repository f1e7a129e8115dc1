"""The endogenous grid method, in the log of the stock as a share of capacity.

The solver ignores the bounds on the catch, which the optimal policy does not come near.
"""

from dataclasses import dataclass

import numpy as np

from solutions import common

ESCAPED = np.exp(np.linspace(-5, 2, 1500))
SHOCKS = np.linspace(-6, 6, 25)


@dataclass(unsafe_hash=True)
class Solved(common.Solution):
    beta: float = 0.95
    growth: float = 1.6
    capacity: float = 90_000.0
    sigma: float = 0.15
    price: float = 40_000.0
    elasticity: float = 0.6

    @staticmethod
    def random_parameters(rng):
        drawn = common.uniform(
            rng, beta=(0.9, 0.98), growth=(1.4, 2.5), sigma=(0.05, 0.25), elasticity=(0.3, 0.75)
        )
        return drawn | {"capacity": 10 ** rng.uniform(4.3, 5.3), "price": 10 ** rng.uniform(3, 5)}

    def bred(self, escaped):
        return 1 / (1 + (1 / escaped - 1) / self.growth)

    def solve(self):
        shocks = np.exp(self.sigma * (SHOCKS - self.sigma / 2))[:, None]
        weights, bred = common.gaussian_weights(SHOCKS), self.bred(ESCAPED)
        slope, power = (bred / ESCAPED) ** 2 / self.growth, self.elasticity - 1
        log_stock = np.log(shocks * bred)

        def euler(log_catch):
            """The log catch that goes with each escapement, from the same a year later."""
            later = np.exp(power * self.log_catch(log_stock, log_catch))
            return np.log(self.beta * slope * (weights @ (shocks * later))) / power

        self.table = common.fixed_point(euler, np.log(0.3 * ESCAPED))

    def log_catch(self, log_stock, table):
        """Beyond the grid, the share that is caught stays as it is."""
        grid = np.log(ESCAPED + np.exp(table))
        return log_stock + np.interp(log_stock, grid, table - grid)

    def rule(self, obs):
        obs = np.asarray(obs, float)
        catch = self.capacity * np.exp(self.log_catch(np.log(obs / self.capacity), self.table))
        return np.clip(catch, *self.bounds(obs))

    def bounds(self, obs):
        return obs / 1000, 0.9 * obs

    def start(self, rng, n):
        return self.capacity * rng.uniform(0.3, 1, (n, 1))

    def move(self, rng, obs, action):
        shock = rng.lognormal(-(self.sigma**2) / 2, self.sigma, obs.shape)
        # The floor keeps a collapsed stock within float32.
        return np.maximum(shock * self.capacity * self.bred((obs - action) / self.capacity), 1e-30)
