"""Reports the files that a user's code opens or lists to its `ReadLog`, by an audit hook."""

import functools
import glob
import os
import sys
import types
from typing import Any

from pgrun.storage.read_log import ReadLog

_LOG_ATTRIBUTE = "__pgrun_read_log__"
_OWN_READERS = (
    *("pgrun.", "importlib.", "_frozen_importlib", "linecache", "tokenize"),
    *("jax._src.compil", "jax._src.lru_cache"),
)
"""Modules that read source code or caches for themselves, even when the user's code calls them."""
_GLOB_FUNCTIONS = ("glob", "rglob")
_WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_EVENTS = frozenset(
    {"open", "os.rename", "os.listdir", "os.scandir", "glob.glob/2"}
    | {"pathlib.Path.glob", "pathlib.Path.rglob"}
)


def find_caller_log(frame: types.FrameType | None, stop_at: tuple[str, ...]) -> ReadLog | None:
    """Return the log of the nearest user module from `frame` up, unless `stop_at` comes first."""
    while frame and not str(frame.f_globals.get("__name__")).startswith(stop_at):
        if log := frame.f_globals.get(_LOG_ATTRIBUTE):
            return log
        frame = frame.f_back
    return None


def _is_inside_glob(frame: types.FrameType | None) -> bool:
    """Return whether a glob, whose pattern has its own event, lists the directory."""
    while frame and _LOG_ATTRIBUTE not in frame.f_globals:
        if frame.f_code.co_name in _GLOB_FUNCTIONS or frame.f_globals.get("__name__") == "glob":
            return True
        frame = frame.f_back
    return False


def _handle_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS:
        return
    caller = sys._getframe().f_back
    target = arguments[event == "os.rename"]
    if isinstance(target, int) or not (log := find_caller_log(caller, _OWN_READERS)):
        return
    path = os.fsdecode(target or os.curdir)
    if event == "os.rename" or (event == "open" and arguments[2] & _WRITE_FLAGS):
        log.observe_write(path)
    elif event == "open":
        log.observe_read(path)
    elif event == "glob.glob/2":
        _, is_recursive, root_directory, _ = arguments
        pattern = path if is_recursive else path.replace("**", "*")
        log.observe_listing(os.path.join(glob.escape(os.fsdecode(root_directory or "")), pattern))
    elif event.startswith("pathlib"):
        recursion = ["**"] * event.endswith("rglob")
        log.observe_listing(os.path.join(glob.escape(path), *recursion, arguments[1]))
    elif not _is_inside_glob(caller):
        log.observe_listing(os.path.join(glob.escape(path), "*"))


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_handle_event)


def watch_module(module: types.ModuleType, log: ReadLog) -> None:
    """From now on, report to `log` what the code of `module` reads, itself or through libraries."""
    _install_hook()
    setattr(module, _LOG_ATTRIBUTE, log)
