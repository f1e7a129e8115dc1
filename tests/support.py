"""Short ways to build and run things."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

import pgrun
from pgrun.cli.compose import Composer
from pgrun.learning.loop import start
from pgrun.runs import training
from pgrun.runs.plan import make_plan
from pgrun.xla.devices import call

TESTS = Path(__file__).parent
ROOT = TESTS.parent
ALGORITHMS = "finite_difference reinforce gpomdp off_policy bc a2c npg trpo ppo pathwise".split()  # noqa: SIM905
PGRUN = [sys.executable, "-m", "pgrun"]
TINY = "algo=reinforce env=corridor total_iterations=20 report=false"
"""A run that many tests share, and so compile once."""

composer = Composer()


def long_unless(values, *usual):
    """Parameters, of which all but the usual ones are left to `make test-long`."""
    return [x if x in usual else pytest.param(x, marks=pytest.mark.long) for x in values]


def plan(overrides):
    return make_plan(composer.job(overrides.split()))


def probe(name, file="probes"):
    return f"env=custom env.path={TESTS / 'envs' / file}.py:{name} hparams=general audit=false"


def draft(name):
    return probe(name, "drafts")


def train(overrides):
    return pgrun.train(*overrides.split(), "report=false", "evaluations=1", "population=16")


def trained(*arguments, **options):
    return training.train(*arguments, **options).learner


def _first_batch(program):
    learner, key = start(program).learner, jax.random.key(1)
    return program.algorithm.collect(program.env, learner, key)[:2]


def first_batch(program):
    """The learner at the start, and what it first collects."""
    with program.env.opened() as env:
        return call(_first_batch, program.replace(env=env))


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def summary(folder):
    return json.loads((Path(folder) / "summary.json").read_text())


def spawn(arguments, cores=None, wrapper=(), **environment):
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if cores == 1 else []
    return subprocess.Popen(
        [*wrapper, *pinned, *PGRUN, *arguments.split()],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | environment,
    )


def succeed(arguments, **options):
    process = spawn(arguments, **options)
    output = process.communicate(timeout=400)[0]
    assert process.returncode == 0, output
    return output


def wait_for(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.005)


def has_checkpoint(folder):
    return any(Path(folder).glob("checkpoints/[0-9]*.safetensors"))


# Ray asks cloud metadata addresses where it is, even with usage reporting off, and W&B might. They
# get a network namespace that has only loopback. The ioctl is `ip link set lo up`.
LOOPBACK_ONLY = [
    *("unshare", "--user", "--map-root-user", "--net", sys.executable, "-c"),
    "import fcntl, os, socket, struct, sys;"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1));"
    "os.execvp(sys.argv[1], sys.argv[1:])",
]
