"""The problem that is solved is the one that was stated: its actions, episodes and settings."""

from pathlib import Path

import envs.library_probes  # noqa: F401
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import draft, plan, summary, train, trained

import pgrun
from pgrun.algorithms.gpomdp import GPOMDP
from pgrun.learning.loop import Stream, iterate, start, stream_key
from pgrun.xla.devices import call

FUSSY = "env=gymnasium env.id=Fussy-v0 policy=linear algo.lr=0.05"
LINEAR = "policy=linear hparams=general algo=reinforce algo.lr=0.03"


@pytest.mark.parametrize("kind", range(4), ids=["shifted", "multi", "integer", "float64"])
def test_act_export_and_cloning_use_the_environments_own_actions(cli, kind):
    run = train(f"{FUSSY} env.kind={kind} algo=reinforce total_iterations=150 eval_episodes=2")
    env = gymnasium.make("Fussy-v0", kind=kind, disable_env_checker=True)
    obs, best = env.reset()[0], np.clip(env.unwrapped.best, -np.inf, 0.1 if kind == 3 else np.inf)
    assert env.step(run.act(obs))[1] == pytest.approx(run.summary["return_greedy"])
    np.testing.assert_allclose(run.act(obs), best, rtol=1e-6)
    assert run.act((np.array([1, 3]), np.zeros((2, 2, 1)))).shape == (2, *best.shape)

    assert cli("eval", run.path, "--export shown.csv")[0] == 0
    np.testing.assert_allclose(
        np.loadtxt("shown.csv", skiprows=1, delimiter=",")[0, 7:-1], best.ravel(), 1e-6
    )
    clone = train(
        f"{FUSSY} env.kind={kind} algo=bc algo.demonstrations=shown.csv total_iterations=30"
    )
    np.testing.assert_allclose(clone.act(obs), best, rtol=1e-6)


def test_act_takes_a_dictionary_or_a_number_as_the_environment_gives_them():
    run = train("env=gymnasium env.id=Dials-v0 algo=reinforce policy=linear total_iterations=30")
    assert run.act({"lamp": 1, "level": np.zeros((2, 1))}).tolist() == [2, -1]
    with pytest.raises(pgrun.BadInput, match="does not fit"):
        run.act({"lamp": 5, "level": np.zeros((2, 1))})
    lake = train(
        "env=gymnasium env.id=FrozenLake-v1 algo=reinforce policy=linear total_iterations=9"
    )
    assert lake.act(np.arange(16)).tolist() == lake.act(np.eye(16)).tolist()


@pytest.mark.parametrize("model", ["Tracker", "Squashed"])
def test_bounds_are_those_of_the_world_in_which_a_policy_plays(cli, model):
    run = f"{draft(model)} {LINEAR} total_iterations=300"
    train(f"{run} env.low=0 hydra.run.dir=first")
    freed = pgrun.train(*run.split(), "init=first", "report=false", trust=True)
    assert freed.act([-1.0, 0, 3.7])[0] == pytest.approx(-1, abs=0.3)
    assert pgrun.load(freed.path, trust=True).act([-1.0, 0, 3.7]) == freed.act([-1.0, 0, 3.7])
    assert cli("eval first --trust env.high=0.25 eval_episodes=9 --export played.csv")[0] == 0
    assert np.genfromtxt("played.csv", delimiter=",", names=True)["action"].max() == 0.25


@pytest.mark.parametrize(
    "env",
    ["env=gymnasium env.id=Unlimited-v0 env.ends_at", f"{draft('Marathon')} env.steps"],
    ids=["gymnasium", "custom"],
)
def test_an_episode_with_no_time_limit_is_played_to_its_end(cli, env):
    run = f"algo=a2c policy=linear total_iterations=1 eval_episodes=2 {env}"
    whole = train(f"{run}=2000")
    assert whole.summary["return_greedy"] == whole.metrics["return_greedy"][-1] == 2000
    assert whole.summary["remarks"] == [] and whole.config.algo.horizon >= 2000
    assert cli("eval --trust", whole.path, "--export played.csv")[0] == 0
    assert len(Path("played.csv").read_text().splitlines()) == 1 + 2 * 2000


def test_the_cap_on_an_episode_and_a_short_training_horizon_are_reported():
    run = f"{draft('Marathon')} algo=reinforce policy=linear total_iterations=1 eval_episodes=2"
    capped = train(f"{run} env.steps=1e9").summary
    assert capped["return_greedy"] == 100_000 and "cap of 100,000" in capped["remarks"][0]
    assert "Raise algo.horizon" in train(run).summary["remarks"][0]


@pytest.mark.parametrize("algo", ["a2c", "gpomdp"])
def test_an_episodic_task_needs_no_discount(algo):
    env = "env=gymnasium env.id=Blackjack-v1 env.gamma=1"
    run = train(f"algo={algo} {env} policy=linear total_iterations=2")
    assert -1 <= run.summary["return_discounted"] == run.summary["return_sampled"] < 1


def test_reinforce_is_not_misled_by_returns_that_the_horizon_cut():
    program = plan(f"{draft('Investor')} {LINEAR} algo.num_envs=64 total_iterations=1500").program
    assert trained(program).policy.act(jnp.ones(1))[0] == pytest.approx(0.5, abs=0.012)


def test_the_policy_that_trpo_plays_next_is_within_its_bound():
    run = "algo=trpo env=pendulum hparams=general policy.width=8 algo.num_envs=2 policy.noise=0.05"
    program = plan(f"{run} algo.rollout_steps=8 algo.schedule=constant").program

    @jax.jit
    def iteration(state):
        after = iterate(program, state)[0]
        return after, state.learner.policy, after.learner.policy

    state, moves = start(program), []
    for _ in range(25):
        obs = played_by(program, state)
        state, old, new = iteration(state)
        moves.append(float(old.distribution(obs).kl(new.distribution(obs)).mean()))
    assert 0.005 < max(moves) <= 0.01 * 1.001 and state.learner.policy.scales.normalizer.count > 50


@jax.jit
def played_by(program, state):
    key = stream_key(program.seed, Stream.COLLECT, state.learner.iteration)
    return program.algorithm.collect(program.env, state.learner, key)[1].obs


def test_cartpoles_masses_and_length_act_as_in_gymnasium():
    task = plan("env=cartpole env.masscart=2 env.masspole=0.3 env.length=0.8").task
    theirs = gymnasium.make("CartPole-v1").unwrapped
    vars(theirs).update(masspole=0.3, length=0.8, total_mass=2.3, polemass_length=0.24)
    state = task.reset(jax.random.key(0))
    theirs.state = np.array(task.observe(state))
    ours = task.step(jax.random.key(0), state, jnp.int32(1))[0]
    np.testing.assert_allclose(task.observe(ours), theirs.step(1)[0], atol=1e-6)


def test_a_parameter_that_gymnax_ignores_is_refused(cli):
    status, output = cli("env=acrobot env.link_length_2=3 total_iterations=1")
    assert status == 2 and "does not use it" in output
    for used in (
        "env=cartpole env.masscart",
        "env=gymnax env.id=MemoryChain-bsuite env.memory_length",
    ):
        assert plan(f"{used}=3").task.idle_keys([used.rpartition(".")[2]]) == {}


def test_a_gymnax_state_number_is_one_hot():
    program = plan("env=gymnax env.id=FrozenLake-misc policy.normalize=false").program
    inputs = start(program).learner.policy.inputs(jnp.arange(16.0)[:, None])
    np.testing.assert_array_equal(inputs, np.eye(16))


class Chatty(GPOMDP):
    def gradient(self, env, learner, batch):
        return super().gradient(env, learner, batch)[0], {"twice": 2.0 * learner.iteration}


def test_a_methods_own_metric_is_logged():
    run = train(f"algo=gpomdp env=corridor algo._target_={__name__}.Chatty total_iterations=3")
    assert run.metrics["twice"][1:].tolist() == [0, 2, 4]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (draft("NumpyShock"), "np.random.normal ("),
        (draft("ImportedShock"), "drafts.py, line"),
        (draft("GeneratorShock"), "GENERATOR.normal ("),
        (draft("RandomStart"), "random.random ("),
        (draft("NoInverse"), "from_action"),
        (draft("ForgottenDiscount"), "returns self.beta"),
        (f"{draft('Tracker')} env.reward_shift=-1e6", "swamps their differences"),
        (f"{draft('FixedCost')} algo=pathwise", "disagrees with finite differences"),
        (f"{draft('Ruin')} algo=pathwise", "disagrees with finite differences"),
        (f"{draft('Detached')} algo=pathwise", "disagrees with finite differences"),
        (f"{draft('Root')} algo=pathwise", "its derivative is not finite"),
        ("env=mountain_car_continuous algo=pathwise", "differentiable simulator"),
    ],
    ids=lambda text: text.rpartition(":")[2][:24],
)
def test_a_draft_that_would_train_as_something_else_is_refused(cli, overrides, message):
    status, output = cli(overrides, "total_iterations=1 report=false")
    assert status == 2 and message in output and not any(Path().iterdir())


@pytest.mark.parametrize("env", [draft("Kinked"), "env=pendulum", "env=savings", "env=growth"])
def test_kinks_and_steep_slopes_are_not_taken_for_jumps(env):
    from pgrun.envs.derivative import check_derivative

    assert check_derivative(plan(f"{env} algo=pathwise").task, call) is None


def test_a_derivative_that_fails_in_training_is_named_as_the_models(cli):
    status, output = cli(draft("RootAtTheBound"), "algo=pathwise policy=linear report=false")
    assert status == 1 and "the model's own derivative was not finite" in output


def test_a_model_with_a_discount_shows_it_and_is_judged_by_it(cli):
    status, output = cli(
        draft("Investor"), LINEAR, "total_iterations=50 report=false hydra.run.dir=run"
    )
    assert status == 0 and "Discount: 0.5. Horizon: endless." in output
    assert summary("run")["headline"]["metric"] == "return_greedy_discounted"
    [u] = pgrun.load("run", trust=True).act([1.0])
    expected = (0.5 * u - u**2 / 2) / (1 - 0.5)
    assert summary("run")["return_greedy_discounted"] == pytest.approx(expected, rel=1e-3)
