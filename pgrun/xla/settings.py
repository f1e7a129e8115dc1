"""JAX's options, fixed so that no variable, calling program or model changes a run's bits."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

import jax

PINNED_OPTIONS: dict[str, object] = {
    "jax_enable_x64": False,
    "jax_numpy_dtype_promotion": "standard",
    # On a GPU this rules out TF32.
    "jax_default_matmul_precision": "highest",
    "jax_default_prng_impl": "threefry2x32",
    "jax_threefry_partitionable": True,
    "jax_enable_custom_prng": False,
    "jax_random_seed_offset": 0,
    "jax_high_dynamic_range_gumbel": False,
    "jax_softmax_custom_jvp": False,
    "jax_disable_jit": False,
    "eager_constant_folding": False,
    "jax_error_checking_behavior_nan": "ignore",
    "jax_error_checking_behavior_divide": "ignore",
    "jax_error_checking_behavior_oob": "ignore",
    "jax_compiler_enable_remat_pass": True,
    "jax_optimization_level": "UNKNOWN",
    "jax_exec_time_optimization_effort": 0.0,
    "jax_memory_fitting_level": "O2",
    "jax_memory_fitting_effort": 0.0,
}
_RECORDED_OPTIONS = (
    "jax_custom_vjp3",
    "jax_remat3",
    "jax_scan3",
    "jax_use_direct_linearize",
    "jax_use_shardy_partitioner",
    "jax_use_simplified_jaxpr_constants",
    "jax_explicit_x64_dtypes",
)
"""Their defaults follow JAX's version, so they are recorded instead of pinned."""
_DISABLE_OPTIMIZATIONS = "jax_disable_most_optimizations"
_compiling_with_flag_cleared = threading.RLock()


@contextlib.contextmanager
def pin_options() -> Iterator[None]:
    """Set each of `PINNED_OPTIONS` for the calling thread."""
    # JAX exports a context manager for only some of its options.
    states: dict[str, Any] = jax.config._value_holders
    with contextlib.ExitStack() as stack:
        for name in PINNED_OPTIONS.keys() & states.keys():
            stack.enter_context(states[name](PINNED_OPTIONS[name]))
        yield


@contextlib.contextmanager
def enable_optimizations() -> Iterator[None]:
    """Clear `jax_disable_most_optimizations`, which has no thread-local value, while compiling."""
    with _compiling_with_flag_cleared:
        if jax.config.values.get(_DISABLE_OPTIMIZATIONS):
            jax.config.update(_DISABLE_OPTIMIZATIONS, False)
            try:
                yield
            finally:
                jax.config.update(_DISABLE_OPTIMIZATIONS, True)
            return
    yield


def get_compiler_options() -> dict[str, str]:
    """Return XLA_FLAGS and the JAX options that can change a program and are not pinned."""
    values = jax.config.values
    options = {name: str(values[name]) for name in _RECORDED_OPTIONS if name in values}
    return {"XLA_FLAGS": os.environ.get("XLA_FLAGS", "")} | options
