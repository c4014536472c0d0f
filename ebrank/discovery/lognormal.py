"""Counts that are Poisson about expected·exp(θ), with θ ~ N(centre, spread²)."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ebrank.core.types import Array

# The spread's posterior is held on this many points, between those where it falls by e^−DROP.
GRID = 24
DROP = 12.0
LARGEST_SPREAD = 5.0
# The mean of the spread's exponential prior. It matters only for a handful of units.
USUAL_SPREAD = 0.5
# Units whose 2√count agree to this much, in sds of noise, are fitted as one.
CELL = 0.1
# Beyond this value of 2√count, a count of 100, cells widen in proportion, to keep them few.
KNEE = 20.0
# Before the fit this share of units is set aside, so that an anomaly cannot hide itself. Those
# that the rest could have produced, at this family-wise level, are then taken back.
SET_ASIDE = 0.05
TAKE_BACK = 0.05


def mode(observed: Array, expected: Array, centre: Array | float, spread: Array | float) -> Array:
    """The likeliest θ, which solves observed − expected·exp(θ) = (θ − centre)/spread²."""
    limit = centre + spread**2 * observed
    log_scale = np.log(spread**2 * expected)
    omega = special.wrightomega(log_scale + limit)
    # Of the two equal forms, each is taken where it does not cancel.
    return np.where(omega > 1, np.log(np.maximum(omega, 1)) - log_scale, limit - omega)


def residual(
    observed: Array, expected: Array, centre: Array | float, spread: Array | float
) -> Array:
    """The signed root of the deviance at the mode, which is close to standard normal."""
    theta = mode(observed, expected, centre, spread)
    deviance = 2 * special.kl_div(observed, expected * np.exp(theta))
    return np.sign(theta - centre) * np.sqrt(np.abs(deviance) + ((theta - centre) / spread) ** 2)


@dataclass(frozen=True, eq=False)
class Ordinary:
    """The law of ordinary units: a posterior over spreads, each with its centre and its se."""

    weights: Array
    spreads: Array
    centres: Array
    centre_ses: Array

    @property
    def best(self) -> tuple[float, float]:
        """The centre and the spread, at the spread's posterior median."""
        below = np.cumsum(self.weights) - self.weights / 2
        centre, spread = (float(np.interp(0.5, below, x)) for x in (self.centres, self.spreads))
        return centre, spread

    def tail(self, observed: Array, expected: Array, side: int) -> Array:
        """The chance of a new count at least (side 1) or at most (side −1) this large."""
        edge = (observed - side / 2)[..., None]
        spreads = np.hypot(self.spreads, self.centre_ses)
        score = residual(np.maximum(edge, 0), expected[..., None], self.centres, spreads)
        return special.ndtr(-side * np.where(edge < 0, -np.inf, score)) @ self.weights


def fit_ordinary(observed: Array, expected: Array) -> Ordinary:
    """Fit the law of the ordinary units, unmoved by a few anomalous ones."""
    roots = np.rint(KNEE * np.arcsinh(2 * np.sqrt([observed, expected]) / KNEE) / CELL)
    cell = np.unique(roots[0] * (roots[1].max() + 1) + roots[1], return_inverse=True)[1]
    units = np.bincount(cell).astype(float)
    count = observed.size
    observed, expected = np.bincount(cell, observed) / units, np.bincount(cell, expected) / units

    order = np.argsort(
        -np.abs(residual(observed, expected, *_posterior(observed, expected, units).best))
    )
    aside = np.zeros(units.size, bool)
    aside[order] = np.cumsum(units[order]) <= np.ceil(SET_ASIDE * count)
    while True:
        law = _posterior(observed[~aside], expected[~aside], units[~aside])
        tail = np.minimum(*(law.tail(observed[aside], expected[aside], side) for side in (1, -1)))
        anomalous = 2 * count * tail < TAKE_BACK
        if anomalous.all():
            return law
        aside[aside] = anomalous


def _posterior(observed: Array, expected: Array, units: Array) -> Ordinary:
    """Laplace's approximation, on a grid that closes in on the posterior."""
    # Half an event more keeps the centre finite when every count is 0.
    observed = observed + 0.5 * expected / (units @ expected)
    centres = np.full(GRID, np.log(units @ observed / (units @ expected)))
    low, high = 0.0, LARGEST_SPREAD
    while True:
        edges = np.linspace(low, high, GRID + 1)
        spreads = (edges[1:] + edges[:-1]) / 2
        variance = spreads[:, None] ** 2
        for _ in range(50):
            theta = mode(observed, expected, centres[:, None], spreads[:, None])
            mean = expected * np.exp(theta)
            information = (mean / (1 + variance * mean)) @ units
            step = (observed - mean) @ units / information
            if np.all(np.abs(step) * np.sqrt(information) < 0.01):
                break
            centres = centres + np.clip(step, -1, 1)
        deviance = 2 * special.kl_div(observed, mean) + (theta - centres[:, None]) ** 2 / variance
        log_weight = -((deviance + np.log1p(variance * mean)) @ units + np.log(information)) / 2
        log_weight -= spreads / USUAL_SPREAD
        likely = np.flatnonzero(log_weight > log_weight.max() - DROP)
        if likely.size > GRID // 2:
            return Ordinary(special.softmax(log_weight), spreads, centres, information**-0.5)
        low, high = edges[max(likely[0] - 1, 0)], edges[min(likely[-1] + 2, GRID)]
        centres[:] = centres[log_weight.argmax()]
