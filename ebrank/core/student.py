"""Student's t statistics on the normal scale."""

import numpy as np
from scipy.special import betaln, ndtri_exp, stdtr

from ebrank.core.types import Array

# Below this |t| the ratio t/z is constant to 1e-8, and computing it loses digits.
SMALLEST_T = 1e-4


def widening(t: Array, df: Array) -> Array:
    """|t| over the normal score that has the same tail area."""
    t = np.maximum(np.abs(t), SMALLEST_T)
    tail = stdtr(df, -t)
    deep = tail < 1e-300
    log_tail = np.log(np.where(deep, 1, tail))
    # Where the tail underflows it is the density times Mills' ratio, (df + t²)/(df·t).
    far, nu = t[deep], df[deep]
    log_tail[deep] = (
        (1 - nu) / 2 * np.log1p(far**2 / nu) - np.log(far * np.sqrt(nu)) - betaln(nu / 2, 0.5)
    )
    return t / -ndtri_exp(log_tail)
