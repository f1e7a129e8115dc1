"""Parses users' source code, from any thread."""

import ast
import functools
import threading

_parsing = threading.Lock()


@functools.lru_cache(256)
def parse_source(source: str | bytes) -> ast.Module:
    """Return the syntax tree of `source`, which the caller must not modify."""
    # In Python 3.11, two threads inside `ast.parse` corrupt its recursion counter.
    with _parsing:
        return ast.parse(source)
