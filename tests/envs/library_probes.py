"""`probes.Counter` again for gymnax and for Gymnasium, and a probe of Gymnasium's spaces."""

import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class Params(environment.EnvParams):
    ends_at: float = 1e9
    max_steps_in_episode: int = 5


class GymnaxCounter(environment.Environment):
    default_params = Params()

    def action_space(self, params):
        return spaces.Box(2.0, 10.0, (1,))

    def reset_env(self, key, params):
        state = jnp.array([0.0, jax.random.uniform(key), 0.0])
        return state, state

    def step_env(self, key, state, action, params):
        state = jnp.array([state[0] + 1, state[1], action[0]])
        return state, state, 1.0, state[0] >= params.ends_at, {}


class GymnasiumCounter(gymnasium.Env):
    action_space = gymnasium.spaces.Box(2.0, 10.0, (1,))
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))

    def __init__(self, ends_at=1e9, breaks_at=1e9):
        self.ends_at, self.breaks_at = ends_at, breaks_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([0, self.np_random.uniform(), 0], np.float32)
        return self.state, {}

    def step(self, action):
        self.state = np.array([self.state[0] + 1, self.state[1], action[0]], np.float32)
        if self.state[0] >= self.breaks_at:
            raise ValueError("the simulator broke")
        return self.state, 1.0, bool(self.state[0] >= self.ends_at), False, {}


class Dials(gymnasium.Env):
    """Two choices that do not start at 0, under a dictionary of observations."""

    action_space = gymnasium.spaces.MultiDiscrete([2, 3], start=[1, -1])
    observation_space = gymnasium.spaces.Dict(
        {"lamp": gymnasium.spaces.Discrete(2), "level": gymnasium.spaces.Box(0, 1, (2, 1))}
    )

    def reset(self, *, seed=None, options=None):
        return {"lamp": 1, "level": np.zeros((2, 1), np.float32)}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.reset()[0], float((action[0] == 2) + int(action[1] == -1)), True, False, {}


class Nested(gymnasium.Env):
    action_space = gymnasium.spaces.Dict(
        pair=gymnasium.spaces.Tuple(
            [gymnasium.spaces.Box(-1, 1, (2, 1)), gymnasium.spaces.Discrete(3, start=4)]
        ),
        lamp=gymnasium.spaces.Discrete(2),
    )
    observation_space = gymnasium.spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        amounts, choice = action["pair"]
        return self.reset()[0], float((choice == 6) - np.sum((amounts - 0.5) ** 2)), True, False, {}


gymnasium.register("Nested-v0", Nested, max_episode_steps=1)
gymnax.register("Counter-probe", GymnaxCounter)
gymnasium.register("Counter-v0", GymnasiumCounter, max_episode_steps=5)
gymnasium.register("Dials-v0", Dials, max_episode_steps=1)


class Fussy(gymnasium.Env):
    """Takes only what its action space contains, and pays for being near the best action."""

    observation_space = gymnasium.spaces.Tuple(
        [gymnasium.spaces.Discrete(3, start=1), gymnasium.spaces.Box(0, 1, (2, 1))]
    )

    def __init__(self, kind=0):
        self.action_space, self.best = [
            (gymnasium.spaces.Discrete(4, start=-9), -7),
            (gymnasium.spaces.MultiDiscrete([2, 3], start=[5, -1]), [6, -1]),
            (gymnasium.spaces.Box(-3, 3, (2, 1), np.int32), [[-2], [1]]),
            (gymnasium.spaces.Box(-0.1, 0.1, (1,), np.float64), [1.0]),
        ][kind]

    def reset(self, *, seed=None, options=None):
        return (2, np.zeros((2, 1), np.float32)), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.reset()[0], -float(np.abs(action - np.array(self.best)).sum()), True, False, {}


gymnasium.register("Fussy-v0", Fussy, max_episode_steps=1)
gymnasium.register("Unlimited-v0", GymnasiumCounter)
