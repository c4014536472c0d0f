"""Z-scores as a mixture of a normal null and normal signals, in units of the null's sd."""

from typing import NamedTuple

import numpy as np

from ebrank.core.mixtures import log_selected, log_sum
from ebrank.core.solver import solve_weights
from ebrank.core.types import Array

# Signal components lie this far apart, out to REACH past the cut-off.
SPACING = 0.25
REACH = 10.0
# The null starts with this many imaginary units, which keeps small studies cautious.
NULL_UNITS = 10.0


class Components(NamedTuple):
    """The means and sds of normals. The null is the first."""

    means: Array
    sds: Array

    @classmethod
    def beyond(cls, gap: float, cutoff: float = 0.0) -> "Components":
        """The null, and signals as wide as it that lie at least ``gap`` to either side."""
        shifts = np.arange(gap, cutoff + REACH + SPACING / 2, SPACING)
        return cls(np.r_[0, -shifts, shifts], np.ones(1 + 2 * shifts.size))

    def including(self, means: Array, sds: Array | float) -> "Components":
        """These components and more."""
        sds = np.broadcast_to(sds, means.shape)
        return Components(np.r_[self.means, means], np.r_[self.sds, sds])

    def log_density(self, u: Array, cutoff: float = 0.0) -> Array:
        """Points × components, among the values beyond the cut-off, less log √(2π)."""
        scale = np.log(self.sds) + log_selected(self.means, self.sds**2, np.array(cutoff))
        return -(((u[:, None] - self.means) / self.sds) ** 2) / 2 - scale


class Fit(NamedTuple):
    """A fitted mixture, whose null has this mean and sd on the scale of the z-scores."""

    mean: float
    sd: float
    components: Components
    weights: Array
    cutoff: float

    def null_share(self, alternative: str) -> float:
        return float(self.weights @ (1 - self._real(alternative)))

    def log_odds(self, z: Array, alternative: str) -> Array:
        """The log odds that each of a few thousand z-scores is real."""
        # The floor keeps the odds finite and ordered when no signal was fitted.
        terms = np.log(np.maximum(self.weights, 1e-100))
        terms = terms + self.components.log_density((z - self.mean) / self.sd, self.cutoff)
        real = self._real(alternative)
        return log_sum(terms[:, real]) - log_sum(terms[:, ~real])

    def _real(self, alternative: str) -> Array:
        """With a one-sided alternative, effects in the other direction are not discoveries."""
        shifts = self.components.means
        if alternative == "two-sided":
            return np.arange(shifts.size) > 0
        return shifts > 0 if alternative == "greater" else shifts < 0


def leaning_weights(
    likelihood: Array, counts: Array, null_units: float, start: Array | None = None
) -> Array:
    """Maximum-likelihood weights, with this many imaginary units that are known to be null."""
    rows = likelihood / likelihood.max(axis=1, keepdims=True)
    return solve_weights(
        np.vstack([rows, np.eye(1, len(rows.T))]), np.r_[counts, null_units], start
    )


def fit_mixture(
    points: Array,
    counts: Array,
    components: Components,
    mean: float = 0.0,
    sd: float = 1.0,
    cutoff: float = 0.0,
) -> Fit:
    """Fit the weights to a histogram of z-scores, given the null."""
    # A value past the last component counts as lying on it, however large it is.
    edge = components.means.max()
    likelihood = np.exp(components.log_density(np.clip((points - mean) / sd, -edge, edge), cutoff))
    return Fit(mean, sd, components, leaning_weights(likelihood, counts, NULL_UNITS), cutoff)
