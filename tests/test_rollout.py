"""Episode boundaries, action bounds and shared shocks, through each adapter."""

import envs.library_probes  # noqa: F401
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import first_batch, plan, probe, summary, trained

import pgrun
from pgrun.formulas.returns import td_error
from pgrun.learning.critic import Critic
from pgrun.learning.loop import Stream, iterate, start, stream_key
from pgrun.runs.evaluation import Evaluator
from pgrun.xla.devices import as_arrays

ADAPTERS = {
    "custom": probe("Counter"),
    "gymnax": "env=gymnax env.id=Counter-probe env.gamma=0.8",
    "gymnasium": "env=gymnasium env.id=Counter-v0 env.gamma=0.8",
}
SMALL = (
    "policy.width=8 policy.noise=30 algo.num_envs=32 algo.rollout_steps=12 "
    "algo.epochs=1 algo.minibatches=1"
)
adapters = pytest.mark.parametrize("env", ADAPTERS.values(), ids=ADAPTERS)


def collected(env, extra=""):
    program = plan(f"algo=ppo {env} {SMALL} {extra}").program
    return program, *first_batch(program)


@adapters
def test_a_time_limit_is_not_an_ending(env):
    _, _, batch = collected(env)
    assert not batch.terminated.any()
    assert (batch.truncated == (np.arange(12) % 5 == 4)[:, None]).all()


@adapters
def test_a_true_ending_on_the_last_allowed_step_is_not_bootstrapped(env):
    _, _, batch = collected(env, "env.ends_at=5")
    assert batch.terminated[4].all() and not batch.truncated.any()
    target = td_error(batch.reward, 0 * batch.reward, 99 + batch.reward, batch.terminated, 0.8)
    np.testing.assert_array_equal(target[4], 1)


@adapters
def test_no_transition_spans_two_episodes(env):
    program, learner, batch = collected(env)
    np.testing.assert_array_equal(batch.obs[:, 0, 0], np.arange(12) % 5)
    np.testing.assert_array_equal(batch.next_obs[..., :2], batch.obs[..., :2] + [1, 0])
    critic = program.algorithm.critic.of(program.env, learner)
    _, next_value, _ = jax.jit(Critic.values)(critic, batch)
    np.testing.assert_allclose(
        next_value, jax.jit(Critic.value)(critic, batch.replace(obs=batch.next_obs)), atol=1e-6
    )


@adapters
def test_each_reset_draws_a_new_start(env):
    marks = collected(env)[2].obs[::5, :, 1].ravel()
    assert len(set(marks)) == len(marks) and stats.kstest(marks, "uniform").pvalue > 0.001


@adapters
def test_the_ratio_starts_at_one_though_most_draws_are_clipped(env):
    program, learner, batch = collected(env)
    assert (np.abs(batch.draw) > 1).mean() > 0.9

    @jax.jit
    def metrics(method, learner, batch):
        samples = method._samples(learner.policy, batch, batch.reward)
        return method.actor_loss(program.env, learner, learner.policy.params, samples)[1]

    assert metrics(program.algorithm, learner, batch)["kl"] < 1e-10


@adapters
def test_lopsided_bounds_are_the_same_in_training_evaluation_and_a_loaded_policy(env):
    _, _, batch = collected(env)
    np.testing.assert_allclose(
        batch.next_obs[..., 2], np.clip(6 + 4 * batch.draw[..., 0], 2, 10), 1e-6
    )
    run = pgrun.train(*f"algo=ppo {env} {SMALL} total_iterations=2 report=false".split())
    [(played, _)] = Evaluator(run.task, 0).trajectories(run.actor, 1, greedy=True)
    action = pgrun.load(run.path, trust=True).act(played.obs)
    np.testing.assert_allclose(played.next_obs[..., 2:], action, 1e-6)
    assert np.abs(action - 6).max() < 1


@pytest.mark.parametrize("algo", ["ppo", "a2c", "trpo"])
def test_a_critic_bootstraps_through_time_limits(algo):
    settings = "algo.critic.name=linear policy=linear algo.normalize_rewards=false algo.lr=0.05"
    program = plan(
        f"algo={algo} {probe('Forever')} {settings} algo.num_envs=4 "
        "algo.rollout_steps=16 total_iterations=600"
    ).program
    learner = trained(program)
    value = program.algorithm.critic.of(program.env, learner)._run(jnp.ones(1))[1]
    assert value == pytest.approx(1 / (1 - 0.8), rel=0.01)


def test_a_group_shares_shocks_and_a_finished_member_waits():
    _, _, batch = collected(probe("Shocks"), "algo.group_size=2")
    both = batch.valid[:, ::2] & batch.valid[:, 1::2]
    shock = batch.next_obs[..., 0]
    np.testing.assert_array_equal(shock[:, ::2][both], shock[:, 1::2][both])
    np.testing.assert_array_equal(batch.clock[:, ::2][both], batch.clock[:, 1::2][both])
    assert len(set(shock[:, ::2][both])) == both.sum()
    assert 0.3 < (batch.draw[:, ::2] == batch.draw[:, 1::2]).mean() < 0.7
    assert (batch.valid[:, ::2] | batch.valid[:, 1::2]).all() and not both.all()
    assert not batch.reward[~batch.valid].any()


def test_no_two_seeds_streams_or_iterations_share_a_key():
    keys = jax.vmap(lambda row: jax.random.key_data(stream_key(*row)))(
        np.indices((6, len(Stream), 6)).reshape(3, -1).T
    )
    assert len(np.unique(keys, axis=0)) == len(keys)
    assert len(set(collected(ADAPTERS["custom"])[2].draw.ravel())) == 12 * 32


def test_evaluation_does_not_favour_short_episodes():
    task = plan(f"algo=reinforce {probe('ShortOrLong')}").task
    scores = Evaluator(task, 0).final(
        plan("algo=exact env=corridor").task.solve(),
        plan("algo=exact env=lqr eval_episodes=2000").settings,
    )
    assert scores["return_sampled"] == pytest.approx(50.5, abs=3.5)
    assert scores["return_sampled_se"] == pytest.approx(49.5 / np.sqrt(2000), rel=0.02)


@pytest.mark.parametrize(
    "name", ["cartpole", "pendulum", "acrobot", "mountain_car", "mountain_car_continuous"]
)
def test_the_classic_tasks_equal_gymnasiums_step_for_step(name):
    task = plan(f"algo=ppo env={name}").task
    theirs, step, key = gymnasium.make(task.id), jax.jit(task.step), jax.random.key(0)
    assert theirs.spec.max_episode_steps == task.time_limit
    theirs.reset(seed=0), theirs.action_space.seed(0)
    _, template = task.reset(key)
    fields = [field for field in vars(template) if field not in ("time", "last_u")]
    lowest = np.inf
    for _ in range(400):
        state = np.array(theirs.unwrapped.state, np.float32)
        action = theirs.action_space.sample()
        if "mountain" in name:
            # Pushing with the velocity reaches both the wall and the goal.
            action = np.sign(state[1:] + 1e-9) if "continuous" in name else 2 * int(state[1] >= 0)
        ours, reward, terminated = step(
            key,
            (None, template.replace(**dict(zip(fields, state, strict=True)))),
            jnp.array(action),
        )
        expected = theirs.step(action)
        np.testing.assert_allclose(task.observe(ours), expected[0], atol=2e-5)
        assert (float(reward), bool(terminated)) == (
            pytest.approx(expected[1], abs=1e-4),
            expected[2],
        )
        lowest = min(lowest, expected[0][0])
        if expected[2] or expected[3]:
            theirs.reset()
    assert "mountain" not in name or lowest == pytest.approx(-1.2)


def test_gymnasium_learns_multidiscrete_actions_from_dictionary_observations():
    run = pgrun.train(
        "env=gymnasium",
        "env.id=envs.library_probes:Dials-v0",
        "policy=linear",
        "algo.lr=0.05",
        "algo.rollout_steps=8",
        "total_iterations=10",
        "report=false",
    )
    assert run.summary["return_greedy"] == 2


def test_an_exception_in_a_gymnasium_environment_is_named(cli):
    status, output = cli(
        "algo=ppo", ADAPTERS["gymnasium"], SMALL, "env.breaks_at=3 hydra.run.dir=run"
    )
    assert status == 1 and "the simulator broke" in output
    assert summary("run")["status"] == "interrupted"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("WideReward", "the reward has shape (1,)"),
        ("ChangingType", "int32[1] and step one of float32[1]"),
        ("NotFinite", "its reward is not finite"),
        ("Branching", "cannot be jitted"),
        ("KeepsAKey", "its state holds a random key"),
        ("Misspelt", "probes.py, line"),
        ("Absent", "The file has: Counter"),
    ],
)
def test_the_check_names_what_is_wrong_with_an_environment(cli, name, cause):
    status, output = cli(probe(name))
    assert status == 2 and cause in output


@pytest.mark.parametrize(
    "name", ["Breakout-MinAtar", "Catch-bsuite", "FourRooms-misc", "PointRobot-misc"]
)
def test_other_gymnax_environments_fit_the_loop(name):
    program = as_arrays(plan(f"env=gymnax env.id={name}").program)
    before, after = jax.eval_shape(lambda p: (s := start(p), iterate(p, s)[0]), program)
    assert jax.tree.map(jnp.shape, jax.tree.leaves(before)) == jax.tree.map(
        jnp.shape, jax.tree.leaves(after)
    )
