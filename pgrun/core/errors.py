"""The failures that the command explains without a traceback."""

import difflib
import importlib.util
import linecache
import traceback
from collections.abc import Iterable

USER_MODULES = "pgrun_custom_"
"""How the names of a user's own modules begin."""


class BadInput(ValueError):
    """Something the user supplied cannot be used. The command exits with status 2."""


class RunFailed(RuntimeError):
    """A valid request could not be finished. The command exits with status 1."""


def suggestion(typed: str, valid: Iterable[str]) -> str:
    """The end of a message about a wrong name: the nearest valid one, then all of them."""
    by_lower = {name.lower(): name for name in sorted(valid)}
    close = difflib.get_close_matches(typed.lower(), by_lower, n=1, cutoff=0.75)
    hint = f"Did you mean {by_lower[close[0]]}? " if close else ""
    return f"{hint}Valid: {', '.join(by_lower.values())}."


def needs_extra(extra: str) -> str:
    return f"needs pgrun's {extra} extra: pip install '.[{extra}]' in a clone."


def require_extra(what: str, extra: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise BadInput(f"{what} {needs_extra(extra)}")


def with_own_line(error: BaseException, cause: str) -> str:
    """The cause, and below it the last line of the user's own code that led to the error."""
    places = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(USER_MODULES)
    ]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        places.append((error.filename, error.lineno))
    if not places:
        return cause
    return cause + format_source_line(*places[-1])


def format_source_line(file: str, line: int) -> str:
    """Return the end of an error message that shows line number `line` of `file`."""
    linecache.checkcache(file)
    return f"\n  {file}, line {line}:\n    {linecache.getline(file, line).strip()}"
