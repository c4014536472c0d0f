"""The skew of a prior for counts, between lognormal and gamma.

Small counts reveal the mean and variance of the true rates, but little of their shape. A lognormal
then rules out the low rates that a gamma allows, and promises too much of the high ones. So each
component is skewed towards the gamma with the same two moments, as far as the data permit.
"""

import numpy as np

from ebrank.core.types import Array
from ebrank.priors.fitting.dictionary import Normals
from ebrank.priors.fitting.regression import State

# The prior probability of the gamma shape. It is above a half because intervals from a gamma are
# too long for lognormal truths, which is the safer error.
GAMMA_CHANCE = 0.8
# A smaller skewness than this is not worth a second normal.
LEAST_SKEW = 0.25


def skews(state: State, shape: Normals) -> Array:
    """Each component's skew, as ``skewed`` takes it: a gamma's, times the root of its probability.

    The root makes the third moment about that of the average of the two shapes.
    """
    problem = state.problem
    full = np.minimum(2 * abs(problem.lean) * shape.sds, 1)
    if full.max() < LEAST_SKEW:
        return np.zeros(len(full))
    gamma, source = skewed(shape, full, problem.lean)
    gain = state.log_likelihood(gamma, shape.sizes[source]) - state.log_likelihood(shape)
    gain *= problem.count / problem.counts.sum()  # A sample knows less than its weights say.
    log_odds = gain + np.log(GAMMA_CHANCE / (1 - GAMMA_CHANCE))
    skew = full * np.exp(-np.logaddexp(0, -log_odds) / 2)
    return np.where(skew < LEAST_SKEW, 0, skew)


def skewed(shape: Normals, skew: Array, lean: float) -> tuple[Normals, Array]:
    """Each skewed component as two normals, and the place that each normal came from.

    The two keep the mean and variance of exp(2·lean·u), which is the rate. When ``skew`` is the sd
    of the log rate, up to 1, they are within 0.04 of the gamma's distribution function.
    """
    source = np.repeat(np.arange(len(skew)), 1 + (skew > 0))
    weights, means, sds, _ = shape.take(source)
    skew, is_low = skew[source], np.diff(source, prepend=-1) > 0
    gap, wider = 0.7 * skew**1.5, skew**4
    # Each half's mean rate as a multiple of the whole's, and what is added to its log's variance.
    ratio = np.where(is_low, 1 - gap, 1 + gap)
    added = np.where(is_low, wider, np.log((2 - (1 - gap) ** 2 * np.exp(wider)) / (1 + gap) ** 2))
    means = means + (np.log(ratio) - added / 2) / (2 * lean)
    sds = np.sqrt(sds**2 + added / (2 * lean) ** 2)
    return Normals(weights / (1 + (skew > 0)), means, sds), source
