"""A command that misses its goal exits with 1, and logged columns hold what their names say."""

from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import TESTS, TINY, flat, plan, summary

import pgrun
from pgrun.learning.loop import iterate, start
from pgrun.reports.run_report import learning_figures
from pgrun.studies.roots import NoAnswer, RootSearch, Trial
from pgrun.xla.devices import as_arrays

MODEL = """
import jax
import jax.numpy as jnp

import pgrun


class Step(pgrun.Task):
    level: float = 1.0
    optimum: float = 0.5
    weights: jax.Array = [1.0, 1.0]
    discount = 0.9
    time_limit = 4
    action_space = pgrun.Box(0, 1)

    def reset(self, key):
        return jnp.zeros(1)

    def step(self, key, state, action):
        return state, self.weights[1] * jnp.log(abs(action - 0.25)), False

    def optimal_action(self, obs):
        return self.optimum

    def moments(self, obs, action):
        return {"output": self.level + 5.0 * (self.level > 2)}
"""
METHOD = """
import jax.numpy as jnp

import pgrun

NAMES = ("reward", "episode_return", "lr", "env_steps", "steps", "optimality_gap")


class Overwriting(pgrun.Reinforce):
    def collect(self, env, learner, key):
        learner, batch, metrics = super().collect(env, learner, key)
        return learner, batch, metrics | {"episode_length": jnp.float32(-7)}

    def update(self, env, learner, data, key):
        learner, metrics = super().update(env, learner, data, key)
        return learner, metrics | dict.fromkeys(NAMES, jnp.float32(-7))


class Counting(pgrun.PPO):
    def init(self, env, policy, key):
        return super().init(env, policy, key).replace(method_state=jnp.zeros(()))

    def update(self, env, learner, data, key):
        learner, metrics = super().update(env, learner, data, key)
        return learner.replace(method_state=learner.method_state + 1), metrics
"""
STEP = "algo=exact env=custom env.path=model.py:Step population=16 report=false"
WORKER = (
    f"env=custom env.path={TESTS}/fixtures/format_2/mixed/inputs/env.path/models.py:Worker "
    "policy.width=4 policy.depth=1 algo.critic.depth=1 algo.num_envs=16 audit=false "
    "report=false evaluations=3 eval_episodes=4 population=16"
)
"""The shapes of a saved run that other tests compile too."""


@pytest.fixture(autouse=True)
def write_user_code(in_an_empty_folder):
    Path("model.py").write_text(MODEL)
    Path("method.py").write_text(METHOD)


def is_root_confirmed(compute_miss, learned):
    def run_trial(x, effort):
        return Trial(x, effort, np.atleast_1d(compute_miss(x[0])), np.zeros((1, 1)))

    search = RootSearch(run_trial, repr, ["x"], lambda: np.ones(1), learned)
    try:
        answer = search.answer()
    except NoAnswer:
        return False
    return search.confirms(answer, run_trial(answer.x, 1.0).miss)


@given(st.floats(0.1, 0.9), st.floats(0.1, 0.9), st.floats(-9, 9), st.booleans())
def test_a_root_is_confirmed_and_a_jump_is_not(root, share_below, log_unit, learned):
    def compute_smooth_miss(x):
        return 10**log_unit * np.expm1(x - root)

    def compute_jumping_miss(x):
        return compute_smooth_miss(x) + 10**log_unit * 3 * ((x > root) - share_below)

    assert is_root_confirmed(compute_smooth_miss, learned)
    assert not is_root_confirmed(compute_jumping_miss, learned)


@pytest.mark.parametrize(("target", "cause"), [(4, "misses the target"), (20, "outside")])
def test_a_failed_find_is_never_used_as_a_result(cli, target, cause):
    find = f"find {STEP} env.level=interval(0,3) --target output={target} hydra.run.dir=run"
    status, output = cli(find)
    assert status == 1 and cause in output and "Found" not in output, output
    assert summary("run")["status"] == "diverged" and "found" not in summary("run")
    for command in ("audit", "resume", "eval", "report"):
        status, output = cli(command, "run")
        assert status != 0 and cause in output and "metrics.csv" not in output, (command, output)
    with pytest.raises(pgrun.BadInput, match=cause):
        pgrun.load("run").act(np.zeros(1))


def test_a_return_that_is_not_finite_fails_the_command(cli):
    status, output = cli(STEP, "env.optimum=0.25 hydra.run.dir=run")
    assert status == 1 and "return_greedy is -inf" in output
    assert summary("run")["status"] == "diverged"
    assert cli("eval run")[0] == 1


def test_metrics_of_a_custom_method_overwrite_no_column(cli):
    assert cli(TINY, "hydra.run.dir=plain")[0] == 0
    keys = "algo=custom algo.path=method.py:Overwriting hydra.run.dir=custom"
    status, output = cli(TINY.replace("algo=reinforce", keys))
    assert status == 0, output
    expected, actual = (pgrun.load(name).metrics for name in ("plain", "custom"))
    for name, column in expected.items():
        np.testing.assert_allclose(actual[name], column, rtol=1e-4, err_msg=name)
    added = set(actual) - set(expected)
    assert len(added) == 7 and {name[:5] for name in added} == {"algo_"}
    assert all((actual[name][1:] == -7).all() for name in added)


def test_the_learning_curve_under_probes_is_the_discounted_return(cli, monkeypatch):
    monkeypatch.setattr("pgrun.runs.progress._PLAIN_EVERY", 0)
    status, output = cli(WORKER, "total_iterations=600 hydra.run.dir=run")
    run = pgrun.load("run")
    curve = run.metrics["return_greedy_discounted"]
    np.testing.assert_array_equal(run.metrics["episode_return"], curve)
    assert status == 0 and curve[-1] > curve[0] and f"return {curve[-1]:.5g}" in output
    labels = [panel.y_label for panel in learning_figures(run)[0].panels]
    assert labels == ["return greedy discounted", "value loss"]


@pytest.mark.parametrize("method", ["algo=trpo", "algo=custom algo.path=method.py:Counting"])
def test_the_last_weights_are_the_average_under_any_actor_step(method):
    program = as_arrays(plan(f"{WORKER} {method} total_iterations=1000").program)

    @jax.jit
    def run_last_iteration(program):
        state = start(program)
        probe_state = state.learner.probe_state
        average = jax.tree.map(lambda x: 0 * x + 0.25, probe_state.average)
        learner = state.learner.replace(probe_state=probe_state.replace(average=average))
        return iterate(program, state.replace(learner=learner, spent=state.spent.plus(999)))[0]

    learner = run_last_iteration(program).learner
    np.testing.assert_array_equal(flat(learner.policy.params), 0.25)
    assert learner.method_state == (1 if "Counting" in method else None)
