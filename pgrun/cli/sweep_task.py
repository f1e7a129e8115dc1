"""The jobs of a sweep as Hydra's launchers see them: planned, and then run."""

import contextlib
import dataclasses
import functools
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from pgrun.cli.compose import Composer, UnknownKey
from pgrun.cli.overrides import parse
from pgrun.cli.single import interrupted
from pgrun.core.errors import BadInput, RunFailed
from pgrun.runs.env_set import apply_env_set
from pgrun.runs.progress import Monitor
from pgrun.storage.config import CUSTOM, Job
from pgrun.storage.folder import RunFolder

if TYPE_CHECKING:
    from pgrun.runs.plan import Plan


def _beside_own_method(composer: Composer, overrides: list[str]) -> Job:
    """A built-in method leaves out the keys that it lacks. The user's own checks them."""
    try:
        return composer.job(overrides)
    except UnknownKey as error:
        kept = [text for text in overrides if parse(text).key_or_group != error.key]
        if not error.key.startswith("algo.") or kept == overrides:
            raise
        return _beside_own_method(composer, kept)


def checked_plans(composer: Composer, jobs: list[list[str]]) -> list["Plan"]:
    own = any(f"algo={CUSTOM}" in overrides for overrides in jobs)
    composed = [_beside_own_method(composer, x) if own else composer.job(x) for x in jobs]
    # Only now, so that a mistyped key is answered without JAX.
    from pgrun.runs.plan import make_plan

    plans = []
    for overrides, job in zip(jobs, composed, strict=True):
        try:
            # A program can hold a whole data set, and is built again when its turn comes.
            with apply_env_set(job):
                plans.append(dataclasses.replace(make_plan(job), program=None))
        except BadInput as error:
            raise BadInput(f"{error} (In the job {' '.join(overrides)})") from error
    return plans


@contextlib.contextmanager
def _failures_as_text() -> Iterator[None]:
    """A job's exception is pickled on its way back, which a user's own class may not survive."""
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        if isinstance(error, BadInput | RunFailed):
            raise (BadInput if isinstance(error, BadInput) else RunFailed)(str(error)) from None
        raise RunFailed(f"{type(error).__name__}: {error}") from None


@contextlib.contextmanager
def _preserving_exits(monitor: Monitor) -> Iterator[None]:
    """A launcher requeues a job by exiting from a signal handler.

    Python may run that handler inside a callback, where XLA turns the exit into an error.
    """
    exits: list[BaseException] = []

    def keeping(handler: Callable[..., object], *arguments: object) -> None:
        try:
            handler(*arguments)
        except (SystemExit, KeyboardInterrupt) as leaving:
            exits.append(leaving)
            monitor.stop.set()
            raise

    try:
        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in signal.valid_signals():
                    if callable(handler := signal.getsignal(number)):
                        stack.callback(signal.signal, number, handler)
                        signal.signal(number, functools.partial(keeping, handler))
            yield
    finally:
        if exits:
            raise exits[0]


@dataclasses.dataclass
class SweepTask:
    """Hydra's task function. It is pickled for a cluster, so it holds only names."""

    directory: Path
    subfolders: list[str]

    def _folder(self, number: int) -> RunFolder:
        return RunFolder(self.directory / self.subfolders[number], trust=True)

    def run_together(self, numbers: range, workers: int | None, batch: int | None) -> None:
        """How pgrun's launcher calls."""
        finish_all(self.directory, list(map(self._folder, numbers)), workers, batch)

    def __call__(self, _: DictConfig) -> None:
        """How other launchers call. A job that was pre-empted finds its folder, and resumes."""
        from pgrun.runs.driver import finish

        with _failures_as_text(), _preserving_exits(monitor := Monitor()):
            finish([self._folder(int(HydraConfig.get().job.num))], monitor)


def finish_all(
    directory: Path, folders: list[RunFolder], workers: int | None = None, batch: int | None = None
) -> None:
    from pgrun.runs.driver import finish

    with Monitor(len(folders)).shown() as monitor:
        finish(folders, monitor, workers, batch)
    if monitor.stop.is_set():
        raise interrupted(directory, folders)
