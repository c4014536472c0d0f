"""Efron's local false discovery rate, with a theoretical or an empirical null."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, NamedTuple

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
SPACING = 0.25
REACH = 10.0
# What widens a null need not widen the signals. So an empirical null also has components of this
# relative sd, out to where they stop mattering to the rates.
NARROW_SD = 0.7
NARROW_REACH = 5.0
# They make the null less certain, so they must gain this many times log n in log-likelihood.
NARROW_GAIN = 0.35
# The null starts with this many imaginary units, which keeps small studies cautious.
NULL_UNITS = 10.0
# While the null's sd is fitted it has this many times √n of them. Signal weights cannot be
# negative, so noise in the tails would otherwise narrow the null by about one standard error.
LEAN = 1.25
# Log odds are interpolated from a table with this step, to within 0.001.
TABLE_STEP = 0.01


class _Components(NamedTuple):
    """Normals, in units of the null's sd from its mean. The null is first and the farthest last."""

    means: Array
    sds: Array

    def log_density(self, u: Array, cutoff: float) -> Array:
        """Points × components, among the values beyond the cut-off, less log √(2π)."""
        scale = np.log(self.sds) + log_selected(self.means, self.sds**2, np.array(cutoff))
        return -(((u[:, None] - self.means) / self.sds) ** 2) / 2 - scale


def local_fdr(z: Any, null: Literal["theoretical", "empirical"] = "theoretical") -> xr.Dataset:
    """Each unit's chance of being null, given its z-score.

    The z-scores' density is fitted by maximum likelihood, as a normal null and a mixture of
    signals. The local rate is the null's share of that density.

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
    with one_blas_thread():
        if null == "empirical":
            given.require_whole("An empirical null")
            mean, sd, components, weights = _empirical_null(z, not given.symmetric)
        else:
            mean, sd, components = 0.0, 1.0, _components(GAP[null], cutoff)
            weights = _fit_weights(
                *_points(z, not given.symmetric), components, NULL_UNITS, cutoff
            )[0]

    # With a one-sided alternative, effects in the other direction are not discoveries.
    shifts = components.means
    real = {"two-sided": shifts != 0, "greater": shifts > 0, "less": shifts < 0}[given.alternative]
    log_odds = np.full(given.z.size, np.nan)
    log_odds[given.usable] = _log_odds((z - mean) / sd, components, weights, real, cutoff)
    columns = {"z": given.z, "local_fdr": special.expit(-log_odds), "log_odds": log_odds}
    return columns, {"null_mean": mean, "null_sd": sd, "null_share": float(weights[~real].sum())}


def _points(z: Array, signed: bool) -> tuple[Array, Array]:
    return histogram(z) if signed else mirrored(*histogram(z))


def _components(gap: float, cutoff: float = 0.0, narrow_reach: float = 0.0) -> _Components:
    wide = np.arange(gap, cutoff + REACH + SPACING / 2, SPACING)
    narrow = wide[wide < narrow_reach]
    sds = np.r_[1, np.full(2 * narrow.size, NARROW_SD), np.ones(2 * wide.size)]
    return _Components(np.r_[0, -narrow, narrow, -wide, wide], sds)


def _fit_weights(
    u: Array,
    counts: Array,
    components: _Components,
    null_units: float,
    cutoff: float = 0.0,
    start: Array | None = None,
) -> tuple[Array, float, Array]:
    """The weights, the log-likelihood, and how fast the log density falls at each point."""
    # A value past the last component counts as lying on it, however large it is.
    means, sds = components
    u = np.clip(u, -means[-1], means[-1])
    likelihood = np.exp(components.log_density(u, cutoff))
    rows = np.vstack([likelihood / likelihood.max(axis=1, keepdims=True), means == 0])
    weights = solve_weights(rows, np.r_[counts, null_units], start)
    density = likelihood @ weights
    fit = counts @ np.log(density) + null_units * np.log(weights[0])
    fall = (likelihood * (u[:, None] - means) / sds**2) @ weights / density
    return weights, fit, fall * (np.abs(u) < means[-1])


def _empirical_null(z: Array, signed: bool) -> tuple[float, float, _Components, Array]:
    if signed:
        low, centre, high = np.quantile(z, [0.25, 0.5, 0.75])
        scale = (high - low) / 2 / special.ndtri(0.75)
    else:
        centre, scale = 0.0, np.median(np.abs(z)) / special.ndtri(0.75)
    if not scale > 0:
        raise FitError("Half the z-scores are equal, so no empirical null fits them.")
    points, counts = _points((z - centre) / scale, signed)
    fits = []
    for narrow_reach, cost in ((0.0, 0.0), (NARROW_REACH, NARROW_GAIN * np.log(z.size))):
        components = _components(GAP["empirical"], narrow_reach=narrow_reach)
        mean, sd = _fit_null(points, counts, components, signed)
        weights, fit, _ = _fit_weights((points - mean) / sd, counts, components, NULL_UNITS)
        null = float(centre + scale * mean), float(scale * sd), components, weights
        fits.append((fit - z.size * np.log(sd) - cost, null))
    return max(fits, key=lambda pair: pair[0])[1]


def _fit_null(
    points: Array, counts: Array, components: _Components, signed: bool
) -> tuple[float, float]:
    """The null's mean and sd, by penalised maximum likelihood."""
    total, weights = counts.sum(), None

    def loss(parameters: Array) -> tuple[float, Array]:
        nonlocal weights
        mean, log_sd = parameters
        u = (points - mean) / np.exp(log_sd)
        weights, fit, fall = _fit_weights(u, counts, components, LEAN * total**0.5, start=weights)
        # The weights are at their optimum, so their own change adds nothing to the gradient.
        slope = [counts @ fall / np.exp(log_sd), counts @ (fall * u) - total]
        return log_sd - fit / total, -np.array(slope) / total

    bounds = [(-1, 1) if signed else (0, 0), (-0.7, 0.3)]
    best = minimize(loss, [0, 0], jac=True, bounds=bounds, options={"gtol": 1e-5})
    return best.x[0], np.exp(best.x[1])


def _log_odds(
    u: Array, components: _Components, weights: Array, real: Array, cutoff: float
) -> Array:
    # The floor keeps the odds finite and ordered when no signal was fitted.
    log_weights = np.log(np.maximum(weights, 1e-100))
    edge = components.means[-1] + REACH
    grid = np.arange(-edge, edge + 2 * TABLE_STEP, TABLE_STEP)
    terms = log_weights + components.log_density(grid, cutoff)
    table = log_sum(terms[:, real]) - log_sum(terms[:, ~real])
    position = (np.clip(u, -edge, edge) + edge) / TABLE_STEP
    cell = position.astype(np.intp)
    log_odds = table[cell] + (position - cell) * np.diff(table)[cell]
    far = np.abs(u) > edge
    slopes = (table[[-1, 0]] - table[[-2, 1]]) / TABLE_STEP
    # Out there one signal component dominates, and the log odds are linear.
    log_odds[far] += (np.abs(u[far]) - edge) * np.where(u[far] > 0, *slopes)
    return log_odds
