"""Trust-region policy optimisation: the natural step, shortened until it keeps its promise."""

from jax import Array

from pgrun.algorithms.npg import NPG, Judge
from pgrun.core.node import Steps
from pgrun.formulas.natural_gradient import line_search


class TRPO(NPG):
    line_search_steps: Steps

    def accepted(self, step: Array, judge: Judge, max_kl: Array) -> Array:
        return line_search(judge, step, max_kl, self.line_search_steps)
