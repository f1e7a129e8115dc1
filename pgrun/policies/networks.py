"""The network of a policy or a critic: a torso under named linear outputs."""

from typing import Any, NamedTuple

import jax
from flax import linen as nn
from jax import Array

from pgrun.policies.torsos import Memory, Torso, dense

Params = dict[str, Any]


class _Outputs(nn.Module):
    sizes: tuple[tuple[str, int], ...]
    scale: float
    bias: bool

    @nn.compact
    def __call__(self, features: Array) -> dict[str, Array]:
        return {
            name: dense(name, size, self.scale, self.bias)(features) for name, size in self.sizes
        }


class Network(NamedTuple):
    """Its parameters are the torso's layers and the outputs', side by side by name."""

    torso: Torso
    sizes: dict[str, int]
    scale: float
    """Of the outputs' first weights."""

    @property
    def _outputs(self) -> _Outputs:
        return _Outputs(tuple(self.sizes.items()), self.scale, self.torso.bias)

    def init(self, key: Array, inputs: Array) -> Params:
        rows = inputs.reshape(-1, inputs.shape[-1])
        memory = self.torso.initial_memory((len(rows),))
        (_, features), torso = self.torso.init_with_output(key, memory, rows, None)
        if extra := set(torso) - {"params"}:
            raise TypeError(f"it may have parameters alone, and it has {min(extra)}")
        return {**torso.get("params", {}), **self._outputs.init(key, features)["params"]}

    def __call__(
        self, params: Params, memory: Memory, inputs: Array, fresh: Array | None = None
    ) -> tuple[Memory, Params]:
        """The memory after each step, and the outputs.

        With `fresh`, which marks the first steps of episodes, the first axis is time, and only its
        first memory is read.
        """
        leading, variables = inputs.shape[:-1], {"params": params}
        rows = lambda x: x.reshape(-1, x.shape[-1])
        if fresh is not None:
            memory, fresh = jax.tree.map(lambda x: x[0], memory), fresh.reshape(len(fresh), -1)
        memory, features = self.torso.apply(
            variables, jax.tree.map(rows, memory), rows(inputs), fresh
        )
        results = memory, self._outputs.apply(variables, features)
        return jax.tree.map(lambda x: x.reshape(*leading, *x.shape[1:]), results)
