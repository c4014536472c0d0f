"""Efron's local false discovery rate, with a theoretical or an empirical null."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from numpy.typing import ArrayLike
from scipy import special

from ebrank.core.errors import InputError
from ebrank.core.threads import one_blas_thread
from ebrank.core.types import Array
from ebrank.data.blocks import in_blocks
from ebrank.discovery.inputs.arguments import numbers, refuse
from ebrank.discovery.inputs.conversion import as_scores
from ebrank.discovery.inputs.p_scales import PValues
from ebrank.discovery.rates.empirical_null import Null, fit_empirical_null
from ebrank.discovery.rates.histogram import histogram
from ebrank.discovery.rates.null_mixture import fit_log_odds
from ebrank.ranking.running import running_means

if TYPE_CHECKING:
    import xarray as xr

FEWEST = {"theoretical": 100, "empirical": 200}
# Signals closer to the null than this many of its sds cannot be told from it.
GAP = {"theoretical": 1.0, "empirical": 1.5}


class LocalRates(NamedTuple):
    """The null and its share, and the log odds of being real at each standardised score."""

    null: Null
    share: float
    curve: Callable[[Array], Array]

    def log_odds(self, z: Array) -> Array:
        return self.curve(self.null.standardised(z))

    def rates(self, z: Array) -> Array:
        return in_blocks(lambda block: special.expit(-self.log_odds(block)), z)


def local_fdr(z: Any, null: Literal["theoretical", "empirical"] = "theoretical") -> xr.Dataset:
    """Each unit's chance of being null, given its z-score.

    The z-scores' density is fitted by maximum likelihood, as a normal null and a mixture of
    signals. The local rate is the null's share of that density.

    Parameters
    ----------
    z
        Z-scores, a table, or the result of :func:`pvalues`.
    null
        ``theoretical`` is N(0, 1). ``empirical`` estimates the null's mean, sd and skewness
        too, and assumes that most units are null.

    Returns
    -------
    xarray.Dataset
        ``z``, ``local_fdr``, and the ``log_odds`` of being real, which stay distinct where the
        rate underflows. Its attributes are ``null_mean``, ``null_sd``, ``null_skewness`` and
        ``null_share``.
    """
    given, _ = as_scores(z)
    fit = fit_local_fdr(given, null)
    log_odds = in_blocks(fit.log_odds, given.z)
    rates = in_blocks(lambda odds: special.expit(-odds), log_odds)
    columns = {"z": given.z, "local_fdr": rates, "log_odds": log_odds}
    attrs = {f"null_{name}": value for name, value in fit.null._asdict().items()}
    return given.table(columns, **attrs, null_share=fit.share)


def cumulative_fdr(local: ArrayLike) -> Array:
    """For each unit, the expected share of nulls among the units with a local rate as low."""
    rates = numbers(local, "local_fdr")
    refuse(rates, (rates < 0) | (rates > 1), "A local rate must be in [0, 1]")
    return running_means(rates)


def fit_local_fdr(given: PValues, null: str) -> LocalRates:
    """The fit behind :func:`local_fdr`."""
    if null not in list(FEWEST):
        raise InputError(f"null must be theoretical or empirical, not {null!r}.")
    given.require(FEWEST[null], f"local rates with the {null} null", "Use q-values.")
    z = given.z if given.count == given.z.size else given.z[given.usable]
    law = Null()
    with one_blas_thread():
        if null == "empirical":
            given.require_whole("An empirical null")
            law = fit_empirical_null(z, symmetric=given.symmetric)
        points, counts = histogram(z, law.mean, law.sd, symmetric=given.symmetric)
        points = Null(skewness=law.skewness).standardised(points)
        # What widens the null may spare the signals, which then have the stated noise.
        curve, share = fit_log_odds(points, counts, given, GAP[null], signal_sd=1 / law.sd)
    return LocalRates(law, share, curve)
