"""What pgrun asks of XLA's CPU compiler."""

import contextlib
import contextvars
import functools
import os
from collections.abc import Iterable, Iterator
from typing import Any

from jax._src import compilation_cache, compiler
from jax._src.compilation_cache import is_cache_used
from jax._src.compiler import get_compile_options
from jaxlib.xla_client import CompileOptions

_own_compilation = contextvars.ContextVar("own_compilation", default=False)
_BACKEND = "xla_backend_extra_options"
_VECTOR_WIDTH = "xla_cpu_prefer_vector_width"
_WIDEST_FOR_OWN_PRODUCTS, _LARGEST_FOR_OWN_PRODUCTS = 128, 2**16
_BACKEND_SETTINGS = {
    # A loop whose body touches fewer bytes becomes one kernel, in place of dozens at each step.
    "xla_cpu_small_while_loop_byte_threshold": "200000",
    "xla_force_enable_experimental_llvm_ir_gemm": "true",
    # Four rows by two vectors: eight sums in flight keep two multiply-add units busy.
    "xla_llvm_ir_gemm_tile_size": "4:1:2*vectwidth",
}


def _is_wide(rows: int, columns: int) -> bool:
    side, large = min(rows, columns), rows * columns > _LARGEST_FOR_OWN_PRODUCTS
    return side > _WIDEST_FOR_OWN_PRODUCTS or (large and side == _WIDEST_FOR_OWN_PRODUCTS)


def cpu_options(shapes: Iterable[tuple[int, ...]]) -> dict[str, Any]:
    """For a program whose arguments have these shapes.

    XLA's own matrix products read their operands in place, which is fastest while those fit in a
    core's cache. The YNN library first copies them into panels, which pays for wide layers.
    """
    wide = any(len(shape) > 1 and _is_wide(*shape[-2:]) for shape in shapes)
    options = {
        # XLA would otherwise cut kernels up by the machine's number of cores.
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
        "xla_cpu_multi_thread_eigen": False,
        # Never for sums, which are several times slower there over a short or a leading axis.
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT" * wide,
        _BACKEND: tuple(_BACKEND_SETTINGS.items()),
    }
    if _VECTOR_WIDTH not in os.environ.get("XLA_FLAGS", ""):
        options[_VECTOR_WIDTH] = 512
    return options


def _with_backend_settings(options: CompileOptions, settings: dict[str, str]) -> CompileOptions:
    """Python has no setter for this map, but protocol buffers merge when they are joined."""

    def field(tag: bytes, content: bytes) -> bytes:
        return tag + bytes([len(content)]) + content

    serialised = options.SerializeAsString()
    for key, value in settings.items():
        message = field(b"\x0a", key.encode()) + field(b"\x12", value.encode())
        # Outward: DebugOptions' field 500, ExecutableBuildOptions' 3, and CompileOptions' 3.
        for tag in (b"\xa2\x1f", b"\x1a", b"\x1a"):
            message = field(tag, message)
        serialised += message
    return CompileOptions.ParseFromString(serialised)


@functools.cache
def allow_backend_options() -> None:
    """Let `compile` take the option that JAX would refuse. Nothing else changes.

    XLA_FLAGS cannot carry it: a calling program's JAX may have read that already.
    """

    def extended(*arguments: Any, **keywords: Any) -> CompileOptions:
        overrides = dict(keywords.get("env_options_overrides") or {})
        settings = overrides.pop(_BACKEND, None)
        keywords["env_options_overrides"] = overrides
        options = get_compile_options(*arguments, **keywords)
        return _with_backend_settings(options, dict(settings)) if settings else options

    compiler.get_compile_options = extended


@functools.cache
def _allow_skipping_jax_cache() -> None:
    """JAX's own switch is read once in a process, so it would also decide for a calling program."""
    compilation_cache.is_cache_used = lambda backend: (
        not _own_compilation.get() and is_cache_used(backend)
    )


@contextlib.contextmanager
def without_jax_cache() -> Iterator[None]:
    """A program that JAX read from its cache loses its machine code when it is serialised again."""
    _allow_skipping_jax_cache()
    token = _own_compilation.set(True)
    try:
        yield
    finally:
        _own_compilation.reset(token)
