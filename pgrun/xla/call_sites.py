"""Locate the source line of a jaxpr equation, and classify the JAX function that it called."""

import ast
import functools
import linecache
import re
import sysconfig
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.extend.core import JaxprEqn

from pgrun.core.syntax import parse_source

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_INDEXING_FUNCTION = re.compile(r"_getitem|_IndexUpdateRef\.\w+|_?take(_along_axis)?|dynamic_\w+")


class SourceLine(NamedTuple):
    file: str
    line: int


@functools.cache
def is_jax_file(file: str) -> bool:
    return Path(file).is_relative_to(Path(jax.__file__).parent)


@functools.cache
def _is_library_file(file: str) -> bool:
    path = Path(file)
    if path.is_relative_to(_PACKAGE_DIRECTORY):
        return path.parent.name != "gallery"
    return "site-packages" in path.parts or path.is_relative_to(sysconfig.get_path("stdlib"))


@functools.lru_cache(32)
def _parse_calls(source: str) -> list[ast.Call]:
    return [node for node in ast.walk(parse_source(source)) if isinstance(node, ast.Call)]


def find_calls(file: str) -> list[ast.Call]:
    """Return every call in `file`, which may have been edited since this process last read it."""
    linecache.checkcache(file)
    return _parse_calls("".join(linecache.getlines(file)))


class CallStack(NamedTuple):
    """The Python frames that created an equation, innermost first."""

    frames: tuple[Any, ...] = ()

    def extend(self, equation: JaxprEqn) -> "CallStack":
        """Add the frames of `equation`, whose traceback ends at the jaxpr that contains it."""
        traceback = equation.source_info.traceback
        return CallStack((*(traceback.frames if traceback else ()), *self.frames))

    @property
    def user_line(self) -> SourceLine | None:
        frame = next((f for f in self.frames if not _is_library_file(f.file_name)), None)
        return frame and SourceLine(frame.file_name, frame.line_num)

    def has_function(self, pattern: str) -> bool:
        return any(re.search(pattern, frame.function_name) for frame in self.frames)

    def is_unguarded_indexing(self, jit_name: str = "") -> bool:
        """Return whether code outside JAX indexes an array here without choosing a `mode`.

        JAX's own functions, such as `segment_sum`, index out of range on purpose.
        """
        depth = next((i for i, f in enumerate(self.frames) if not is_jax_file(f.file_name)), 0)
        names = [f.function_name for f in self.frames[:depth] if "<locals>" not in f.function_name]
        if not any(map(_INDEXING_FUNCTION.fullmatch, [*names[-1:], jit_name])):
            return False
        # An explicit mode="drop" or mode="clip" can give the same equation as the default does.
        caller = self.frames[depth]
        return names[-1:] == ["_getitem"] or not any(
            keyword.arg in ("mode", "fill_value") and "promise" not in ast.unparse(keyword).lower()
            for call in find_calls(caller.file_name)
            if call.lineno <= caller.line_num <= (call.end_lineno or 0)
            for keyword in call.keywords
        )
