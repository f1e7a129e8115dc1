"""An environment whose step blocks, and a worker that does."""

import ctypes
import os
import time
from pathlib import Path


def block_forever(holds_gil=False):
    """Create the file `blocked.PID`, then ignore every exception that a signal handler raises."""
    while True:
        try:
            Path(f"blocked.{os.getpid()}").touch()
            (ctypes.PyDLL(None).sleep if holds_gil else time.sleep)(1000)
        except KeyboardInterrupt:
            continue


def serve(parent):
    holds_gil = parent.recv()
    parent.send(os.environ.get("PYTHONSAFEPATH"))
    block_forever(holds_gil)


def make_environment(seconds=0.0):
    """Its step blocks while the file `block` exists, in a worker if `seconds` warrants one."""
    import gymnasium

    class Blocking(gymnasium.Wrapper):
        def step(self, action):
            time.sleep(seconds)
            if os.path.exists("block"):
                block_forever()
            return super().step(action)

    return Blocking(gymnasium.make("CartPole-v1", max_episode_steps=10))
