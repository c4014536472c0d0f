"""Efron's local false discovery rate, with a theoretical or an empirical null."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ebrank.core.compiled import one_blas_thread
from ebrank.core.errors import InputError
from ebrank.core.types import Array
from ebrank.discovery.conversion import as_scores
from ebrank.discovery.empirical_null import EmpiricalNull, fit_empirical_null
from ebrank.discovery.histogram import histogram
from ebrank.discovery.inputs import numbers
from ebrank.discovery.null_mixture import REACH, Components, Fit, fit_mixture
from ebrank.discovery.scales import PValues

if TYPE_CHECKING:
    import xarray as xr

FEWEST = {"theoretical": 100, "empirical": 200}
# Signals closer than this to the theoretical null cannot be told from it.
GAP = 1.0
# Log odds are interpolated from a table with this step, to within 0.002.
TABLE_STEP = 0.02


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
    fit: Fit | EmpiricalNull
    with one_blas_thread():
        if null == "empirical":
            given.require_whole("An empirical null")
            fit = fit_empirical_null(z, symmetric=given.symmetric)
        else:
            points, counts = histogram(z, symmetric=given.symmetric)
            fit = fit_mixture(points, counts, Components.beyond(GAP, cutoff), cutoff=cutoff)
    log_odds = np.full(given.z.size, np.nan)
    log_odds[given.usable] = _log_odds(z, fit, given.alternative, cutoff + 2 * REACH)
    columns = {"z": given.z, "local_fdr": special.expit(-log_odds), "log_odds": log_odds}
    share = fit.null_share(given.alternative)
    return columns, {"null_mean": fit.mean, "null_sd": fit.sd, "null_share": share}


def _log_odds(z: Array, fit: Fit | EmpiricalNull, alternative: str, edge: float) -> Array:
    """The fit's log odds, from a table that reaches ``edge`` null sds to either side."""
    grid = np.arange(-edge, edge + 2 * TABLE_STEP, TABLE_STEP)
    table = fit.log_odds(fit.mean + fit.sd * grid, alternative)
    position = ((z - fit.mean) / fit.sd + edge) / TABLE_STEP
    # Past the table's ends one signal component dominates, and the log odds are linear.
    cell = np.clip(position, 0, grid.size - 2).astype(np.intp)
    return table[cell] + (position - cell) * np.diff(table)[cell]
