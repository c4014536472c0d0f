"""Z-scores reduced to a few hundred weighted points, so that fits take no longer for more."""

import numpy as np

from ebrank.core.types import Array
from ebrank.data.blocks import map_arrays

# Grouping loses STEP²/12 of the variance: 0.0002.
STEP = 0.05
# Beyond this, bins widen in proportion, so that one huge value costs few of them.
EVEN = 40.0


def histogram(
    z: Array, centre: float = 0.0, scale: float = 1.0, *, symmetric: bool = False
) -> tuple[Array, Array]:
    """The mean and the count of each occupied bin of (z − centre)/scale.

    If ``symmetric``, each is shared with its mirror image.
    """
    parts = map_arrays(lambda block: _bin((block - centre) / scale), z)
    bins, counts, sums = map(np.concatenate, zip(*parts, strict=True))
    bins = np.unique(bins, return_inverse=True)[1]
    counts = np.bincount(bins, counts)
    points = np.bincount(bins, sums) / counts
    return (np.r_[points, -points], np.r_[counts, counts] / 2) if symmetric else (points, counts)


def _bin(z: Array) -> tuple[Array, Array, Array]:
    """The occupied bins, with the count and the sum of each."""
    position = z / STEP
    far = np.flatnonzero(np.abs(z) > EVEN)
    position[far] = np.sign(z[far]) * EVEN / STEP * (1 + np.log(np.abs(z[far]) / EVEN))
    bins = np.rint(position).astype(np.intp)
    first = bins.min()
    counts, sums = np.bincount(bins - first), np.bincount(bins - first, z)
    occupied = np.flatnonzero(counts)
    return first + occupied, counts[occupied], sums[occupied]
