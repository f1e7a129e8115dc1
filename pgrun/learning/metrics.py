"""What training logs. Each column of metrics.csv is a mean since the row before."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from pgrun.core.errors import BadInput
from pgrun.core.node import Node
from pgrun.learning.rollout import Batch
from pgrun.policies.normalizer import safe_divide

Metrics = dict[str, Array]

# A checkpoint holds sums in this order, so a new metric goes at the end.
GLOSSARY = {
    "reward": "reward per step",
    "episode_return": "undiscounted return of the training episodes that ended",
    "episode_length": "their length",
    "lr": "the learning rate that was applied",
    "noise": "standard deviation of a Gaussian policy",
    "policy_loss": "the actor's loss",
    "value_loss": "the critic's loss",
    "forecast_loss": "squared error of the standardised forecast",
    "gradient_norm": "length of the estimated policy gradient",
    "reference_return": "R_ref of the finite-difference regression",
    "effective_sample_size": "(Σw)²/Σw² of the episodes' importance weights",
    "entropy": "the policy's entropy",
    "kl": "KL divergence from the policy that drew the batch",
    "clip_fraction": "share of steps whose probability ratio was clipped",
    "largest_weight": "the largest weight of the policy and critic, in absolute value",
    "model_derivative": "the largest derivative of the return, through the model, by a draw",
    "explained_variance": "share of the variance of the critic's targets that it predicted",
}
SLOTS = 32
"""Room for the glossary, and from the far end for a method's own metrics."""
OWN_PREFIX = "algo_"
"""Before the name of a method's own metric, if pgrun logs another quantity under that name."""
PER_EPISODE = ("episode_return", "episode_length")
_MEASURED = "measured"


def batch_metrics(batch: Batch) -> Metrics:
    steps, episodes = batch.valid.sum(), batch.whole.sum()
    blocked: Any = {} if batch.blocked is None else {"blocked": batch.first_blocked()}
    measured = {
        "reward": batch.reward.sum() / jnp.maximum(steps, 1),
        "episode_return": jnp.where(batch.whole, batch.total, 0).sum() / jnp.maximum(episodes, 1),
        "episode_length": (batch.whole * (batch.clock + 1)).sum() / jnp.maximum(episodes, 1),
    }
    # The nested copy lets `merge_iteration_metrics` tell if an override replaced a value.
    return blocked | measured | {"steps": steps, "episodes": episodes, _MEASURED: measured}


def merge_metrics(protected: Metrics, added: Metrics) -> Metrics:
    """Return both. A metric of `added` that would replace one of `protected` gets a prefix."""
    return protected | {
        name if protected.get(name, value) is value else OWN_PREFIX + name: value
        for name, value in added.items()
    }


def merge_iteration_metrics(from_loop: Metrics, collected: Metrics, learned: Metrics) -> Metrics:
    """Return the metrics of the loop, `collect` and `update`, with none of them overwritten."""
    measured: Any = (collected := dict(collected)).pop(_MEASURED, {})
    return merge_metrics(merge_metrics(from_loop | measured, collected), learned)


def explained_variance(value: Array, target: Array, weight: Array) -> Array:
    unit = jnp.abs(weight * target).max()

    def variance(x: Array) -> Array:
        x = safe_divide(jnp.where(weight > 0, x, 0.0), unit)
        return (weight * (x - safe_divide(x.sum(), weight.sum())) ** 2).sum()

    # Below −1 it says no more, and would swamp a row's mean.
    total = variance(target)
    return jnp.maximum(safe_divide(total - variance(target - value), total), -1.0)


def slot_names(metrics: Metrics) -> tuple[str, ...]:
    """The metric in each slot of a tally, or an empty name."""
    own = sorted(set(metrics) - {*GLOSSARY, "steps", "episodes", "blocked"}, reverse=True)
    free = SLOTS - len(GLOSSARY) - len(own)
    if free < 0:
        raise BadInput(f"A method may log {len(own) + free} metrics of its own, not {len(own)}.")
    return (*(name if name in metrics else "" for name in GLOSSARY), *[""] * free, *own)


def in_slots(metrics: Mapping[str, Array | int], names: tuple[str, ...]) -> Array:
    return jnp.stack([jnp.float32(metrics.get(name, 0)).mean() for name in names])


class Tally(Node):
    """Running sums of the metrics, by slot."""

    total: Array
    weight: Array

    @classmethod
    def empty(cls) -> "Tally":
        return cls(total=jnp.zeros(SLOTS), weight=jnp.zeros(SLOTS))

    def plus(self, metrics: Metrics) -> "Tally":
        names = slot_names(metrics)
        counts = {name: metrics["episodes"] if name in PER_EPISODE else 1 for name in metrics}
        weight = in_slots(counts, names)
        total = self.total + weight * in_slots(metrics, names)
        return Tally(total=total, weight=self.weight + weight)
