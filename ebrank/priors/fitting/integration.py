"""A fit's own uncertainty, as equally likely draws laid out on a lattice. Nothing is sampled."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from ebrank.core.types import Array
from ebrank.priors.dependence import Dependence
from ebrank.priors.families.gaussian import given_sd
from ebrank.priors.fitting.precision import resolution
from ebrank.priors.fitting.profile import POWER, SCALE, Fit, move

# (units, draws): up to that many units get that many draws. With more, the parameters are known.
DRAWS = ((300, 48), (2000, 24))
# Points on which the posterior of the Gaussian's sd is computed.
SD_POINTS = 60
# The power of se in the scale is tried at these multiples of its standard error ...
POWER_STEPS = np.linspace(-2.4, 2.4, 7)
# ... and where the data say little of it, it is within about this of 0.
POWER_SD = 0.5
# This share of the variance of the centre widens each draw, in place of moving it, so that a few
# draws with a small sd do not leave gaps between them.
SMOOTHING = 0.25


def draw_count(units: int) -> int:
    """How many draws stand for the uncertainty of a prior fitted to so many units."""
    return next((draws for most, draws in DRAWS if units <= most), 1)


def integrate_gaussian(fit: Fit) -> Fit:
    """Draws from the posterior of a Gaussian's centre and sd, and of the sd's power of se.

    The power is uncertain whenever anything depends on se: a centre that does is no ground for
    trusting that the spread does not.
    """
    evidence, draws = fit.evidence, draw_count(fit.evidence.count)
    powers = np.zeros(1)
    if fit.varies and draws > 1:
        information = fit.slopes((SCALE, POWER))[1]
        powers = POWER_STEPS / np.sqrt(1 / np.linalg.inv(information)[1, 1] + POWER_SD**-2)
    tilted = [move(fit.curves, (POWER,), np.array([power])) for power in powers]
    edges, log_mass = map(np.array, zip(*(_sd_posterior(fit, c) for c in tilted), strict=True))
    if POWER not in fit.terms:
        log_mass -= (powers[:, None] / POWER_SD) ** 2 / 2
    reached = np.append(0, np.cumsum(np.exp(log_mass - log_mass.max())))

    # Draws come in pairs with one sd and opposite errors in the centre.
    pairs = max(draws // 2, 1)
    places = np.interp((np.arange(pairs) + 0.5) / pairs, reached / reached[-1], range(len(reached)))
    which, point = np.divmod(np.tile(places, 2)[:draws], SD_POINTS)
    kept = 1 - SMOOTHING if draws > 1 else 0.0
    errors = np.sqrt(kept) * _normal_lattice(draws, len(fit.centring))
    steps = np.empty((draws, len(fit.centring) + 2))
    for index in np.unique(which).astype(int):
        own = which == index
        sds = np.interp(point[own], range(SD_POINTS + 1), edges[index])
        given = given_sd(evidence, tilted[index], fit.centring, sds)
        root = np.linalg.cholesky(given.covariance)
        steps[own, :-2] = given.step + (root @ errors[own, :, None])[..., 0]
        extra = (1 - kept) * given.covariance[:, 0, 0] if fit.centring else 0.0
        steps[own, -2] = np.log(sds**2 + extra) / 2 - fit.curves.log_scale[0]
        steps[own, -1] = powers[index]
    terms = (*fit.centring, SCALE, POWER)
    return replace(fit, curves=move(fit.curves, terms, steps if draws > 1 else steps[0]))


def integrate_centre(fit: Fit) -> Fit:
    """Draws of a sloping centre, from the normal approximation to its posterior."""
    draws = draw_count(fit.evidence.count)
    if draws == 1 or not fit.curves.centre[1:].any():
        return fit
    root = np.linalg.cholesky(np.linalg.inv(fit.slopes(fit.centring)[1]))
    step = _normal_lattice(draws, len(fit.centring)) @ root.T
    return replace(fit, curves=move(fit.curves, fit.centring, step))


def _sd_posterior(fit: Fit, curves: Dependence) -> tuple[Array, Array]:
    """Intervals of the sd, and the log of their posterior mass, with the centre integrated out.

    The centre's prior is flat. The sd's rises from 0 as √sd, which offsets the likelihood's pull
    towards 0, and falls as a Cauchy's does beyond twice the estimates' spread.
    """
    evidence = fit.evidence
    # The edges are even in the sd near 0, and even in its log beyond ``knee``.
    knee = resolution(evidence)
    span = (0.0, 30 * (np.exp(curves.log_scale[0]) + evidence.spread))
    for _ in range(5):
        first, last = np.arcsinh(np.divide(span, knee))
        edges = knee * np.sinh(np.linspace(first, last, SD_POINTS + 1))
        sds = (edges[1:] + edges[:-1]) / 2
        given = given_sd(evidence, curves, fit.centring, sds)
        log_mass = given.log_likelihood + np.linalg.slogdet(given.covariance)[1] / 2
        log_mass += np.log(np.diff(edges) * sds**0.5) - 1.25 * np.log1p(
            (sds / evidence.spread / 2) ** 2
        )
        likely = np.flatnonzero(log_mass > log_mass.max() - 12)
        if len(likely) > SD_POINTS / 5:
            break
        span = (edges[max(likely[0] - 1, 0)], edges[min(likely[-1] + 2, SD_POINTS)])
    return edges, log_mass


def _normal_lattice(draws: int, dimensions: int) -> Array:
    """Evenly spread points in opposite pairs, with the mean and covariance of a standard normal."""
    if draws == 1 or not dimensions:
        return np.zeros((draws, dimensions))
    irrational = np.sqrt([1.25, 2, 3])[:dimensions]
    half = ndtri((np.arange(draws // 2)[:, None] * irrational + 0.3) % 1)
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    return np.concatenate([half, -half])
