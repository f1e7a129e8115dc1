"""Income: a Markov chain, from Rouwenhorst's or Tauchen's method, or from the user's file."""

import re
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from pgrun.core.errors import BadInput
from pgrun.core.node import TRACED, Node, NonNegative, derived
from pgrun.core.table import Table
from pgrun.envs.chains import rouwenhorst, stationary, tauchen

MAX_STATES = 100


def chain_from_table(table: Table) -> tuple[np.ndarray, np.ndarray]:
    states = len(table.values)
    if states > MAX_STATES:
        raise BadInput(f"{table.source} has {states} income states; the limit is {MAX_STATES}.")
    levels = table.columns(["income"])[:, 0]
    given = sum(bool(re.fullmatch(r"p\d+", name)) for name in table.names)
    if given != states:
        raise BadInput(
            f"{table.source} has {states} rows and {given} probability columns. "
            "It needs the header income,p1,…,pn and n rows."
        )
    transition = table.columns([f"p{i + 1}" for i in range(states)])
    table.refuse(levels < 0, "income is negative.")
    table.refuse(
        (levels[:, None] == levels).sum(1) > 1,
        "two states have this income, which is all that the household sees of them.",
    )
    table.refuse((transition < 0).any(1), "a probability is negative.")

    # Enough for probabilities rounded to three decimals.
    rounding = 0.0005 * states + 1e-9
    off = np.abs(transition.sum(1) - 1) > rounding
    if off.any() and np.all(np.abs(transition.sum(0) - 1) <= rounding):
        raise BadInput(
            f"{table.source}: the columns sum to 1 and the rows do not, so the matrix looks "
            "transposed. Each row must hold the probabilities of leaving its state."
        )
    table.refuse(off, f"the probabilities sum to {transition.sum(1)[off.argmax()]:.6g}, not 1.")
    order = np.argsort(levels)
    return levels[order], (transition / transition.sum(1, keepdims=True))[np.ix_(order, order)]


class Income(Node):
    method: Literal["rouwenhorst", "tauchen"]
    rho: Annotated[float, Meta(gt=-1, lt=1)]
    sigma: NonNegative
    states: Annotated[int, Meta(ge=1, le=MAX_STATES)]
    mean: NonNegative
    file: Table | None
    from_file: Annotated[bool, TRACED] = derived()
    levels: np.ndarray = derived()
    transition: np.ndarray = derived()
    shares: np.ndarray = derived()
    """The stationary distribution."""

    def prepared(self) -> "Income":
        if self.file is not None:
            levels, transition = chain_from_table(self.file)
            shares = stationary(transition, np)
        else:
            risky = self.sigma > 0 and self.mean > 0
            chain = tauchen if self.method == "tauchen" else rouwenhorst
            logs, transition = chain(self.rho, self.sigma, self.states if risky else 1, xp=np)
            if logs[-1] > 15:
                raise BadInput(
                    "env.income.sigma and .rho spread income over more than 13 orders of magnitude."
                )
            shares = stationary(transition, np)
            levels = self.mean * np.exp(logs) / (shares @ np.exp(logs))
        return self.replace(
            file=None,
            from_file=self.file is not None,
            states=len(levels),
            mean=float(shares @ levels),
            levels=levels,
            transition=transition,
            shares=shares,
        )
