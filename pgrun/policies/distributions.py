"""Distributions over draws, for any leading axes: Gaussian, softmax, both at once, and Beta.

A draw is a function of parameter-free noise, so a rollout can make all its noise at once,
and zero noise gives the greedy action.
"""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import betaln, digamma

from pgrun.core.node import Node
from pgrun.envs.spaces import Choices

Draw = Any
"""An action before it is scaled, shifted or clipped."""
_RUNNERS_UP = 4.0
"""The temperature of the choices under which a probe moves an amount."""
_EDGE = 1e-6
"""On a bound, a Beta's density is 0."""
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Distribution(Node):
    @property
    def output(self) -> Array:
        """The network's output that it stands on, in the shape of its noise."""
        raise NotImplementedError

    def sample(self, noise: Array) -> Draw:
        raise NotImplementedError

    def log_prob(self, draw: Draw) -> Array:
        raise NotImplementedError

    def entropy(self) -> Array:
        raise NotImplementedError

    def kl(self, other: Self) -> Array:
        """KL(self ‖ other)."""
        raise NotImplementedError

    def heated(self, temperature: float) -> Self:
        """With more noise."""
        raise NotImplementedError

    def probe(self, noise: Array, moved: Array, second: Array) -> Draw:
        """The mode, but for the entry that is `moved`, where two calls with one noise differ."""
        raise NotImplementedError

    def probed_log_prob(self, draw: Draw, moved: Array | None) -> Array:
        """The part of `log_prob` that a probe of the `moved` entry informs."""
        return self.log_prob(draw)

    def gaussian(self, draw: Draw) -> "Gaussian | None":
        """The distribution of a draw's amounts, given its choices."""
        return None

    def mode(self) -> Draw:
        """The noise-free draw."""
        return self.sample(jnp.zeros_like(self.output))


class Gaussian(Distribution):
    mean: Array
    log_std: Array

    @property
    def output(self) -> Array:
        return self.mean

    def sample(self, noise: Array) -> Array:
        return self.mean + jnp.exp(self.log_std) * noise

    def probe(self, noise: Array, moved: Array, second: Array) -> Array:
        """±σ."""
        return self.sample(moved * jnp.where((noise > 0) == second[..., None], 1.0, -1.0))

    def gaussian(self, draw: Array) -> Self:
        return self

    def _standardised(self, draw: Array) -> Array:
        return (draw - self.mean) * jnp.exp(-self.log_std)

    def _log_density(self, draw: Array) -> Array:
        return -0.5 * self._standardised(draw) ** 2 - self.log_std - _LOG_ROOT_TWO_PI

    def log_prob(self, draw: Array) -> Array:
        return self._log_density(draw).sum(-1)

    def censored_log_prob(self, draw: Array, side: Array) -> Array:
        """The likelihood of a clipped draw: `side` is −1 or 1 on a bound, and 0 inside."""
        beyond = jax.scipy.special.log_ndtr(-side * self._standardised(draw))
        return jnp.where(side == 0, self._log_density(draw), beyond).sum(-1)

    def entropy(self) -> Array:
        return (self.log_std + 0.5 + _LOG_ROOT_TWO_PI).sum(-1)

    def kl(self, other: Self) -> Array:
        gap = self.log_std - other.log_std
        return 0.5 * (jnp.expm1(2 * gap) - 2 * gap + other._standardised(self.mean) ** 2).sum(-1)

    def heated(self, temperature: float) -> Self:
        return self.replace(log_std=self.log_std + jnp.log(temperature))


class Certain(Gaussian):
    """A rule's action, whatever its entries are."""

    def sample(self, noise: Array) -> Array:
        return self.mean


class Softmax(Distribution):
    """Independent choices, whose logits lie side by side."""

    logits: Array
    space: Choices

    @property
    def output(self) -> Array:
        return self.logits

    def _choices(self, values: Array) -> list[Array]:
        return self.space.by_choice(values)

    def log_probs(self) -> Array:
        return jnp.concatenate([jax.nn.log_softmax(z) for z in self._choices(self.logits)], -1)

    def sample(self, noise: Array) -> Array:
        picks = jnp.stack([z.argmax(-1) for z in self._choices(self.logits + noise)], -1)
        return picks.reshape(picks.shape[:-1] + self.space.shape)

    def probe(self, noise: Array, moved: Array, second: Array) -> Array:
        """Two draws without replacement."""
        picks = []
        for z in self._choices(self.logits + noise):
            taken = second[..., None] & (z == z.max(-1, keepdims=True))
            picks.append(jnp.where(taken, -1e8, z).argmax(-1))
        drawn = jnp.stack(picks, -1).reshape(self.mode().shape)
        return jnp.where(moved.reshape(drawn.shape) > 0, drawn, self.mode())

    def one_hot(self, draw: Array) -> Array:
        picks = draw.reshape((*self.logits.shape[:-1], -1))
        chosen = [jax.nn.one_hot(picks[..., i], n) for i, n in enumerate(self.space.sizes)]
        return jnp.concatenate(chosen, -1)

    def log_prob(self, draw: Array) -> Array:
        return (self.one_hot(draw) * self.log_probs()).sum(-1)

    def mean_square(self, values: Array) -> Array:
        """E[(Σ of the chosen options' values)²], for values [..., row, option]."""
        chances = jnp.exp(self.log_probs())[..., None, :]
        means = jnp.stack([part.sum(-1) for part in self._choices(chances * values)], -1)
        return (chances * values**2).sum(-1) - (means**2).sum(-1) + means.sum(-1) ** 2

    def entropy(self) -> Array:
        log_probs = self.log_probs()
        return -(jnp.exp(log_probs) * log_probs).sum(-1)

    def kl(self, other: Self) -> Array:
        log_probs = self.log_probs()
        return (jnp.exp(log_probs) * (log_probs - other.log_probs())).sum(-1)

    def heated(self, temperature: float) -> Self:
        return self.replace(logits=self.logits / temperature)


class Mixed(Distribution):
    """Choices, and then Gaussian amounts whose mean depends on what was chosen.

    With one mean for all, a better choice would be tried only with amounts that do not suit it.
    """

    choice: Softmax
    means: Array
    """[..., amount, option]: the mean is the sum over the chosen options."""
    log_std: Array

    def _split(self, x: Array) -> tuple[Array, Array]:
        return x[..., : self.means.shape[-2]], x[..., self.means.shape[-2] :]

    def _given(self, picks: Array) -> Gaussian:
        chosen = self.choice.one_hot(picks.astype(int))[..., None, :]
        return Gaussian(mean=(self.means * chosen).sum(-1), log_std=self.log_std)

    def gaussian(self, draw: Array) -> Gaussian:
        return self._given(self._split(draw)[1])

    @property
    def output(self) -> Array:
        return jnp.concatenate([self._given(self.choice.mode()).mean, self.choice.logits], -1)

    def sample(self, noise: Array) -> Array:
        normal, gumbel = self._split(noise)
        picks = self.choice.sample(gumbel)
        return jnp.concatenate([self._given(picks).sample(normal), picks], -1)

    def probe(self, noise: Array, moved: Array, second: Array) -> Array:
        """An amount is moved under drawn choices, so that the runners-up have good amounts too."""
        (normal, gumbel), (amount, choice) = self._split(noise), self._split(moved)
        drawn, rival = (
            self.choice.heated(_RUNNERS_UP).sample(gumbel),
            self.choice.probe(gumbel, choice, second),
        )
        picks = jnp.where(amount.any(-1, keepdims=True), drawn, rival)
        return jnp.concatenate([self._given(picks).probe(normal, amount, second), picks], -1)

    def _log_probs(self, draw: Array) -> tuple[Array, Array]:
        amounts, picks = self._split(draw)
        return self._given(picks).log_prob(amounts), self.choice.log_prob(picks.astype(int))

    def log_prob(self, draw: Array) -> Array:
        return jnp.add(*self._log_probs(draw))

    def probed_log_prob(self, draw: Array, moved: Array | None) -> Array:
        if moved is None:
            return self.log_prob(draw)
        return jnp.where(self._split(moved)[0].any(-1), *self._log_probs(draw))

    @property
    def _centred(self) -> Gaussian:
        return Gaussian(mean=jnp.zeros_like(self.log_std), log_std=self.log_std)

    def entropy(self) -> Array:
        return self.choice.entropy() + self._centred.entropy()

    def kl(self, other: Self) -> Array:
        gaps = (self.means - other.means) * jnp.exp(-other.log_std)[..., None]
        between_means = self.choice.mean_square(gaps).sum(-1) / 2
        return self.choice.kl(other.choice) + self._centred.kl(other._centred) + between_means

    def heated(self, temperature: float) -> Self:
        log_std = self.log_std + jnp.log(temperature)
        return self.replace(choice=self.choice.heated(temperature), log_std=log_std)


class Beta(Distribution):
    """Stretched over [−1, 1]. Both shapes are above 1, so it has one mode."""

    alpha: Array
    beta: Array

    @property
    def output(self) -> Array:
        return (self.alpha - self.beta) / (self.alpha + self.beta - 2)

    def sample(self, noise: Array) -> Array:
        """Its quantiles have no closed form, so each number of the noise is used as a seed."""
        seeds = jax.vmap(jax.random.key)(jax.lax.bitcast_convert_type(noise, "uint32").ravel())
        drawn = jax.vmap(jax.random.beta)(seeds, self.alpha.ravel(), self.beta.ravel())
        return jnp.where(noise == 0, self.output, 2 * drawn.reshape(noise.shape) - 1)

    def mode(self) -> Array:
        return self.output

    def log_prob(self, draw: Array) -> Array:
        share, a, b = jnp.clip((draw + 1) / 2, _EDGE, 1 - _EDGE), self.alpha, self.beta
        kernel = (a - 1) * jnp.log(share) + (b - 1) * jnp.log1p(-share)
        return (kernel - betaln(a, b) - math.log(2)).sum(-1)

    def _cross_entropy(self, other: Self) -> Array:
        total = digamma(self.alpha + self.beta)
        logs = (other.alpha - 1) * (digamma(self.alpha) - total)
        logs += (other.beta - 1) * (digamma(self.beta) - total)
        return (betaln(other.alpha, other.beta) + math.log(2) - logs).sum(-1)

    def entropy(self) -> Array:
        return self._cross_entropy(self)

    def kl(self, other: Self) -> Array:
        return self._cross_entropy(other) - self.entropy()

    def heated(self, temperature: float) -> Self:
        return jax.tree.map(lambda shape: 1 + (shape - 1) / temperature**2, self)
