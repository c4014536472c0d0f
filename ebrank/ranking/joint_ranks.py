"""The units' ranks within joint draws of their true values."""

from collections.abc import Callable, Iterable

import numpy as np

from ebrank.core.compiled import kernel
from ebrank.core.types import Array, By
from ebrank.posterior.ensembles import oriented

# At most this many counts (16 MB) are held while the quantiles of the ranks are sought.
MOST_COUNTS = 1 << 22


def rank_averages(chunks: Iterable[Array], top: int, by: By) -> Array:
    """Each unit's mean rank, and its chance of a rank up to ``top``. Ties share their places."""
    sums, draws = np.zeros(()), 0
    for theta in chunks:
        merit = oriented(theta, by)
        sums, draws = sums + _rank_sums(merit, np.argsort(-merit), top), draws + len(theta)
    return sums / draws


def rank_quantiles(
    chunks: Callable[[], Iterable[Array]], count: int, by: By, tail: float, *, ties: bool
) -> Array:
    """The ends of each unit's central interval for its rank. Ties are put in random order.

    Among many units a count for every unit and rank would be too large, so each pass over the draws
    narrows each end to one of a few bins.
    """
    bins = int(np.clip(MOST_COUNTS // (2 * count), 4, count))
    ends, width = np.zeros((2, count), np.int64), count
    while width > 1:
        width = -(-width // bins)
        times, draws = np.zeros((2, count, bins), np.int32), 0
        rng = np.random.default_rng(0)
        for theta in chunks():
            order = _orders(oriented(theta, by), rng if ties else None)
            _count_ranks(order, ends, width, times)
            draws += len(theta)
        reached = times.cumsum(axis=2, out=times)
        lower, upper = reached[0] <= tail * draws, reached[1] < (1 - tail) * draws
        ends += width * np.array([lower.sum(axis=1), upper.sum(axis=1)])
    return ends + 1.0


def _orders(merit: Array, rng: np.random.Generator | None) -> Array:
    """For each draw, the units from the best down."""
    if rng is None:
        return np.argsort(-merit)
    units = rng.permuted(np.broadcast_to(np.arange(merit.shape[1]), merit.shape), axis=1)
    return np.take_along_axis(units, np.take_along_axis(-merit, units, 1).argsort(), 1)


@kernel
def _rank_sums(merit: Array, order: Array, top: int) -> Array:
    sums = np.zeros((2, merit.shape[1]))
    for values, units in zip(merit, order):  # noqa: B905 (Numba's zip has no strict.)
        start = 0
        while start < len(units):
            stop = start + 1
            while stop < len(units) and values[units[stop]] == values[units[start]]:
                stop += 1
            for unit in units[start:stop]:
                sums[0, unit] += (start + stop + 1) / 2
                sums[1, unit] += min(max((top - start) / (stop - start), 0.0), 1.0)
            start = stop
    return sums


@kernel
def _count_ranks(order: Array, starts: Array, width: int, times: Array) -> None:
    """Count each rank in its bin. The first bin takes all the ranks before it too."""
    for units in order:
        for rank, unit in enumerate(units):
            for end in range(2):
                place = max(rank - starts[end, unit], 0) // width
                if place < times.shape[2]:
                    times[end, unit, place] += 1
