"""Draws a page's figures on all cores. Matplotlib holds the interpreter's lock, so in processes."""

import concurrent.futures
import contextlib
import queue
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection

from pgrun.core import processes
from pgrun.tasks.figure import Figure
from pgrun.xla.machine import usable_cores

_FIGURES_FOR_A_WORKER = 3
"""Starting one takes as long as drawing a figure."""
Files = dict[str, bytes]


def serve(parent: Connection) -> None:
    from pgrun.reports.plots import files_of

    with contextlib.suppress(Exception):
        parent.send("ready")
        while True:
            parent.send(files_of(parent.recv()))


def draw_all(figures: Iterable[Figure]) -> list[tuple[Figure, Files]]:
    """Workers begin on the first figures while the later ones are still being computed."""
    waiting: queue.SimpleQueue[Figure | None] = queue.SimpleQueue()
    given: list[Figure] = []
    done: dict[int, Files] = {}
    max_workers = usable_cores() - 1 if processes.can_start_workers() else 0

    def draw(files_of: Callable[[Figure], Files]) -> None:
        try:
            while figure := waiting.get():
                done[id(figure)] = files_of(figure)
        finally:
            waiting.put(None)

    def delegate(worker: Connection) -> None:
        def there(figure: Figure) -> Files:
            worker.send(figure)
            return worker.recv()

        worker.recv()
        draw(there)

    with contextlib.ExitStack() as stack:
        threads = stack.enter_context(concurrent.futures.ThreadPoolExecutor(usable_cores()))
        stack.callback(waiting.put, None)
        delegated: list[concurrent.futures.Future[None]] = []
        for figure in figures:
            given.append(figure)
            waiting.put(figure)
            if len(delegated) < min(max_workers, len(given) // _FIGURES_FOR_A_WORKER):
                worker = stack.enter_context(processes.start_worker(__name__))
                delegated.append(threads.submit(delegate, worker))
        waiting.put(None)
        from pgrun.reports.plots import files_of

        draw(files_of)
        concurrent.futures.wait(delegated)
    # What a worker failed at is drawn here, where an error is explained.
    return [(figure, done.get(id(figure)) or files_of(figure)) for figure in given]
