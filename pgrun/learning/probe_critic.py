"""The critic for probes, which learns differences within pairs on scales of its own."""

import jax
import jax.numpy as jnp
from jax import Array

from pgrun.learning.critic import Critic, Targets
from pgrun.learning.probes import ADVANTAGE_LIMIT, relax_limit
from pgrun.learning.rollout import Batch
from pgrun.policies.fitted import refinement
from pgrun.policies.networks import Network, Params

_MAX_EXPONENT = 20.0
"""Keeps the square of a value finite in float32."""


def expand_value(output: Array, linear_above: Array) -> Array:
    """Return sinh(`output`) below `linear_above`, and the tangent of the sinh above it.

    Utilities and costs fall like a power, which needs the exponential lower branch. The actor
    moves toward states of high predicted value, and bootstrapping copies that value back, so an
    exponential upper branch would amplify the network's extrapolation error.
    """
    curve = jnp.sinh(output.clip(-_MAX_EXPONENT, _MAX_EXPONENT))
    tangent = jnp.sinh(linear_above) + jnp.cosh(linear_above) * (output - linear_above)
    return jnp.where(output < linear_above, curve, tangent)


def huber_loss(error: Array, limit: Array) -> Array:
    """Return Huber's loss. The gradient of Optax's cancels to 0 in float32 for a large `limit`."""
    slope = jax.lax.stop_gradient(error.clip(-limit, limit))
    return slope * (error - slope / 2)


class ProbeCritic(Critic):
    """One output gives V, through `expand_value`.

    Further outputs give the stakes: the usual size of an advantage at each state, for each entry
    of the action. In those units rich and poor states count alike, and so do the entries.
    """

    endings_differ: Array
    """Whether the members of a pair can end apart, which makes the level of V matter."""
    linear_above: Array
    """The argument of `expand_value`."""

    @property
    def _network(self) -> Network:
        network = super()._network
        sizes = {"value": 1, "stakes": self.env.action_space.entries}
        return network._replace(sizes=sizes, scale=min(network.scale, 0.05))

    def _to_value(self, obs: Array, output: Array) -> Array:
        if self.settings.is_mapped(self.env):
            return super()._to_value(obs, output)
        return expand_value(output, self.linear_above)

    def _phased(self, exploring: float, ending: float, refining: float) -> Array:
        """A level learns far from the policy, and across an ending. Differences learn precisely."""
        last = jnp.where(self.endings_differ, ending, refining)
        return exploring + (last - exploring) * refinement(self.policy.progress)

    def _chose(self, targets: Targets) -> Array:
        assert targets.probed is not None
        return targets.probed[..., self.env.action_space.amounts :].any(-1)

    def _log_stakes(self, outputs: Params, targets: Targets) -> Array:
        """They multiply a model's own stakes. A floor keeps a flat V from growing stiff."""
        learned = (outputs["stakes"] * targets.probed).sum(-1).clip(-12, 15) - 3
        floored = jnp.logaddexp(self._phased(0, -3, -6), learned)
        move = jnp.where(self._chose(targets), 1.0, self.policy.sigma)
        return floored + jnp.log(move * targets.stakes)

    def targets(self, batch: Batch, value: Array) -> Targets:
        """The first step gets no weight: its return is Q of the perturbed action, and not V."""
        targets = super().targets(batch, value)
        return targets.replace(weight=targets.weight.at[0].set(0.0), probed=batch.probed)

    def for_actor(self, batch: Batch, advantage: Array, targets: Targets) -> tuple[Batch, Array]:
        """The first step alone, in which the probes were made."""
        moves, advantage, first = jax.tree.map(lambda x: x[:1], (batch, advantage, targets))
        # A choice is only half levelled, so that a ruinous one still outweighs a near tie.
        power = jnp.where(self._chose(first), 0.5, 1.0)
        return moves, advantage * jnp.exp(-power * self._log_stakes(self.outputs(first), first))

    def loss(self, targets: Targets) -> Array:
        """Return the loss over `targets`, whose rows come in pairs.

        Each weight depends on the state alone, so once the limits are lifted the minimum is the
        mean of the targets, however they are skewed.
        """
        assert targets.probed is not None and targets.advantage is not None
        outputs, progress = self.outputs(targets), self.policy.progress
        value = self._to_value(targets.obs, outputs["value"][..., 0])
        error = value - targets.value
        log_stakes = self._log_stakes(outputs, targets).reshape(-1, 2).mean(1)
        limit = relax_limit(ADVANTAGE_LIMIT, progress)

        difference = (error[::2] - error[1::2]) * jax.lax.stop_gradient(jnp.exp(-log_stakes))
        difference_loss = huber_loss(difference, limit)
        # A Laplace distribution's log-likelihood, which is greatest at the mean size.
        size = jnp.abs(targets.advantage[::2])
        stakes_loss = (size > 0) * (jnp.minimum(size * jnp.exp(-log_stakes), limit) + log_stakes)
        pair_loss = targets.probed[::2].sum(-1) * (difference_loss + 0.1 * stakes_loss)

        relative_error = error * jax.lax.stop_gradient(jax.lax.rsqrt(1 + value**2))
        level_loss = targets.weight * huber_loss(relative_error, relax_limit(1.0, progress))
        return pair_loss.mean() + jnp.exp(self._phased(4.6, 3.4, 1.0)) * level_loss.mean()
