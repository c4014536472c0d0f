"""Random intercepts for text with very many levels, fitted one level at a time."""

from typing import NamedTuple

import numpy as np

from ebrank.core.types import Array
from ebrank.priors.design.shrinkage import HURDLE

# Passes over the covariates, and steps of Fisher scoring for each one's variance.
SWEEPS, SCORING_STEPS = 3, 8


class Intercepts(NamedTuple):
    """One covariate's levels: each unit's level, their posteriors, and their prior variance."""

    entries: Array
    mean: Array
    variance: Array
    prior_variance: float = 0.0

    @property
    def freedom(self) -> float:
        """The effective number of parameters."""
        return float((1 - self.variance / self.prior_variance).sum()) if self.prior_variance else 0


def refit_intercepts(
    factors: list[Intercepts], score: Array, information: Array
) -> list[Intercepts]:
    """A Newton step from these intercepts, given each unit's score and information."""
    factors = list(factors)
    for _ in range(SWEEPS if len(factors) > 1 else 1):
        for index, (entries, mean, _, variance) in enumerate(factors):
            precision = np.bincount(entries, information, len(mean))
            total = np.bincount(entries, score, len(mean)) + precision * mean
            variance = _prior_variance(total, precision, variance)
            posterior = variance / (1 + variance * precision)
            factors[index] = Intercepts(entries, posterior * total, posterior, variance)
            score = score - information * (posterior * total - mean)[entries]
    return factors


def _prior_variance(score: Array, precision: Array, variance: float) -> float:
    """``group_variances`` for one group whose information is diagonal."""
    for _ in range(SCORING_STEPS):
        residual, expected = np.array([score, precision]) / (1 + variance * precision)
        curvature = expected @ expected
        hurdle = 1 + (HURDLE - 1) * np.sqrt(curvature) / expected.sum() / (
            1 + variance * precision.mean()
        )
        variance = max(variance + (residual @ residual / hurdle - expected.sum()) / curvature, 0.0)
    return float(variance)
