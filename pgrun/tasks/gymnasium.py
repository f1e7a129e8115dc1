"""Gymnasium's environments, judged by their greedy return."""

from pgrun.envs.gymnasium_adapter import GymnasiumEnvironment
from pgrun.tasks.task import Scores, Task


class Gymnasium(GymnasiumEnvironment, Task):
    def remarks(self, scores: Scores) -> list[str]:
        remarks = []
        if self.removed_wrappers:
            remarks.append(
                f"Removed the wrappers {', '.join(self.removed_wrappers)}: pgrun scales "
                "observations and rewards itself. Returns are those of the environment without "
                "them, and run.act takes its observations."
            )
        if (cycle := self.get_episode_cycle()) and cycle.period > 1:
            remarks.append(
                f"{self.id} repeats its data every {cycle.period:,} {cycle.unit}s. Returns are "
                "means over whole repetitions."
            )
        if cycle and cycle.start > 1:
            remarks.append(
                f"{self.id} changes over its first {cycle.start:,} {cycle.unit}s, which the "
                "returns leave out."
            )
        if not self.is_reproducible:
            remarks.append(
                f"Two instances of {self.id} differ under one seed and the same actions, so this "
                "run cannot be reproduced. Draw all random numbers from self.np_random."
            )
        return remarks
