"""Torsos: Flax modules that map (memory, inputs) to (memory, features), both by rows."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from msgspec import Meta

from pgrun.envs.images import Images
from pgrun.kernels.layers import convolve, matmul, silu, tanh

Memory = Any
"""A pytree that starts each episode at zero. An empty tuple is no memory."""
Width = Annotated[int, Meta(ge=1, le=8192)]
Widths = Width | Annotated[tuple[Width, ...], Meta(min_length=1, max_length=32)]
Depth = Annotated[int, Meta(ge=1, le=32)]
Activation = Literal["tanh", "relu", "silu"]
TorsoName = Literal["mlp", "linear", "cnn", "gru", "custom"]
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": tanh,
    "relu": jax.nn.relu,
    "silu": silu,
}
_CONVOLUTIONS = {
    36: ((2, 8, 4), (4, 4, 2), (4, 3, 1)),
    17: ((1, 4, 2), (2, 3, 2)),
    0: ((1, 3, 1),),
}
"""From an image's shorter side up: each layer's multiple of `channels`, its side and its stride.

They are those of Mnih and others (2015) for large images, and MinAtar's for small ones.
"""
_LONGEST_GATE_BIAS = 3.0


def _uniform(scale: float) -> nn.initializers.Initializer:
    # An orthogonal start would call LAPACK, whose bits depend on the number of cores.
    return nn.initializers.variance_scaling(scale**2, "fan_in", "uniform")


def dense(name: str, size: int, scale: float, bias: bool) -> nn.Dense:
    product = lambda x, kernel, *_, **__: matmul(x, kernel)
    return nn.Dense(size, bias, kernel_init=_uniform(scale), dot_general=product, name=name)


class Torso(nn.Module):
    """The base passes its inputs on, which makes a linear policy.

    Build layers with `dense`, whose start is the same on any number of cores. The names `action`,
    `forecast`, `value`, `stakes` and `log_std` are taken.
    """

    widths: tuple[int, ...] = ()
    activation: Activation = "tanh"
    bias: bool = True
    layer_norm: bool = False
    images: Images = ()
    """They come first among the inputs, with their channels last."""
    channels: int = 16
    module: type[nn.Module] | None = None
    """The user's own."""

    @nn.nowrap
    def initial_memory(self, shape: tuple[int, ...]) -> Memory:
        return ()

    def __call__(self, memory: Memory, inputs: Array, fresh: Array | None) -> tuple[Memory, Array]:
        """With `fresh` [step, sequence], the rows are those steps, and `memory` is the first's."""
        return memory, self.features(inputs)

    def features(self, inputs: Array) -> Array:
        return inputs

    @nn.nowrap
    def _split(self, inputs: Array) -> tuple[list[Array], Array]:
        pictures, start = [], 0
        for image in self.images:
            pixels = inputs[:, start : (start := start + math.prod(image.shape))]
            pictures.append(pixels.reshape(-1, *image.dimensions))
        return pictures, inputs[:, start:]


class MLP(Torso):
    """Hidden layers, above convolutions of its images if it has any."""

    @nn.compact
    def features(self, inputs: Array) -> Array:
        if self.images:
            pictures, vector = self._split(inputs)
            maps = [self._convolved(index, picture) for index, picture in enumerate(pictures)]
            inputs = jnp.concatenate([*maps, vector], -1)
        for index, width in enumerate(self.widths):
            inputs = dense(f"hidden_{index}", width, 2**0.5, self.bias)(inputs)
            if self.layer_norm:
                inputs = nn.LayerNorm(name=f"norm_{index}", use_bias=self.bias)(inputs)
            inputs = _ACTIVATIONS[self.activation](inputs)
        return inputs

    @nn.nowrap
    def _convolved(self, index: int, x: Array) -> Array:
        least = max(side for side in _CONVOLUTIONS if side <= min(x.shape[1:3]))
        for layer, (multiple, side, stride) in enumerate(_CONVOLUTIONS[least]):
            x = _Convolution(multiple * self.channels, side, stride, name=f"conv_{index}_{layer}")(
                x
            )
            x = _ACTIVATIONS[self.activation](x)
        return x.reshape(len(x), -1)


class _Convolution(nn.Module):
    channels: int
    side: int
    stride: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", _uniform(2**0.5), (self.side**2 * x.shape[-1], self.channels))
        bias = self.param("bias", nn.initializers.zeros, (self.channels,))
        return convolve(x, kernel, self.side, self.stride) + bias[None, None, None]


class _Cell(nn.Module):
    """A gated recurrent unit, over [step, sequence]. It gives its memory after each step."""

    @nn.compact
    def __call__(self, memory: Array, inputs: Array, fresh: Array) -> Array:
        width = memory.shape[-1]
        given = dense("input", 3 * width, 1.0, True)(inputs).reshape(*fresh.shape, -1)
        kernel = self.param("kernel", _uniform(1.0), (width, 3 * width))
        # The units start out remembering for 2 to 20 steps.
        lasting = jnp.linspace(0.0, _LONGEST_GATE_BIAS, width)[None]

        def step(memory: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            memory = jnp.where(now[1][:, None], 0.0, memory)
            (r, z, n), (hr, hz, hn) = (jnp.split(x, 3, -1) for x in (now[0], memory @ kernel))
            reset, kept = jax.nn.sigmoid(r + hr), jax.nn.sigmoid(z + hz + lasting)
            memory = kept * memory + (1 - kept) * tanh(n + reset * hn)
            return memory, memory

        return jax.lax.scan(step, memory, (given, fresh))[1].reshape(-1, width)


class GRU(MLP):
    """An MLP's features, plus the memory of a gated recurrent unit that reads them."""

    def setup(self) -> None:
        self.gru = _Cell()

    @nn.nowrap
    def initial_memory(self, shape: tuple[int, ...]) -> Array:
        return jnp.zeros((*shape, self.widths[-1]))

    def __call__(self, memory: Array, inputs: Array, fresh: Array | None) -> tuple[Array, Array]:
        features = self.features(inputs)
        fresh = jnp.zeros((1, len(inputs)), bool) if fresh is None else fresh
        memory = self.gru(memory, features, fresh)
        return memory, features + memory


class Custom(Torso):
    """The user's module gets rows of inputs, of a lone image, or a dictionary of both kinds."""

    @nn.compact
    def features(self, inputs: Array) -> Array:
        assert self.module is not None
        pictures, vector = self._split(inputs)
        parts = {image.name: x for image, x in zip(self.images, pictures, strict=True)}
        parts |= {"vector": vector} if vector.size else {}
        features = self.module(name="own")(parts if len(parts) > 1 else parts.popitem()[1])
        if not (isinstance(features, Array) and features.shape[:1] == inputs.shape[:1]):
            raise TypeError(
                f"it must return an array of features for each of the {len(inputs)} rows"
            )
        return features.reshape(len(inputs), -1).astype(float)


TORSOS: dict[str, type[Torso]] = {
    "mlp": MLP,
    "linear": Torso,
    "cnn": MLP,
    "gru": GRU,
    "custom": Custom,
}
