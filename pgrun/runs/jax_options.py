"""Keeps a user's code from setting JAX's options, which all jobs of a process share."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator

import jax

from pgrun.core.errors import BadInput
from pgrun.runs.read_hook import find_caller_log
from pgrun.storage.code_imports import CodeImport
from pgrun.xla.settings import PINNED_OPTIONS

_TRUE = ("1", "y", "yes", "t", "true", "on")


class PinnedOptionError(Exception):
    """The code of a new run sets an option that pgrun fixes."""

    def __init__(self, name: str, value: object) -> None:
        advice = " pgrun computes in float32." * (name == "jax_enable_x64")
        super().__init__(
            f"{name}={value} is not supported, since every run has "
            f"{name}={PINNED_OPTIONS[name]}.{advice} Remove the line that sets it."
        )


@functools.cache
def _intercept_updates() -> None:
    update = jax.config.update

    def update_unless_from_user_code(name: str, val: object) -> None:
        log = find_caller_log(sys._getframe(1), ("pgrun.", "jax."))
        if log is None or name not in jax.config.values:
            update(name, val)
        elif log.is_planning and PINNED_OPTIONS.get(name, val) != val:
            raise PinnedOptionError(name, val)

    jax.config.update = update_unless_from_user_code  # type: ignore[method-assign]


@contextlib.contextmanager
def isolate_options(code: CodeImport) -> Iterator[None]:
    """Import `code` so that it sets no option, by `jax.config.update` or by a JAX_* variable."""
    _intercept_updates()
    read_variables = lambda: {k: v for k, v in os.environ.items() if k.startswith("JAX_")}
    before = read_variables()
    try:
        yield
    finally:
        after = read_variables()
        for name in after.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
    value = after.get(variable := "JAX_ENABLE_X64", "")
    if code.log.is_planning and value != before.get(variable, "") and value.lower() in _TRUE:
        lines = (
            f"\n  {code.source_path.parent / file}, line {number}:\n    {line.strip()}"
            for file, source in code.sources.items()
            for number, line in enumerate(source.decode(errors="replace").splitlines(), 1)
            if variable in line
        )
        raise BadInput(f"{PinnedOptionError(variable.lower(), value)}{next(lines, '')}")
