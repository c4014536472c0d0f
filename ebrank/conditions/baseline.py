"""Where each condition's effects are centred, and how their size varies with precision."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ebrank.conditions.matrices import CellMatrix, Noise, Sample
from ebrank.conditions.measurements import Measurements
from ebrank.conditions.patterns import relative
from ebrank.core.types import Array
from ebrank.numerics.mixtures import log_normal
from ebrank.numerics.solver import solve_weights

# A centre is 0 unless it is this many of its own standard errors away. Otherwise units
# with no effect would all be sure of their sign.
CLEAR = 3.0
# A centre is also 0 within this many typical se, as far as one-sided effects can pull a mode.
NEAR_ZERO = 0.25
# The powers of the se that the size of effects may follow, as ashr's and mashr's alpha does.
POWERS = (0.0, 0.25, 0.5, 0.75, 1.0)
# No cell is taken to be more precise than this share of its condition's typical se, or of its
# distance from the centre, so that the factors' information stays well conditioned.
FINEST, FINEST_OF_ESTIMATE = 1e-4, 1e-6


class Baseline(NamedTuple):
    """θⱼ = centreⱼ + exp(power·x)·uⱼ, where the patterns describe u.

    A unit's noisiness x is the mean over its cells of log se − ``reference``, kept within
    ``limits``. ``variance`` is that of the centres' estimates, and ``scale`` is the typical se.
    """

    centre: Array
    variance: Array
    scale: Array
    reference: Array
    limits: tuple[float, float] = (0.0, 0.0)
    power: float = 0.0

    @classmethod
    def zero(cls, conditions: int) -> Baseline:
        return cls(*np.zeros((4, conditions)))

    def noisiness(self, panel: Measurements) -> Array:
        if self.limits[0] == self.limits[1]:
            return np.zeros(panel.count)
        return _noisiness(panel, self.reference).clip(*self.limits)

    def size(self, noisiness: Array) -> Array:
        return np.exp(self.power * noisiness)

    def cells(self, estimate: Array, se: Array, noisiness: Array, noise: Noise) -> CellMatrix:
        """The data as estimates of u."""
        deviation = estimate - self.centre[:, None]
        finest = np.maximum(FINEST * self.scale[:, None], FINEST_OF_ESTIMATE * np.abs(deviation))
        factor = (se > 0) / self.size(noisiness)
        return CellMatrix(deviation * factor, np.maximum(se, finest) * factor, noise)


def fit_centres(
    panel: Measurements, estimate: Array, se: Array, *, symmetric: bool, dependence: bool
) -> Baseline:
    """The baseline, but for its power."""
    reference = np.array([np.median(values) for values in panel.log_se()])
    low, high = np.quantile(_noisiness(panel, reference), [0.005, 0.995]) if dependence else (0, 0)
    centre, variance, scale = np.zeros((3, len(se)))
    for j, (rows, _) in enumerate(panel.measured):
        scale[j] = np.median(se[j, rows])
        if not symmetric:
            centre[j], variance[j] = _mode(estimate[j, rows], se[j, rows], scale[j])
    return Baseline(centre, variance, scale, reference, (float(low), float(high)))


def best_power(sample: Sample, noisiness: Array) -> float:
    """The power, by BIC under a scale mixture. It uses one cell a unit, as they are independent."""
    cells, units = sample.cells, np.arange(len(noisiness))
    if noisiness.std() < 0.1:
        return 0.0
    condition = np.roll(np.arange(len(sample.scale)), 1)[units % len(sample.scale)]
    condition = np.where(cells.shown[condition, units], condition, cells.shown.argmax(axis=0))
    estimate, se = (
        part[condition, units] / sample.scale[condition] for part in (cells.estimate, cells.se)
    )
    sds = np.append(0, np.geomspace(0.1, 2 * max(np.abs(estimate).max(), 1), 14))
    counts, heights = sample.counts / sample.counts.mean(), []
    for power in POWERS:
        logs = log_normal(estimate, np.outer(sds, np.exp(power * noisiness)) ** 2 + se**2)
        density = relative(logs)
        weights = solve_weights(density.T, counts, gap=0.1)
        height = counts @ (np.log(weights @ density) + logs.max(axis=0))
        heights.append(height - (power > 0) * np.log(len(units)) / 2)
    return POWERS[np.argmax(heights)]


def _noisiness(panel: Measurements, reference: Array) -> Array:
    total, cells = np.zeros((2, panel.count))
    for (positions, _), log_se, typical in zip(
        panel.measured, panel.log_se(), reference, strict=True
    ):
        total[positions] += log_se - typical
        cells[positions] += 1
    return total / cells


def _mode(estimate: Array, se: Array, scale: float) -> tuple[float, float]:
    """The centre and its variance: an M-estimate with Welsch's redescending weights."""
    centre = float(np.median(estimate))
    if len(estimate) < 3:
        return centre, scale**2
    spread = se**2 + max((1.4826 * np.median(np.abs(estimate - centre))) ** 2 - scale**2, 0)
    # No one estimate, however precise, may decide the centre.
    spread = np.maximum(spread, scale**2 / 10)
    for _ in range(5):
        weight = np.exp(-np.minimum((estimate - centre) ** 2 / spread, 600) / 6) / spread
        weight /= weight.sum()
        centre = float(weight @ estimate)
    # The sandwich variance. For normal data the weights flatten the objective by a quarter.
    variance = float(np.sum((weight * (estimate - centre) / 0.75) ** 2))
    clear = abs(centre) > max(CLEAR * np.sqrt(variance), NEAR_ZERO * scale)
    return (centre, variance) if clear else (0.0, 0.0)
