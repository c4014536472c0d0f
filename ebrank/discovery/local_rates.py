"""Efron's local false discovery rate, with a theoretical or an empirical null."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from scipy.optimize import minimize

from ebrank.core.compiled import one_blas_thread
from ebrank.core.errors import FitError, InputError
from ebrank.core.mixtures import log_selected, log_sum
from ebrank.core.solver import solve_weights
from ebrank.core.types import Array
from ebrank.discovery.conversion import as_scores
from ebrank.discovery.histogram import histogram, mirrored
from ebrank.discovery.inputs import numbers
from ebrank.discovery.scales import PValues

if TYPE_CHECKING:
    import xarray as xr

FEWEST = {"theoretical": 100, "empirical": 200}
# Signals are at least this many null sds from the null's mean. Closer ones cannot be told from a
# known null, or from a wider one when its sd is estimated.
GAP = {"theoretical": 1.0, "empirical": 2.25}
# Signal components lie this far apart, in null sds, out to REACH past the cut-off.
SPACING = 0.5
REACH = 10.0
# The null starts with this many imaginary units, which keeps small studies cautious.
NULL_UNITS = 10.0
# While the null's sd is fitted it has this many times √n of them. Signal weights cannot be
# negative, so noise in the tails would otherwise narrow the null by about one standard error.
LEAN = 1.5
# Log odds are interpolated from a table with this step, to within 0.001.
TABLE_STEP = 0.01


def local_fdr(z: Any, null: Literal["theoretical", "empirical"] = "theoretical") -> xr.Dataset:
    """Each unit's chance of being null, given its z-score.

    The z-scores' density is fitted by maximum likelihood, as a normal null and shifted copies of
    it. The local rate is the null's share of that density.

    Parameters
    ----------
    z
        Z-scores, a table, or the result of :func:`pvalues`.
    null
        ``theoretical`` is N(0, 1). ``empirical`` estimates the null's mean and sd too, and
        assumes that most units are null.

    Returns
    -------
    xarray.Dataset
        ``z``, ``local_fdr``, and the ``log_odds`` of being real, which stay distinct where the
        rate underflows. Its attributes are ``null_mean``, ``null_sd`` and ``null_share``.
    """
    given, _ = as_scores(z)
    columns, attrs = fit_local_fdr(given, null)
    return given.table(columns, **attrs)


def cumulative_fdr(local: ArrayLike) -> Array:
    """For each unit, the expected share of nulls among the units with a local rate as low."""
    rates = numbers(local, "local_fdr")
    order = np.argsort(rates)
    ordered = rates[order]
    means = np.cumsum(ordered) / np.arange(1, rates.size + 1)
    result = np.empty_like(rates)
    result[order] = means[np.searchsorted(ordered, ordered, side="right") - 1]
    return result


def fit_local_fdr(given: PValues, null: str) -> tuple[dict[str, Array], dict[str, float]]:
    """The columns and the attributes of :func:`local_fdr`."""
    if null not in FEWEST:
        raise InputError(f"null must be theoretical or empirical, not {null!r}.")
    given.require(FEWEST[null], f"local rates with the {null} null", "Use q-values.")
    z, cutoff = given.z[given.usable], given.z_cutoff
    sizes = np.arange(GAP[null], cutoff + REACH + SPACING / 2, SPACING)
    shifts = np.r_[0, -sizes, sizes]
    with one_blas_thread():
        if null == "empirical":
            given.require_whole("An empirical null")
            mean, sd, weights = _fit_null(z, shifts, not given.symmetric)
        else:
            mean, sd = 0.0, 1.0
            weights = _fit_weights(*_points(z, not given.symmetric), shifts, NULL_UNITS, cutoff)[0]

    # With a one-sided alternative, effects in the other direction are not discoveries.
    real = {"two-sided": shifts != 0, "greater": shifts > 0, "less": shifts < 0}[given.alternative]
    log_odds = np.full(given.z.size, np.nan)
    log_odds[given.usable] = _log_odds((z - mean) / sd, shifts, weights, real, cutoff)
    columns = {"z": given.z, "local_fdr": special.expit(-log_odds), "log_odds": log_odds}
    return columns, {"null_mean": mean, "null_sd": sd, "null_share": float(weights[~real].sum())}


def _points(z: Array, signed: bool) -> tuple[Array, Array]:
    return histogram(z) if signed else mirrored(*histogram(z))


def _log_kernels(u: Array, shifts: Array, cutoff: float) -> Array:
    """Each component's log density among the values beyond the cut-off, less log √(2π)."""
    return -((u[:, None] - shifts) ** 2) / 2 - log_selected(shifts, np.ones(1), np.array(cutoff))


def _fit_weights(
    u: Array,
    counts: Array,
    shifts: Array,
    null_units: float,
    cutoff: float = 0.0,
    start: Array | None = None,
) -> tuple[Array, float, Array]:
    """The weights, the log-likelihood, and each point's expected distance from its component."""
    # A value past the last component counts as lying on it, however large it is.
    u = np.clip(u, -shifts[-1], shifts[-1])
    likelihood = np.exp(_log_kernels(u, shifts, cutoff))
    rows = np.vstack([likelihood / likelihood.max(axis=1, keepdims=True), shifts == 0])
    weights = solve_weights(rows, np.r_[counts, null_units], start)
    density = likelihood @ weights
    fit = counts @ np.log(density) + null_units * np.log(weights[0])
    return weights, fit, (u - likelihood @ (weights * shifts) / density) * (np.abs(u) < shifts[-1])


def _fit_null(z: Array, shifts: Array, signed: bool) -> tuple[float, float, Array]:
    if signed:
        low, centre, high = np.quantile(z, [0.25, 0.5, 0.75])
        scale = (high - low) / 2 / special.ndtri(0.75)
    else:
        centre, scale = 0.0, np.median(np.abs(z)) / special.ndtri(0.75)
    if not scale > 0:
        raise FitError("Half the z-scores are equal, so no empirical null fits them.")
    points, counts = _points((z - centre) / scale, signed)
    weights = None

    def loss(parameters: Array) -> tuple[float, Array]:
        nonlocal weights
        mean, log_sd = parameters
        u = (points - mean) / np.exp(log_sd)
        weights, fit, distance = _fit_weights(u, counts, shifts, LEAN * z.size**0.5, start=weights)
        # The weights are at their optimum, so their own change adds nothing to the gradient.
        slope = [counts @ distance / np.exp(log_sd), counts @ (distance * u) - z.size]
        return log_sd - fit / z.size, -np.array(slope) / z.size

    bounds = [(-1, 1) if signed else (0, 0), (-0.7, 0.3)]
    best = minimize(loss, [0, 0], jac=True, bounds=bounds, options={"gtol": 1e-5}).x
    u = (points - best[0]) / np.exp(best[1])
    weights = _fit_weights(u, counts, shifts, NULL_UNITS, start=weights)[0]
    return float(centre + scale * best[0]), float(scale * np.exp(best[1])), weights


def _log_odds(u: Array, shifts: Array, weights: Array, real: Array, cutoff: float) -> Array:
    # The floor keeps the odds finite and ordered when no signal was fitted.
    offsets = np.log(np.maximum(weights, 1e-100)) + _log_kernels(np.zeros(1), shifts, cutoff)

    def exact(u: Array) -> Array:
        terms = offsets + u[:, None] * shifts
        return log_sum(terms[:, real]) - log_sum(terms[:, ~real])

    edge = shifts[-1] + REACH
    table = exact(np.arange(-edge, edge + 2 * TABLE_STEP, TABLE_STEP))
    position = (np.clip(u, -edge, edge) + edge) / TABLE_STEP
    cell = position.astype(np.intp)
    log_odds = table[cell] + (position - cell) * np.diff(table)[cell]
    far = np.abs(u) > edge
    log_odds[far] = exact(u[far])
    return log_odds
