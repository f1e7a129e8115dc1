"""Slow Gymnasium environments, spread over worker processes."""

import contextlib
import functools
import itertools
import pickle
import random
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from pgrun.core import processes
from pgrun.core.errors import RunFailed, with_own_line
from pgrun.envs.environment import Environment
from pgrun.runs.user_code import export_package, import_package

_TRIAL_STEPS, _TRIAL_SECONDS = 32, 0.1
_WORTH_STARTING = 2.0
"""Seconds of stepping, below which workers take longer to start than they save."""
_WORTH_SENDING = 100e-6
"""Seconds that a share must take at each step, for its messages to cost less than they save."""


def _trial(env: Any, most: int, seconds: float = np.inf) -> tuple[list[bytes], float]:
    """What each of a few steps gave, and the usual seconds that one took."""
    from pgrun.envs.gymnasium_instance import Instance

    outcomes: list[bytes] = []
    times: list[float] = []
    with contextlib.closing(Instance(env)) as instance:
        rng, needs_reset = np.random.default_rng(0), True
        while len(times) < most and sum(times) < seconds:
            if needs_reset:
                instance.reset(len(times))
            action, began = instance.sample_action(rng), time.perf_counter()
            obs, reward, terminated, truncated = instance.step(action)
            times.append(time.perf_counter() - began)
            outcomes.append(pickle.dumps((obs, reward)))
            needs_reset = terminated or truncated
    return outcomes, float(np.median(times))


def serve(parent: Connection) -> None:
    import gymnasium

    from pgrun.envs.gymnasium_pool import Slots

    pools: dict[int, Slots] = {}
    package, description, steps = parent.recv()
    try:
        if package:
            import_package(package)
        env, registered = pickle.loads(description)
        gymnasium.registry.update(registered)
        before, outcomes = _global_generators(), _trial(env, steps)[0]
        # Copies that draw from one global generator depend on each other. In the parent, other
        # threads may draw too.
        parent.send(outcomes if _global_generators() == before else None)
    except Exception:
        return
    while True:
        pool, method, orders = parent.recv()
        slots = pools.setdefault(pool, Slots(env))
        try:
            slots.send(method, orders)
            answer: object = slots.receive()
        except Exception as error:
            cause = with_own_line(error, f"{env.id} raised {error!r}")
            answer = error if isinstance(error, RunFailed) else RunFailed(cause)
        parent.send_bytes(pickle.dumps(answer))
        if method == "close":
            del pools[pool]


class _Remote:
    """A pool's share in one worker."""

    def __init__(self, worker: Connection, pool: int) -> None:
        self._worker, self._pool = worker, pool

    def send(self, method: str, orders: list[Any]) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` says so.
            self._worker.send_bytes(pickle.dumps((self._pool, method, orders)))

    def receive(self) -> list[Any]:
        try:
            answer = self._worker.recv()
        except processes.DISCONNECT_ERRORS as error:
            raise RunFailed("A process that steps the environment has died.") from error
        if isinstance(answer, RunFailed):
            raise answer
        return answer


def _global_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def spread_over(
    env: Environment, cores: int, width: int, steps: int, alone: bool = True
) -> contextlib.AbstractContextManager[None]:
    """For `steps` steps of `width` environments at a time. Their results do not change.

    Unless this job is `alone`, all go to workers, since its thread shares the interpreter's lock.
    """
    if env.on_host and min(cores, width) > alone and processes.can_start_workers():
        return _spread(env, min(cores, width), width, steps, alone)
    return contextlib.nullcontext()


@contextlib.contextmanager
def _spread(env: Any, cores: int, width: int, steps: int, alone: bool) -> Iterator[None]:
    import cloudpickle
    import gymnasium

    from pgrun.envs import gymnasium_pool

    count = 0
    # Whatever fails here fails again in the run, which explains it, or needs no workers.
    with contextlib.suppress(Exception):
        outcomes, cost = _trial(env, _TRIAL_STEPS, _TRIAL_SECONDS)
        spec = {env.id: gymnasium.registry[env.id]} if env.id in gymnasium.registry else {}
        package = env.module and export_package(env.module)
        greeting = package, cloudpickle.dumps((env, spec)), len(outcomes)
        if cost * steps > _WORTH_STARTING:
            count = max(min(cores, int(cost * width / _WORTH_SENDING)) - alone, 0)
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(processes.start_worker(__name__)) for _ in range(count)]
        for worker in workers:
            worker.send(greeting)
        pools = itertools.count()

        @functools.cache
        def faithful() -> list[Connection]:
            """The calling program may have changed the environment in ways that workers lack."""
            with contextlib.suppress(*processes.DISCONNECT_ERRORS):
                if all(worker.recv() == outcomes for worker in workers):
                    return workers
            return []

        def shares() -> list[gymnasium_pool.Share]:
            pool, own = next(pools), gymnasium_pool.Slots(env)
            remote = [_Remote(worker, pool) for worker in faithful()]
            return [*[own] * (alone or not remote), *remote]

        stack.callback(gymnasium_pool.spread.reset, gymnasium_pool.spread.set(shares))
        yield
