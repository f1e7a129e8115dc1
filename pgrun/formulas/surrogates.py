"""Per-step objectives and penalties."""

import jax.numpy as jnp
from jax import Array


def surrogate(ratio: Array, advantage: Array) -> Array:
    """ρÂ with ρ = π_θ/π_old, to be maximised. At θ_old its gradient is Â ∇log π."""
    assert ratio.shape == advantage.shape
    return ratio * advantage


def clipped_surrogate(ratio: Array, advantage: Array, epsilon: float) -> Array:
    """min(ρÂ, clip(ρ, 1−ε, 1+ε)Â), to be maximised."""
    clipped = jnp.clip(ratio, 1 - epsilon, 1 + epsilon)
    return jnp.minimum(surrogate(ratio, advantage), surrogate(clipped, advantage))


def sampled_kl(log_ratio: Array) -> Array:
    """ρ − 1 − log ρ: never negative, and KL(π_old ‖ π_θ) in expectation."""
    return jnp.expm1(log_ratio) - log_ratio


def overshoot(mean: Array, low: Array, high: Array) -> Array:
    """Squared distance past the bounds, where every draw is clipped and returns give no signal."""
    return ((mean - jnp.clip(mean, low, high)) ** 2).sum(-1)
