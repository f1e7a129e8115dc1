"""Saves, seeds and restores the random number generators that user code draws from."""

import contextlib
import random
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

Generator = Any
"""An instance of `GENERATOR_TYPES`, or a module in `GLOBAL_GENERATORS`."""
GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random)
GLOBAL_GENERATORS: dict[str, Generator] = {"numpy.random": np.random, "random": random}

_lock = threading.RLock()
_preserved_ids: set[int] = set()
"""Generators whose state an enclosing `preserve_generators` will restore."""


def get_state(generator: Generator) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if hasattr(generator, "getstate"):
        return generator.getstate()
    state = generator.get_state(legacy=False)
    if state["bit_generator"] == "MT19937":
        # A list can be compared with ==, and NumPy restores it twenty times as fast as an array.
        state["state"]["key"] = state["state"]["key"].tolist()
    return state


def set_state(generator: Generator, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif hasattr(generator, "setstate"):
        generator.setstate(state)
    else:
        generator.set_state(state)


def set_seeds(generators: Sequence[Generator], seed: int) -> None:
    """Give each of `generators` a stream that differs from the others' and from `seed`'s own."""
    for index, generator in enumerate(generators, 1):
        if isinstance(generator, np.random.Generator):
            set_state(generator, type(generator.bit_generator)([seed, index]).state)
        else:
            generator.seed(
                seed + (index << 32) if hasattr(generator, "setstate") else [seed, index]
            )


@contextlib.contextmanager
def preserve_generators(generators: Sequence[Generator]) -> Iterator[None]:
    """Exclude other threads' such blocks, and restore the states of `generators` on exit.

    Of nested blocks, only the outermost restores a generator.
    """
    with _lock:
        saved = [(x, get_state(x)) for x in generators if id(x) not in _preserved_ids]
        _preserved_ids.update(id(generator) for generator, _ in saved)
        try:
            yield
        finally:
            for generator, state in saved:
                set_state(generator, state)
                _preserved_ids.discard(id(generator))


@contextlib.contextmanager
def seed_generators(others: Sequence[Generator] = ()) -> Iterator[None]:
    """Run the block with a fixed seed in the global generators and in `others`."""
    generators = [*GLOBAL_GENERATORS.values(), *others]
    with preserve_generators(generators):
        set_seeds(generators, 0)
        yield
