"""The Riccati equation, in the state (level − target, inflow − its mean, 1)."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_discrete_are

from solutions import common


@dataclass(unsafe_hash=True)
class Solved(common.Solution):
    beta: float = 0.99
    target: float = 5000.0
    demand: float = 280.0
    inflow: float = 300.0
    rho: float = 0.8
    sigma: float = 40.0
    level_cost: float = 0.05
    release_cost: float = 2.0

    @staticmethod
    def random_parameters(rng):
        drawn = common.uniform(
            rng, beta=(0.95, 0.99), target=(3000, 10_000), inflow=(150, 800), rho=(0.3, 0.9)
        )
        return drawn | {
            "demand": drawn["inflow"] * rng.uniform(0.8, 1.2),
            "sigma": drawn["inflow"] * rng.uniform(0.04, 0.12),
            "level_cost": 10 ** rng.uniform(-2, -0.5),
            "release_cost": 10 ** rng.uniform(-0.3, 0.7),
        }

    def solve(self):
        # The control is release − demand, and √β folds the discount into the dynamics.
        drift = self.inflow - self.demand
        a = np.sqrt(self.beta) * np.array([[1, 1, drift], [0, self.rho, 0], [0, 0, 1]])
        b = np.sqrt(self.beta) * np.array([[-1.0], [0], [0]])
        p = solve_discrete_are(a, b, np.diag([self.level_cost, 0, 0]), [[self.release_cost]])
        self.gain = (b.T @ p @ a) / (self.release_cost + b.T @ p @ b)

    def rule(self, obs):
        state = np.c_[np.asarray(obs, float) - [self.target, self.inflow], np.ones(len(obs))]
        return self.demand - state @ self.gain.T

    def start(self, rng, n):
        spread = self.target / 20, self.sigma / np.sqrt(1 - self.rho**2)
        return rng.normal([self.target, self.inflow], spread, (n, 2))

    def move(self, rng, obs, action):
        inflow = rng.normal(self.rho * obs[:, 1] + (1 - self.rho) * self.inflow, self.sigma)
        return np.c_[obs.sum(1) - action[:, 0], inflow]
