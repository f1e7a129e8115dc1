"""`pgrun find`: published equilibria, closed forms, honest failures, and the same bits."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import summary

from pgrun.runs import finding
from pgrun.studies.roots import NoAnswer, RootSearch, Trial

MARKET = """
import jax
import jax.numpy as jnp

import pgrun


class Market(pgrun.Task):
    price: float = 1.0
    cost: float = 1.0
    colour: float = 0.0
    growth: float = 0.5
    stalls: int = 1

    discount = 0.5
    action_space = pgrun.Box(0, 20)

    def reset(self, key):
        return {"skill": 1.0, "wealth": 1.0}

    def optimal_action(self, obs):
        return self.price * obs["skill"] / self.cost

    def step(self, key, state, output):
        profit = self.price * state["skill"] * output - self.cost * output**2 / 2
        skill = jax.random.uniform(key, minval=0.5, maxval=1.5)
        return {"skill": skill, "wealth": self.growth * state["wealth"] + 1}, profit, False

    def moments(self, obs, output):
        return {"supply": output, "demand": 4 / self.price, "square": self.cost * output**2}
"""
CLEAR = "env.price=interval(0.5,5) --target supply=demand"


@pytest.fixture
def find(cli):
    Path("market.py").write_text(MARKET)
    return lambda *more: cli("find env=custom env.path=market.py:Market population=256", *more)


def searched(function, keys=1, noise=0.0, seed=0):
    rng = np.random.default_rng(seed)

    def run(x, effort):
        miss = np.atleast_1d(function(x))
        miss = miss + noise / np.sqrt(effort) * rng.normal(size=len(miss))
        return Trial(
            x, effort, miss, np.zeros((len(miss),) * 2), "a wall" * np.isnan(miss).any().item()
        )

    search = RootSearch(run, repr, list("abc"[:keys]), lambda: np.ones(keys), learned=noise > 0)
    return search.answer(), search.trials


@given(st.floats(0.01, 0.9), st.floats(0.02, 0.5), st.sampled_from([-1, 1]))
def test_a_root_is_found_beside_a_pole_beyond_which_trials_fail(root, gap, sign):
    supply = lambda x: sign * (gap / (root + gap - x[0]) - 1) if x[0] < root + gap else np.nan
    assert searched(supply)[0].x[0] == pytest.approx(root, abs=1e-5)


def test_noisy_answers_lie_within_their_errors():
    truth, scores = np.array([0.3, 0.7]), []
    mixed = lambda x: np.array([[1, 0.5], [-0.3, 1]]) @ np.expm1(x - truth)
    for seed in range(40):
        answer, trials = searched(mixed, 2, 0.003, seed)
        fresh = mixed(answer.x) + 0.003 * np.random.default_rng(100 + seed).normal(size=2)
        scores += list((answer.x - truth) / answer.errors(fresh))
        assert sum(trial.effort for trial in trials) < 3.8
    assert np.mean(np.abs(scores) < 2) > 0.85


def test_keys_that_act_alike_are_not_told_apart():
    with pytest.raises(NoAnswer, match="apart from the other keys"):
        searched(lambda x: np.full(2, x.sum() - 0.8), 2)


@pytest.mark.parametrize(
    ("keys", "published", "tolerance"),
    [
        ("experiment=aiyagari env.spread=0.4 env.crra=5", 0.006806, 3e-4),
        ("experiment=huggett env.limit=-4", 0.9981, 2e-4),
    ],
)
def test_published_equilibria(cli, keys, published, tolerance):
    status, output = cli("find algo=exact population=16 report=false hydra.run.dir=run", keys)
    assert status == 0, output
    assert list(summary("run")["found"].values()) == pytest.approx([published], abs=tolerance)


def test_a_table_of_equilibria_is_one_command_and_a_row_reproduces(cli, find):
    status, output = find("algo=exact -m env.cost=1,4 hydra.sweep.dir=sweep", CLEAR)
    assert status == 0 and "env.price" in Path("sweep/comparison.tex").read_text(), output
    for job, price in enumerate((2, 4)):
        found = summary(f"sweep/{job}")
        assert found["found"]["env.price"] == pytest.approx(price, abs=0.005)
    assert "Identical" in cli("reproduce sweep/1 report=false")[1]


def test_two_keys_come_from_three_weighted_moments(find):
    keys = "env.price=interval(0.5,5) env.cost=interval(0.5,4) algo=exact hydra.run.dir=run"
    targets = "--target supply=1.5 --target square=4.875 --target demand=1.3333 --weight square=2"
    status, output = find(keys, targets)
    found = summary("run")
    assert status == 0 and Path("run/plots/trials.png").exists(), output
    for key, truth in {"env.price": 3, "env.cost": 2}.items():
        assert found["found"][key] == pytest.approx(truth, abs=3 * found["found_se"][key] + 1e-4)
        assert 0 < found["found_se"][key] < 0.02


@pytest.mark.parametrize(
    ("keys", "status", "message"),
    [
        ("env.price=interval(3,5) --target supply=demand", 1, "outside the interval"),
        ("env.colour=interval(0,1) --target supply=3", 1, "do not respond to env.colour"),
        ("env.price=interval(1,5) env.growth=1.001 --target supply=3", 1, "grows without bound"),
        ("env.price=interval(1,5) --target suply=3", 2, "Did you mean supply?"),
        ("env.price=interval(1,5) --target supply", 2, "NAME=NUMBER"),
        ("env.price=interval(1,5)", 2, "as many targets as keys"),
        ("env.stalls=interval(1,5) --target supply=3", 2, "whole number"),
        ("algo.lr=interval(1,5) --target supply=3", 2, "algo.lr"),
    ],
)
def test_no_answer_is_a_message_and_never_a_number(find, keys, status, message):
    outcome = find("algo=exact report=false hydra.run.dir=run", keys)
    assert outcome[0] == status and message in outcome[1], outcome[1]
    assert not Path("run").exists() or "found" not in summary("run")


def test_savers_who_would_save_for_ever_are_named(cli):
    keys = "env.rate.sigma=0 env.beta=interval(0.95,0.999) --target mean_assets=19"
    status, output = cli("find algo=exact env=savings", keys)
    assert status == 1 and "No answer" in output and "grows without bound" in output


@pytest.mark.usefixtures("optimised")
@pytest.mark.long
def test_a_learned_search_resumes_to_the_same_bits(cli, find, monkeypatch):
    keys = f"{CLEAR} total_iterations=200 algo.num_envs=128 audit=false report=false evaluations=1"
    for folder, last in (("broken", "Trial 1:"), ("unbroken", "Trial 2:")):
        with monkeypatch.context() as patch:
            stop = lambda monitor, _, line, last=last: line.startswith(last) and monitor.stop.set()
            patch.setattr(finding.Monitor, "tried", stop)
            assert find(keys, f"hydra.run.dir={folder}")[0] == 130
    status, output = cli("resume broken")
    assert status == 0 and "Trial 1:" not in output, output
    assert summary("broken")["found"]["env.price"] == pytest.approx(2, abs=0.1)
    resumed, unbroken = (Path(name, "trials.csv").read_text() for name in ("broken", "unbroken"))
    assert unbroken.count("\n") == 3 and resumed.startswith(unbroken)


def test_a_trial_that_ran_away_does_not_set_the_slopes():
    def trial(x, effort):
        return Trial(x, effort, np.where(x < 0.7, 10 * (x - 0.52), 1e11), np.full((1, 1), 0.01))

    answer = RootSearch(trial, str, ["r"], lambda: np.ones(1), learned=True).answer()
    np.testing.assert_allclose([answer.x[0], answer.errors()[0]], [0.52, 0.1 / 10], rtol=1e-3)
