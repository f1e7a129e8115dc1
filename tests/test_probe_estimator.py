"""The default estimator's expected update over every possible rollout, against exact values."""

import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from envs.enumerable import (
    CARRY_REWARD,
    DISCOUNT,
    ENDED,
    NEXT_STATE,
    REWARD,
    SHOCK_PROBABILITIES,
    SLOPE,
    START,
)
from hypothesis import given
from hypothesis import strategies as st
from support import TESTS, plan

from pgrun.core.errors import BadInput
from pgrun.learning.loop import start
from pgrun.learning.probe_critic import expand_value
from pgrun.xla.devices import as_arrays

SHOCKS = np.array(list(itertools.product(range(3), repeat=3)))
PROBABILITIES = SHOCK_PROBABILITIES[SHOCKS].prod(1)
STATES = np.arange(3)
TRANSITION = np.eye(5)[NEXT_STATE].transpose(0, 1, 3, 2)[:, :, :ENDED] @ SHOCK_PROBABILITIES
MEAN_REWARD = REWARD @ SHOCK_PROBABILITIES
MEAN_SLOPE = np.where(np.arange(4) == START, SLOPE[0], SLOPE @ SHOCK_PROBABILITIES)
ACTION_VALUE = MEAN_SLOPE + DISCOUNT * CARRY_REWARD * TRANSITION[:, 0].sum(1)
"""Q(s, a) = ACTION_VALUE[s] × a − a²/2 + a term without a, so this is the optimal action too."""
ONE_GRADIENT_STEP = (
    "algo.num_envs=2 algo.rollout_steps=3 algo.minibatches=1 algo.optimizer=sgd algo.lr=1 "
    "algo.critic.lr=1 algo.schedule=constant algo.bound_coef=0 algo.critic.depth=1 "
    "policy.width=2 policy.depth=1 policy.noise=0.1 policy.final_noise=0.1"
)


class Update(NamedTuple):
    """The expected change of output weights, by the state in which the probe is made."""

    actor: np.ndarray
    critic: np.ndarray
    """[state, weight], with the bias first."""


def update_once(program, env, action_bias, index, shocks):
    env = env.replace(shocks=shocks)
    learner = start(program.replace(env=env)).learner
    params, critic = jax.tree.map(jnp.zeros_like, (learner.policy.params, learner.critic))
    # A bias cancels in the difference within a pair, so the kernel needs features that vary.
    critic.params["hidden_0"] = learner.critic.params["hidden_0"]
    params["action"]["bias"] = action_bias
    state = {"index": jnp.full(2, index), "step": jnp.zeros(2, int), "carry": jnp.zeros(2)}
    learner = learner.replace(
        policy=learner.policy.replace(params=params, progress=jnp.float32(0.4)),
        critic=critic,
        cursor=learner.cursor.replace(state=state, head_start=jnp.zeros(2, int)),
        reward_scale=learner.reward_scale.replace(endings_differ=jnp.bool(True)),
        probe_state=learner.probe_state.replace(choice_scale=jnp.ones(())),
    )
    learner, batch, _ = program.algorithm.collect(env, learner, jax.random.key(0))
    learner, _ = program.algorithm.update(env, learner, batch, jax.random.key(1))
    actor_change = learner.policy.params["action"]["bias"] - action_bias
    value_layer = learner.critic.params["value"]
    return actor_change[-1], jnp.append(value_layer["bias"], value_layer["kernel"])


@functools.cache
def build_expected_update(model):
    path = TESTS / "envs" / "enumerable.py"
    program = as_arrays(plan(f"env=custom env.path={path}:{model} {ONE_GRADIENT_STEP}").program)
    assert program.algorithm.probe
    over_shocks = jax.vmap(update_once, (None, None, None, None, 0))
    over_states = jax.jit(jax.vmap(over_shocks, (None, None, None, 0, None)))

    def compute_expected_update(action_bias, **parameters):
        env = as_arrays(program.env.replace(**parameters))
        changes = over_states(program, env, np.float32(action_bias), STATES, SHOCKS)
        return Update(*(np.tensordot(change, PROBABILITIES, (1, 0)) for change in changes))

    return compute_expected_update


def solve_values(rewards):
    """Return V by state under the transitions of action 0."""
    return np.linalg.solve(np.eye(4) - DISCOUNT * TRANSITION[:, 0], rewards)


def update_choice(advantages, logit_gap=0.0, value_error=0.0):
    """The policy takes action 0, and action 1 has the given `advantages`."""
    values = solve_values(MEAN_REWARD[:, 0])
    gaps = MEAN_REWARD[:, 1] + DISCOUNT * TRANSITION[:, 1] @ values - values
    return build_expected_update("Choice")(
        [0.0, logit_gap], values=np.append(values + value_error, 0), bonus=[*advantages, 0] - gaps
    )


def update_quantity(actions, high=100.0, value_error=0.0):
    high = np.full(4, high)
    executed = np.minimum(actions, high)
    values = solve_values(ACTION_VALUE * executed - executed**2 / 2)
    return build_expected_update("Quantity")(
        [0.0], values=np.append(values + value_error, 0), actions=actions, high=high
    )


@pytest.mark.parametrize(
    ("update", "argument"),
    [
        (update_choice, [0.0, -3.0, 2.0]),
        (update_quantity, ACTION_VALUE),
        (update_quantity, ACTION_VALUE + np.array([1.0, -2.0, 0.5, 0.0])),
    ],
)
def test_the_critic_is_at_rest_at_the_value_of_the_noise_free_policy(update, argument):
    """The tolerance for each weight is its response to an error of about 1e-3 in the values."""
    response = update(argument, value_error=np.array([-1.0, -2.0, -0.5, -1.0])).critic
    assert (response[:, 0] > 0).all()
    assert (np.abs(update(argument).critic) < 1e-3 * np.abs(response).max(0)).all()


def test_the_update_of_a_choice_is_proportional_to_its_exact_advantage():
    """In state 1 a loss with probability 1e-4 sets the sign. State 0 is a tie, with update 0."""
    advantages = np.array([0.0, -0.5, 0.3])
    update = update_choice(advantages).actor
    assert update[2] > 0
    np.testing.assert_allclose(update / update[2] * advantages[2], advantages, atol=1e-3)


def test_logits_settle_in_proportion_to_the_advantages():
    """The update is affine in the advantage, so two updates give the one at which it is 0."""

    def find_advantage_at_rest(logit_gap):
        at_zero, at_one = (update_choice([x] * 3, logit_gap).actor for x in (0.0, 1.0))
        return at_zero / (at_zero - at_one)

    assert (find_advantage_at_rest(-1.0) < 0).all()
    np.testing.assert_allclose(
        find_advantage_at_rest(-6.0), 6 * find_advantage_at_rest(-1.0), rtol=1e-2
    )


def test_the_update_of_a_quantity_is_proportional_to_the_exact_gradient():
    """State 0 is at its optimum, which a loss with probability 1e-4 moves by 1.5."""
    offsets = np.array([0.0, 0.4, -0.2, 0.0])
    update = update_quantity(ACTION_VALUE + offsets).actor
    assert update[2] > 0
    np.testing.assert_allclose(update / update[2] * offsets[2], offsets[:3], atol=1e-3)
    np.testing.assert_allclose(update_quantity(ACTION_VALUE).actor / update[2], 0, atol=5e-3)


def test_a_bound_attracts_from_both_sides_only_where_it_is_the_optimum():
    binding, slack = ACTION_VALUE - 1, ACTION_VALUE + 1
    assert (update_quantity(binding - 0.01, binding).actor > 0).all()
    assert (update_quantity(binding + 0.01, binding).actor <= 0).all()
    for offset in (-0.01, 0.01):
        assert (update_quantity(slack + offset, slack).actor < 0).all()


def test_a_rollout_with_no_step_after_the_probe_is_refused():
    with pytest.raises(BadInput, match=r"algo\.rollout_steps=1"):
        plan("algo=ppo env=savings algo.rollout_steps=1")


@given(st.floats(-15, 50), st.floats(0, 5))
def test_a_value_is_exponential_below_and_linear_above(output, linear_above):
    value, slope = jax.value_and_grad(expand_value)(output, linear_above)
    knee = min(output, linear_above)
    assert slope == pytest.approx(np.cosh(knee), rel=1e-4)
    assert value == pytest.approx(np.sinh(knee) + np.cosh(knee) * (output - knee), 1e-4, 1e-5)
