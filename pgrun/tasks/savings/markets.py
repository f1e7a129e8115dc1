"""Two economies of savers, at a given price. `pgrun find` clears their markets."""

from collections.abc import Iterable
from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from pgrun.core.errors import BadInput
from pgrun.core.node import Auto, Fraction, NonNegative, Positive
from pgrun.core.table import Table
from pgrun.tasks.savings.task import Savings
from pgrun.tasks.task import Agent, Scores

Share = Annotated[float, Meta(gt=0, lt=1)]


def _idle(reason: str, *keys: str) -> dict[str, str]:
    return dict.fromkeys(keys, reason)


class Aiyagari(Savings):
    """Firms make K^α L^(1−α) with L = 1. The rate sets their demand for capital, and the wage."""

    alpha: Share
    delta: Fraction
    spread: Auto[NonNegative]

    @property
    def _capital_demand(self) -> float:
        return float((self.alpha / (self.rate.mean + self.delta)) ** (1 / (1 - self.alpha)))

    def prepared(self) -> Self:
        if self.rate.mean <= -self.delta:
            raise BadInput(f"env.rate.mean={self.rate.mean} must be above −env.delta.")
        income = self.income.replace(mean=(1 - self.alpha) * self._capital_demand**self.alpha)
        if self.spread is not None:
            income = income.replace(sigma=self.spread * np.sqrt(1 - income.rho**2))
        return Savings.prepared(self.replace(income=income))

    def idle_keys(self, typed: Iterable[str]) -> dict[str, str]:
        idle = super().idle_keys(typed) | _idle("mean income is the wage", "income.mean")
        return idle | ({} if self.spread is None else _idle("env.spread sets it", "income.sigma"))

    def statistics(self, agent: Agent) -> Scores:
        return super().statistics(agent) | {"capital_demand": self._capital_demand}

    def score(self, agent: Agent) -> Scores:
        return super().score(agent) | {"capital_demand": self._capital_demand}


class Huggett(Savings):
    """A bond costs q and pays 1. With a = q × bonds, that is saving at the rate 1/q − 1."""

    price: Positive
    limit: float
    endowments: list[Positive]
    persistence: list[Fraction]

    def prepared(self) -> Self:
        if not len(self.endowments) == len(self.persistence) == 2:
            raise BadInput("env.endowments and env.persistence must have two entries each.")
        (low, high), (stay_low, stay_high) = self.endowments, self.persistence
        rows = np.array([[low, stay_low, 1 - stay_low], [high, 1 - stay_high, stay_high]])
        chain = Table("env.endowments", ["income", "p1", "p2"], rows, np.arange(1, 3), {})
        economy = self.replace(
            a_min=self.price * self.limit,
            income=self.income.replace(file=chain),
            rate=self.rate.replace(mean=1 / self.price - 1),
        )
        return Savings.prepared(economy)

    def idle_keys(self, typed: Iterable[str]) -> dict[str, str]:
        income = (key for key in typed if key.startswith("income."))
        idle = _idle("env.price and env.limit set it", "rate.mean", "a_min")
        return super().idle_keys(typed) | idle | _idle("env.endowments sets income", *income)
