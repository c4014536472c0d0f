"""The units' ranks within joint draws of their true values."""

import math
from collections.abc import Iterable
from functools import partial

import numpy as np

from ebrank.core.compiled import kernel
from ebrank.core.threads import in_threads
from ebrank.core.types import Array, By
from ebrank.data.scratch import Scratch
from ebrank.posterior.ensembles import oriented

# At most this many ranks (16 MB) are read back at a time.
MOST_RANKS = 1 << 22


def rank_averages(chunks: Iterable[Array], top: int, by: By) -> Array:
    """Each unit's mean rank, and its chance of a rank up to ``top``. Ties share their places."""
    sums, draws = np.zeros(()), 0
    for merit, order in in_threads(partial(_best_first, by), chunks):
        sums, draws = sums + _rank_sums(merit, order, top), draws + len(merit)
    return np.ascontiguousarray(sums / draws)


def rank_quantiles(chunks: Iterable[Array], count: int, by: By, tail: float) -> Array:
    """The ends of each unit's central interval for its rank. Ties are put in random order.

    Ranks are found a few draws at a time but are wanted a few units at a time, so they pass through
    a working file.
    """
    rng, ends = np.random.default_rng(0), np.empty((2, count))
    with Scratch() as scratch:
        kept, stretches = scratch.column(np.int32), []
        for merit, order in in_threads(partial(_best_first, by), chunks):
            stretches.append((kept.size, len(merit)))
            kept.append(_ranks_by_unit(merit, order, rng).ravel())
        draws = kept.size // count
        places = [math.floor(tail * draws), math.ceil((1 - tail) * draws) - 1]
        step = max(MOST_RANKS // draws, 1)
        for first in range(0, count, step):
            last = min(first + step, count)
            parts = [
                kept.read(start + first * size, start + last * size).reshape(-1, size)
                for start, size in stretches
            ]
            ends[:, first:last] = np.sort(np.hstack(parts))[:, places].T
    return ends


def _best_first(by: By, theta: Array) -> tuple[Array, Array]:
    """For each draw, the units' oriented values, and their order from the best down."""
    merit = oriented(theta, by)
    return merit, np.argsort(-merit)


@kernel
def _end_of_tie(values: Array, units: Array, start: int) -> int:
    stop = start + 1
    while stop < len(units) and values[units[stop]] == values[units[start]]:
        stop += 1
    return stop


@kernel
def _rank_sums(merit: Array, order: Array, top: int) -> Array:
    sums = np.zeros((merit.shape[1], 2))
    for draw in range(len(merit)):
        values, units, start = merit[draw], order[draw], 0
        while start < len(units):
            stop = _end_of_tie(values, units, start)
            for place in range(start, stop):
                sums[units[place], 0] += (start + stop + 1) / 2
                sums[units[place], 1] += min(max((top - start) / (stop - start), 0.0), 1.0)
            start = stop
    return sums.T


@kernel
def _ranks_by_unit(merit: Array, order: Array, rng: np.random.Generator) -> Array:
    """Units × draws. Tied units are shuffled in ``order``, as Fisher and Yates do."""
    ranks = np.empty(merit.shape[::-1], np.int32)
    for draw in range(len(merit)):
        values, units, start = merit[draw], order[draw], 0
        while start < len(units):
            stop = _end_of_tie(values, units, start)
            for place in range(start, stop):
                if place + 1 < stop:
                    other = place + int(rng.random() * (stop - place))
                    units[place], units[other] = units[other], units[place]
                ranks[units[place], draw] = place + 1
            start = stop
    return ranks
