"""Z-scores reduced to a few hundred weighted points, so that fits take no longer for more."""

import numpy as np

from ebrank.core.types import Array

# Grouping loses STEP²/12 of the variance: 0.0002.
STEP = 0.05
# Beyond this, bins widen in proportion, so that one huge value costs few of them.
EVEN = 40.0


def histogram(z: Array, *, symmetric: bool = False) -> tuple[Array, Array]:
    """The mean and the count of each occupied bin. If ``symmetric``, each is shared by ±z."""
    position = z / STEP
    far = np.flatnonzero(np.abs(z) > EVEN)
    position[far] = np.sign(z[far]) * EVEN / STEP * (1 + np.log(np.abs(z[far]) / EVEN))
    bins = np.rint(position, out=position).astype(np.intp)
    bins -= bins.min()
    counts = np.bincount(bins)
    occupied = counts > 0
    counts = counts[occupied].astype(float)
    points = np.bincount(bins, z)[occupied] / counts
    return (np.r_[points, -points], np.r_[counts, counts] / 2) if symmetric else (points, counts)
