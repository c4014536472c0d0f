"""Sums over draws that are read a part at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from ebrank.core.checks import LARGEST
from ebrank.core.order import midranks
from ebrank.core.types import Array, By
from ebrank.posterior.ensembles import oriented

# Values read at a time (32 MB), or one draw if that is more.
CHUNK = 1 << 22
# The threshold is placed among this many bins. Draws in its bin count in part, as on an atom.
BINS = 1 << 16


@dataclass(frozen=True, eq=False)
class Chunks:
    """Draws × usable units, a few at a time, from a variable over chain, draw and the units."""

    variable: xr.Variable
    usable: Array

    @property
    def draws(self) -> int:
        return self.variable.shape[0] * self.variable.shape[1]

    def __iter__(self) -> Iterator[Array]:
        chains, draws, units = *self.variable.shape[:2], len(self.usable)
        step = max(CHUNK // units, 1)
        for chain in range(chains):
            for start in range(0, draws, step):
                values = np.asarray(self.variable[chain, start : start + step].values, float)
                values = values.reshape(-1, units)
                yield values if self.usable.all() else values[:, self.usable]


class Sums(NamedTuple):
    """Each unit's averages, and each draw's values on both sides of the end of the top list."""

    mean: Array
    sd: Array
    lfsr: Array
    rank: Array
    edges: Array


def summed(chunks: Chunks, top: int, by: By) -> Sums:
    sums, first, edges = np.zeros((5, int(chunks.usable.sum()))), None, []
    for theta in chunks:
        finite = np.abs(theta) <= LARGEST
        if not finite.all():
            sums[0, ~finite.all(axis=0)] = np.nan
            theta = np.where(finite, theta, 0)
        # Measuring from the first draw keeps the digits of a small sd around a large mean.
        first = theta[0].copy() if first is None else first
        shift = theta - first
        sums[:4] += [term.sum(axis=0) for term in (shift, shift**2, theta > 0, theta < 0)]
        merit = oriented(theta, by)
        for draw in merit:
            sums[4] += midranks(draw)
        edges.append(np.partition(merit, [-top - 1, -top])[:, [-top - 1, -top]])
    shift, square, positive, negative, rank = sums / chunks.draws
    sd = np.sqrt(np.maximum(square - shift**2, 0))
    lfsr = 1 - np.maximum(positive, negative)
    return Sums(first + shift, sd, lfsr, rank, np.unique(np.concatenate(edges)))


def top_probability(chunks: Chunks, edges: Array, top: int, by: By) -> Array:
    """pr(θ beyond H̄⁻¹(1 − N/n)), where H̄ pools all the draws. That lies among the edges."""
    bins = np.unique(np.interp(np.linspace(0, len(edges) - 1, BINS), np.arange(len(edges)), edges))
    counts = np.zeros(len(bins) + 1, int)
    for theta in chunks:
        merit = oriented(theta, by)
        counts += np.bincount(np.searchsorted(bins, merit[merit >= bins[0]]), minlength=len(counts))
    reached = np.cumsum(counts[::-1])[::-1]
    last = np.flatnonzero(reached >= top * chunks.draws)[-1]
    share = 1 - (reached[last] - top * chunks.draws) / counts[last]
    low = bins[last - 1] if last else np.nextafter(bins[0], -np.inf)
    beyond = np.zeros((2, int(chunks.usable.sum())))
    for theta in chunks:
        merit = oriented(theta, by)
        beyond += (merit > low).sum(axis=0), (merit > bins[last]).sum(axis=0)
    return (beyond[1] + share * (beyond[0] - beyond[1])) / chunks.draws
