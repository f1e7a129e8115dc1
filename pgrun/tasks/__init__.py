"""A task is an environment and what is known about it: its solution, scores and figures."""

WITH_EXACT_GRADIENT = ("corridor", "lqr")
