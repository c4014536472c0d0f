"""A fit's own uncertainty, as equally likely draws laid out on a lattice. Nothing is sampled."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from ebrank.core.types import Array
from ebrank.priors.gaussian import given_sd
from ebrank.priors.precision import resolution
from ebrank.priors.profile import SCALE, Fit, move

# (units, draws): up to that many units get that many draws. With more, the parameters are known.
DRAWS = ((300, 48), (2000, 16))
# Points on which the posterior of the Gaussian's sd is computed.
SD_POINTS = 80
# This share of the variance of the centre widens each draw, in place of moving it, so that a few
# draws with a small sd do not leave gaps between them.
SMOOTHING = 0.25


def draw_count(units: int) -> int:
    return next((draws for most, draws in DRAWS if units <= most), 1)


def integrate_gaussian(fit: Fit) -> Fit:
    """Draws from the posterior of a Gaussian's sd and centre.

    The centre's prior is flat, and the sd's is half-Cauchy on the scale of the estimates. So the
    sd is never 0, even where its maximum-likelihood estimate is.
    """
    evidence, draws = fit.evidence, draw_count(fit.evidence.count)
    centring = tuple(term for term in fit.terms if term[0] == "centre")
    best = float(np.exp(fit.curves.log_scale[0]))
    # The points are even in the sd near 0, and even in its log beyond ``knee``.
    knee, span = resolution(evidence), (0.0, 30 * (best + evidence.spread))
    for _ in range(4):
        edges = knee * np.sinh(np.linspace(*np.arcsinh(np.divide(span, knee)), SD_POINTS + 1))
        sds = (edges[1:] + edges[:-1]) / 2
        given = given_sd(evidence, fit.curves, centring, sds / best)
        log_mass = given.log_likelihood + np.linalg.slogdet(given.covariance)[1] / 2
        log_mass += np.log(np.diff(edges)) - np.log1p((sds / evidence.spread) ** 2)
        likely = np.flatnonzero(log_mass > log_mass.max() - 12)
        if len(likely) > SD_POINTS / 5:
            break
        span = (edges[max(likely[0] - 1, 0)], edges[min(likely[-1] + 2, SD_POINTS)])
    reached = np.append(0, np.cumsum(np.exp(log_mass - log_mass.max())))
    # Draws come in pairs with one sd and opposite errors in the centre.
    pairs = max(draws // 2, 1)
    sds = np.interp((np.arange(pairs) + 0.5) / pairs, reached / reached[-1], edges)
    sds = np.tile(sds, 2)[:draws]

    given = given_sd(evidence, fit.curves, centring, sds / best)
    kept = 1 - SMOOTHING if draws > 1 else 0.0
    root = np.linalg.cholesky(given.covariance)
    step = (
        given.step
        + np.sqrt(kept) * (root @ _normal_lattice(draws, len(centring))[..., None])[..., 0]
    )
    extra = (1 - kept) * given.covariance[:, 0, 0] if centring else 0.0
    step = np.column_stack([step, np.log(np.sqrt(sds**2 + extra) / best)])
    return replace(fit, curves=move(fit.curves, (*centring, SCALE), step if draws > 1 else step[0]))


def integrate_curves(fit: Fit) -> Fit:
    """Draws of the centre's coefficients, from the normal approximation to their posterior."""
    draws = draw_count(fit.evidence.count)
    centring = tuple(term for term in fit.terms if term[0] == "centre")
    if draws == 1 or not fit.curves.centre[1:].any():
        return fit
    root = np.linalg.cholesky(np.linalg.inv(fit.slopes(centring)[1]))
    step = _normal_lattice(draws, len(centring)) @ root.T
    return replace(fit, curves=move(fit.curves, centring, step))


def _normal_lattice(draws: int, dimensions: int) -> Array:
    """Evenly spread points in opposite pairs, with the mean and covariance of a standard normal."""
    if draws == 1 or not dimensions:
        return np.zeros((draws, dimensions))
    turns = np.sqrt([5, 2, 3])[:dimensions] / [2, 1, 1][:dimensions]
    half = ndtri((np.arange(draws // 2)[:, None] * turns + 0.3) % 1)
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    return np.concatenate([half, -half])
