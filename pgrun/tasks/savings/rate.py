"""The interest rate: r′ = clip(μ + ρ(r − μ) + σz, [min, max])."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from pgrun.core.errors import BadInput
from pgrun.core.node import ArrayT, Auto, Node, NonNegative

DEFAULT_REACH = 0.02


def _expected_excess(mean: np.ndarray, sigma: float, threshold: float | np.ndarray) -> np.ndarray:
    """E[max(X − threshold, 0)] for X ∼ N(mean, σ²)."""
    from scipy.special import ndtr

    if sigma == 0:
        return np.maximum(mean - threshold, 0.0)
    z = (mean - threshold) / sigma
    return sigma * (z * ndtr(z) + np.exp(-0.5 * z**2) / np.sqrt(2 * np.pi))


class Rate(Node):
    mean: float
    rho: Annotated[float, Meta(gt=-1, lt=1)]
    sigma: NonNegative
    min: Auto[float]
    max: Auto[float]

    def prepared(self) -> "Rate":
        low = self.mean - DEFAULT_REACH if self.min is None else self.min
        high = self.mean + DEFAULT_REACH if self.max is None else self.max
        if not low <= self.mean <= high:
            raise BadInput(
                f"env.rate.mean={self.mean} must lie between env.rate.min={low:g} and "
                f"env.rate.max={high:g}."
            )
        if low <= -1:
            raise BadInput(f"env.rate.min is {low:g}; it must be above −1.")
        if self.sigma == 0:
            low = high = self.mean
        return self.replace(min=low, max=high)

    def drift(self, rate: ArrayT) -> ArrayT:
        """The mean of r′ before clipping."""
        return self.mean + self.rho * (rate - self.mean)

    def rational_forecast(self, rate: np.ndarray) -> np.ndarray:
        """E[r′ | r]: the mean of the clipped normal, which bends away from the AR(1) line."""
        return self._clipped_mean(self.drift(rate), self.sigma)

    def _clipped_mean(self, centre: np.ndarray, sigma: float) -> np.ndarray:
        above = [_expected_excess(centre, sigma, end) for end in (self.min, self.max)]
        return self.min + above[0] - above[1]

    def grid(self) -> np.ndarray:
        """Nodes at most σ/2 apart, within limits, with one at the mean."""
        if self.min == self.max:
            return np.array([self.mean])
        width = self.max - self.min
        spacing = np.clip(self.sigma / 2, width / 60, width / 20)
        sides = [
            np.linspace(self.mean, end, int(np.ceil(abs(end - self.mean) / spacing - 1e-9)) + 1)
            for end in (self.min, self.max)
        ]
        return np.unique(np.concatenate(sides))

    def weights(self, rate: np.ndarray, grid: np.ndarray) -> np.ndarray:
        """P[i, j], such that E[f(r′) | rate_i] = Σ_j P[i, j] f(grid_j) for a smooth f."""
        if len(grid) == 1:
            return np.ones((len(rate), 1))
        # Splitting r′ between two nodes adds h²/6 to its variance, so the shock gives that up.
        spacing = np.diff(grid)
        sigma = np.sqrt(max(self.sigma**2 - spacing.mean() ** 2 / 6, self.sigma**2 / 4))
        # A smaller shock is clipped less, so its centre moves to keep the mean.
        centre, forecast = self.drift(rate), self.rational_forecast(rate)
        for _ in range(10):
            centre = centre + forecast - self._clipped_mean(centre, sigma)
        excess = _expected_excess(centre[:, None], sigma, grid)
        beyond = np.pad(-np.diff(excess) / spacing, ((0, 0), (1, 1)), constant_values=(1, 0))
        return np.maximum(-np.diff(beyond), 0.0)
