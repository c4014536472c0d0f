"""Top lists alone, for when the rest of a ranking is not needed."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ebrank.core.types import Array, By
from ebrank.data.blocks import Blocks, collect_units
from ebrank.likelihoods.base import Units
from ebrank.numerics.order import midranks
from ebrank.posterior.protocol import Posterior
from ebrank.ranking.ranks import order, z_scores
from ebrank.ranking.tails import tail_table


class TopList(NamedTuple):
    """The positions of a list's units, and each one's share of a place: ties share the last."""

    units: Array
    share: Array

    def shared(self, other: TopList) -> float:
        """The number of units that are on both lists."""
        _, i, j = np.intersect1d(self.units, other.units, assume_unique=True, return_indices=True)
        return float(np.minimum(self.share[i], other.share[j]).sum())


def top_list(score: Array, top: int, ranks: Callable[[Array], Array] | None = None) -> TopList:
    """The units with the highest scores. ``ranks`` may order those at some positions instead."""
    last = np.partition(score, -top)[-top]
    # Scores within rounding of the last one may be put before it.
    units = np.flatnonzero(score >= last - 1e-9 * abs(last))
    rank = midranks(score[units]) if ranks is None else ranks(units)
    _, group, sizes = np.unique(rank, return_inverse=True, return_counts=True)
    return TopList(units, np.clip((top + 0.5 - rank) / sizes[group] + 0.5, 0, 1))


def list_maker(posterior: Posterior, top: int, by: By) -> Callable[[Blocks], TopList]:
    """The way to list the units whose ``top_rank`` is at most ``top``.

    It serves for the posterior's own units, and for other data on the same effects and precision.
    """
    table = tail_table(posterior, by, [posterior.threshold(top, by)])

    def scores(units: Units) -> Array:
        score = table(units.unsigned() if posterior.folded else units)[0]
        return np.array([score, z_scores(by, units)])

    def best(blocks: Blocks) -> TopList:
        score, z = collect_units(blocks, scores)
        return top_list(score, top, lambda rows: order(posterior, by, z[rows], score[rows]))

    return best
