"""A dense layer's matrix product, a convolution, and activations."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgrun.kernels.choice import twin_of

_NARROW = 4
_MANY_ROWS = 32
_MANY_INPUTS = 512
"""With more, transposing them costs more than it saves."""
_FEW_PIXELS = 256
_barrier = jax.lax.optimization_barrier
"""Keeps XLA from folding a transpose into a far slower product."""
_SATURATED = 7.9
# The minimax fit of tanh(x)/x on [0, 7.9] by a ratio of quartics in x², highest power first.
_TOP = (1.54896318e-08, 2.20669403e-05, 0.00358164313, 0.134528586, 1.0)
_BOTTOM = (8.62371783e-07, 0.000342798401, 0.026202338, 0.467861883, 1.0)


@jax.custom_jvp
def _tanh(x: Array) -> Array:
    """Within 5e-7, relatively, in fewer instructions than XLA's: 4% of a PPO iteration."""
    x = jnp.where(x > _SATURATED, _SATURATED, jnp.where(x < -_SATURATED, -_SATURATED, x))
    square = x * x
    top, bottom = jnp.asarray(_TOP[0]), jnp.asarray(_BOTTOM[0])
    for above, below in zip(_TOP[1:], _BOTTOM[1:], strict=True):
        top, bottom = top * square + above, bottom * square + below
    return x * top / bottom


_tanh.defjvps(lambda change, y, _: change * (1 - y * y))
tanh = twin_of(jnp.tanh)(jax.jit(_tanh))


@twin_of(jax.nn.silu)
def silu(x: Array) -> Array:
    """x·sigmoid(x), with no exponential."""
    half = x / 2
    return half + half * tanh(half)


@jax.custom_vjp
def _matmul(x: Array, kernel: Array) -> Array:
    """x @ kernel and its derivatives, in the forms for which XLA has fast CPU kernels."""
    narrow = kernel.shape[1] <= _NARROW
    return jnp.stack([x @ column for column in kernel.T], 1) if narrow else x @ kernel


@jax.custom_vjp
def _kernel_cotangent(x: Array, cotangent: Array) -> Array:
    """xᵀ @ cotangent."""
    width = cotangent.shape[1]
    if len(x) == 1:
        return x.T * cotangent
    if width > _NARROW:
        return _barrier(x.T) @ cotangent
    padded = jnp.pad(cotangent.T, ((0, int(width == 1)), (0, 0)))
    return _barrier(_barrier(padded) @ x)[:width].T


def _input_cotangent(cotangent: Array, kernel: Array) -> Array:
    """cotangent @ kernelᵀ."""
    width = kernel.shape[1]
    if width > _NARROW:
        return cotangent @ _barrier(kernel.T)
    return jnp.asarray(sum(cotangent[:, j, None] * kernel[None, :, j] for j in range(width)))


_matmul.defvjp(
    lambda x, kernel: (_matmul(x, kernel), (x, kernel)),
    lambda saved, cotangent: (
        _input_cotangent(cotangent, saved[1]),
        _kernel_cotangent(saved[0], cotangent),
    ),
)
# The natural gradient differentiates the backward pass.
_kernel_cotangent.defvjp(
    lambda x, cotangent: (_kernel_cotangent(x, cotangent), (x, cotangent)),
    lambda saved, change: (_input_cotangent(saved[1], change), _matmul(saved[0], change)),
)


@twin_of(jnp.matmul)
def matmul(x: Array, kernel: Array) -> Array:
    # A single row is usually one episode's, under vmap, whose outer product can then be fused.
    suited = not 1 < len(x) < _MANY_ROWS and max(kernel.shape) > _NARROW
    suited &= len(kernel) <= _MANY_INPUTS
    return _matmul(x, kernel) if suited else x @ kernel


def _convolve(images: Array, kernel: Array, side: int, stride: int) -> Array:
    kernel, layout = kernel.reshape(side, side, images.shape[-1], -1), ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        images, kernel, (stride, stride), "VALID", dimension_numbers=layout
    )


@twin_of(_convolve)
def convolve(images: Array, kernel: Array, side: int, stride: int) -> Array:
    """Of [row, height, width, channel], with no padding. `kernel` is [side² × channel, output].

    Copying out the patches of a small image, for one matrix product, is twice as fast.
    """
    count, height, width, channels = images.shape
    if height * width > _FEW_PIXELS or stride > 1:
        return _convolve(images, kernel, side, stride)
    down, across, line = np.indices((height - side + 1, width - side + 1, side))
    gathered = lambda rows: jax.lax.gather(
        rows,
        (((down + line) * width + across) * channels).reshape(-1, 1),
        jax.lax.GatherDimensionNumbers((0, 2), (), (1,)),
        (count, side * channels),
        mode="promise_in_bounds",
    )
    # XLA would make each pixel again for every patch that holds it, but cannot fuse into a branch.
    # The other branch is for a kernel whose product is NaN whatever the patches are.
    patches = jax.lax.cond(
        jnp.isnan(kernel[0, 0]),
        lambda rows: jnp.zeros_like(gathered(rows)),
        gathered,
        images.reshape(count, -1),
    )
    return (patches.reshape(-1, len(kernel)) @ kernel).reshape(count, *line.shape[:2], -1)
