"""gymnax's environments, judged by their greedy return, with what some of them get wrong mended."""

import math
from collections.abc import Iterable

import jax.numpy as jnp
from jax import Array

from pgrun.envs.gymnax_adapter import GymnaxEnvironment
from pgrun.envs.model import Outcome, State
from pgrun.tasks.task import Task


class Gymnax(GymnaxEnvironment, Task):
    def with_derived(self, parameters: dict[str, float], given: Iterable[str]) -> dict[str, float]:
        """CartPole keeps a sum and a product of its parameters, which gymnax leaves to the user."""
        for name, rule, parts in (
            ("total_mass", sum, ("masscart", "masspole")),
            ("polemass_length", math.prod, ("masspole", "length")),
        ):
            if name in parameters and name not in given and set(parts) & set(given):
                parameters[name] = rule(parameters[part] for part in parts)
        return parameters

    def observe(self, state: State) -> Array:
        """MinAtar's planes are bits, which gymnax gives as floats."""
        obs = super().observe(state)
        return obs.astype(bool) if self.id.endswith("-MinAtar") else obs

    @property
    def differentiable(self) -> bool:  # type: ignore[override]
        """The mountain car's reward for reaching the goal is a jump."""
        return super().differentiable and self.id != "MountainCarContinuous-v0"


class WalledMountainCar(Gymnax):
    """Adds Gymnasium's left wall, which stops the car and which gymnax leaves out."""

    def step(self, key: Array, state: State, action: Array) -> Outcome:
        (_, car), reward, terminated = super().step(key, state, action)
        stopped = (car.position <= self.options["min_position"]) & (car.velocity < 0)
        car = car.replace(velocity=jnp.where(stopped, 0.0, car.velocity))
        return (jnp.stack([car.position, car.velocity]), car), reward, terminated
