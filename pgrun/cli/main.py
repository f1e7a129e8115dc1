"""The entry point: chooses the command, and turns failures into messages and exit statuses."""

import errno
import gc
import importlib
import os
import signal
import sys

from pgrun.cli.help import COMMANDS, usage
from pgrun.cli.interrupts import INTERRUPTED_STATUS, exit_on_second_signal
from pgrun.core.errors import BadInput, RunFailed, suggestion, with_own_line
from pgrun.xla import machine


def _dispatch(arguments: list[str]) -> None:
    if arguments[:1] in ([], ["help"]) or {"-h", "--help"} & set(arguments):
        print(usage(next((word for word in arguments[:2] if word in COMMANDS), None)))
        return
    if arguments == ["--version"]:
        print("pgrun", importlib.import_module("importlib.metadata").version("pgrun"))
        return
    # `pgrun -m solve …` is as natural as `pgrun solve -m …`.
    at = int(arguments[0] in ("-m", "--multirun") and len(arguments) > 1)
    word, target = arguments[at], COMMANDS["train"]
    if not word.startswith(("-", "~")) and "=" not in word:
        if word not in COMMANDS:
            hint = suggestion(word, COMMANDS)
            raise BadInput(f"{word} is neither a command nor key=value. {hint}")
        target, arguments = COMMANDS[word], arguments[:at] + arguments[at + 1 :]
    module, function = target.function.split(".")
    getattr(importlib.import_module(f"pgrun.cli.{module}"), function)(arguments)


def main(arguments: list[str]) -> int:
    try:
        _dispatch(arguments)
    except KeyboardInterrupt as stop:
        print(f"Interrupted. {stop}", file=sys.stderr)
        return INTERRUPTED_STATUS
    except BrokenPipeError:  # as in `pgrun list | head -1`
        return 1
    except Exception as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        message = str(error)
        if isinstance(error, OSError):
            message = f"{error.strerror}: {error.filename}" if error.filename else message
        elif not isinstance(error, BadInput | RunFailed):
            message = with_own_line(error, f"{type(error).__name__}: {error}")
            message += "\nSet HYDRA_FULL_ERROR=1 for the traceback."
        print(f"Error: {message}", file=sys.stderr)
        too_long = isinstance(error, OSError) and error.errno == errno.ENAMETOOLONG
        return 2 if isinstance(error, BadInput) or too_long else 1
    return 0


def run() -> None:
    machine.own_process = True
    # NumPy's products here are small, and spinning threads would take cores from training.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    is_aborting = exit_on_second_signal()
    # Importing and tracing make millions of objects and little garbage, and exiting frees them all.
    gc.set_threshold(200_000)
    status = main(sys.argv[1:])
    gc.freeze()
    # XLA reports an interrupt inside a callback as an error of its own.
    sys.exit(INTERRUPTED_STATUS if status and is_aborting.is_set() else status)
