"""Estimators of ∇J from whole episodes.

`log_prob(θ, steps)` gives log π_θ(a | s) for a pytree of steps with any leading axes. Here `steps`
has axes [step, episode], and weights are zero after an episode's end. An estimate is one vector.
With `whole`, a step's probability depends on the earlier ones, so no episode is cut up.
θ is any pytree: joining its layers for every episode would cost more than the estimate.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from pgrun.formulas.baselines import optimal_baseline
from pgrun.formulas.natural_gradient import conjugate_gradient
from pgrun.kernels.padding import Fold, all_at_once, fold_over_steps, fold_over_time

Tree = Any
LogProb = Callable[[Tree, Tree], Array]


def _add_score(log_prob: LogProb, theta: Tree) -> Fold[Tree, Tree]:
    """(ψ, steps, w) ↦ ψ + Σ w ∇log π(a | s)."""

    def total(theta: Tree, steps: Tree, weight: Array) -> Array:
        log_probs = log_prob(theta, steps)
        assert log_probs.shape == weight.shape
        return (weight * log_probs).sum()

    return lambda score, *given: jax.tree.map(jnp.add, score, jax.grad(total)(theta, *given))


def _zeros(theta: Tree, *leading: int) -> Tree:
    return jax.tree.map(lambda x: jnp.zeros((*leading, *x.shape), x.dtype), theta)


def _less_baseline(score: Array, weighted: Array, peers: int) -> Array:
    """(1/N) Σ_i ψ_h (R − b_h), from one layer's ψ and ψR, both [episode, …]."""
    score, weighted = (x.reshape(len(x), -1) for x in (score, weighted))
    return (weighted - score * optimal_baseline(score, weighted, peers)).mean(0)


def likelihood_ratio(
    log_prob: LogProb, theta: Tree, steps: Tree, weight: Array, whole: bool = False
) -> Array:
    """(1/N) Σ_i Σ_t w_t ∇log π(a_t | s_t). The weight w_t is what tells the methods apart."""
    fold = all_at_once if whole else fold_over_steps
    total = fold(_add_score(log_prob, theta), _zeros(theta), steps, weight)
    return ravel_pytree(total)[0] / weight.shape[1]


def with_optimal_baseline(
    log_prob: LogProb,
    theta: Tree,
    steps: Tree,
    credit: Array,
    returns: Array,
    peers: int,
    whole: bool = False,
) -> Array:
    """g_h = (1/N) Σ_i ψ_h (R − b_h), where ψ = Σ_t credit_t ∇log π(a_t | s_t).

    Memory is episodes × parameters: the sum over time comes first.
    """
    add_scores = jax.vmap(_add_score(log_prob, theta), in_axes=(0, 1, 1))
    fold = all_at_once if whole else fold_over_time
    score, weighted = (
        fold(add_scores, _zeros(theta, credit.shape[1]), steps, weight)
        for weight in (credit, credit * returns)
    )
    return ravel_pytree(jax.tree.map(partial(_less_baseline, peers=peers), score, weighted))[0]


def gpomdp(
    log_prob: LogProb, theta: Tree, steps: Tree, valid: Array, reward: Array, peers: int
) -> Array:
    """g_h = (1/N) Σ_i Σ_k (Σ_{t≤k} ∇_h log π(a_t | s_t)) (c_k r_k − b_kh); `reward` is c_k r_k.

    An episode that has ended still owes b_kh: when it ends depends on its actions.
    """
    add_scores = jax.vmap(_add_score(log_prob, theta))

    def add_step(k: Array, sums: tuple[Tree, Tree]) -> tuple[Tree, Tree]:
        def add_term(trace: Array, gradient: Array) -> Array:
            trace = trace.reshape(len(trace), -1)
            term = _less_baseline(trace, trace * reward[k][:, None], peers)
            return gradient + term.reshape(gradient.shape)

        trace = add_scores(sums[0], jax.tree.map(lambda x: x[k], steps), valid[k])
        return trace, jax.tree.map(add_term, trace, sums[1])

    start = _zeros(theta, valid.shape[1]), _zeros(theta)
    return ravel_pytree(jax.lax.fori_loop(0, valid.any(1).sum(), add_step, start)[1])[0]


def finite_difference(perturbations: Array, returns: Array, peers: int) -> tuple[Array, Array]:
    """[g, R_ref] = (ΔΘᵀΔΘ)⁻¹ ΔΘᵀR̂, where row i of ΔΘ is [Δθ_i, 1].

    Centring solves for the column of ones. Each run of `peers` episodes has its own R_ref,
    and their mean is returned.
    """

    def centred(x: Array) -> Array:
        grouped = x.reshape(-1, peers, *x.shape[1:])
        return (grouped - grouped.mean(1, keepdims=True)).reshape(x.shape)

    design = centred(perturbations)
    gradient = conjugate_gradient(
        lambda v: (design @ v) @ design, centred(returns) @ design, 2 * design.shape[1]
    )
    return gradient, (returns - perturbations @ gradient).mean()
