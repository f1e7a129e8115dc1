"""Where the time goes: each method, each command, and growth with size."""

import multiprocessing
import os
import time
import timeit
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from accuracy import LEARNERS
from common import PGRUN, model, new_folder, pgrun, row, run_named, timed
from speed import CNN

import pgrun as library
from pgrun.cli.compose import Composer
from pgrun.learning.budget import Count
from pgrun.learning.loop import advance, start
from pgrun.runs.plan import make_plan
from pgrun.runs.session import Session
from pgrun.xla import devices

COMPOSER = Composer()
SIZES = ["4 32", "4096 32", "64 512"]
"""Environments and width."""
# Finite differences need an episode for each parameter, so their sizes cannot be set apart.
OWN_SIZES = {"finite_difference": ["null 4", "4096 32", "null 128"]}
# Passes through a network for each step, at the general values; a backward one counts as two.
PASSES = {"a2c": 8, "npg": 58, "trpo": 59, "ppo": 26, "off_policy": 5, "pathwise": 5, "bc": 3}
PASSES |= {"finite_difference": 1, "reinforce": 4, "gpomdp": 4}
TASKS = {"bc": ["corridor", "growth"]}


def speed(algo, arguments, products=None):
    """Steps a second in the compiled loop, and the rate of the networks' arithmetic.

    `products` are those of one pass, if they are not one for each parameter.
    """
    try:
        plan = make_plan(
            COMPOSER.job(f"algo={algo} hparams=general {arguments} evaluations=1".split())
        )
    except library.BadInput:
        return "refused"
    program = plan.program.replace(budget=plan.program.budget.replace(total=Count.of(10**12)))
    state, iterations = devices.call(start, program), 1
    devices.executable(advance, devices.as_arrays((program, state, 1)))
    while True:
        began = time.perf_counter()
        steps = int(devices.call(advance, program, state, iterations).state.steps)
        seconds, iterations = time.perf_counter() - began, 4 * iterations
        if seconds > 0.3:
            flops = steps * 2 * (products or plan.size.parameters) * PASSES[algo]
            return f"{steps / seconds / 1e3:,.1f}k ({flops / seconds / 1e9:.0f})"


def timed_method(algo):
    cells = [
        speed(algo, "env={} algo.num_envs={} policy.width={}".format(env, *size.split()))
        for env in TASKS.get(algo, ["acrobot", "pendulum"])
        for size in OWN_SIZES.get(algo, SIZES)
    ]
    return algo, *cells, speed(algo, "env=gymnax env.id=Breakout-MinAtar")


def methods():
    """One core's steps a second (GFLOP/s): discrete and continuous at each size, then MinAtar."""
    with multiprocessing.get_context("spawn").Pool() as pool:
        for cells in pool.imap(timed_method, [*LEARNERS, "pathwise", "bc"]):
            row(*cells)


def networks():
    """One core's steps a second (GFLOP/s) for the cnn and gru rows of speed.py, and the ceiling."""
    x = np.ones((1024, 1024), np.float32)
    seconds = min(timeit.repeat(lambda: devices.call(jnp.matmul, x, x), number=1, repeat=20))
    row("a large matrix product", f"({2 * 1024**3 / seconds / 1e9:.0f})")
    # The convolution's input needs no derivative, which leaves two of its three passes.
    row("cnn", speed("ppo", CNN, products=8 * 8 * 36 * 16 * 2 // 3 + 1024 * 128))
    row("gru", speed("ppo", "env=cartpole hparams=cleanrl policy=gru policy.depth=1"))


def bookkeeping():
    """The share of a default run that goes to logging, evaluation and checkpoints."""
    spent = []

    def counted(method):
        def wrapper(*arguments):
            began = time.perf_counter() - devices.compile_seconds()
            method(*arguments)
            spent.append(time.perf_counter() - devices.compile_seconds() - began)

        return wrapper

    Session.absorb, Session.complete = counted(Session.absorb), counted(Session.complete)
    for arguments in ("env=savings", "env=cartpole hparams=general"):
        spent.clear()
        run = library.train(*arguments.split(), "report=false", f"hydra.run.dir={new_folder()}")
        total = sum(spent) + run.summary["train_seconds"]
        row(arguments, f"{sum(spent):.2f} s of {total:.1f} s", f"{sum(spent) / total:.1%}")


def commands():
    """Seconds for each whole command, the second time that it is given."""

    def twice(arguments, status=0):
        results = [pgrun(arguments, check=not status) for _ in range(2)]
        row(arguments, f"{results[1][0].seconds:.2f} s", f"{results[1][0].megabytes:.0f} MB")
        return results[1]

    for arguments in ("--help", "list"):
        row(arguments, f"{min(timed([*PGRUN, arguments]).seconds for _ in range(3)):.2f} s")
    twice("algo.lrr=1", status=2)
    row("the solver alone", f"{twice('solve report=false')[1][0]['train_seconds']:.2f} s")
    twice("gradients env=corridor")
    cache = str(new_folder())
    cold, _, _ = pgrun("algo=ppo env=savings", PGRUN_CACHE=cache)
    row("algo=ppo env=savings with an empty cache", f"{cold.seconds:.2f} s")
    result, [summary], folder = pgrun("algo=ppo env=savings", PGRUN_CACHE=cache)
    row("algo=ppo env=savings", f"{result.seconds:.2f} s", f"{result.megabytes:.0f} MB")
    row(
        "of which training and tracing",
        f"{summary['train_seconds']:.1f} s",
        f"{summary['compile_seconds']:.1f} s",
    )
    twice(f"eval {folder} env.rate.rho=0.5")
    row("report", f"{timed([*PGRUN, 'report', str(folder)]).seconds:.2f} s")
    run = library.load(folder)
    for rows in (1, 10**6):
        run.act(obs := np.tile([1.0, 0.9, 0.02], (rows, 1)))
        began = time.perf_counter()
        run.act(obs)
        row(f"run.act on {rows:,} rows", f"{1e3 * (time.perf_counter() - began):.2f} ms")


def own_models():
    """A user's model, the second time: the whole command, and its audit and report at two sizes."""
    for name in ("household", "stabiliser"):
        cache = new_folder()
        pgrun(f"{model(name)} total_iterations=2", PGRUN_CACHE=str(cache))
        compiled = set(cache.glob("*/*"))
        result, [run], folder = pgrun(model(name), PGRUN_CACHE=str(cache))
        row(
            "programs compiled, then and now", len(compiled), len(set(cache.glob("*/*")) - compiled)
        )
        parts = (f"{part} {run[f'{part}_seconds']:.1f} s" for part in ("train", "audit", "compile"))
        row(name, f"{result.seconds:.1f} s", f"{result.megabytes:.0f} MB", *parts)
        row(
            "report",
            f"{timed([*PGRUN, 'report', str(folder)], PGRUN_CACHE=str(cache)).seconds:.1f} s",
        )
    for steps, agents in (("2e7", 2048), ("2e8", 20480)):
        *_, folder = pgrun(f"{model('household')} total_iterations=2 population={agents}")
        for words in (["report"], ["audit", "--steps", steps]):
            result = timed([*PGRUN, words[0], str(folder), *words[1:]])
            row(*words, agents, f"{result.seconds:.1f} s", f"{result.megabytes:.0f} MB")


def host():
    """Training on an environment that takes 1 ms a step, alone and as a sweep of two."""
    slow = f"env=gymnasium env.path={Path(__file__).parents[1]}/envs/slow.py:Slow env.seconds=0.001"
    slow += " total_steps=16384 evaluations=1 eval_episodes=25 report=false"
    every = os.sched_getaffinity(0)
    pgrun(f"{slow} total_steps=1")
    for keys in (slow, f"-m {slow} seed=0,1"):
        for cores in ({min(every)}, every):
            os.sched_setaffinity(0, cores)
            result, runs, _ = pgrun(keys)
            seconds = f"{result.seconds:.1f} s", f"{runs[0]['train_seconds']:.1f} s training"
            row(f"{len(runs)} runs, {len(cores)} cores", *seconds, runs[0]["params_sha256"][:8])


def growth():
    """Time and memory at one and ten times the size."""
    single = "env=cartpole hparams=cleanrl report=false"
    pgrun(f"{single} total_iterations=1")
    find = "find algo=exact report=false env.beta=interval(0.9,0.97) --target assets=2"
    pgrun(find)
    for arguments in (
        *(f"{single} total_steps={steps}" for steps in ("5e5", "5e6")),
        *(f"{find} population={agents}" for agents in (2048, 20480)),
        *(f"solve report=false env.income.states={states}" for states in (5, 50)),
    ):
        result, [summary], _ = pgrun(arguments)
        row(
            arguments,
            f"{result.seconds:.1f} s",
            f"{summary['train_seconds']:.1f} s training",
            f"{result.megabytes:.0f} MB",
        )


def many_jobs():
    """A sweep of 1,000 tiny jobs, and a comparison and a list of them."""
    result, runs, folder = pgrun(
        "-m algo=reinforce env=corridor total_iterations=10 "
        "algo.lr=range(0.01,0.105,0.01) seed=range(100)"
    )
    # The jobs train two at a time.
    beyond = result.seconds - sum(run["train_seconds"] for run in runs) / 2
    row(
        f"{len(runs)} jobs",
        f"{1e3 * beyond / len(runs):.0f} ms a job beyond training",
        f"{result.megabytes:.0f} MB",
    )
    row(
        "compare",
        f"{timed([*PGRUN, 'compare', str(folder), '--out', str(new_folder())]).seconds:.1f} s",
    )
    row("runs", f"{timed([*PGRUN, 'runs', str(folder), 'algo.lr>0.05']).seconds:.1f} s")


if __name__ == "__main__":
    # Last, because a child inherits the peak memory of this process.
    run_named([methods, commands, own_models, host, growth, many_jobs, networks, bookkeeping])
