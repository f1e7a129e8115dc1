"""Importance weights, kept as logarithms until the last step."""

import jax
import jax.numpy as jnp
from jax import Array

from pgrun.formulas.returns import forward_sum


def trajectory_log_weights(log_ratio: Array) -> Array:
    """log Π_t π_θ(a_t | s_t)/π′(a_t | s_t) over the whole episode, repeated at each step."""
    return jnp.broadcast_to(log_ratio.sum(0), log_ratio.shape)


def per_decision_log_weights(log_ratio: Array) -> Array:
    """The same product over t ≤ k, for the reward at step k: later actions cannot change it."""
    return forward_sum(log_ratio)


def self_normalized(log_weights: Array) -> Array:
    """Weights scaled to average 1 over the episodes: bounded, at the price of O(1/N) bias."""
    return jax.nn.softmax(log_weights, axis=-1) * log_weights.shape[-1]


def effective_sample_size(log_weights: Array) -> Array:
    """(Σw)² / Σw²."""
    return 1 / jnp.sum(jax.nn.softmax(log_weights) ** 2)
