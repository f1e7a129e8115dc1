"""Control tasks, as a user would write them."""

import gymnasium
import jax
import jax.numpy as jnp

import pgrun


class Pendulum(pgrun.Task):
    hanging: bool = False
    """Start at the bottom, from where only a swing reaches the top."""

    time_limit = 200
    action_space = pgrun.Box(low=[-2.0], high=[2.0])

    def reset(self, key):
        state = jax.random.uniform(key, (2,), minval=-1) * jnp.array([jnp.pi, 1.0])
        return jnp.array([jnp.pi, 0]) + 0.03 * state if self.hanging else state

    def observe(self, state):
        return jnp.array([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])

    def step(self, key, state, action):
        (angle, speed), torque = state, action[0]
        tilt = (angle + jnp.pi) % (2 * jnp.pi) - jnp.pi
        cost = tilt**2 + 0.1 * speed**2 + 0.001 * torque**2
        speed = jnp.clip(speed + 0.05 * (15 * jnp.sin(angle) + 3 * torque), -8, 8)
        return jnp.array([angle + 0.05 * speed, speed]), -cost, False


class CartPole(pgrun.Task):
    time_limit = 500
    action_space = pgrun.Discrete(n=2)

    def reset(self, key):
        return jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)

    def step(self, key, state, action):
        _, speed, angle, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        push = (20.0 * action - 10 + 0.05 * spin**2 * sin) / 1.1
        turning = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
        state += 0.02 * jnp.array([speed, push - 0.05 * turning * cos / 1.1, spin, turning])
        return state, 1.0, (abs(state[0]) > 2.4) | (abs(state[2]) > 0.2095)


def blind():
    """CartPole without its velocities."""
    space = gymnasium.spaces.Box(-5, 5, (2,))
    seen = lambda obs: obs[::2]
    return gymnasium.wrappers.TransformObservation(gymnasium.make("CartPole-v1"), seen, space)
