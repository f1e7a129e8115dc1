"""Baselines from the other episodes of a batch.

An episode's own return in its baseline would bias the gradient by O(1/N), so each one leaves
itself out.
"""

import jax.numpy as jnp
from jax import Array


def leave_one_out_ratio(top: Array, bottom: Array, peers: int, axis: int = -1) -> Array:
    """Σ_{j≠i} top_j / Σ_{j≠i} bottom_j within each run of `peers` along `axis`; 0 for no others."""
    assert top.shape == bottom.shape
    axis %= top.ndim
    grouped = (*top.shape[:axis], -1, peers, *top.shape[axis + 1 :])

    def others(x: Array) -> Array:
        x = x.reshape(grouped)
        total = jnp.flip(x, axis + 1) if peers == 2 else x.sum(axis + 1, keepdims=True) - x
        return total.reshape(top.shape)

    weight = others(bottom)
    # Subtracting a dominant own term from the sum leaves only rounding error.
    known = weight > (0 if peers == 2 else 1e-6) * bottom
    return jnp.where(known, others(top) / jnp.where(known, weight, 1.0), 0.0)


def mean_of_others(values: Array, weights: Array, peers: int) -> Array:
    """b_i = Σ_{j≠i} w_j v_j / Σ_{j≠i} w_j, along the last axis."""
    weights = weights.astype(values.dtype)
    return leave_one_out_ratio(weights * values, weights, peers)


def optimal_baseline(score: Array, weighted_score: Array, peers: int) -> Array:
    """b_h = E[ψ_h² R] / E[ψ_h²] for each component h, from ψ and ψR, both [episode, component]."""
    return leave_one_out_ratio(score * weighted_score, score**2, peers, axis=0)
