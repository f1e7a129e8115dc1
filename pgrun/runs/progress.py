"""What the user sees while runs train, and how they stop them."""

import contextlib
import datetime
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

_PLAIN_EVERY = 5.0


class Monitor:
    """One display for any number of jobs: a bar on a terminal, plain lines elsewhere."""

    def __init__(self, jobs: int = 1) -> None:
        self.stop = threading.Event()
        self._jobs, self._finished, self._steps = jobs, 0, 0
        self._fractions: dict[object, float] = {}
        self._returns: dict[object, float] = {}
        self._began: float | None = None
        self._gained, self._printed = 0.0, time.monotonic()
        self._lock = threading.Lock()
        self._bar: Any = None

    def say(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)

    def tried(self, folder: Any, message: str) -> None:
        self.say(f"{folder.path.name}: " * (self._jobs > 1) + message)

    def advanced(
        self,
        job: object,
        fraction: float,
        steps: int,
        seconds: float,
        episode_return: float | None = None,
    ) -> None:
        """`job` is now `fraction` done, after `steps` more that took `seconds`."""
        fraction = min(fraction, 1.0)
        with self._lock:
            self._began = self._began or time.monotonic() - seconds
            self._gained += fraction - self._fractions.get(job, fraction)
            self._fractions[job] = fraction
            self._steps += steps
            if episode_return is not None:
                self._returns[job] = episode_return
            self._show()

    def finished(self, job: object) -> None:
        with self._lock:
            self._gained += 1 - self._fractions.pop(job, 1.0)
            self._returns.pop(job, None)
            self._finished += 1

    def _show(self) -> None:
        now, done = time.monotonic(), self._finished + sum(self._fractions.values())
        elapsed = max(now - (self._began or now), 1e-9)
        left = elapsed * (self._jobs - done) / self._gained if self._gained > 0 else None
        returns = ", ".join(f"{value:.5g}" for value in list(self._returns.values())[:4])
        parts = [
            f"{self._finished}/{self._jobs} runs" if self._jobs > 1 else "",
            returns and f"return {returns}",
            f"{self._steps / elapsed:,.0f} steps/s",
            "" if left is None else f"{datetime.timedelta(seconds=round(min(left, 1e9)))} left",
        ]
        text = "  ".join(filter(None, parts))
        if self._bar:
            self._bar.update(0, completed=done, description=text)
        elif now - self._printed >= _PLAIN_EVERY:
            self._printed = now
            self.say(f"{done / self._jobs:4.0%}  {text}")

    @contextlib.contextmanager
    def shown(self) -> Iterator["Monitor"]:
        """Display progress, and turn a first Ctrl-C or SIGTERM into a request to stop."""
        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    stack.callback(signal.signal, number, signal.signal(number, self._on_signal))
            if sys.stderr.isatty():
                from rich import console, progress

                columns = progress.BarColumn(), progress.TaskProgressColumn(), "{task.description}"
                terminal = console.Console(stderr=True)
                bar = progress.Progress(*columns, console=terminal, transient=True)
                bar.add_task("compiling", total=self._jobs)
                self._bar = stack.enter_context(bar)
            yield self

    def _on_signal(self, *_: object) -> None:
        if self.stop.is_set():
            raise KeyboardInterrupt
        self.stop.set()
