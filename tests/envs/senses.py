"""Small tasks that need an image, a memory or a mask, and networks of a user's own."""

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

import pgrun


def picture(corner, xp=jnp):
    """6 × 7 × 2: a dot in the first channel's top or bottom row, and a constant second channel."""
    rows, columns, channels = np.indices((6, 7, 2))
    return xp.where(channels == 1, 51, 255 * ((rows == 5 * corner) & (columns == 3)))


class Look(pgrun.Task):
    """Pays for naming the dot's row."""

    first: bool = False
    floats: bool = False
    time_limit = 1
    action_space = pgrun.Discrete(2)

    def reset(self, key):
        return jax.random.randint(key, (), 0, 2)

    def observe(self, corner):
        image = jnp.moveaxis(picture(corner), -1, 0) if self.first else picture(corner)
        return image * 1e-9 if self.floats else image.astype("uint8")

    def step(self, key, corner, action):
        return corner, 1.0 * (action == corner), True


class Recall(pgrun.Task):
    """Shows a sign, and pays three steps later for naming it."""

    time_limit = 4
    action_space = pgrun.Box(-1, 1)
    differentiable = True

    def reset(self, key):
        return {"sign": jax.random.rademacher(key, (), float), "time": jnp.zeros(())}

    def observe(self, state):
        return state | {"sign": state["sign"] * (state["time"] == 0)}

    def step(self, key, state, action):
        last = state["time"] == 3
        return state | {"time": state["time"] + 1}, last * state["sign"] * action, last

    def optimal_action(self, obs):
        return obs["sign"]


class Aim(pgrun.Task):
    """One step, whose best action is half the state."""

    time_limit = 1
    action_space = pgrun.Box(-2, 3)

    def reset(self, key):
        return jax.random.normal(key, (1,))

    def step(self, key, state, action):
        return state, -((action - state / 2) ** 2).sum(), True


class Cued(pgrun.Task):
    """Pays for ever what it showed at the first step."""

    discount = 0.5
    time_limit = 3
    action_space = pgrun.Discrete(2)

    def reset(self, key):
        return jnp.array([jax.random.rademacher(key, (), float), 1.0])

    def observe(self, state):
        return state[:1] * state[1]

    def step(self, key, state, action):
        return state.at[1].set(0.0), state[0], False


class Doors(pgrun.Task):
    """A higher door pays more, one is locked, and walking into it gives NaN."""

    jammed_at: int = 99
    time_limit = 12
    action_space = pgrun.Discrete(3, start=1)

    def reset(self, key):
        return {"locked": jax.random.randint(key, (), 1, 4), "time": jnp.int32(0)}

    def action_mask(self, obs):
        return (jnp.arange(1, 4) != obs["locked"]) & (obs["time"] != self.jammed_at)

    def step(self, key, state, door):
        following = self.reset(key) | {"time": state["time"] + 1}
        return following, jnp.where(door == state["locked"], jnp.nan, door), False

    def optimal_action(self, obs):
        return jnp.where(obs["locked"] == 3, 2, 3)


class MixedDoors(Doors):
    discount = 0.5
    action_space = pgrun.Dict(door=pgrun.Discrete(3, start=1), push=pgrun.Box(0, 1))
    optimal_action = pgrun.Task.optimal_action

    def action_mask(self, obs):
        return {"door": super().action_mask(obs)}

    def step(self, key, state, action):
        following, reward, ended = super().step(key, state, action["door"])
        return following, reward - (action["push"] - 0.3) ** 2, ended


class HostDoors(gymnasium.Env):
    """Pays if the dot's row and the switch agree with the action, which the mask alone forbids."""

    observation_space = gymnasium.spaces.Dict(
        a_switch=gymnasium.spaces.Box(-9, 9, (1,)),
        camera=gymnasium.spaces.Box(0, 255, (6, 7, 2), np.uint8),
        z_dial=gymnasium.spaces.Discrete(3),
    )
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, jammed=False):
        self.jammed = jammed

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.corner, self.switch, self.locked = self.np_random.integers((2, 2, 3))
        return self.look(), {}

    def look(self):
        camera = picture(self.corner, np).astype(np.uint8)
        return {"a_switch": np.float32([self.switch - 0.5]), "camera": camera, "z_dial": 1}

    def action_masks(self):
        return (np.arange(3) != self.locked) & (not self.jammed)

    def step(self, action):
        assert self.jammed or action != self.locked
        return self.look(), float(action == self.corner + self.switch), True, False, {}


gymnasium.register("HostDoors-v0", HostDoors) if "HostDoors-v0" not in gymnasium.registry else None


class Net(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Conv(2, (3, 3))(x) if x.ndim == 4 else x
        return nn.tanh(nn.Dense(7)(x.reshape(len(x), -1)))


class Batched(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.BatchNorm(use_running_average=False)(x)


class Wrong(nn.Module):
    def __call__(self, x):
        return x @ jnp.ones((99, 2))
