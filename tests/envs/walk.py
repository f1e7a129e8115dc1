"""A researcher's own Gymnasium environment and method."""

import gymnasium
import jax.numpy as jnp
import numpy as np

import pgrun


class Walk(gymnasium.Env):
    """Three steps right reach the goal. An episode has four."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = gymnasium.spaces.Box(-9, 9, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, breaks_at=99, render_mode=None):
        self.breaks_at, self.render_mode = breaks_at, render_mode

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.time = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.x, self.time = self.x + action, self.time + 1
        wind = 1 / (self.breaks_at - self.time)
        info = {"two": 2, "=<b>_$": {"x": wind}, "text": "ignored", "lost": np.nan}
        info |= {"is_success": True} if self.x == 3 else {}
        obs = np.float32([self.x, self.time])
        return obs, float(self.x == 3), self.x == 3, self.time == 4, info

    def render(self):
        frame = np.zeros((16, 48, 3), np.uint8)
        frame[:, 8 * self.x : 8 * self.x + 8, 0] = frame[self.time, :, 1] = 255
        return frame


def doubled(**options):
    return gymnasium.wrappers.TransformReward(Walk(**options), lambda reward: 2 * reward)


def nothing():
    return 3


class Same(pgrun.PPO):
    pass


class Penalised(pgrun.PPO):
    penalty: float = 1.0

    def objective(self, ratio, advantage):
        gap = ratio - 1 - jnp.log(ratio)
        return ratio * advantage - self.penalty * gap, {"penalty": self.penalty + 0 * gap}


class Slip(pgrun.PPO):
    def objective(self, ratio, advantage):
        return ratio * advantages, {}  # noqa: F821
