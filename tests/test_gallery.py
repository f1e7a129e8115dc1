"""The gallery's models are accepted, and their solutions solve them as they are written."""

import dataclasses
import functools
import importlib

import jax
import numpy as np
import pytest
from solutions import random_parameters, solution
from support import ROOT, plan

CONTINUOUS = ["household", "firm", "life_cycle", "reservoir"]
CONTINUOUS += ["fishery", "retiree", "stabiliser", "trader"]
MODELS = [*CONTINUOUS, "engine", "inventory"]
PLAYERS = 4000
PERIODS = 150


def class_name(name):
    return name.title().replace("_", "")


def model(name, **parameters):
    module = importlib.import_module(f"pgrun.gallery.{name}")
    return getattr(module, class_name(name))(**parameters)


@jax.jit
def begin(task):
    return jax.vmap(task.reset)(jax.random.split(jax.random.key(0), PLAYERS))


@jax.jit
def advance(task, period, obs, action):
    keys = jax.random.split(jax.random.key(period + 1), PLAYERS)
    action = task.action_space.nearest(action, task.feasible(obs))
    return jax.vmap(task.step)(keys, obs, action)[:3]


def play(task, act):
    """Discounted returns through the model's own `step`, and its long-run observations."""
    obs, returns, path = np.asarray(begin(task)), np.zeros(PLAYERS), []
    alive = np.ones(PLAYERS, bool)
    for period in range(task.time_limit or PERIODS):
        path.append(obs[alive])
        obs, reward, done = map(np.asarray, advance(task, period, obs, act(obs)))
        returns += task.discount**period * reward * alive
        alive &= ~done
    return returns, np.concatenate(path) if task.time_limit else obs


@functools.cache
def case(name, drawn):
    parameters = random_parameters(name, np.random.default_rng(3)) if drawn else {}
    task, solved = model(name, **parameters), solution(name, **parameters)
    return task, solved, *play(task, solved.rule)


def rivals(name, rule):
    if name == "engine":
        return [lambda obs, by=by: rule(by * obs) for by in (0.9, 1.1)]
    scales = [[0.97], [1.03]]
    if name == "stabiliser":
        scales = [[0.95, 1], [1.05, 1], [1, 0.9], [1, 1.1]]
    if name == "life_cycle":
        scales = [[0.97, 1], [1.03, 1], [1, 0.8], [1, 1.25]]
    return [lambda obs, by=by: rule(obs) * by for by in scales]


@pytest.mark.parametrize("name", MODELS)
def test_pgrun_accepts_the_model(name):
    path = ROOT / "pgrun" / "gallery" / f"{name}.py"
    algo = "pathwise" if model(name).differentiable else "ppo"
    task = plan(f"algo={algo} env=custom env.path={path}:{class_name(name)}").task
    assert task.states_discount
    assert len(task.observation_names) == solution(name).visited.shape[1]


@pytest.mark.parametrize("name", MODELS)
def test_the_solution_has_the_parameters_of_the_model(name):
    assert dataclasses.asdict(solution(name)) == dataclasses.asdict(model(name))


@pytest.mark.parametrize("drawn", [False, True])
@pytest.mark.parametrize("name", [*CONTINUOUS, "engine"])
def test_the_rule_beats_its_neighbours_under_common_shocks(name, drawn):
    task, solved, best, _ = case(name, drawn)
    for rival in rivals(name, solved.rule):
        assert play(task, rival)[0].mean() < best.mean()


@pytest.mark.parametrize("drawn", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_the_solution_visits_what_the_model_does(name, drawn):
    _, solved, _, obs = case(name, drawn)
    ours, theirs = (np.quantile(x, [0.25, 0.5, 0.75], axis=0) for x in (solved.visited, obs))
    if name in ("inventory", "retiree"):  # quantiles of whole numbers jump
        ours, theirs = (np.array([x.mean(0), x.std(0)]) for x in (solved.visited, obs))
    assert (np.abs(ours - theirs) < 0.12 * obs.std(0)).all()


@pytest.mark.parametrize("name", CONTINUOUS)
def test_scores_measure_a_known_error(name):
    solved = solution(name)
    assert max(solved.score(solved.rule).values()) == 0
    scores = solved.score(lambda obs: 0.99 * solved.rule(obs))
    assert scores["error"] == pytest.approx(0.01)
    assert scores["rms"] == pytest.approx(0.01 / 0.99)


def test_a_portfolio_without_effect_is_not_scored():
    solved = solution("life_cycle")

    def careless(obs):
        action = solved.rule(obs)
        action[action[:, 0] == 1, 1] = 0.3
        return action

    assert solved.score(careless)["rms"] == 0
    assert solved.score(lambda obs: solved.rule(obs) * [1, 0.9])["rms_1"] > 0.09


def test_the_trader_often_waits():
    solved = solution("trader")
    waits = (solved.rule(solved.visited)[:, 0] == 0) & (solved.visited[:, 1] > 0)
    assert 0.15 < waits.mean() < 0.6


@pytest.mark.parametrize("drawn", [False, True])
def test_the_value_of_an_inventory_is_what_simulation_finds(drawn):
    task, solved, returns, obs = case("inventory", drawn)
    rest = task.discount**PERIODS * solved.values(solved.orders)[obs[:, 0].astype(int)]
    assert (returns + rest).mean() == pytest.approx(solved.best, rel=0.003)
    assert solved.score(solved.rule) == {"loss": 0, "disagreement": 0}
    for by in (-1, 1):
        assert solved.score(lambda obs, by=by: solved.rule(np.clip(obs + by, 0, 30)))["loss"] > 0


def test_the_engine_uses_every_choice():
    solved = solution("engine")
    assert np.bincount(solved.rule(solved.visited), minlength=3).min() > 200


def test_the_loss_of_an_engine_is_what_simulation_finds():
    task, solved, best, _ = case("engine", False)
    assert solved.score(solved.rule) == pytest.approx({"loss": 0, "disagreement": 0}, abs=1e-8)
    assert best.mean() == pytest.approx(solved.best, rel=0.01)
    late = lambda obs: solved.rule(0.7 * obs)
    loss = play(task, late)[0].mean() / best.mean() - 1
    assert solved.score(late)["loss"] == pytest.approx(loss, rel=0.1)
