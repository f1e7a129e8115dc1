"""What is learned does not depend on the units of rewards or observations."""

import functools

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import ALGORITHMS, draft, plan, trained

from pgrun.runs.evaluation import Evaluator
from pgrun.tasks.savings.model import crra_utility

STATES = np.c_[np.linspace(-1.5, 1.5, 7), np.zeros(7), np.full(7, 3.7)]
powers = st.integers(-9, 9).map(lambda power: 10.0**power)


@functools.cache
def learned(overrides, reward_unit=1.0, obs_unit=1.0):
    made = plan(f"{overrides} env.reward_unit={reward_unit} env.obs_unit={obs_unit}")
    policy = trained(made.program).policy
    return Evaluator(made.task, 0).agent(policy).act(obs_unit * STATES)[:, 0]


@pytest.mark.parametrize(
    ("model", "algo"),
    [("Tracker", algo) for algo in ALGORITHMS]
    + [("Mapped", "a2c"), ("Mapped", "reinforce algo.baseline=critic")],
)
@settings(max_examples=4)
@given(reward_unit=powers, obs_unit=powers)
@example(reward_unit=1e-9, obs_unit=1e9)
@example(reward_unit=1e9, obs_unit=1e-9)
def test_every_method_learns_the_same_in_any_units(model, algo, reward_unit, obs_unit):
    run = f"{draft(model)} algo={algo} hparams=general policy.width=8 total_iterations=12"
    plain = learned(run)
    assert np.ptp(plain) > 0.01
    scaled = learned(run, reward_unit, obs_unit)
    np.testing.assert_allclose(scaled, plain, atol=0.02 * np.ptp(plain))


def test_a_constant_in_the_rewards_does_not_swamp_a_critic():
    run = f"{draft('Tracker')} algo=a2c hparams=general policy.width=8 total_iterations=1000"
    np.testing.assert_allclose(learned(f"{run} env.reward_shift=3000"), STATES[:, 0], atol=0.25)


@pytest.mark.parametrize("crra", [0.999999, 1.000001, 1.0001])
def test_utility_near_the_logarithm_keeps_its_digits_in_float32(crra):
    low, high = crra_utility(np, np.float32([1.0, 1.001]), np.float32(crra))
    assert high - low == pytest.approx(np.log(1.001), rel=1e-3)
