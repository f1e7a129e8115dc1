"""A call from compiled code to the host."""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array
from jax.experimental import io_callback

from pgrun.kernels.choice import twin_of

Shapes = tuple[jax.ShapeDtypeStruct, ...]


def _through_copies(fill: Callable[..., None], shapes: Shapes, *inputs: object) -> list[Array]:
    def serve(*arguments: Array) -> list[np.ndarray]:
        outputs = [np.empty(shape.shape, shape.dtype) for shape in shapes]
        fill(*map(np.asarray, arguments), *outputs)
        return outputs

    return io_callback(serve, list(shapes), *inputs)


@twin_of(_through_copies)
def on_host(fill: Callable[..., None], shapes: Shapes, *inputs: object) -> list[Array]:
    """`fill(*inputs, *outputs)` writes the outputs in place: 12 µs, where the twin takes 190."""
    from jax.experimental.buffer_callback import buffer_callback

    serve = lambda _, outputs, *arguments: fill(*map(np.asarray, (*arguments, *outputs)))
    return list(buffer_callback(serve, shapes, has_side_effect=True)(*inputs))
