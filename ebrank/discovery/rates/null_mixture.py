"""Z-scores as a mixture of a standard normal null and normal signals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ebrank.core.types import Array
from ebrank.discovery.inputs.p_scales import PValues
from ebrank.numerics.mixtures import log_selected, log_sum
from ebrank.numerics.solver import solve_weights

# Signal components lie this far apart, out to REACH past the cut-off.
SPACING, REACH = 0.25, 10.0
# Signals that are narrower than the null may lie at these distances. They keep this share of its
# sd, so that they cannot follow noise.
NARROW_AT, NARROWEST = np.arange(2, 5, SPACING), 0.6
# The null starts with this many imaginary units, which keeps small studies cautious.
NULL_UNITS = 10.0
# Log odds are interpolated from a table with this step, to within 0.002.
TABLE_STEP = 0.02


class ScoreGroups(NamedTuple):
    """Normals, of which the null is the first, seen only beyond a cut-off."""

    means: Array
    sds: Array
    cutoff: float

    def log_density(self, z: Array) -> Array:
        """Points × components, less log √(2π)."""
        scale = np.log(self.sds) + log_selected(self.means, self.sds**2, np.array(self.cutoff))
        return -(((z[:, None] - self.means) / self.sds) ** 2) / 2 - scale


def fit_log_odds(
    points: Array, counts: Array, given: PValues, gap: float, signal_sd: float
) -> tuple[Callable[[Array], Array], float]:
    """The log odds of being real as a function of z, and the null's share, by maximum likelihood.

    The histogram is that of ``given``, in units of the null. Signals lie at least ``gap`` from the
    null, and are as wide as it or, if ``signal_sd`` is less, may be that narrow.
    """
    cutoff = given.z_cutoff
    wide = np.arange(gap, cutoff + REACH + SPACING / 2, SPACING)
    narrow = NARROW_AT if signal_sd < 1 else np.empty(0)
    means = np.r_[0, -wide, wide, -narrow, narrow]
    sds = np.r_[np.ones(1 + 2 * wide.size), np.full(2 * narrow.size, max(signal_sd, NARROWEST))]
    components = ScoreGroups(means, sds, cutoff)
    weights = _weights(components, points, counts)
    # With a one-sided alternative, effects in the other direction are not discoveries.
    real = {"two-sided": means != 0, "greater": means > 0, "less": means < 0}[given.alternative]

    edge = cutoff + 2 * REACH
    grid = np.arange(-edge, edge + 2 * TABLE_STEP, TABLE_STEP)
    # The floor keeps the odds finite and ordered when no signal was fitted.
    terms = np.log(np.maximum(weights, 1e-100)) + components.log_density(grid)
    table = log_sum(terms[:, real]) - log_sum(terms[:, ~real])
    rises = np.diff(table)

    def log_odds(z: Array) -> Array:
        position = (z + edge) / TABLE_STEP
        # Past the table's ends one signal component dominates, and the log odds are linear.
        cell = np.fmin(np.fmax(position, 0), rises.size - 1).astype(np.intp)
        return table[cell] + (position - cell) * rises[cell]

    return log_odds, float(weights[~real].sum())


def _weights(components: ScoreGroups, points: Array, counts: Array) -> Array:
    # A value past the last component counts as lying on it, however large it is.
    last = components.means.max()
    log_density = components.log_density(np.clip(points, -last, last))
    likelihood = np.exp(log_density - log_density.max(axis=1, keepdims=True))
    known_null = np.eye(1, components.means.size)
    return solve_weights(np.vstack([likelihood, known_null]), np.r_[counts, NULL_UNITS])
