"""A null whose mean and sd are fitted, under three accounts of the signals around it.

Weak signals look like a wider null, so the answer rests on what is assumed of them. They may be
*apart* from the null, and as wide as it; apart and *narrower*, with the stated noise; or *spread*
smoothly through it. The accounts are weighed by their likelihoods.
"""

from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.optimize import minimize

from ebrank.core.errors import FitError
from ebrank.core.mixtures import log_sum
from ebrank.core.types import Array
from ebrank.discovery.histogram import histogram
from ebrank.discovery.null_mixture import (
    NULL_UNITS,
    SPACING,
    Components,
    Fit,
    fit_mixture,
    leaning_weights,
)

# Signals that are apart lie at least this many null sds away. Closer ones pass for a wider null.
GAP = 2.25
# Values beyond this many robust sds say nothing of the null, so only their number is used.
WINDOW = 5.0
# Narrower signals are at least this share of the null's sd, so that they cannot follow noise.
NARROWEST = 0.6
# Spread signals are centred on the null, with these sds. Those past FAR may lie anywhere.
SPREADS = 2 * 1.2 ** np.arange(7)
FAR = 7.0
# Added, times log n, to each account's log-likelihood: the more free weights it has, the more it
# gains by following noise.
HANDICAPS = np.array([0.0, -0.3, 0.65])
# Wrongly taken as spread, signals would claim much of the null. So that account may only raise
# the odds of the others, and by at most this factor.
MOST_LIFT = 1.8
# While the null's sd is fitted it has this many times √n imaginary units. Signal weights cannot
# be negative, so noise in the tails would otherwise narrow the null by about one standard error.
LEAN = 1.25


class EmpiricalNull(NamedTuple):
    """The fits under each account, and the logs of their shares of belief."""

    fits: list[Fit]
    log_shares: Array

    @property
    def mean(self) -> float:
        return self._average([fit.mean for fit in self.fits])

    @property
    def sd(self) -> float:
        return self._average([fit.sd for fit in self.fits])

    def null_share(self, alternative: str) -> float:
        return self._average([fit.null_share(alternative) for fit in self.fits])

    def log_odds(self, z: Array, alternative: str) -> Array:
        """The log odds that each z-score is real, averaged over the accounts."""
        odds = np.column_stack([fit.log_odds(z, alternative) for fit in self.fits])
        apart = _blend(odds[:, :-1], self.log_shares[:-1])
        odds[:, -1] = np.clip(odds[:, -1], apart, apart + np.log(MOST_LIFT))
        return _blend(odds, self.log_shares)

    def _average(self, values: list[float]) -> float:
        return float(np.exp(self.log_shares) @ values)


def _blend(log_odds: Array, log_shares: Array) -> Array:
    real, null = (log_sum(log_shares + special.log_expit(x)) for x in (log_odds, -log_odds))
    return real - null


def fit_empirical_null(z: Array, *, symmetric: bool) -> EmpiricalNull:
    """Fit a null to z-scores, of which most are null."""
    if symmetric:
        centre, scale = 0.0, np.median(np.abs(z)) / special.ndtri(0.75)
    else:
        low, centre, high = np.quantile(z, [0.25, 0.5, 0.75])
        scale = (high - low) / 2 / special.ndtri(0.75)
    if not scale > 0:
        raise FitError("Half the z-scores are equal, so no empirical null fits them.")
    points, counts = histogram((z - centre) / scale, symmetric=symmetric)

    wide, near = Components.beyond(GAP), np.arange(GAP, WINDOW, SPACING)
    narrower = wide.including(np.r_[-near, near], np.clip(1 / scale, NARROWEST, 1))
    spread = Components.beyond(FAR).including(np.zeros_like(SPREADS), SPREADS)
    fits, beliefs = [], HANDICAPS * np.log(z.size)
    for place, components in enumerate((wide, narrower, spread)):
        mean, sd, log_likelihood = _fit_null(points, counts, components, symmetric)
        null = centre + scale * mean, scale * sd
        fits.append(fit_mixture(centre + scale * points, counts, components, *null))
        beliefs[place] += log_likelihood
    return EmpiricalNull(fits, special.log_softmax(beliefs))


def _fit_null(
    points: Array, counts: Array, components: Components, symmetric: bool
) -> tuple[float, float, float]:
    """The null's mean and sd by penalised maximum likelihood, and the log-likelihood there."""
    inside = np.abs(points) < WINDOW
    outside = [counts[points <= -WINDOW].sum(), counts[points >= WINDOW].sum()]
    points, counts = np.r_[points[inside], -WINDOW, WINDOW], np.r_[counts[inside], outside]
    total, within, weights = counts.sum(), counts[:-2].sum(), None
    sides = np.array([[-1], [1]])

    def profile(parameters: Array, null_units: float) -> tuple[float, Array]:
        """The log-likelihood at the best weights, and its gradient."""
        nonlocal weights
        mean, log_sd = parameters
        u = (points - mean) / np.exp(log_sd)
        scores = (u[:, None] - components.means) / components.sds
        likelihood = np.exp(components.log_density(u))
        falls = likelihood * scores / components.sds  # −d/du of each likelihood.
        falls[-2:] = sides * likelihood[-2:]
        likelihood[-2:] = special.ndtr(-sides * scores[-2:]) * np.sqrt(2 * np.pi)
        used = counts > 0
        weights = leaning_weights(likelihood[used], counts[used], null_units, weights)
        density = likelihood @ weights + 1e-300
        value = counts @ np.log(density) + null_units * np.log(weights[0]) - within * log_sd
        # The weights are at their optimum, so their own change adds nothing to the gradient.
        fall = counts * (falls @ weights) / density
        return value, np.array([fall.sum() / np.exp(log_sd), fall @ u - within])

    def loss(parameters: Array) -> tuple[float, Array]:
        value, slope = profile(parameters, LEAN * total**0.5)
        return -value / total, -slope / total

    bounds = [(0, 0) if symmetric else (-1, 1), (-0.7, 0.3)]
    best = minimize(loss, [0, 0], jac=True, bounds=bounds, options={"gtol": 1e-5}).x
    return best[0], np.exp(best[1]), profile(best, NULL_UNITS)[0]
