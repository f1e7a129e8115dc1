"""Exact solutions and scores, against published numbers and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import plan

from pgrun.envs.chains import rouwenhorst, stationary
from pgrun.learning.loop import start
from pgrun.runs.evaluation import Evaluator
from pgrun.tasks.savings.model import cash_on_hand
from pgrun.tasks.savings.rate import Rate
from pgrun.tasks.savings.scores import benchmark

# y, r, a and c*, from an independent solution on 3,000 asset by 161 rate points.
REFERENCE = np.array(
    [
        [0.35987, 0.02, 0, 0.35987],
        [0.35987, 0.02, 1, 0.63204],
        [0.90091, 0.02, 0, 0.88901],
        [0.90091, 0.00, 2, 1.20329],
        [0.90091, 0.02, 2, 1.14060],
        [0.90091, 0.04, 2, 1.07946],
        [2.25536, 0.02, 10, 2.17642],
        [2.25536, 0.04, 20, 3.05536],
    ]
)


def solved(overrides):
    task = plan(f"algo=exact {overrides}").task
    return task, Evaluator(task, 0).agent(task.solve())


class Scaled:
    """The exact savings rule, consuming `factor` times as much where it can."""

    def __init__(self, exact, factor):
        self.exact, self.factor = exact, factor

    def act(self, obs):
        cash = cash_on_hand(obs)[..., None]
        return cash - self.factor * (cash - self.exact.act(obs))

    def forecast(self, obs):
        return 0.02 + 0.9 * (obs[..., 2:] - 0.02)


def test_the_savings_solution_matches_the_reference_table():
    task, exact = solved("env=savings")
    obs = REFERENCE[:, [2, 0, 1]]
    np.testing.assert_allclose(cash_on_hand(obs) - exact.act(obs)[:, 0], REFERENCE[:, 3], rtol=2e-4)
    np.testing.assert_allclose(
        task.income.levels, [0.35987, 0.56939, 0.90091, 1.42544, 2.25536], 2e-5
    )
    scores = task.score(exact)
    assert scores["mean_assets"] == pytest.approx(1.2430, rel=1e-3)
    assert scores["constrained_share"] == pytest.approx(0.22, abs=0.005)
    assert max(scores[name] for name in ("consumption_error", "welfare_loss", "euler_error")) < 1e-5


def test_the_savings_solution_matches_the_published_case():
    """Lecture 1 of shade-econ/nber-workshop-2023. Another grid gives about three digits."""
    income = (
        f"env.income.rho=0.975 env.income.sigma={0.7 * np.sqrt(1 - 0.975**2)} env.income.states=7"
    )
    task, exact = solved(
        f"env.beta=0.98 env.rate.mean=0.0025 env.rate.sigma=0 env.a_max=1e4 {income}"
    )
    assert exact.act([0, 2.462948, 0.0025])[0] == pytest.approx(0.436446, rel=1e-3)
    assert task.score(exact)["mean_assets_exact"] == pytest.approx(1.664507, rel=1e-3)


def test_without_income_the_household_eats_a_fixed_share():
    _, exact = solved("env.income.mean=0 env.eps=1e-12")
    obs = np.array([[a, 0, r] for a in (0.5, 3, 15) for r in (0.0, 0.013, 0.04)])
    np.testing.assert_allclose(1 - exact.act(obs)[:, 0] / cash_on_hand(obs), 1 - 0.96, rtol=2e-4)


@pytest.mark.parametrize("calibration", ["", "env.crra=3 env.a_min=-1 env.rate.sigma=0"])
def test_welfare_loss_agrees_with_subtracting_two_value_functions(calibration):
    task, exact = solved(calibration)
    solution, greedy = benchmark(task), Scaled(exact, 1.1)

    def mean_value(population, factor=1.0):
        consumption, value = factor * population.consumption, np.zeros_like(population.saving)
        utility = np.log(consumption) if task.crra == 1 else consumption**-2.0 / -2
        for _ in range(450):
            value = utility + task.beta * population.at_choice(solution.economy.expect(value))
        return (solution.mass * value).sum()

    learned = solution.population(greedy)
    loss, best, worse = (
        solution.welfare_loss(learned),
        mean_value(solution.optimal),
        mean_value(learned),
    )
    assert best - mean_value(solution.optimal, 1 - loss) == pytest.approx(best - worse, rel=0.01)


def test_scores_of_a_rule_that_is_wrong_by_a_known_amount():
    task, exact = solved("env=savings")
    scores = task.track(Scaled(exact, 0.98))
    assert scores["consumption_error"] == pytest.approx(0.02, rel=1e-3)
    assert scores["consumption_error_p99"] == pytest.approx(0.02, rel=1e-3)
    assert 1e-4 < scores["forecast_error"] < 1e-3, "the AR(1) line is not the rational forecast"


def test_wealth_statistics_agree_with_a_simulation_of_the_model():
    task, exact = solved("env=savings")
    rule = jax.tree.map(jnp.asarray, task.solve())

    def period(states, key):
        action = rule.act(task.observe_batch(states))
        return jax.vmap(task.step)(jax.random.split(key, 10_000), states, action)[0], None

    keys = jax.random.split(jax.random.key(0), 10_200)
    assets = np.sort(jax.lax.scan(period, jax.vmap(task.reset)(keys[200:]), keys[:200])[0].assets)
    gini = (2 * np.arange(1, 10_001) - 10_001) @ assets / (10_000 * assets.sum())
    scores = task.score(exact)
    assert scores["mean_assets_exact"] == pytest.approx(
        assets.mean(), abs=4 * float(stats.sem(assets))
    )
    assert scores["gini_exact"] == pytest.approx(gini, abs=0.01)
    assert scores["constrained_share_exact"] == pytest.approx((assets == 0).mean(), abs=0.015)


def test_a_pile_at_the_upper_bound_is_reported():
    task, exact = solved("env.beta=0.98 env.a_max=2 env.rate.sigma=0")
    scores = task.score(exact)
    [remark] = task.remarks(scores)
    assert (
        f"{scores['share_at_a_max_exact']:.1%} of optimal households sit at env.a_max=2" in remark
    )


@given(st.floats(-0.9, 0.99), st.floats(0.01, 1), st.integers(2, 12))
def test_rouwenhorst_matches_the_ar1(rho, sigma, states):
    nodes, transition = rouwenhorst(rho, sigma, states, xp=np)
    np.testing.assert_allclose(transition @ nodes, rho * nodes, atol=1e-9)
    assert stationary(transition, np) @ nodes**2 == pytest.approx(sigma**2 / (1 - rho**2))


@given(st.floats(0, 0.04), st.floats(0, 0.99), st.floats(0.002, 0.05))
def test_the_rational_forecast_is_the_mean_of_the_clipped_normal(now, rho, sigma):
    rate = Rate(mean=0.02, rho=rho, sigma=sigma, min=None, max=None).prepared()
    shocks = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
    expected = np.clip(0.02 + rho * (now - 0.02) + sigma * shocks, 0, 0.04).mean()
    assert rate.rational_forecast(np.array(now)) == pytest.approx(expected, abs=1e-6)
    [weights] = rate.weights(np.array([now]), rate.grid())
    assert weights.sum() == pytest.approx(1) and weights @ rate.grid() == pytest.approx(
        expected, abs=3e-5
    )


@given(st.floats(-2, 20), st.floats(0, 0.04), st.floats(-3, 3), st.floats(-100, 100))
def test_the_action_map_inverts_and_consumption_is_never_negative(assets, rate, draw, wild):
    task = plan("algo=exact env.a_min=-2").task
    state = task.reset(jax.random.key(0)).replace(assets=jnp.array(assets), rate=jnp.array(rate))
    obs = task.observe(state)
    assert task.from_action(obs, task.to_action(obs, jnp.array([draw])))[0] == pytest.approx(
        draw, abs=1e-3
    )
    after, reward, _ = task.step(jax.random.key(0), state, jnp.array([wild]))
    assert -2 <= after.assets <= min(20, cash_on_hand(obs)) and np.isfinite(reward)


def test_the_growth_rule_satisfies_the_euler_equation_of_its_own_simulator():
    task, _ = solved("env=growth")
    output = jnp.array([0.7])
    consumption = task.optimal_action(output)
    following, _, _ = task.step(jax.random.key(0), output, consumption)
    gross_return = task.alpha * following / (output - consumption)
    assert np.array(task.beta * gross_return / task.optimal_action(following)) == pytest.approx(
        1 / np.array(consumption), 1e-5
    )


def test_the_corridor_has_the_books_optimum_and_its_simulator_agrees():
    task, _ = solved("env=corridor")
    scores = Evaluator(task, 0).final(
        task.solve(), plan("algo=exact env=lqr eval_episodes=2000").settings
    )
    assert scores["exact_return"] == pytest.approx(-11.657, abs=1e-3)
    assert scores["return_sampled"] == pytest.approx(-11.657, abs=4 * scores["return_sampled_se"])
    policy = start(plan("algo=reinforce env=corridor").program).learner.policy
    assert task.exact_return(policy) == pytest.approx(-2 * 1.95 / (0.05 * 0.95), rel=1e-5)


def test_the_scalar_regulator_has_the_known_gain_and_costs():
    task, exact = solved("env=lqr")
    assert exact.act([1.0])[0] == pytest.approx(-0.603732, abs=1e-6)

    class Linear:
        def act(self, obs):
            return -0.3 * obs

    assert task.track(Linear())["exact_return"] == pytest.approx(-1.09 / (1 - 0.95 * 0.7**2))


def test_a_noisy_matrix_regulator_agrees_with_its_simulator():
    task, exact = solved("env=lqr env.A=[[1,0.2],[0,0.9]] env.B=[[0],[1]] env.noise=0.1")
    scores = Evaluator(task, 0).final(
        task.solve(), plan("algo=exact env=lqr eval_episodes=2000").settings
    )
    assert scores["return_discounted"] == pytest.approx(
        scores["optimal_return"], abs=4 * scores["return_discounted_se"]
    )

    class Bent:
        def __init__(self, bend):
            self.bend = bend

        def act(self, obs):
            return 0.6 * exact.act(obs) + self.bend * np.tanh(obs[:, :1])

    closed_form, simulated = task.track(Bent(0)), task.track(Bent(1e-3))
    assert closed_form["optimality_gap_se"] == 0 < simulated["optimality_gap_se"]
    assert simulated["optimality_gap"] == pytest.approx(
        closed_form["optimality_gap"], abs=4 * simulated["optimality_gap_se"]
    )
