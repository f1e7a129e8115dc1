"""When to stop working, and what to consume meanwhile (labour economics)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

import pgrun

State = dict[str, Array]


class Retirement(pgrun.Task):
    """Each period, work or retire for good, and consume some of the cash. There is no borrowing.

    The model of Iskhakov, Jørgensen, Rust and Schjerning, without shocks.
    """

    beta: float = 0.98
    wage: float = 20.0  # paid in the period after the work
    toil: float = 1.0  # the utility that a period of work costs
    periods: int = 6

    action_space: ClassVar = pgrun.Dict(work=pgrun.Discrete(2), consumption=pgrun.Box(0, jnp.inf))

    @property
    def discount(self) -> float:
        return self.beta

    @property
    def time_limit(self) -> int:
        return self.periods

    def action_bounds(self, obs: State) -> dict[str, tuple[Array, Array]]:
        return {"consumption": (0.01 * obs["cash"], obs["cash"])}

    def reset(self, key: Array) -> State:
        """Workers of every age and wealth, so that the whole rule is learned."""
        age, wealth = jax.random.uniform(key, (2,))
        return {
            "age": (age * (self.periods - 1)).astype(int),
            "cash": self.wage * (0.2 + 1.25 * self.periods * wealth),
            "retired": jnp.bool(False),
        }

    def step(self, key: Array, state: State, action: State) -> tuple[State, Array, Array]:
        works = (action["work"] == 1) & ~state["retired"]
        cash = state["cash"] - action["consumption"] + works * self.wage
        # A retiree who spends everything lives on next to nothing.
        cash = jnp.maximum(cash, 1e-3 * self.wage)
        following = {"age": state["age"] + 1, "cash": cash, "retired": ~works}
        utility = jnp.log(action["consumption"]) - self.toil * works
        return following, utility, following["age"] >= self.periods

    def moments(self, obs: State, action: State) -> State:
        works = (action["work"] == 1) & ~obs["retired"]
        return {"employment": works, "saving": obs["cash"] - action["consumption"]}

    def impulses(self, state: State) -> dict[str, State]:
        return {"a windfall of one wage": state | {"cash": state["cash"] + self.wage}}
