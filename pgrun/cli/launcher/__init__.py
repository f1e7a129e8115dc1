"""pgrun's Hydra launcher, installed as hydra_plugins.pgrun_launcher."""

from collections.abc import Sequence
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher


class PgrunLauncher(Launcher):
    """Hands the task all its jobs at once, so that they share compilations and fill the machine."""

    def __init__(self, workers: int | None, batch: int | None) -> None:
        self._workers, self._batch = workers, batch

    def setup(self, *, hydra_context: object, task_function: Any, config: object) -> None:
        self._sweep = task_function

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> list[JobReturn]:
        numbers = range(initial_job_idx, initial_job_idx + len(job_overrides))
        self._sweep.run_together(numbers, self._workers, self._batch)
        return [JobReturn(overrides=job, status=JobStatus.COMPLETED) for job in job_overrides]
