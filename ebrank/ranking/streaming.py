"""``rank`` for a study of any size: scores and ranks wait in columns, and rows stream out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtr

from ebrank.core.compiled import in_threads
from ebrank.core.types import Array
from ebrank.data.blocks import collect
from ebrank.data.scratch import Column, Scratch
from ebrank.data.spool import Rows, is_usable
from ebrank.priors.registry import Study
from ebrank.ranking.ranks import order, ranking_attrs, ranking_columns, top_shift, z_scores
from ebrank.ranking.scores import LFSR, RANK_SCORE, TOP_SCORE, make_scorer

# A sort takes 16 bytes a unit. Up to this many units, the three of them run side by side.
SORTED_TOGETHER = 12_000_000


@dataclass(frozen=True, eq=False)
class Ranking:
    """A ranked study. ``expected_hits`` of its top list are expected to be in the true one."""

    study: Study
    top: int
    threshold: float
    expected_hits: float
    shift: float
    scores: list[Column]
    ranks: list[Column]

    @property
    def attrs(self) -> dict[str, Any]:
        """What the Dataset of ``rank`` records of how it was made."""
        return ranking_attrs(self.study, self.top, self.threshold)

    def top_ranks(self) -> Array:
        """Every usable unit's ``top_rank``."""
        return self.ranks[-1].read()

    def frames(self, rows: Rows, extras: Mapping[str, Column]) -> Iterator[pl.DataFrame]:
        """Every row, with the ranking columns and then ``extras``, which hold the usable units."""
        return in_threads(partial(self._joined, extras), _stretches(rows))

    def _joined(
        self, extras: Mapping[str, Column], stretch: tuple[pl.DataFrame, int, int]
    ) -> pl.DataFrame:
        frame, start, stop = stretch
        scores = np.array([column.read(start, stop) for column in self.scores])
        ranks = [column.read(start, stop) for column in self.ranks]
        results = pl.DataFrame(
            ranking_columns(scores, ranks, self.study.count, self.shift)
            | {name: column.read(start, stop) for name, column in extras.items()}
        )
        if results.height < frame.height:
            usable = is_usable(frame)
            unit = pl.when(usable).then(usable.cum_sum().cast(pl.Int64) - 1)
            results = results.select(pl.all().gather(unit))
        for name in set(results.columns) & set(frame.columns):
            unused = name
            while unused in frame:
                unused += "_input"
            frame = frame.rename({name: unused})
        return pl.DataFrame([*frame[:, :3], *results, *frame[:, 3:]])


def rank_study(study: Study, top: int, scratch: Scratch) -> Ranking:
    """Score and sort the units, with at most three of their columns in memory at once."""
    scorer = make_scorer(study, top)
    scores = [scratch.column() for _ in range(LFSR + 1)]
    for block in study.blocks.map(scorer):
        for column, values in zip(scores, block, strict=True):
            column.append(values)
    shift, expected_hits = _top_list(scores[TOP_SCORE].read(), top)
    z = collect(study.blocks, partial(z_scores, study.by))

    def ranked(score: Column | None) -> Column:
        values = None if score is None else score.read()
        return scratch.column([order(study, z, values, out=values)])

    each = in_threads if study.count <= SORTED_TOGETHER else map
    ranks = list(each(ranked, (None, scores[RANK_SCORE], scores[TOP_SCORE])))
    return Ranking(study, top, scorer.threshold, expected_hits, shift, scores, ranks)


def _top_list(top_scores: Array, top: int) -> tuple[float, float]:
    """The shift of the scores, and the sum of the ``top`` largest probabilities."""
    shift = top_shift(top_scores, top)
    top_scores.partition(-top)
    return shift, float(ndtr(top_scores[-top:] + shift).sum())


def _stretches(rows: Rows) -> Iterator[tuple[pl.DataFrame, int, int]]:
    """Each frame, with where its usable rows start and stop among all the units."""
    start = 0
    for frame in rows.frames():
        stop = start + int(is_usable(frame).sum())
        yield frame, start, stop
        start = stop
