"""End the command at a second SIGINT or SIGTERM, wherever its threads are blocked."""

import os
import signal
import socket
import sys
import threading
import time

INTERRUPTED_STATUS = 130
_CLEANUP_TIMEOUT = 1.0
_SHOW_CURSOR = "\x1b[?25h"


def exit_on_second_signal() -> threading.Event:
    """Start a watchdog thread, and return an event that it sets at the second signal.

    Python runs handlers on the main thread alone, which may be waiting in XLA or for a thread
    whose `env.step` blocks. The wakeup descriptor gets the signal's number regardless. A run
    directory is written atomically, so it stays resumable.
    """
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())
    if hasattr(os, "register_at_fork"):  # A forked child's signals are not this command's.
        os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
    is_aborting = threading.Event()

    def wait_and_exit() -> None:
        signal_count = 0
        while signal_count < 2:
            signal_count += reader.recv(1)[0] in (signal.SIGINT, signal.SIGTERM)
        is_aborting.set()
        time.sleep(_CLEANUP_TIMEOUT)
        message = "Stopped. `pgrun resume DIRECTORY` continues a run from its last checkpoint.\n"
        try:
            # The progress bar hides the cursor, and a blocked thread may hold `sys.stderr`'s lock.
            os.write(2, (_SHOW_CURSOR * sys.stderr.isatty() + message).encode())
        finally:
            os._exit(INTERRUPTED_STATUS)

    threading.Thread(target=wait_and_exit, daemon=True).start()
    return is_aborting
