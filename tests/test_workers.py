"""Gymnasium environments in worker processes."""

import os
import sys

import numpy as np
import pytest
from support import TESTS, plan, train

import pgrun
from pgrun.envs.gymnasium_adapter import _pool
from pgrun.runs import workers

SLOW = f"env=gymnasium env.path={TESTS / 'envs' / 'slow.py'}:Slow"


@pytest.fixture(autouse=True)
def always_worthwhile(monkeypatch):
    monkeypatch.setattr(workers, "_WORTH_STARTING", 0)
    monkeypatch.setattr(workers, "_WORTH_SENDING", 1e-9)


def played(task, cores, alone=True, steps=10, history=None):
    """The pool's record after some steps of five environments, and the processes that took them."""
    with workers.spread_over(task, cores, 5, steps, alone), task.opened() as env:
        pool, every, obs = _pool(env.pool), np.ones(5, bool), np.zeros((5, 2))
        assert pool.replay(history) if history else not pool.reset(every, np.arange(5), obs, obs)
        for _ in range(steps):
            pool.step(every, np.ones((5, 2)), obs, obs, *np.zeros((3, 5)))
        history = pool.history()
        sums = [info["info_process"] for info in pool._all("take_info")]
    return history, {total / count for total, count in sums}


def test_episodes_move_between_any_numbers_of_processes():
    task = plan(SLOW).task
    whole, processes = played(task, 1, steps=20)
    assert processes == {os.getpid()}
    half, processes = played(task, 3)
    assert len(processes) == 3 and os.getpid() in processes
    assert not any(os.path.exists(f"/proc/{pid:.0f}") for pid in processes - {os.getpid()})
    half.pop("info")
    resumed, processes = played(task, 1, alone=False, history=half)
    assert len(processes) == 1 and os.getpid() not in processes
    for name in ("seeds", "actions", "obs"):
        np.testing.assert_array_equal(resumed[name], whole[name])


def test_a_run_has_the_same_bits_on_any_number_of_cores(monkeypatch):
    runs = []
    for cores in (1, 2):
        monkeypatch.setattr("pgrun.xla.machine.usable_cores", lambda cores=cores: cores)
        runs.append(train(f"{SLOW} algo=a2c algo.num_envs=3 total_iterations=4 eval_episodes=5"))
    assert runs[0].metrics["info_process"][-1] == os.getpid() != runs[1].metrics["info_process"][-1]
    for key in ("params_sha256", "return_greedy", "return_sampled"):
        assert runs[0].summary[key] == runs[1].summary[key]


def test_a_global_generator_gives_the_same_draws_in_workers():
    task = plan(f"{SLOW} env.fault=global").task
    (expected, _), (actual, process_ids) = played(task, 1), played(task, 2)
    assert len(process_ids) == 2
    np.testing.assert_array_equal(actual["obs"], expected["obs"])


def test_an_environment_that_workers_would_change_stays_at_home(monkeypatch):
    unisolated = plan(f"{SLOW} env.fault=global").task.replace(generator_paths=())
    assert played(unisolated, 2)[1] == {os.getpid()}
    task = plan(SLOW).task
    monkeypatch.setattr(sys.modules[task.module].Slow, "wind", 0.5)
    assert played(task, 2)[1] == {os.getpid()}


@pytest.mark.parametrize(("fault", "cause"), [("raise", r'raise KeyError\("worn'), ("die", "died")])
def test_a_workers_failure_is_named(fault, cause):
    with pytest.raises(pgrun.RunFailed, match=cause):
        played(plan(f"{SLOW} env.fault={fault}").task, 1, alone=False, steps=50)
