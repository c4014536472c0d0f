"""Comparing each row's estimate/se with its p-value."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from ebrank.core.types import Array
from ebrank.io.convert.recipes import statistic_of
from ebrank.io.files.tally import CORRECTED, Tally

# Two versions of |z| disagree if they differ by more than this share. Rounding stays within it.
MISMATCH = 0.2
# Every row is compared with its p-value if either gives a |z| beyond this, or p below 0.003.
STRONG_Z, STRONG_LOG_P = 3.0, -5.8
# A corrected p sets the se where it lowers |z| by more than this share.
LEAST_CORRECTION = 0.025
# Programs put floors under p at or below these: R's is 2e-16, and many others' is near 1e-308.
ROUGH_FLOOR, FLOAT_FLOOR = np.log(1e-15), np.log(1e-300)


def corrected_se(v: Mapping[str, Array], tally: Tally) -> Array:
    """Widen the se of each row whose Firth or saddlepoint p is less extreme than estimate/se."""
    rows = np.flatnonzero((np.abs(v["estimate"]) > v["se"]) & (v["log_p"] > FLOAT_FLOOR))
    size, log_p = np.abs(v["estimate"][rows] / v["se"][rows]), v["log_p"][rows]
    implied = statistic_of(log_p)
    # Programs write p in full. One with two digits was rounded or floored afterwards.
    written = pl.Series(v["p"][rows])
    rounded = (written.round_sig_figs(2) - written).abs().to_numpy() < 1e-9 * np.abs(v["p"][rows])
    least = np.where(rounded, np.where(log_p > ROUGH_FLOOR, MISMATCH, np.inf), LEAST_CORRECTION)
    lower = (implied > 0) & (size > implied * (1 + least))
    if "chi_square" in v:
        # The statistic of a t-test agrees with estimate/se, although its p is less extreme.
        lower &= ~(size**2 < v["chi_square"][rows] * (1 + LEAST_CORRECTION))
    tally[CORRECTED] += int(lower.sum())
    se = v["se"].copy()
    se[rows[lower]] *= (size / implied)[lower]
    return se


def count_contradictions(v: Mapping[str, Array]) -> int:
    """How many rows are strong by estimate/se or by p, and much weaker by the other."""
    size = np.abs(v["estimate"] / v["se"])
    strong = (size > STRONG_Z) | (v["log_p"] < STRONG_LOG_P)
    rows = np.flatnonzero(strong & np.isfinite(size + v["log_p"]))
    size, log_p = size[rows], v["log_p"][rows]
    implied = statistic_of(log_p, v["df"][rows] if "df" in v else np.inf)
    weaker_p = (size > implied * (1 + MISMATCH)) & (log_p > ROUGH_FLOOR)
    return int((weaker_p | (implied > size * (1 + MISMATCH))).sum())
