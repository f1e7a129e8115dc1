"""Gymnasium environments with hidden state, unusual outputs or placeholder bounds."""

import random

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

MODULE_RNG = np.random.default_rng()


class Level(gymnasium.Env):
    """One step, whose observation is `offset` plus a whole number below 60, with reward 5."""

    action_space = spaces.Discrete(2)

    def __init__(self, offset=0, dtype="float64"):
        self.offset = offset
        self.observation_space = spaces.Box(0, 2**62, (1,), np.dtype(dtype).type)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        value = self.offset + int(self.np_random.integers(60))
        self.obs = np.array([value], self.observation_space.dtype)
        return self.obs, {}

    def step(self, action):
        return self.obs, 5.0, True, False, {}


def make_normalized():
    env = wrappers.NormalizeObservation(wrappers.RecordEpisodeStatistics(Level(100)))
    env = wrappers.TransformObservation(env, lambda x: np.clip(x, -10, 10), env.observation_space)
    env = wrappers.TransformReward(wrappers.NormalizeReward(env), lambda x: np.clip(x, -10, 10))
    return wrappers.ClipReward(wrappers.FrameStackObservation(env, 1), -1, 1)


def make_squashed():
    env = wrappers.NormalizeObservation(Level())
    return wrappers.TransformObservation(env, np.tanh, env.observation_space)


class RunningMean(gymnasium.ObservationWrapper):
    mean = 0.0

    def observation(self, obs):
        self.mean += 0.1 * (obs - self.mean)
        return obs - self.mean


def make_running_mean():
    return RunningMean(Level())


class DataSet(Level):
    """The reward is the row's number, from 1. The row advances on each `unit`."""

    def __init__(self, row_count=7, length=1, unit="reset"):
        super().__init__()
        self.row_count, self.length, self.unit, self.row_index = row_count, length, unit, 0

    def advance(self, unit):
        self.row_index = (self.row_index + (unit == self.unit)) % self.row_count

    def reset(self, seed=None, options=None):
        self.advance("reset")
        self.step_count = 0
        return np.array([self.row_index], float), {}

    def step(self, action):
        reward, self.step_count = self.row_index + 1.0, self.step_count + 1
        is_last = self.step_count == self.length
        self.advance("step")
        self.advance("episode" if is_last else None)
        return np.array([self.row_index], float), reward, is_last, False, {}


class Noise(Level):
    """The reward is a draw from the generator that `source` names."""

    def __init__(self, source):
        super().__init__()
        self.source, self.rng, self.shift = source, np.random.default_rng(7), np.random.rand()

    def reset(self, seed=None, options=None):
        return np.zeros(1), {}

    def step(self, action):
        draw = {
            "numpy": lambda: np.random.normal(),
            "python": lambda: random.gauss(0, 1),
            "module": lambda: MODULE_RNG.normal(),
            "attribute": lambda: self.rng.normal(),
            "np_random": lambda: self.np_random.normal(),
            "space": lambda: self.observation_space.sample()[0] / 2**62,
            "entropy": lambda: np.random.default_rng().normal(),
        }[self.source]()
        return np.zeros(1), self.shift + draw, True, False, {}


class Faulty(Level):
    """Has a NaN in `output` if the seed is `at_seed`."""

    def __init__(self, output, at_seed):
        self.output, self.at_seed = output, at_seed
        self.observation_space = spaces.Dict(prices=spaces.Box(-9, 9, (2, 3)))

    def reset(self, seed=None, options=None):
        self.is_faulty, self.prices = seed == self.at_seed, np.zeros((2, 3))
        self.prices[1, 2] = np.nan if self.is_faulty and self.output == "obs" else 0
        return {"prices": self.prices}, {}

    def step(self, action):
        return {"prices": np.full((2, 3), np.nan)}, np.nan if self.is_faulty else 0, True, False, {}


class LargeReward(Level):
    def step(self, action):
        return self.obs, 1e9 + action, True, False, {}


class FloatImage(Level):
    def __init__(self):
        self.observation_space = spaces.Box(0, 255, (4, 4, 1), np.uint8)

    def reset(self, seed=None, options=None):
        return np.full((4, 4, 1), 0.5), {}


class MaskInObservation(Level):
    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(2))

    def __init__(self):
        self.obs = {"action_mask": np.int8([0, 1])}

    def reset(self, seed=None, options=None):
        return self.obs, {}


def make_flattened_mask():
    return wrappers.FlattenObservation(MaskInObservation())


class Arguments(Level):
    def __init__(self, gamma=1.0, max_episode_steps=1, id=0, path=0, name=0, action_masks=0):
        super().__init__()
        self.gamma, self.action_masks = gamma, action_masks
        self.arguments = gamma, max_episode_steps, id, path, name, action_masks


def make_arguments(**options):
    return Arguments(**options)


class Target(gymnasium.Env):
    """The best action is `center` + `slope` * obs, where obs is uniform on [-1, 1]."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, low, high, center, slope):
        self.action_space, self.center, self.slope = spaces.Box(low, high, (1,)), center, slope

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = np.float32([self.np_random.uniform(-1, 1)])
        return self.obs, {}

    def step(self, action):
        error = float(action[0]) - self.center - self.slope * float(self.obs[0])
        return self.obs, -abs(error), True, False, {}


class FourResults(Level):
    def step(self, action):
        return self.obs, 0.0, True, {}


class ResetWithoutInfo(Level):
    def reset(self, seed=None, options=None):
        return np.zeros(2)


class ResetWithoutSeed(Level):
    def reset(self):
        return np.zeros(1)
