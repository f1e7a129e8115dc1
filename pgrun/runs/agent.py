"""An actor for NumPy callers."""

from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from pgrun.core.errors import BadInput
from pgrun.envs.environment import Environment
from pgrun.envs.spaces import Action
from pgrun.kernels.choice import chosen, using
from pgrun.learning.rollout import played
from pgrun.policies.actor import Actor, Situation
from pgrun.policies.torsos import Memory
from pgrun.xla.devices import as_arrays, call

# Two sizes mean two compilations at most, whatever batches are asked for.
_BLOCKS, _BLOCKS_OF_IMAGES = (64, 4096), (1, 64)


def _respond(actor: Actor, env: Environment, obs: Array, memory: Memory) -> dict[str, Any]:
    situation = Situation(obs, memory, feasible := env.feasible(obs))
    memory, distribution = actor.respond(situation)
    return {
        "act": played(env, actor, situation, distribution.mode()),
        "memory": memory if actor.has_memory else None,
        "output": distribution.output,
        "forecast": actor.forecast(obs),
        "blocked": None if feasible.mask is None else env.action_space.blocks(feasible.mask),
    }


class CompiledAgent:
    """Its actions are feasible in `env`, wherever the actor learned them."""

    def __init__(self, actor: Actor, env: Environment) -> None:
        self._actor, self._env, self._size = as_arrays(actor), as_arrays(env), env.observation_size
        self._blocks = _BLOCKS_OF_IMAGES if env.observation_images else _BLOCKS
        self._kernels, self._memory = chosen(), jax.eval_shape(lambda: actor.initial_memory(()))

    def _answers(self, obs: ArrayLike, memory: Memory = None) -> dict[str, Any]:
        if np.shape(obs)[-1:] != (self._size,):
            raise BadInput(
                f"An observation has {self._size} numbers, but obs has shape {np.shape(obs)}."
            )
        obs = np.asarray(self._env.remove_offsets(obs), np.float32)
        leading, count = obs.shape[:-1], obs.size // self._size
        empty = jax.tree.map(lambda x: np.zeros(leading + x.shape, x.dtype), self._memory)
        if memory is not None and np.shape(memory) != np.shape(empty):
            raise BadInput(f"memory has shape {np.shape(memory)}, and obs needs {np.shape(empty)}.")
        block = self._blocks[count > self._blocks[0]]
        shape = max(1, -(-count // block)), block
        given = obs, empty if memory is None else np.asarray(memory, np.float32)
        padded = jax.tree.map(lambda x: np.resize(x, shape + x.shape[len(leading) :]), given)
        with using(self._kernels):
            parts = [
                call(_respond, self._actor, self._env, *jax.tree.map(lambda x, i=i: x[i], padded))
                for i in range(shape[0])
            ]
        joined = lambda *x: np.concatenate(x)[:count].reshape(leading + x[0].shape[1:])
        answers: dict[str, Any] = jax.tree.map(joined, *parts)
        if answers["blocked"] is not None and answers["blocked"].any():
            raise BadInput(self._env.blocked_at(obs[answers["blocked"]][0]))
        return answers

    def packed_actions(self, obs: ArrayLike) -> np.ndarray:
        return np.asarray(self._answers(obs)["act"])

    def step(self, obs: ArrayLike, memory: Memory) -> tuple[np.ndarray, Memory]:
        """Packed actions, and the memory for the next step. None is an episode's first."""
        answers = self._answers(obs, memory)
        return np.asarray(answers["act"]), answers["memory"]

    def act(self, obs: Any) -> Action:
        flat = obs if self._env.on_host else self._env.flat_observations(obs)
        return self._env.action_space.unpacked(self.packed_actions(flat))

    def output(self, obs: ArrayLike) -> np.ndarray:
        return np.asarray(self._answers(obs)["output"])

    def forecast(self, obs: ArrayLike) -> np.ndarray | None:
        return self._answers(obs)["forecast"]
