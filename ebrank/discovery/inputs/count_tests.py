"""Exact tests of observed against expected counts."""

from functools import partial
from typing import Any

import numpy as np
from scipy import special

from ebrank.core.errors import InputError
from ebrank.core.types import Array
from ebrank.data.blocks import map_arrays
from ebrank.discovery.inputs.arguments import numbers
from ebrank.io.coercion import aligned


def checked_counts(observed: Any, expected: Any) -> tuple[Array, Array]:
    """Both as floats, with NaN in both where either is missing or nothing was expected."""
    expected = aligned(expected, observed, "observed and expected")
    observed = numbers(observed, "observed")
    expected = numbers(
        np.full(observed.shape, expected) if np.ndim(expected) == 0 else expected, "expected"
    )
    if observed.size != expected.size:
        raise InputError(f"There are {observed.size} observed counts but {expected.size} expected.")
    if np.any(observed < 0) or np.any(expected < 0):
        raise InputError("Counts cannot be negative. Use NaN for a missing one.")
    usable = np.isfinite(observed + expected) & (expected > 0)
    return np.where(usable, observed, np.nan), np.where(usable, expected, np.nan)


def count_test(
    observed: Any, expected: Any, ratio: float | None, alternative: str
) -> tuple[Array, Array]:
    """Log Poisson p-values, twice the smaller tail if two-sided; and z-scores of the mid-p."""
    k, mean = checked_counts(observed, expected)
    if ratio is not None:
        if ratio <= 0:
            raise InputError(f"For counts, against is a ratio and must be above 0, not {ratio}.")
        mean = mean * ratio
    log_p, z = np.hstack([*map_arrays(partial(_tails, alternative=alternative), k, mean)])
    return log_p, z


def _tails(k: Array, mean: Array, alternative: str) -> Array:
    log_mass = special.xlogy(k, mean) - mean - special.gammaln(k + 1)
    high = k > mean
    outward = np.empty_like(k)
    outward[high] = special.gammainc(k[high], mean[high])
    outward[~high] = special.gammaincc(k[~high] + 1, mean[~high])
    deep = outward < 1e-300
    log_outward = np.log(np.where(deep, 1, outward))
    # Where a tail underflows, its terms fall geometrically, which gives it to 0.1%.
    fall = np.minimum(mean[deep] / (k[deep] + 1), k[deep] / mean[deep])
    log_outward[deep] = log_mass[deep] - np.log1p(-fall)

    log_mid = log_outward + np.log1p(-np.exp(np.minimum(log_mass - log_outward, 0)) / 2)
    z = np.where(high, -1, 1) * special.ndtri_exp(log_mid)
    log_inward = np.log1p(np.minimum(np.exp(log_mass) - outward, 0))
    if alternative == "two-sided":
        return np.array([np.minimum(np.minimum(log_outward, log_inward) + np.log(2), 0), z])
    return np.array([np.where(high == (alternative == "greater"), log_outward, log_inward), z])
