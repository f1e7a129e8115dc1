"""The one place that chooses between a tuned kernel and its plain twin."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Literal, ParamSpec, TypeVar

import jax

Kernels = Literal["tuned", "plain"]
P = ParamSpec("P")
T = TypeVar("T")
_chosen: contextvars.ContextVar[Kernels | None] = contextvars.ContextVar("kernels", default=None)


def enable_cpu_backend() -> None:
    """Add the CPU to `jax_platforms`, last so that the default device stays as it is.

    A Gymnasium job runs on the CPU also under JAX_PLATFORMS=cuda.
    """
    platforms = jax.config.values["jax_platforms"]
    if platforms and "cpu" not in platforms.split(","):
        jax.config.update("jax_platforms", f"{platforms},cpu")


# JAX reads the option once, when anything first uses a backend.
enable_cpu_backend()


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def chosen(on_host: bool = False) -> Kernels:
    """`on_host` is for a job that runs on the CPU whatever the default device is."""
    return _chosen.get() or ("tuned" if on_host or on_cpu() else "plain")


@contextlib.contextmanager
def using(kernels: Kernels | None) -> Iterator[None]:
    """For all that this thread traces and compiles meanwhile. None follows the device."""
    token = _chosen.set(kernels)
    try:
        yield
    finally:
        _chosen.reset(token)


def twin_of(plain: Callable[..., object]) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Marks a tuned kernel, in whose place `plain` runs under `kernels=plain`."""

    def decorate(tuned: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(tuned)
        def either(*arguments: P.args, **keywords: P.kwargs) -> T:
            function = tuned if chosen() == "tuned" else plain
            return function(*arguments, **keywords)  # type: ignore[return-value]

        return either

    return decorate
