"""Keys that draw the opposite shocks, in any model: u becomes 1 − u, and z becomes −z."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.random import define_prng_impl

from pgrun.envs.model import Model, once_for_each_shape


def _plain(data: Array) -> Array:
    return jax.random.wrap_key_data(data[:2], impl="threefry2x32")


def _with_mask(keys: Array, mask: Array) -> Array:
    data = jax.random.key_data(keys)
    return jnp.concatenate([data, jnp.broadcast_to(mask, keys.shape)[..., None]], -1)


def _bits(data: Array, width: int, shape: tuple[int, ...]) -> Array:
    bits = jax.random.bits(_plain(data), shape, f"uint{width}")
    return bits ^ data[2].astype(bits.dtype)


# An ordinary key, and a third word that is XORed into every draw.
_MASKED = define_prng_impl(
    key_shape=(3,),
    seed=lambda seed: _with_mask(jax.random.key(seed, impl="threefry2x32"), jnp.uint32(0)),
    split=lambda data, shape: _with_mask(jax.random.split(_plain(data), shape), data[2]),
    fold_in=lambda data, index: _with_mask(jax.random.fold_in(_plain(data), index), data[2]),
    random_bits=_bits,
    name="masked_threefry",
)


def mirrored(keys: Array, strata: int = 2) -> Array:
    """Each key `strata` times, side by side. Each second copy draws the opposite of the one before.

    A uniform draw of the copies falls once in each of `strata` equal parts of [0, 1], if their
    number is a power of two. Each copy alone draws as any key does.
    """
    masks = [(j // 2 * (2**32 // strata)) ^ (j % 2 * (2**32 - 1)) for j in range(strata)]
    keys, mask = jnp.repeat(keys, strata), jnp.tile(jnp.array(masks, jnp.uint32), keys.size)
    return jax.random.wrap_key_data(_with_mask(keys, mask), impl=_MASKED)


@once_for_each_shape
def can_mirror(model: Model) -> bool:
    """A few samplers, such as `jax.random.poisson`, take only ordinary keys."""
    key = jax.random.key(0)
    try:
        model.step_packed(mirrored(key[None])[1], model.reset(key), model.action_space.zero())
    except (NotImplementedError, TypeError, ValueError):
        return False
    return True
