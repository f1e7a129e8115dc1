"""The consumption-savings problem: a household with risky income and a risky interest rate."""

from pgrun.tasks.savings.task import Savings

__all__ = ["Savings"]
