"""How much memory and arithmetic an iteration needs, worked out before anything is allocated."""

import functools
import math
from typing import Any, NamedTuple

import jax

from pgrun.core.errors import BadInput
from pgrun.learning.actor_critic import ActorCritic
from pgrun.learning.loop import Program
from pgrun.policies.policy import Policy
from pgrun.xla.devices import as_arrays, shape_key

MAX_BATCH_BYTES = 16 * 2**30
_WORTH_TWO_CORES = 500_000
"""Steps × parameters in an iteration, below which meeting costs more than splitting saves."""


class Size(NamedTuple):
    parameters: int
    bytes: int
    splits: bool


@functools.lru_cache(256)
def _policy_shape(key: Any) -> tuple[int, int, int]:
    """The number of parameters, the length of an observation, and the size of an input."""
    structure, shapes = key

    def sizes(settings: Any, env: Any) -> Any:
        policy = Policy.create(jax.random.key(0), settings, env, False)
        obs = jax.numpy.zeros(env.observation_size)
        return policy, obs, policy.inputs(obs)

    abstract = structure.unflatten(jax.ShapeDtypeStruct(*shape) for shape in shapes)
    policy, obs, inputs = jax.eval_shape(sizes, *abstract)
    return policy.size, obs.size, inputs.size


def measure(program: Program) -> Size:
    algorithm = program.algorithm
    parameters, obs, inputs = _policy_shape(shape_key(as_arrays((program.policy, program.env))))
    policy = program.policy
    hidden = sum(policy.torso.widths) * (policy.name != "linear") * (4 if policy.has_memory else 1)
    if policy.images:
        # Only a minibatch is ever floats and feature maps.
        share = min(1, 4 / getattr(algorithm, "minibatches", 1))
        obs -= sum(3 * math.prod(image.shape) // 4 for image in policy.images if image.in_bytes)
        inputs = int(inputs * share)
    per_step = 3 * obs + 2 * inputs + 2 * hidden + 32
    floats = algorithm.batch_steps * per_step + algorithm.extra_floats(parameters) + 16 * parameters
    if 4 * floats > MAX_BATCH_BYTES:
        raise BadInput(
            f"An iteration of {algorithm.batch_steps:,} steps with {parameters:,} parameters needs "
            f"about {4 * floats / 2**30:,.0f} GB; the limit is {MAX_BATCH_BYTES // 2**30} GB. "
            "Lower algo.num_envs, the length of a rollout, or the size of the policy."
        )
    worthwhile = algorithm.batch_steps * parameters >= _WORTH_TWO_CORES
    two_networks = isinstance(algorithm, ActorCritic) and not program.env.on_host
    return Size(parameters, 4 * floats, splits=two_networks and worthwhile)
