"""How much of a list of Poisson counts would survive, if the counts were noisier than that."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import polars as pl

from ebrank.data.blocks import Result
from ebrank.data.study import Study
from ebrank.report.analysis import Analysis
from ebrank.report.page.rival_priors import Rerun, rerun
from ebrank.report.wording import TextColumn, about

# Multiples of the variance that was assumed. Counts of admissions or crimes often reach these.
FACTORS = (2, 4)


class Noisier(NamedTuple):
    """The check's conclusion, and a row for each variance. Twice the variance ``kept`` so many."""

    kept: int
    conclusion: str
    columns: list[TextColumn]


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
    # A sampler would take far longer than the rest of the page, for much the same list.
    changes = {} if analysis.prior.inference_data is None else {"prior": "auto"}
    runs = [Rerun.of(analysis.ranking, analysis)]
    runs += [rerun(analysis, Overdispersed(study, factor), **changes) for factor in FACTORS]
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
            TextColumn("Of this list, still listed", [f"{run.kept:,}" for run in runs]),
            TextColumn("Of this list, truly on top", [about(run.belonging) for run in runs]),
            TextColumn("Verdicts of higher or lower", [f"{run.verdicts:,}" for run in runs]),
        ],
    )
