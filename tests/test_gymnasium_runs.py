"""A Gymnasium policy is scored on the problem that it was trained on, with exact data."""

import concurrent.futures
import json
import pickle
import random
import sys
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import TESTS, composer, plan, train

import pgrun
from pgrun.envs.gymnasium_pool import Pool
from pgrun.envs.gymnasium_trial import find_period
from pgrun.kernels import choice
from pgrun.runs.environments import build_task
from pgrun.runs.library_tasks import calibrate_gymnasium_task

CASES = f"env=gymnasium env.path={TESTS / 'envs' / 'gymnasium_cases.py'}"


def build_case(arguments):
    job = composer.job(f"{CASES}:{arguments}".split())
    return calibrate_gymnasium_task(job, job.config, build_task(job))


def step_pool(pool, seeds, obs_size=1, step_count=1):
    """Reset one instance for each of `seeds`. Return the first observations and last rewards."""
    count = len(seeds)
    active, reward = np.ones(count, bool), np.zeros(count)
    first, obs = np.zeros((2, count, obs_size), np.float32)
    pool.reset(active, np.array(seeds), obs, first)
    for _ in range(step_count):
        pool.step(active, np.zeros(count, int), first, obs, reward, *np.zeros((2, count), bool))
    return first, reward


def test_normalizers_and_their_clips_are_removed():
    task = build_case("make_normalized")
    obs, rewards = step_pool(Pool(task), range(3))
    assert obs.ravel().tolist() == [100 + np.random.default_rng(x).integers(60) for x in range(3)]
    assert rewards.tolist() == [5] * 3 and "NormalizeReward" in task.remarks({})[0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("make_squashed", "TransformObservation takes the output of NormalizeObservation"),
        ("make_running_mean", "wrapper RunningMean"),
        ("make_flattened_mask", "action_mask"),
        ("LargeReward", "vary by only 1"),
        ("FloatImage", "dtype uint8"),
        ("Faulty env.output=obs env.at_seed=300", r"obs\['prices'\]\[1, 2\] is nan"),
        ("Faulty env.output=reward env.at_seed=9", "reward is nan"),
        ("FourResults", "old Gym API"),
        ("FourResults env.max_episode_steps=3", "old Gym API"),
        ("ResetWithoutInfo", "old Gym API"),
        ("ResetWithoutSeed", "old Gym API"),
        ("Arguments env.gamma=0.99", "env.kwargs.gamma"),
        ("make_arguments env.max_episode_steps=5", "env.kwargs.max_episode_steps"),
        ("Arguments env.action_masks=false", "env.kwargs.action_masks"),
        ("Level env.offset=1 env.kwargs.offset=2", "one of env.offset and env.kwargs.offset"),
    ],
)
def test_an_unusable_environment_is_refused_before_training(arguments, cause):
    with pytest.raises(pgrun.BadInput, match=cause):
        build_case(arguments)


@pytest.mark.parametrize(("output", "cause"), [("obs", r"\[1, 2\]"), ("reward", "reward is nan")])
def test_a_nan_in_training_is_named_unless_it_is_in_a_terminal_observation(output, cause):
    pool = Pool(build_case(f"Faulty env.output={output} env.at_seed=9999"))
    assert not step_pool(pool, [1, 2], 6)[1].any()
    with pytest.raises(pgrun.RunFailed, match=f"{cause}.*seed=9999"):
        step_pool(pool, [1, 9999], 6)


@pytest.mark.parametrize("is_registered", [False, True])
def test_the_constructor_and_pgrun_each_get_their_own_value(is_registered, monkeypatch):
    names = ("gamma", "max_episode_steps", "id", "path", "name", "action_masks")
    keys = [f"env.kwargs.{name}={value}" for value, name in enumerate(names, 2)]
    keys += [*f"{CASES}:Arguments env.gamma=0.5 env.max_episode_steps=9".split()]
    if is_registered:
        cls = sys.modules[build_case("Arguments").module].Arguments
        spec = gymnasium.envs.registration.EnvSpec("Arguments-v0", cls)
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        keys += ["env.path=null", f"env.id={spec.id}"]
    task = build_task(composer.job(keys))
    assert task.make().unwrapped.arguments == (2, 3, 4, 5, 6, 7)
    assert (task.discount, task.time_limit, task.has_mask) == (0.5, 9, False)


@given(st.integers(0, 5), st.lists(st.integers(0, 2), max_size=12))
def test_the_period_of_a_sequence_is_found(start, pattern):
    values = [-1] * start + [*pattern, 3] * 20
    assert find_period(values) == (start, len(pattern) + 1)
    assert find_period([*values, 4]) is None


@pytest.mark.parametrize(
    ("unit", "row_count", "period"), [("reset", 1000, 1000), ("step", 7, 21), ("episode", 32, 32)]
)
def test_instances_are_spread_over_a_data_set_and_resume_in_it(unit, row_count, period):
    task = build_case(f"DataSet env.unit={unit} env.row_count={row_count} env.length=3")
    assert task.get_episode_cycle() == (unit, 0, period)
    pool, resumed = Pool(task), Pool(task)
    rows = [step_pool(pool, range(4), step_count=count)[0] for count in (3, 1, 3, 2)]
    assert np.ptp(rows[0]) >= row_count / 2
    assert resumed.replay(pool.history())
    np.testing.assert_array_equal(step_pool(resumed, range(4))[1], step_pool(pool, range(4))[1])


def test_a_return_is_the_mean_over_the_whole_data_set(cli):
    sizes = "algo=reinforce policy=linear total_iterations=1 eval_episodes=10"
    run = train(f"{CASES}:DataSet env.row_count=60 {sizes}")
    assert run.summary["return_greedy"] == run.metrics["return_greedy"][-1] == 30.5
    assert run.summary["return_greedy_se"] == pytest.approx((61 / 12) ** 0.5)
    assert cli("eval --trust", run.path, "env.row_count=7 hydra.run.dir=scores")[0] == 0
    assert json.loads(Path("scores/eval.json").read_text())["return_sampled"] == 4


@pytest.mark.parametrize("source", ["numpy", "python", "module", "attribute", "np_random", "space"])
def test_an_episodes_draws_depend_only_on_its_seed(source):
    get_states = lambda: pickle.dumps((np.random.get_state(), random.getstate()))
    before, task = get_states(), build_case(f"Noise env.source={source}")
    draw = lambda seeds: step_pool(Pool(task), seeds, step_count=3)[1].tolist()
    expected = draw([1, 2, 3])
    assert len(set(expected)) == 3 and draw([3, 1]) == [expected[2], expected[0]]
    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        assert list(threads.map(draw, [[1, 2, 3]] * 4)) == [expected] * 4
    assert get_states() == before and task.remarks({}) == []


def test_only_an_environment_with_unseeded_generators_is_wrapped_or_remarked():
    task = build_case("Level")
    assert (task.generator_paths, task.cycle, task.observation_offsets) == ((), None, ())
    assert "cannot be reproduced" in build_case("Noise env.source=entropy").remarks({})[0]


@pytest.mark.parametrize(("offset", "dtype"), [(1_700_000_000, "float64"), (2**40, "int64")])
def test_a_large_offset_is_removed_before_the_cast_to_float32(offset, dtype):
    task = build_case(f"Level env.offset={offset} env.dtype={dtype}")
    expected = np.array([[offset + np.random.default_rng(x).integers(60)] for x in range(9)])
    obs = step_pool(Pool(task), range(9))[0]
    np.testing.assert_array_equal(task.restore_offsets(obs), expected)
    np.testing.assert_array_equal(task.remove_offsets(task.flat_observations(expected)), obs)


def test_a_mask_in_the_observation_is_obeyed():
    task = build_case("MaskInObservation")
    assert task.action_mask(step_pool(Pool(task), [0], 4)[0][0]).tolist() == [False, True]


@pytest.mark.parametrize(
    ("low", "high", "center", "slope"),
    [
        (-1e6, 1e6, 0, 2),
        (-3e38, 3e38, 0, 1e-3),
        (-np.inf, np.inf, 0, 1e3),
        (0, 1e9, 700, 100),
        (-np.inf, 0, -1e-3, 0),
    ],
)
def test_an_action_with_placeholder_bounds_gets_the_scale_of_the_best(low, high, center, slope):
    task = build_case(f"Target env.low={low} env.high={high} env.center={center} env.slope={slope}")
    [(_, actual_center, radius)] = task.action_scales
    expected_radius = slope or abs(center) / 10
    assert expected_radius / 8 < radius < 4 * expected_radius
    assert abs(actual_center - center) < expected_radius / 2
    action = task.to_action(np.zeros(1), np.ones(1))
    assert action[0] == pytest.approx(actual_center + radius, 1e-6)


def test_ordinary_action_bounds_set_the_scale():
    task = build_case("Target env.low=2 env.high=10 env.center=3 env.slope=0")
    assert task.action_scales == () and task.to_action(np.zeros(1), np.ones(1))[0] == 10


def test_a_gymnasium_job_gets_the_cpus_kernels_on_a_gpu_machine(monkeypatch):
    monkeypatch.setattr(choice, "on_cpu", lambda: False)
    assert plan("env=gymnasium env.id=CartPole-v1 algo=reinforce").config["kernels"] == "tuned"
    assert plan("env=corridor algo=exact").config["kernels"] == "plain"


def test_the_cpu_stays_available_when_jax_platforms_names_only_a_gpu():
    before = jax.config.jax_platforms
    try:
        jax.config.update("jax_platforms", "cuda")
        choice.enable_cpu_backend()
        assert jax.config.jax_platforms == "cuda,cpu"
    finally:
        jax.config.update("jax_platforms", before)


def test_find_refuses_an_array_key(cli):
    Path("model.py").write_text(
        "import jax, pgrun\nclass Model(pgrun.Task):\n    wage: jax.Array = [1.0, 2.0]\n"
    )
    status, output = cli(
        "find env=custom env.path=model.py:Model env.wage=interval(0,1) --target x=1"
    )
    assert status == 2 and "env.wage is an array of shape (2,)" in output
