"""Probing: a pair moves one entry of the action in opposite ways, and then follows the policy.

The pair shares its shocks, so the difference in its returns is the effect of that move alone. No
later noise blurs it, and the policy that is being valued is the noise-free one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pgrun.envs.mirror import mirrored
from pgrun.envs.model import select
from pgrun.kernels.cores import across_environments
from pgrun.learning.pilot import STEPS
from pgrun.learning.rollout import Batch, Cursor, Sampler
from pgrun.learning.shared_shocks import Groups
from pgrun.policies.actor import Situation
from pgrun.policies.distributions import Distribution, Draw
from pgrun.policies.fitted import refinement
from pgrun.policies.normalizer import safe_divide
from pgrun.policies.policy import Policy

LEEWAY = 0.2
"""How far past a bound a mean may go before `algo.bound_coef` pulls it back."""
ADVANTAGE_LIMIT = 300.0
"""In stakes, while the run explores. A tighter limit would hide rare large losses."""
_TEMPERATURE, _WEIGHT_OF_CHOICES = 0.1, 0.6
_WARM_UP, _EXPLORING_PACE = 0.05, 0.3
_WHILE_EXPLORING = 0.95
_IMPATIENCE, _IMPATIENT_UNTIL = 0.2, 0.15
_CHOICE_SCALE_RATE = 0.02
"""Short beside a run's schedules, and long enough to average over rare advantages."""


class _Moves(NamedTuple):
    """For each family of pairs."""

    noise: Array
    entry: Array
    """One-hot."""
    wander: Array
    """Noise that all its members add to their later actions, while the run explores."""
    stop: Array
    """The step from which the next rollout goes on."""


class _Carry(NamedTuple):
    cursor: Cursor
    kept: Cursor
    matters: Array
    """Neither member's episode has ended since the move."""


def _excess(policy: Policy, situation: Situation, mean: Array) -> Array:
    """How far a Gaussian's mean lies beyond the draws at which the action is clipped."""
    bounds = policy.draw_bounds(situation.obs, situation.feasible)
    assert bounds is not None
    return mean - jnp.clip(mean, *bounds)


def _moves(sampler: Sampler, policy: Policy, key: Array, families: int, steps: int) -> _Moves:
    space, keys = sampler.env.action_space, jax.random.split(key, 3)
    noise, wander = space.noise(keys[0], (2, families))
    entry = jnp.arange(families) + jax.random.randint(keys[1], (), 0, space.entries)
    return _Moves(
        noise=noise,
        entry=jax.nn.one_hot(entry % space.entries, space.entries),
        wander=wander * (1 - refinement(policy.progress)),
        # If all went on from the last step, rollouts would begin at the same few ages for ever.
        stop=jax.random.randint(keys[2], (families,), (steps - 1) // 2, steps),
    )


def probe(
    sampler: Sampler, policy: Policy, cursor: Cursor, key: Array, steps: int, strata: int
) -> tuple[Cursor, Batch]:
    """One rollout. A family of `strata` pairs makes one move from one state, under spread luck."""
    family, pairs = Groups(size=2 * strata), sampler.count // 2
    move_key, shock_key, start_key = jax.random.split(key, 3)
    # A poor policy's states can drift without limit, so long episodes wait for a better one.
    longest = STEPS * (sampler.horizon / STEPS) ** jnp.minimum(policy.progress / 0.3, 1.0)
    sampler = sampler.replace(horizon=jnp.minimum(sampler.horizon, jnp.round(longest)))

    def play(cursor: Cursor, moves: _Moves, pair: Array, keys: Array) -> tuple[Cursor, Batch]:
        moves, second = family.shared(moves), jnp.arange(len(cursor.clock)) % 2 == 1

        def step(carry: _Carry, now: tuple[Array, Array]) -> tuple[_Carry, Batch]:
            index, keys = now

            def choose(situation: Situation, behaviour: Distribution) -> tuple[Draw, Draw]:
                moved = behaviour.probe(moves.noise, moves.entry, second)
                draw = jnp.where(index == 0, moved, behaviour.sample(moves.wander))
                if (amounts := behaviour.gaussian(draw)) is None:
                    return draw, draw
                # From beyond a bound the move starts at the bound, so that a corner can be left.
                excess = _excess(policy, situation, amounts.mean)
                excess = jnp.pad(excess, ((0, 0), (0, draw.shape[1] - excess.shape[1])))
                return draw, draw - excess * (index == 0) * moves.entry

            keys = mirrored(keys, strata) if strata > 1 else keys
            cursor, transition = sampler.step(policy, carry.cursor, choose, keys)
            start = lambda pair: jax.random.fold_in(jax.random.fold_in(start_key, index), pair)
            cursor = sampler.restart(cursor, lambda: jax.vmap(start)(pair))
            matters = carry.matters & sampler.groups.all(~transition.ended)
            transition = transition.replace(probed=moves.entry * carry.matters[:, None])
            return _Carry(
                cursor, select(index == moves.stop, cursor, carry.kept), matters
            ), transition

        first = _Carry(cursor, cursor, jnp.ones_like(second))
        last, batch = jax.lax.scan(step, first, (jnp.arange(steps), keys))
        return last.kept, batch

    families = sampler.count // family.size
    cursor = sampler.restart(family.rejoined(cursor), lambda: jax.random.split(start_key, pairs))
    moves, keys = (
        _moves(sampler, policy, move_key, families, steps),
        jax.random.split(shock_key, (steps, families)),
    )
    given = family.rejoined(cursor), moves, jnp.arange(pairs), keys
    cursor, batch = across_environments(
        play, given, ((0, 0, 0, 1), (0, 1)), (steps, sampler.count), family.size
    )
    # States that run away would drag the scales after them.
    fitted = policy.scales.fitted
    assert fitted is not None
    lost = (jnp.abs(batch.reward - fitted.rewards.centre) > fitted.runaway).any(0)
    lost &= refinement(policy.progress) < 1
    return cursor.replace(finished=cursor.finished | lost), batch


def patience(policy: Policy) -> Array:
    """The share of the discount. Until an unstable model is under control, its value is −∞."""
    assert policy.scales.fitted is not None
    early = jnp.maximum(1 - policy.progress / _IMPATIENT_UNTIL, 0.0)
    return 1 - _IMPATIENCE * early * jnp.isfinite(policy.scales.fitted.runaway)


def caution(progress: Array) -> Array:
    """The share of both rates. While exploring, larger steps are mostly noise."""
    return _EXPLORING_PACE ** (1 - refinement(progress))


def pace(progress: Array) -> Array:
    """The actor's share of its rate. It waits for the critic, without which it would be myopic."""
    return jnp.minimum(progress / _WARM_UP, 1.0) ** 2 * caution(progress)


def phased_lambda(final: float, progress: Array) -> Array:
    """While exploring, an advantage leans less on the critic."""
    return _WHILE_EXPLORING + (final - _WHILE_EXPLORING) * refinement(progress)


def phased_momentum(final: float, progress: Array) -> Array:
    """It rises as the steps shrink. A long memory with long steps overturns a pendulum."""
    return _WHILE_EXPLORING + (final - _WHILE_EXPLORING) * progress


def relax_limit(limit: float, progress: Array) -> Array:
    """Return a clipping limit that is `limit` while the run explores, and is then lifted.

    Clipping keeps an untrained critic stable, but it biases the mean of a skewed return.
    """
    return limit / jnp.maximum(1 - refinement(progress), 1e-12)


def shape_advantages(
    policy: Policy, moves: Batch, advantage: Array, choice_scale: Array
) -> tuple[Array, Array]:
    """Return the actor's coefficients on ∇log π, and the updated `choice_scale`.

    `moves` is a rollout's first step, and `advantage` is in stakes. `choice_scale` is the running
    mean size of the advantages of discrete choices, or 0 before the first. It comes from earlier
    batches, since a batch that holds a rare large loss would otherwise scale that loss down.
    """
    assert moves.probed is not None
    limit = relax_limit(ADVANTAGE_LIMIT, policy.progress)
    advantage, pairs = advantage.clip(-limit, limit), Groups(size=2)
    count, amounts = policy.head.space.amounts, moves.behaviour.gaussian(moves.draw)
    is_choice = moves.probed[..., count:].any(-1)

    batch_scale = safe_divide((is_choice * jnp.abs(advantage)).mean(), is_choice.mean())
    choice_scale = jnp.where(choice_scale > 0, choice_scale, batch_scale)
    logit_gap = pairs.relative(
        moves.behaviour.probed_log_prob(moves.draw, moves.probed), moves.valid
    )
    # Close calls count most, since only there does a small error in the logits change the choice.
    weight = _WEIGHT_OF_CHOICES / (1 + (logit_gap / 2) ** 2)
    # Logits settle at advantage/temperature, so a choice never saturates beyond correction.
    shaped = weight * (safe_divide(advantage, choice_scale) - _TEMPERATURE * logit_gap)

    if amounts is not None:
        # Past a bound a push outward gains nothing, and would drag the nearby states along.
        push = advantage[..., None] * (moves.draw[..., :count] - amounts.mean)
        is_outward = (push * _excess(policy, moves.situation, amounts.mean) > 0).any(-1)
        # ∇log π grows as 1/σ, which this cancels.
        shaped = jnp.where(is_choice, shaped, jnp.where(is_outward, 0.0, advantage) * policy.sigma)
    return shaped, choice_scale + _CHOICE_SCALE_RATE * (batch_scale - choice_scale)
