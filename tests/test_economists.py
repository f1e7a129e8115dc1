"""Models as an economist writes them: mixed actions, arrays, helpers, moments and responses."""

import shutil
from pathlib import Path

import envs.library_probes  # noqa: F401
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from solutions import solution
from support import plan, summary, train
from test_own_models import gallery

import pgrun
from pgrun.envs.spaces import Feasible
from pgrun.policies.heads import head_for
from pgrun.studies.crowd import Crowd
from pgrun.studies.population import Population
from pgrun.tasks.savings.scores import benchmark

SPACE = pgrun.Dict(
    work=pgrun.Discrete(2, start=3),
    share=pgrun.Box(0, 1),
    pair=pgrun.Box(-1, 1, shape=2),
    dials=pgrun.MultiDiscrete([2, 3]),
)
SHOP = """
import jax
import jax.numpy as jnp

import pgrun
from tools.prices import markup


class Shop(pgrun.Task):
    demand: jax.Array = [1.0, 2.0, 3.0]

    discount = 0.9
    action_space = pgrun.Box(0, 9)

    def reset(self, key):
        return {"day": 0}

    def optimal_action(self, obs):
        return markup() * self.demand[obs["day"]]

    def step(self, key, state, action):
        miss = action - self.optimal_action(state)
        return {"day": state["day"] + 1}, -(miss**2), state["day"] + 1 >= len(self.demand)

    def moments(self, obs, action):
        return {"price": action}
"""


def write_shop(markup=2):
    Path("tools").mkdir(exist_ok=True)
    Path("shop.py").write_text(SHOP)
    Path("tools/prices.py").write_text("from . import rates\nmarkup = lambda: rates.MARKUP\n")
    Path("tools/rates.py").write_text(f"MARKUP = {markup}\n")
    return "solve env=custom env.path=shop.py:Shop report=false"


@given(st.integers(0, 99))
def test_a_dict_packs_and_unpacks(seed):
    rng = np.random.default_rng(seed)
    action = {"work": 3 + seed % 2, "share": rng.random(), "pair": rng.random(2), "dials": [1, 2]}
    for name, part in SPACE.unpacked(SPACE.packed(action)).items():
        np.testing.assert_allclose(part, action[name], 1e-6)
        assert part.shape == np.shape(action[name])
    assert SPACE.names == ("pair_0", "pair_1", "share", "dials_0", "dials_1", "work")


def test_a_mixed_distributions_entropy_and_kl_are_those_of_its_draws():
    head, rng, count = head_for(SPACE), np.random.default_rng(0), 40_000
    first, second = (
        head.distribution(
            jnp.tile(0.4 * rng.normal(size=head.size), (count, 1)), log_std, Feasible()
        )
        for log_std in (-0.3, 0.1)
    )
    draws = first.sample(SPACE.noise(jax.random.key(0), (count,)))
    own, other = first.log_prob(draws), second.log_prob(draws)
    assert float(first.entropy()[0]) == pytest.approx(-float(own.mean()), abs=0.03)
    assert float(first.kl(second)[0]) == pytest.approx(float((own - other).mean()), abs=0.04)


def test_the_retirement_solution_has_the_published_thresholds():
    solved = solution("retirement")
    thresholds = [solved.threshold(left) for left in range(2, 6)]
    np.testing.assert_allclose(thresholds, [30.438, 49.374, 68.061, 86.426], atol=1e-3)
    assert solved.score(solved.rule) == pytest.approx({"threshold": 0, "loss": 0}, abs=3e-4)


@pytest.mark.usefixtures("optimised")
@pytest.mark.long
def test_a_mixed_action_is_learned_audited_reported_and_cloned(cli):
    status, output = cli(gallery("retirement"), "total_steps=2e6 evaluations=1 hydra.run.dir=run")
    run = pgrun.load("run")
    scores = solution("retirement").score(run.act)
    assert status == 0 and scores["loss"] < 0.01, output
    assert run.act({"age": 3, "cash": [20, 120], "retired": False})["work"].tolist() == [1, 0]
    assert {"audit_error_work", "audit_error_consumption"} < set(run.summary)
    drawn = {path.stem for path in Path("run/plots").glob("*.png")}
    assert {"rule_work", "distributions", "profiles", "lives", "response_1"} < drawn

    panel = run.simulate(4000)
    assert panel["employment"].mean() == pytest.approx(run.summary["employment"], abs=0.03)
    assert (np.bincount(panel["agent"], panel["age"] == 5) == 1).all()

    axes = "--axis cash=20:120:3 --axis age=3 --axis retired=0"
    assert cli("eval run --export shown.csv --grid grid.csv", axes)[0] == 0
    assert np.genfromtxt("grid.csv", delimiter=",", names=True)["work"].tolist() == [1, 0, 0]
    cloning = "algo=bc algo.demonstrations=shown.csv total_iterations=400 audit=false"
    clone = train(f"{gallery('retirement')} {cloning}")
    assert clone.act([[3, 20, 0], [3, 120, 0]])["work"].tolist() == [1, 0]


def test_gymnasiums_nested_actions_reach_it_in_its_own_form():
    run = train("env=gymnasium env.id=Nested-v0 algo=reinforce policy=linear total_iterations=150")
    env = gymnasium.make("Nested-v0")
    action = run.act(env.reset()[0])
    assert env.action_space.contains(action) and action["pair"][1] == 6
    assert action["pair"][0].ravel() == pytest.approx([0.5, 0.5], abs=0.2)


def test_arrays_come_from_defaults_keys_and_files_and_helpers_are_copied(cli):
    solve = write_shop()
    Path("x.csv").write_text("Demand by day\n\nDay;Demand;Other\n0;1,5;4\n1;2,5;4\n")
    cases = {"": 4, "env.demand=[3,4]": 7, "env.demand=x.csv": 4, "env.demand=x.csv:other": 8}
    for index, (typed, price) in enumerate(cases.items()):
        status, output = cli(solve, typed, f"hydra.run.dir=r{index}")
        assert status == 0 and summary(f"r{index}")["price"] == pytest.approx(price), output
    assert "no column named cost" in cli(solve, "env.demand=x.csv:cost")[1]

    write_shop(markup=3)
    assert cli(solve, "hydra.run.dir=dearer")[0] == 0
    shutil.rmtree("tools")
    Path("x.csv").unlink()
    assert [pgrun.load(path).act({"day": 1}) for path in ("r2", "dearer")] == [5, 6]
    assert "Identical" in cli("reproduce r3")[1]


def test_ones_own_code_needs_no_trust_and_a_changed_helper_does(cli, monkeypatch):
    cli(write_shop(), "hydra.run.dir=own")
    shutil.copytree("own", "theirs")
    Path("theirs/inputs/env.path/tools/rates.py").write_text("open('ran', 'w')\nMARKUP = 2")
    assert cli("eval own")[0] == 0
    assert "--trust" in cli("eval theirs")[1] and not Path("ran").exists()
    assert cli("reproduce theirs --trust")[0] == 0 and "--trust" in cli("eval theirs")[1]
    monkeypatch.setenv("XDG_DATA_HOME", str(Path("another user").resolve()))
    assert "--trust" in cli("eval own")[1]


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("tools/prices.py", "rates.MARKUP", "rates.MARKDOWN"),
        ("shop.py", "(miss**2)", "(miss[0] ** 2)"),
        ("shop.py", "def moments(self", "def moments(self,,"),
    ],
)
def test_an_error_shows_the_users_own_line(cli, file, old, new):
    solve = write_shop()
    Path(file).write_text(Path(file).read_text().replace(old, new))
    status, output = cli(solve)
    assert status == 2 and new in output and f"{file}, line" in output


def test_a_sweep_tabulates_and_plots_moments(cli):
    solve = write_shop().removesuffix("report=false")
    status, output = cli(solve, "-m env.demand=[1,1],[2,4] hydra.sweep.dir=sweep")
    head, _, first, second = Path("sweep/comparison.tex").read_text().splitlines()[2:6]
    assert status == 0 and head.endswith(r"& price \\"), output
    assert first.endswith(r"& 2 \\") and second.endswith(r"& 6 \\")


@given(st.floats(-0.95, 0.95), st.floats(0.01, 2))
def test_the_chains_have_the_moments_of_their_process(rho, sigma):
    for chain, tolerance in (
        (pgrun.rouwenhorst(rho, sigma, 5, xp=np), 1e-3),
        (pgrun.tauchen(rho, sigma, 61, 5, xp=np), 0.03),
    ):
        values, transition = chain
        shares = np.linalg.matrix_power(transition, 2000)[0]
        variance = shares @ values**2
        assert variance == pytest.approx(sigma**2 / (1 - rho**2), rel=tolerance)
        assert shares @ (values * (transition @ values)) / variance == pytest.approx(rho, abs=0.01)


class Drifter(pgrun.Task):
    """An AR(1) that starts far from its mean, beside a Markov chain."""

    rho: float = 0.995

    discount = 0.9
    action_space = pgrun.Discrete(2)

    def reset(self, key):
        return {"x": 30.0, "i": pgrun.tauchen(self.rho / 2, 1.0, 3).start(key)}

    def optimal_action(self, obs):
        return 1

    def step(self, key, state, action):
        chain, x = pgrun.tauchen(self.rho / 2, 1.0, 3), state["x"]
        following = {
            "x": self.rho * x + 0.1 * jax.random.normal(key),
            "i": chain.next(key, state["i"]),
        }
        return following, 0.0, False

    def moments(self, obs, action):
        return {"square": obs["x"] ** 2, "middle": obs["i"] == 1}


def test_the_burn_in_follows_the_model_and_knows_when_nothing_settles():
    quick, slow, never = (
        Population.of(Crowd.of(task, task.solve(), 128), 0)
        for task in (Drifter(rho=rho) for rho in (0.5, 0.995, 1.001))
    )
    assert quick.burn_in <= 256 and slow.burn_in >= 2048
    for population, rho in ((quick, 0.5), (slow, 0.995)):
        found = population.moments()
        assert found["square"] == pytest.approx(0.01 / (1 - rho**2), abs=3.5 * found["square_se"])
        middle = np.linalg.matrix_power(pgrun.tauchen(rho / 2, 1.0, 3, xp=np).transition, 99)[0, 1]
        assert found["middle"] == pytest.approx(middle, abs=3.5 * found["middle_se"])
    assert np.isnan(never.moments()["square"]) and "no stationary" in never.remark


def test_simulated_moments_and_responses_of_savings_agree_with_the_grid():
    task = plan("algo=exact env=savings").task
    solved, population = benchmark(task), Population.of(Crowd.of(task, task.solve(), 2048), 0)
    economy, rule, mass = solved.economy, solved.optimal, solved.mass
    tables = [np.broadcast_to(economy.assets, mass.shape), rule.consumption]
    found = population.moments()
    for name, table in zip(("assets", "consumption"), tables, strict=True):
        assert found[name] == pytest.approx((mass * table).sum(), abs=3 * found[f"{name}_se"])

    def along(table, axis, nodes, shift):
        moved = lambda line: np.interp(nodes + shift, nodes, line)
        return np.apply_along_axis(moved, axis, table)

    shifts = [(2, economy.assets, 0.1), (1, economy.rates, 0.01)]
    for response, shift in zip(population.responses(20).values(), shifts[::-1], strict=True):
        for column, table in zip((-2, -1), tables, strict=True):
            for period in range(20):
                exact = (mass * (along(table, *shift) - table)).sum()
                slack = 3.5 * response.error[period, column] + 2e-5
                assert response.value[period, column] == pytest.approx(exact, abs=slack)
                table = rule.at_choice(economy.expect(table))


def test_solve_gives_values_and_the_distribution_and_is_not_called_learned():
    keys = {"env": "savings", "env.rate.sigma": 0, "env.income.method": "tauchen"}
    run = pgrun.solve(keys, "env.income.states=3", "env.income.rho=0.5", "population=64")
    table = run.distribution()
    assert table["mass"] @ table["a"] == pytest.approx(run.summary["mean_assets"], rel=1e-4)
    # In a stationary population, the mean value is the mean utility for ever.
    values = run.value(np.c_[table["a"], table["y"], table["r"]])
    utility = table["mass"] @ np.log(table["consumption"] + 1e-6)
    assert table["mass"] @ values == pytest.approx(utility / (1 - 0.96), abs=1e-4)
    assert run.summary["assets_p99"] not in table["a"]
    written = [*(run.path / "plots").glob("*.csv"), run.path / "report.html"]
    assert not any(
        ",learned," in path.read_text() or " learned" in path.read_text() for path in written
    )

    growth = pgrun.solve("env=growth", "report=false")
    alpha, beta = growth.config.env.alpha, growth.config.env.beta
    assert np.diff(growth.value([[1.0], [np.e]])) == pytest.approx(1 / (1 - alpha * beta), 0.02)
