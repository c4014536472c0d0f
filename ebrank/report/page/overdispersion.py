"""How much of a list of Poisson counts would survive, if the counts were noisier than that."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from ebrank.data.blocks import Result
from ebrank.data.scratch import Scratch
from ebrank.data.study import Study
from ebrank.pipeline.steps import run
from ebrank.ranking.ranks import Ranking
from ebrank.report.analysis import Analysis
from ebrank.report.wording import TextColumn, about

# Multiples of the variance that was assumed. Counts of admissions or crimes often reach these.
FACTORS = (2, 4)


class Noisier(NamedTuple):
    """The check's conclusion, and a row for each variance. Twice the variance ``kept`` so many."""

    kept: int
    conclusion: str
    columns: list[TextColumn]


class Outcome(NamedTuple):
    """What a ranking makes of the report's list.

    It ``kept`` so many of that list, expects so many of them ``belonging`` on top, and gives so
    many ``verdicts`` of higher or lower.
    """

    kept: int
    belonging: float
    verdicts: int

    @classmethod
    def of(cls, ranking: Ranking, analysis: Analysis) -> Self:
        kept = len(np.intersect1d(ranking.list_rows(), analysis.listed))
        belonging = float(ranking.columns["chance_in_top"].take(analysis.listed).sum())
        return cls(kept, belonging, int(np.count_nonzero(ranking["verdict"])))


class Overdispersed(Study):
    """A study's rows, with their sampling variance multiplied by a further factor."""

    def __init__(self, study: Study, factor: float) -> None:
        self.study = study
        self.attrs = {**study.attrs, "overdispersion": factor * study.stated.overdispersion}
        self.names, self.tally, self.store = study.names, study.tally, study.store

    def frames(self, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
        return self.study.frames(columns)

    def map_columns(self, function: Callable[..., Result]) -> Iterator[Result]:
        return self.study.map_columns(function)


def if_noisier(analysis: Analysis) -> Noisier | None:
    """Rank again with more noise. None unless the data are Poisson counts with one prior."""
    study, listed = analysis.study, analysis.ranking.listed
    if analysis.prior is None or study.stated.name not in ("poisson", "rates"):
        return None
    settings = replace(
        analysis.result.settings, interval=None, s_values=False, r_values=False, rng=analysis.seed
    )
    if analysis.prior.inference_data is not None:
        # A sampler would take far longer than the rest of the page, for much the same list.
        settings = replace(settings, prior="auto")
    runs = [Outcome.of(analysis.ranking, analysis)]
    for factor in FACTORS:
        with Scratch(None) as scratch:
            result = run(Overdispersed(study, factor), settings, store=scratch)
            runs.append(Outcome.of(result.ranking, analysis))
    twice, has = runs[1], "stays" if runs[1].kept == 1 else "stay"
    return Noisier(
        twice.kept,
        f"With {FACTORS[0]} times the variance, {twice.kept:,} of the {listed:,} {has} on the "
        f"list, and about {about(twice.belonging)} would truly belong there.",
        [
            TextColumn(
                "Variance",
                ["as assumed here", *(f"{factor} times as large" for factor in FACTORS)],
                words=True,
            ),
            TextColumn("Of this list, still listed", [f"{each.kept:,}" for each in runs]),
            TextColumn("Of this list, truly on top", [about(each.belonging) for each in runs]),
            TextColumn("Verdicts of higher or lower", [f"{each.verdicts:,}" for each in runs]),
        ],
    )
