"""The model. A household sees (a, y, r), chooses a′, and consumes c = (1+r)a + y − a′."""

from types import ModuleType
from typing import Annotated, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array
from msgspec import Meta

from pgrun.core.errors import BadInput
from pgrun.core.node import ArrayT, Node, Positive
from pgrun.envs.chains import pick
from pgrun.envs.environment import Environment
from pgrun.envs.spaces import Box
from pgrun.tasks.savings.income import Income
from pgrun.tasks.savings.rate import Rate

_NEAR_LOG = 0.095


def cash_on_hand(obs: ArrayT) -> ArrayT:
    return (1 + obs[..., 2]) * obs[..., 0] + obs[..., 1]


def crra_utility(xp: ModuleType, consumption: ArrayT, crra: float) -> ArrayT:
    """c^(1−γ)/(1−γ), or log c at γ = 1, under NumPy or JAX.

    Near γ = 1 it is less 1/(1−γ), a constant that would leave a float32 no digits for c.
    """
    power, log = xp.where(crra == 1, 1.0, 1 - crra), xp.log(consumption)
    near_log = xp.abs(power) < _NEAR_LOG
    shifted = xp.expm1(xp.where(near_log, power * log, 0.0))
    return xp.where(crra == 1, log, xp.where(near_log, shifted, xp.exp(power * log)) / power)


class Household(Node):
    assets: Array
    income_state: Array
    rate: Array


class SavingsModel(Environment):
    differentiable: ClassVar = True

    beta: Annotated[float, Meta(gt=0, lt=1)]
    crra: Annotated[float, Meta(gt=0, le=20)]
    eps: Positive
    a_min: float
    a_max: float
    income: Income
    rate: Rate

    def prepared(self) -> Self:
        income, rate = self.income.prepared(), self.rate.prepared()
        if self.a_max <= self.a_min:
            raise BadInput(f"env.a_max={self.a_max} must be above env.a_min={self.a_min}.")
        worst_rate = rate.max if self.a_min < 0 else rate.min
        if worst_rate * self.a_min < 0 and income.levels[0] + worst_rate * self.a_min <= 0:
            raise BadInput(
                f"env.a_min={self.a_min} is past the natural limit of "
                f"{-income.levels[0] / worst_rate:.4g}: at income {income.levels[0]:.4g} and rate "
                f"{worst_rate:g}, a household there could consume nothing."
            )
        return self.replace(income=income, rate=rate)

    @property
    def action_space(self) -> Box:
        return Box(low=[self.a_min], high=[self.a_max])

    @property
    def discount(self) -> float:
        return self.beta

    @property
    def observation_names(self) -> tuple[str, ...]:
        return ("a", "y", "r")

    @property
    def action_names(self) -> tuple[str, ...]:
        return ("a_next",)

    def reset(self, key: Array) -> Household:
        return Household(
            assets=jnp.clip(0.0, self.a_min, self.a_max),
            income_state=pick(jax.random.uniform(key), self.income.shares),
            rate=jnp.float32(self.rate.mean),
        )

    def observe(self, state: Household) -> Array:
        income = jnp.asarray(self.income.levels)[state.income_state]
        return jnp.stack([state.assets, income, state.rate])

    def action_bounds(self, obs: Array) -> tuple[Array, Array]:
        return jnp.full(1, self.a_min), jnp.clip(cash_on_hand(obs), self.a_min, self.a_max)[None]

    def step(self, key: Array, state: Household, action: Array) -> tuple[Household, Array, bool]:
        obs, rate = self.observe(state), self.rate
        action = jnp.clip(action, *self.action_bounds(obs))
        consumption = jnp.maximum(cash_on_hand(obs) - action[0], 0.0)
        income_draw, rate_draw = jax.random.uniform(key, (2,), minval=1e-7)
        shock = jnp.sqrt(2) * jax.lax.erf_inv(2 * rate_draw - 1)
        following = Household(
            assets=action[0],
            income_state=pick(income_draw, self.income.transition, state.income_state),
            rate=jnp.clip(rate.drift(state.rate) + rate.sigma * shock, rate.min, rate.max),
        )
        return following, crra_utility(jnp, consumption + self.eps, self.crra), False

    def moments(self, obs: Array, action: Array) -> dict[str, Array]:
        return {"assets": obs[0], "consumption": cash_on_hand(obs) - action[0]}

    def impulses(self, state: Household) -> dict[str, Household]:
        richer = jnp.minimum(state.assets + self.income.mean / 10, self.a_max)
        return {
            "a windfall of a tenth of mean income": state.replace(assets=richer),
            "a rise of one point in the rate, up to its bound": state.replace(
                rate=jnp.minimum(state.rate + 0.01, self.rate.max)
            ),
        }

    def auxiliary(self, obs: Array, next_obs: Array) -> Array:
        return next_obs[2:]
