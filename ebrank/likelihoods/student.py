"""Student's t statistics on the normal scale."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaln, ndtri_exp, stdtr

from ebrank.core.types import Array
from ebrank.likelihoods.base import MapColumns, Units
from ebrank.likelihoods.normal import Normal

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


@dataclass(frozen=True)
class Student(Normal):
    """Estimates whose se is widened until a normal test gives the p-value of the t-test.

    ``se_noise`` is the mean sampling variance of log se.
    """

    se_noise: float = 0.0

    name = "student"
    columns = ("estimate", "se", "df")  # type: ignore[assignment]

    def status(self, *columns: Array) -> Array:
        return super().status(*columns[:2])

    def calibrated(self, study: MapColumns) -> "Student":
        noise, count = np.sum([(0, 0), *study(_noise)], axis=0)
        return replace(self, se_noise=noise / max(count, 1))

    def units(self, *columns: Array) -> Units:
        estimate, se, df = columns
        rows = np.flatnonzero((df > 0) & np.isfinite(df))
        widened = se.copy()
        widened[rows] *= widening(estimate[rows] / se[rows], df[rows])
        return super().units(estimate, widened)


def _noise(estimate: Array, se: Array, df: Array) -> tuple[float, int]:
    share = 1 / np.maximum(df[df > 0], 1)
    # ψ′(df/2)/4 to second order, rounded so that the sum is the same in any order.
    return float(np.rint((share + share**2) * 2**19).sum() / 2**20), len(se)
