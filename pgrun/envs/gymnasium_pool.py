"""Live Gymnasium environments, and the record that lets a resumed run replay their episodes."""

import contextlib
import contextvars
import functools
import itertools
import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from pgrun.core.errors import RunFailed
from pgrun.core.generators import GLOBAL_GENERATORS, preserve_generators
from pgrun.envs import gymnasium_info
from pgrun.envs.gymnasium_instance import Instance, Record
from pgrun.envs.gymnasium_observations import InvalidOutput

if TYPE_CHECKING:
    from pgrun.envs.gymnasium_adapter import GymnasiumEnvironment

Orders = list[tuple[int, Any]]
"""For some environments, the number of each with an argument or a result."""


class Share(Protocol):
    """Some of a pool's environments, which can work while others do."""

    def send(self, method: str, orders: Orders) -> None: ...

    def receive(self) -> Orders: ...


class Slots:
    """The share that lives in this process. An environment is made when it is first asked for."""

    def __init__(self, adapter: "GymnasiumEnvironment") -> None:
        self._adapter = adapter
        self._instances: dict[int, Instance] = {}
        self._generators = [
            x for name, x in GLOBAL_GENERATORS.items() if name in adapter.generator_paths
        ]

    def send(self, method: str, orders: Orders) -> None:
        self._work = getattr(Instance, method), orders

    def receive(self) -> Orders:
        (method, orders), instances = self._work, self._instances
        for index, _ in orders:
            if index not in instances:
                instances[index] = Instance(self._adapter, index)
        # The calling program's states are then saved once, and not once for each instance.
        preserve = preserve_generators if self._generators else contextlib.nullcontext
        try:
            with preserve(self._generators):
                return [(index, method(instances[index], given)) for index, given in orders]
        except InvalidOutput as error:
            raise RunFailed(self._adapter.describe_error(error)) from error


spread: contextvars.ContextVar[Callable[[], Sequence[Share]] | None] = contextvars.ContextVar(
    "spread", default=None
)
"""Gives the shares of a new pool, if they are to live in other processes too."""


class Pool:
    """Each environment stays in one share, so how many there are changes no result."""

    def __init__(self, adapter: "GymnasiumEnvironment") -> None:
        self._new_shares = spread.get() or (lambda: [Slots(adapter)])
        self._count = 0
        self.failure: BaseException | None = None

    @functools.cached_property
    def _shares(self) -> Sequence[Share]:
        return self._new_shares()

    def _each(self, method: str, orders: Orders) -> Orders:
        """The results come share by share. Every share answers, even if one fails."""
        count, busy, results, failures = len(self._shares), [], [], []
        for place, share in enumerate(self._shares):
            if own := [order for order in orders if order[0] % count == place]:
                share.send(method, own)
                busy.append(share)
        for share in busy:
            try:
                results += share.receive()
            except Exception as error:
                failures.append(error)
        if failures:
            raise failures[0]
        return results

    def _all(self, method: str) -> list[Any]:
        results = dict(self._each(method, [(index, None) for index in range(self._count)]))
        return [results[index] for index in range(self._count)]

    def guarded(self, method: Callable[..., None], *arguments: np.ndarray) -> None:
        """Keep the environment's own exception, which XLA would turn into text."""
        try:
            method(self, *arguments)
        except BaseException as error:
            self.failure = error
            raise

    def reset(self, where: np.ndarray, seeds: np.ndarray, old: np.ndarray, obs: np.ndarray) -> None:
        obs[...] = old
        for index, seen in self._each("reset", _where(where, seeds)):
            obs[index] = seen
        self._count = max(self._count, len(obs))
        self._check_finite(obs, np.zeros(len(obs)))

    def step(
        self,
        active: np.ndarray,
        actions: np.ndarray,
        old: np.ndarray,
        obs: np.ndarray,
        reward: np.ndarray,
        terminated: np.ndarray,
        truncated: np.ndarray,
    ) -> None:
        if len(orders := _where(active, actions)) < len(obs):
            obs[...], reward[...], terminated[...], truncated[...] = old, 0.0, False, False
        for index, outcome in self._each("step", orders):
            obs[index], reward[index], terminated[index], truncated[index] = outcome
        if not (np.isfinite(obs).all() and np.isfinite(reward).all()):
            # Nothing depends on a terminal observation, which is often a placeholder.
            obs[terminated] = old[terminated]
            self._check_finite(obs, reward)

    def _check_finite(self, obs: np.ndarray, reward: np.ndarray) -> None:
        """Have the first instance whose row of `obs` or `reward` is not finite raise the error."""
        is_finite = np.isfinite(obs).all(1) & np.isfinite(reward)
        for index in np.flatnonzero(~is_finite)[:1].tolist():
            self._each("check_finite", [(index, (obs[index].copy(), float(reward[index])))])

    def take_info(self) -> dict[str, float]:
        return gymnasium_info.means(self._all("take_info"))

    def history(self) -> dict[str, np.ndarray]:
        """Each episode in progress, as its seed and its actions so far."""
        records = list(zip(*self._all("record"), strict=True)) or [()] * len(Record._fields)
        seeds, episodes, obs, info, logs = records
        return {
            "seeds": np.array(seeds),
            "lengths": np.array([len(actions) for actions in episodes]),
            "actions": np.array([action for actions in episodes for action in actions]),
            "obs": np.array(obs, np.float32),
            "info": np.frombuffer(json.dumps(info).encode(), np.uint8),
        } | {f"log_{i}.{name}": x for i, log in enumerate(logs) for name, x in log.items()}

    def replay(self, history: dict[str, np.ndarray]) -> bool:
        """Play the episodes again, and say whether they came to the same observations."""
        episodes = np.split(history["actions"], np.cumsum(history["lengths"])[:-1])
        sums = (
            json.loads(history["info"].tobytes()) if "info" in history else [{} for _ in episodes]
        )
        seeds = history["seeds"].tolist()
        orders = []
        for index, seed in enumerate(seeds):
            prefix = f"log_{index}."
            log = {k.removeprefix(prefix): x for k, x in history.items() if k.startswith(prefix)}
            orders.append((index, Record(seed, episodes[index].tolist(), None, sums[index], log)))
        self._each("replay", orders)
        self._count = max(self._count, len(seeds))
        return np.array_equal(self.history()["obs"], history["obs"])

    def close(self) -> None:
        # A worker that has died cannot close anything, and its failure has been raised.
        with contextlib.suppress(RunFailed):
            self._all("close")


def _where(chosen: np.ndarray, values: np.ndarray) -> Orders:
    return list(itertools.compress(enumerate(values.tolist()), chosen.tolist()))
