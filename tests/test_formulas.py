"""Each formula against a plain loop, a closed form or an explicit matrix."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from pgrun.envs.spaces import MultiDiscrete
from pgrun.formulas import importance, returns, surrogates
from pgrun.formulas.baselines import mean_of_others
from pgrun.formulas.estimators import finite_difference
from pgrun.formulas.natural_gradient import fisher_product, line_search, natural_step
from pgrun.learning.budget import Count
from pgrun.learning.minibatches import permutations
from pgrun.policies import features
from pgrun.policies.distributions import Gaussian, Softmax
from pgrun.policies.normalizer import Normalizer

T = 7
numbers = arrays(np.float32, T, elements=st.floats(-4, 4, width=32))
flags = arrays(bool, T)
shares = st.floats(0, 1)


def n_step_by_hand(reward, value, next_value, terminated, ended, gamma, t, n):
    total = -value[t]
    for j in range(n):
        total += gamma**j * reward[t + j]
        if ended[t + j] or t + j == T - 1 or j == n - 1:
            return total + (0 if terminated[t + j] else gamma ** (j + 1) * next_value[t + j])
    raise AssertionError


@given(numbers, numbers, numbers, flags, flags, shares, shares, st.integers(1, 9))
def test_gae_is_the_weighted_sum_of_n_step_advantages(
    reward, value, final, terminated, cut, gamma, lam, n
):
    ended = terminated | cut
    next_value = np.where(ended, final, np.append(value[1:], final[-1]))
    delta = returns.td_error(reward, value, next_value, terminated, gamma)

    def by_hand(t, n):
        return n_step_by_hand(reward, value, next_value, terminated, ended, gamma, t, n)

    # Past T steps every estimate is the same, so the tail's weights add up to λ^T.
    expected = [
        sum((1 - lam) * lam ** (k - 1) * by_hand(t, k) for k in range(1, T + 1))
        + lam**T * by_hand(t, T)
        for t in range(T)
    ]
    np.testing.assert_allclose(jax.jit(returns.gae)(delta, ended, gamma, lam), expected, atol=1e-4)
    n_step = jax.jit(returns.n_step_advantage)(delta, ended, gamma, n)
    np.testing.assert_allclose(n_step, [by_hand(t, n) for t in range(T)], atol=1e-4)


@pytest.mark.parametrize("where", [0, 3, T - 1])
def test_gae_stops_at_an_ending_and_not_a_step_away(where):
    ended, later, expected = np.arange(T) == where, 0.0, []
    for t in reversed(range(T)):
        later = 1 + (0 if ended[t] else 0.45 * later)
        expected.insert(0, later)
    np.testing.assert_allclose(returns.gae(jnp.ones(T), ended, 0.9, 0.5), expected, rtol=1e-6)


def test_a_column_cannot_broadcast_against_a_row():
    with pytest.raises(AssertionError):
        surrogates.surrogate(jnp.ones((T, 1)), jnp.ones((1, T)))
    with pytest.raises(AssertionError):
        returns.td_error(jnp.ones(T), jnp.ones((T, 1)), jnp.ones(T), jnp.zeros(T, bool), 0.9)
    with pytest.raises(ValueError, match="rank_promotion"):
        jnp.ones((T, 1)) * jnp.ones(T)


def test_the_clip_removes_the_gain_and_never_the_loss():
    ratio, advantage = jnp.array([2.0, 2.0, 0.5, 0.5]), jnp.array([1.0, -1.0, 1.0, -1.0])
    np.testing.assert_allclose(
        surrogates.clipped_surrogate(ratio, advantage, 0.2), [1.2, -2, 0.5, -0.8]
    )


@given(arrays(np.float32, 6, elements=st.floats(-9, 9, width=32)), st.sampled_from([2, 3, 6]))
def test_a_baseline_leaves_its_own_episode_out(values, peers):
    groups = values.reshape(-1, peers)
    expected = [np.delete(group, i).mean() for group in groups for i in range(peers)]
    np.testing.assert_allclose(mean_of_others(values, np.ones(6), peers), expected, atol=1e-5)


def test_importance_weights_survive_long_episodes():
    log_ratio = jnp.tile(jnp.array([[0.5, 0.5, -0.5]]), (1000, 1))
    weights = importance.self_normalized(importance.trajectory_log_weights(log_ratio))
    np.testing.assert_allclose(weights[0], [1.5, 1.5, 0])
    assert importance.effective_sample_size(log_ratio.sum(0)) == pytest.approx(2)


def test_finite_differences_are_least_squares_with_an_intercept():
    rng = np.random.default_rng(0)
    delta, observed = rng.normal(size=(12, 4)), rng.normal(size=12) + 5
    gradient, reference = finite_difference(jnp.array(delta), jnp.array(observed), peers=12)
    expected = np.linalg.lstsq(np.c_[delta, np.ones(12)], observed)[0]
    np.testing.assert_allclose([*gradient, reference], expected, atol=1e-4)


def test_the_fisher_product_equals_the_explicit_matrix():
    rng = np.random.default_rng(0)
    obs, theta = jnp.array(rng.normal(size=(9, 2))), jnp.array(rng.normal(size=10))
    space = MultiDiscrete(sizes=(2, 3))

    def policy(theta):
        return Softmax(logits=2 * jnp.tanh(obs @ theta.reshape(2, 5)), space=space)

    fisher = np.zeros((10, 10))
    for action in itertools.product(range(2), range(3)):
        draw = jnp.tile(jnp.array(action), (9, 1))
        score = np.array(jax.jacobian(lambda t, draw=draw: policy(t).log_prob(draw))(theta))
        fisher += np.einsum("s,si,sj->ij", np.exp(policy(theta).log_prob(draw)), score, score) / 9
    product = fisher_product(policy, lambda new: policy(theta).kl(new).mean(), theta)
    np.testing.assert_allclose(jax.vmap(product)(jnp.eye(10)), fisher, atol=1e-5)

    damped, gradient = fisher + 0.1 * np.eye(10), rng.normal(size=10)
    step = natural_step(jnp.array(gradient), lambda v: product(v) + 0.1 * v, 0.01, 30)
    direction = np.linalg.solve(damped, gradient)
    np.testing.assert_allclose(step, direction * np.sqrt(0.02 / (gradient @ direction)), atol=1e-4)


def test_a_failed_line_search_moves_nothing_and_a_zero_gradient_stays_finite():
    step = jnp.ones(2)
    assert not line_search(lambda s: (-s.sum(), 0 * s.sum()), step, 0.01, 10).any()
    assert not line_search(lambda s: (s.sum(), 1 + s.sum()), step, 0.01, 10).any()
    np.testing.assert_allclose(
        line_search(lambda s: (s[0], s[0]), step, 0.7, 10), 0.64 * step, 1e-6
    )
    np.testing.assert_array_equal(natural_step(jnp.zeros(2), lambda v: v, 0.01, 10), 0)


def test_the_gaussian_agrees_with_scipy():
    ours = Gaussian(mean=jnp.array([0.3]), log_std=jnp.log(jnp.array([0.7])))
    other = Gaussian(mean=jnp.array([-0.2]), log_std=jnp.log(jnp.array([1.1])))
    theirs, draw = stats.norm(0.3, 0.7), jnp.array([1.0])
    assert ours.log_prob(draw) == pytest.approx(theirs.logpdf(1.0), 1e-5)
    assert ours.entropy() == pytest.approx(theirs.entropy(), 1e-5)
    assert ours.censored_log_prob(draw, jnp.ones(1)) == pytest.approx(theirs.logsf(1.0), 1e-5)
    assert ours.censored_log_prob(draw, -jnp.ones(1)) == pytest.approx(theirs.logcdf(1.0), 1e-5)
    kl = theirs.expect(lambda x: theirs.logpdf(x) - stats.norm.logpdf(x, -0.2, 1.1))
    assert ours.kl(other) == pytest.approx(kl, 1e-5)


@given(arrays(np.float32, (2, T, 2), elements=st.floats(-50, 50, width=32)), flags)
def test_the_normaliser_has_the_moments_of_all_it_has_seen(batches, valid):
    normalizer = Normalizer.empty((2,)).updated(batches[0], np.ones(T)).updated(batches[1], valid)
    seen = np.concatenate([batches[0], batches[1][valid]])
    np.testing.assert_allclose(normalizer.mean, seen.mean(0), atol=1e-3)
    np.testing.assert_allclose(normalizer.spread**2, seen.var(0), rtol=1e-3, atol=1e-3)


def test_bases():
    x = jnp.array([[2.0, 3.0]])
    assert sorted(features.polynomial(x, 2)[0].tolist()) == [2, 3, 4, 6, 9]
    assert features.basis_size("polynomial", 2, degree=2, centres=0) == 5
    assert features.one_hot(jnp.array([-9.0, 0.1]), 4).tolist() == [0, 0, 1] + [0] * 13
    np.testing.assert_allclose(features.radial_basis(jnp.array([-1.0]), 2), [1, np.exp(-0.5)], 1e-6)


def test_the_shuffle_is_uniform():
    orders = np.array(permutations(jax.random.key(0), 24_000, 4))
    kinds, counts = np.unique(orders, axis=0, return_counts=True)
    assert (np.sort(kinds) == np.arange(4)).all() and len(kinds) == 24
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("size", [512, 6000])
def test_the_shuffle_parts_neighbours_in_time_and_across_environments(size):
    orders = np.array(permutations(jax.random.key(0), 200, size))
    assert (np.sort(orders) == np.arange(size)).all()
    minibatch = np.argsort(orders) // (size // 8)
    for gap in (1, 4, 16, 256):
        together = (minibatch[:, gap:] == minibatch[:, :-gap]).mean()
        assert together == pytest.approx((size / 8 - 1) / (size - 1), abs=0.005)


@given(st.integers(0, 2**50), st.integers(0, 2**30), st.integers(-2, 2))
def test_a_count_is_exact_beyond_32_bits(start, amount, offset):
    total = jax.tree.map(jnp.int32, Count.of(start)).plus(jnp.int32(amount))
    assert int(total) == start + amount
    assert total.minus(Count.of(start + amount + offset)) == -offset
