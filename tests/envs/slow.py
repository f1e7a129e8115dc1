"""Gymnasium environments whose steps take time, and which say where they ran."""

import os
import time

import gymnasium
import numpy as np


class Slow(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(-1, 1, (2,))
    wind = 0.1

    def __init__(self, seconds=1e-4, fault=None, length=20):
        self.seconds, self.fault, self.length, self.steps = seconds, fault, length, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if self.fault == "global":
            np.random.seed(seed)
            self.np_random = np.random
        self.x, self.left = self.np_random.normal(size=2), self.length + seed % 7
        return self.x, {}

    def step(self, action):
        until = time.process_time() + self.seconds
        while time.process_time() < until:
            pass
        # The random actions that pgrun plays when it plans a run do not count toward a fault.
        self.steps, self.left = self.steps + int((action == 1).all()), self.left - 1
        if self.steps == 40 and self.fault == "raise":
            raise KeyError("worn out")
        if self.steps == 40 and self.fault == "die":
            os._exit(3)
        self.x = self.x + 0.1 * action + self.wind * self.np_random.normal(size=2)
        return self.x, -np.abs(self.x).sum(), False, not self.left, {"process": os.getpid()}
