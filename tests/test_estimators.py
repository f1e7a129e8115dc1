"""Expectations over every possible batch of a small MDP, against its exact gradient."""

import csv
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from support import first_batch, flat, plan, probe, trained

import pgrun
from pgrun.algorithms.bc import Demonstrations
from pgrun.envs.spaces import Feasible
from pgrun.learning.loop import start
from pgrun.learning.rollout import Batch
from pgrun.policies.actor import Situation
from pgrun.policies.distributions import Softmax
from pgrun.studies.estimators import Survey

H = 3
START = np.array([0.6, 0.4])
REWARD = np.array([[1.0, -0.5], [0.3, 2.0]])
# [state, action, next state]; what is missing from 1 is the chance that the episode ends.
MOVE = np.array([[[0.7, 0.3], [0.1, 0.5]], [[0.4, 0.6], [0.8, 0.0]]])
THETA = jnp.array([0.4, -0.3, 0.1, 0.6])
BEHAVIOUR = jnp.array([[0.0, 0.5], [0.3, -0.2]])


class TwoStates(pgrun.Task):
    time_limit = H
    action_space = pgrun.Discrete(n=2)

    def reset(self, key):
        return jnp.zeros(2)


def exact_return(theta, weights):
    """By dynamic programming, which shares nothing with the estimators."""
    policy, occupied, total = jax.nn.softmax(theta.reshape(2, 2)), START, 0.0
    for weight in weights:
        total += weight * occupied @ (policy * REWARD).sum(1)
        occupied = jnp.einsum("s,sa,sat->t", occupied, policy, MOVE)
    return total


def episodes(logits):
    """Each possible episode's probability, and its (state, action, valid) at each step."""
    policy, found = np.array(jax.nn.softmax(logits)), []
    for length in range(1, H + 1):
        for steps in itertools.product(itertools.product(range(2), range(2)), repeat=length):
            chance = START[steps[0][0]] * np.prod([policy[step] for step in steps])
            chance *= np.prod([MOVE[(*a, b[0])] for a, b in itertools.pairwise(steps)])
            chance *= 1 if length == H else 1 - MOVE[steps[-1]].sum()
            if chance > 1e-12:
                found.append((chance, [(*step, 1) for step in steps] + [(0, 0, 0)] * (H - length)))
    return map(np.array, zip(*found, strict=True))


def as_batch(steps, logits):
    state, action, valid = steps.T
    obs, following = jax.nn.one_hot(state, 2), jnp.roll(valid, -1, 0).at[-1].set(0)
    ended = valid > following
    return Batch(
        obs=obs,
        memory=(),
        feasible=Feasible(),
        behaviour=Softmax(logits=logits[state], space=pgrun.Discrete(n=2)),
        draw=action,
        reward=valid * jnp.array(REWARD)[state, action],
        next_obs=jnp.roll(obs, -1, 0),
        terminated=ended,
        truncated=jnp.zeros_like(ended),
        cut=jnp.zeros_like(ended),
        valid=valid > 0,
        clock=None,
        total=None,
        whole=None,
    )


def learner_for(overrides):
    common = "env=corridor hparams=textbook policy=linear policy.bias=false algo.num_envs=2"
    program = plan(f"{common} {overrides}").program.replace(env=TwoStates())
    program = program.replace(algorithm=program.algorithm.replace(horizon=H, length=H))
    learner = start(program).learner
    policy = learner.policy.replace(params={"action": {"kernel": THETA.reshape(2, 2)}})
    if learner.critic:
        wrong_on_purpose = jax.tree.map(
            lambda x: x + jnp.array([[1.5], [-0.7]]), learner.critic.params
        )
        learner = learner.replace(critic=learner.critic.replace(params=wrong_on_purpose))
    return program.algorithm, learner.replace(policy=policy)


def expectation(estimate, logits):
    """Over all pairs of episodes: a baseline from the batch needs two."""
    chance, steps = episodes(logits)
    assert chance.sum() == pytest.approx(1)
    pairs = np.array(list(itertools.product(range(len(chance)), repeat=2)))
    estimates = jax.jit(jax.vmap(lambda pair: estimate(as_batch(pair, logits))))(steps[pairs])
    return chance[pairs].prod(1) @ np.array(estimates, float)


UNBIASED = [
    *(
        f"algo=reinforce algo.returns={returns} algo.baseline={baseline} algo.critic.name=linear"
        for returns in ("total", "reward_to_go")
        for baseline in ("none", "constant", "optimal", "critic")
    ),
    "algo=gpomdp algo.baseline=none",
    "algo=gpomdp algo.baseline=optimal",
    *(
        f"algo=off_policy algo.weights={weights} algo.baseline={baseline}"
        for weights in ("trajectory", "per_decision")
        for baseline in ("none", "constant")
    ),
]


@pytest.mark.parametrize(
    ("overrides", "weights"),
    [(f"{estimator} algo.gamma=0.8", 0.8 ** np.arange(H)) for estimator in UNBIASED]
    + [(f"{estimator} algo.gamma=1", np.ones(H)) for estimator in UNBIASED[5::4]]
    + [(f"{estimator} algo.time_weights=average", np.ones(H) / H) for estimator in UNBIASED[1::4]],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_expectation_is_the_exact_gradient(overrides, weights):
    algorithm, learner = learner_for(overrides)
    logits = BEHAVIOUR if "off_policy" in overrides else THETA.reshape(2, 2)
    found = expectation(lambda batch: algorithm.gradient(TwoStates(), learner, batch)[0], logits)
    np.testing.assert_allclose(found, jax.grad(exact_return)(THETA, weights), atol=2e-5)


def test_gae_is_unbiased_at_lambda_1_and_dropping_the_discount_is_not():
    algorithm, learner = learner_for(f"{UNBIASED[7]} algo.gamma=0.8")
    exact, logits = jax.grad(exact_return)(THETA, 0.8 ** np.arange(H)), THETA.reshape(2, 2)
    survey = Survey(
        env=TwoStates(),
        learner=learner,
        reinforce=algorithm,
        gpomdp=None,
        off_policy=None,
        others={},
    )
    np.testing.assert_allclose(expectation(lambda b: survey._gae(b, 1.0), logits), exact, atol=2e-5)
    practical = algorithm.replace(discount_states=False, lead=H)
    found = expectation(lambda batch: practical.gradient(TwoStates(), learner, batch)[0], logits)
    assert np.abs(found - exact).max() > 0.01


def flat_log_prob(policy):
    theta, unravel = ravel_pytree(policy.params)
    return lambda theta, step: policy.log_prob(unravel(theta), (Situation(step[0]), step[1])), theta


def test_the_state_visitation_form_gives_the_same_gradient():
    gamma, (_, learner) = 0.8, learner_for("algo=gpomdp")
    log_prob, theta = flat_log_prob(learner.policy)
    policy = np.array(jax.nn.softmax(THETA.reshape(2, 2)))
    resolvent = np.linalg.inv(np.eye(2) - gamma * np.einsum("sa,sat->st", policy, MOVE))
    visitation, q = (
        (1 - gamma) * START @ resolvent,
        REWARD + gamma * MOVE @ resolvent @ (policy * REWARD).sum(1),
    )
    found = sum(
        visitation[s]
        * policy[s, a]
        * q[s, a]
        * jax.grad(log_prob)(theta, (jnp.eye(2)[s], jnp.array(a)))
        for s, a in itertools.product(range(2), range(2))
    )
    exact = jax.grad(exact_return)(THETA, gamma ** np.arange(60))
    np.testing.assert_allclose(found / (1 - gamma), exact, atol=2e-5)


def policy_at(overrides, theta):
    policy = start(
        plan(f"algo=gpomdp hparams=textbook policy=linear policy.bias=false {overrides}").program
    ).learner.policy
    return policy.replace(params=ravel_pytree(policy.params)[1](jnp.array(theta)))


def test_the_softmax_score_is_features_less_their_mean():
    policy = policy_at(
        "env=corridor env.initial_right=0.5 policy.features=state_action", [0.2, -0.9]
    )
    log_prob, theta = flat_log_prob(policy)
    features, probabilities = np.eye(2), np.exp(theta) / np.exp(theta).sum()
    score = jax.grad(log_prob)(theta, (jnp.ones(1), jnp.array(1)))
    np.testing.assert_allclose(score, features[1] - probabilities @ features, atol=1e-6)


def test_the_gaussian_score_is_the_residual_times_features_over_the_variance():
    log_prob, theta = flat_log_prob(policy_at("env=lqr policy.noise=0.7", [0.4]))
    score = jax.grad(log_prob)(theta, (jnp.array([1.5]), jnp.array([-0.2])))
    np.testing.assert_allclose(score, [(-0.2 - 0.4 * 1.5) * 1.5 / 0.7**2], 1e-5)


def test_linear_gaussian_cloning_is_least_squares():
    rng = np.random.default_rng(0)
    obs = rng.normal(size=(40, 1))
    action = 0.7 * obs - 0.3 + 0.2 * rng.normal(size=(40, 1))
    overrides = (
        f"algo=bc {probe('Target')} hparams=textbook policy=linear "
        "algo.schedule=linear algo.lr=0.02"
    )
    program = plan(f"{overrides} algo.minibatches=1 total_iterations=1500").program
    shown = Demonstrations(obs=obs, action=action)
    params = trained(
        program.replace(algorithm=program.algorithm.replace(demonstrations=shown))
    ).policy.params
    fit, residual, *_ = np.linalg.lstsq(np.c_[np.ones(40), obs], action[:, 0])
    np.testing.assert_allclose(flat(params["action"]), fit, atol=2e-3)
    np.testing.assert_allclose(np.exp(params["log_std"]), np.sqrt(residual / 40), rtol=0.01)


def test_every_trpo_step_keeps_its_kl_bound_with_the_forecast_head_learning():
    overrides = "algo=trpo env=savings algo.num_envs=16 algo.rollout_steps=8 policy.width=8"
    program = plan(f"{overrides} algo.max_kl=0.3 algo.lr=0.1 algo.damping=1e-3").program
    learner, _ = first_batch(program)

    @jax.jit
    def iteration(learner, key):
        before, batch, _ = program.algorithm.collect(program.env, learner, key)
        after, _ = program.algorithm.update(program.env, before, batch, key)
        return after, batch.behaviour.kl(after.policy.distribution(batch.obs)).mean()

    head, moves = flat(learner.policy.params["forecast"]), []
    for key in jax.random.split(jax.random.key(0), 30):
        learner, kl = iteration(learner, key)
        moves.append(float(kl))
    assert 0.1 < max(moves) <= 0.3 * (1 + 1e-4)
    assert np.abs(flat(learner.policy.params["forecast"]) - head).max() > 0.01


@pytest.mark.parametrize("overrides", ["algo=reinforce algo.baseline=optimal", "algo=gpomdp"])
def test_the_optimal_baseline_does_not_hold_a_gradient_for_each_step(overrides):
    program = plan(f"{overrides} env=lqr hparams=general algo.num_envs=4 algo.horizon=2000").program
    method, learner = program.algorithm, jax.eval_shape(start, program).learner
    batch = jax.eval_shape(method.collect, program.env, learner, jax.random.key(0))[1]
    compiled = jax.jit(method.gradient).lower(program.env, learner, batch).compile()
    parameters = sum(leaf.size for leaf in jax.tree.leaves(learner.policy.params))
    assert (
        compiled.memory_analysis().temp_size_in_bytes < 0.02 * 4 * method.batch_steps * parameters
    )


@pytest.mark.usefixtures("optimised")
@pytest.mark.long
def test_pgrun_gradients_finds_no_bias_where_there_is_none(cli):
    status, output = cli("gradients env=lqr hydra.run.dir=out --batches 512")
    assert status == 0, output
    with open("out/gradients.csv", encoding="utf-8") as file:
        rows = {row["estimator"]: row for row in csv.DictReader(file) if row["episodes"] == "8"}
    for name in ("total return", "reward-to-go, critic baseline", "GAE, λ = 1", "pathwise"):
        assert abs(float(rows[name]["bias"])) < 4 * float(rows[name]["bias_se"])
    story = ["total return", "reward-to-go", "reward-to-go, critic baseline", "pathwise"]
    assert sorted(story, key=lambda name: -float(rows[name]["variance"])) == story
