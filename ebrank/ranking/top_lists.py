"""Top lists alone, for when the rest of a ranking is not needed."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ebrank.core.order import midranks
from ebrank.core.types import Array
from ebrank.data.blocks import Blocks, collect
from ebrank.posterior.ensembles import Ensemble, oriented_ensembles
from ebrank.priors.registry import Study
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


def list_maker(study: Study, top: int) -> Callable[[Blocks], TopList]:
    """The way to list the units whose ``top_rank`` is at most ``top``.

    It serves for the study's own estimates, and for any others of the same effects and precision.
    """
    threshold = Ensemble.average(oriented_ensembles(study)).threshold(top / study.count)
    table = tail_table(study, [threshold])

    def scores(estimate: Array, se: Array) -> Array:
        score = table(np.abs(estimate) if study.folded else estimate, se)[0]
        return np.array([score, z_scores(study.by, estimate, se)])

    def best(blocks: Blocks) -> TopList:
        score, z = collect(blocks, scores)
        return top_list(score, top, lambda units: order(study, z[units], score[units]))

    return best
