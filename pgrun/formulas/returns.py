"""Returns and advantages."""

import math

import jax
import jax.numpy as jnp
from jax import Array

NEGLIGIBLE_TAIL = 1e-3


def effective_horizon(gamma: float, tail: float = NEGLIGIBLE_TAIL) -> int:
    """The smallest H with γ^H ≤ tail."""
    return max(1, math.ceil(math.log(tail) / math.log(gamma))) if gamma > 0 else 1


def backward_sum(terms: Array, decay: Array) -> Array:
    """x_t = terms_t + decay_t · x_{t+1}, with x = 0 past the end."""
    assert terms.shape == decay.shape

    def step(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        total = now[0] + now[1] * later
        return total, total

    return jax.lax.scan(step, jnp.zeros_like(terms[0]), (terms, decay), reverse=True)[1]


def forward_sum(terms: Array) -> Array:
    """x_t = Σ_{j≤t} terms_j, in linear time, which `cumsum` does not take on a CPU."""
    return backward_sum(terms[::-1], jnp.ones_like(terms))[::-1]


def reward_to_go(reward: Array, gamma: float) -> Array:
    """G_t = Σ_{j≥t} γ^{j−t} r_j, for episodes padded with zero rewards."""
    return backward_sum(reward, jnp.full_like(reward, gamma))


def td_error(
    reward: Array, value: Array, next_value: Array, terminated: Array, gamma: float
) -> Array:
    """δ_t = r_t + γV(s_{t+1}) − V(s_t). A true ending has no future; a time limit has."""
    assert reward.shape == value.shape == next_value.shape == terminated.shape
    return reward + gamma * jnp.where(terminated, 0.0, next_value) - value


def gae(delta: Array, ended: Array, gamma: float, gae_lambda: float) -> Array:
    """Â_t = Σ_k (γλ)^k δ_{t+k} = (1−λ) Σ_n λ^{n−1} Â_t^(n), within an episode."""
    return backward_sum(delta, jnp.where(ended, 0.0, gamma * gae_lambda))


def n_step_advantage(delta: Array, ended: Array, gamma: float, n: int) -> Array:
    """Â_t^(n) = Σ_{j<n} γ^j r_{t+j} + γ^n V(s_{t+n}) − V(s_t) = Σ_{j<n} γ^j δ_{t+j}."""

    def one_more_step(_: Array, shorter: Array) -> Array:
        later = jnp.concatenate([shorter[1:], jnp.zeros_like(shorter[:1])])
        return delta + gamma * jnp.where(ended, 0.0, later)

    return jax.lax.fori_loop(1, jnp.minimum(n, len(delta)), one_more_step, delta)
