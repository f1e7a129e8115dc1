"""Solutions of the gallery's models, in NumPy. They share no code with pgrun.

Each model has a module of its name, whose `Solved` is a `common.Solution`.
"""

import functools
import importlib


def _solver(name):
    return importlib.import_module(f"{__name__}.{name}").Solved


@functools.cache
def _solved(problem):
    problem.solve()
    return problem


def solution(name, **parameters):
    """The solved model, with `rule(obs)`, `visited` and `score(act)`."""
    return _solved(_solver(name)(**parameters))


def random_parameters(name, rng):
    """Keys of the model, drawn from ranges in which its solution holds."""
    drawn = _solver(name).random_parameters(rng)
    return {key: x if isinstance(x, int) else float(f"{x:.4g}") for key, x in drawn.items()}
