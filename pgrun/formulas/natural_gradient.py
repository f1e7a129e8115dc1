"""Natural-gradient steps and TRPO's line search, on one parameter vector."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

Product = Callable[[Array], Array]
BACKTRACK = 0.8


def conjugate_gradient(product: Product, target: Array, iterations: Any) -> Array:
    """x with product(x) ≈ target, for a symmetric positive-definite product."""
    return jax.scipy.sparse.linalg.cg(product, target, tol=1e-5, maxiter=iterations)[0]


def fisher_product(
    outputs: Callable[[Array], Any], mean_kl: Callable[[Any], Array], theta: Array
) -> Product:
    """v ↦ Fv = JᵀHJv, where F is the Hessian of mean_kl(outputs(θ)) at its minimum θ.

    The network is run forward once; each product then costs two linear passes.
    """
    at, pull = jax.vjp(outputs, theta)
    _, push = jax.vjp(pull, at)
    _, curvature = jax.linearize(jax.grad(mean_kl), at)
    return lambda v: pull(curvature(push((v,))[0]))[0]


def natural_step(gradient: Array, fisher: Product, max_kl: Any, iterations: Any) -> Array:
    """√(2ε / gᵀF⁻¹g) F⁻¹g: the best step whose KL, to second order, is ε."""
    direction = conjugate_gradient(fisher, gradient, iterations)
    length = gradient @ direction
    return jnp.where(length > 0, jnp.sqrt(2 * max_kl / length) * direction, 0.0)


def line_search(
    judge: Callable[[Array], tuple[Array, Array]], step: Array, max_kl: Any, tries: Any
) -> Array:
    """The longest of step, 0.8·step, … that improves the surrogate within the KL bound, else 0.

    `judge(step)` gives the improvement and the KL.
    """

    def searching(search: tuple[Array, Array, Array]) -> Array:
        tried, _, accepted = search
        return ~accepted & (tried < tries)

    def attempt(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        tried, longer, _ = search
        candidate = jnp.where(tried == 0, longer, BACKTRACK * longer)
        improvement, kl = judge(candidate)
        return tried + 1, candidate, (improvement > 0) & (kl <= max_kl)

    _, last, accepted = jax.lax.while_loop(
        searching, attempt, (jnp.int32(0), step, jnp.bool(False))
    )
    return jnp.where(accepted, last, 0.0)
