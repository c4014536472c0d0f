"""The steps that ``rank``, ``fit`` and ``demo`` share.

Loading Numba and SciPy takes longer than reading a million rows, so they load meanwhile, and each
step imports what it needs when its turn comes.
"""

from __future__ import annotations

import logging
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ebrank.cli.progress import Progress, show_progress
from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.types import Array
from ebrank.data.scratch import Column, Scratch
from ebrank.data.spool import Rows, Spool, is_usable
from ebrank.data.summaries import resolve_by
from ebrank.io.reading import Source
from ebrank.report.notes import taking_notes

if TYPE_CHECKING:
    from ebrank.priors.registry import Study
    from ebrank.ranking.streaming import Ranking


@dataclass(frozen=True)
class Job:
    """A study that has been read, with the options of ``fit`` for it."""

    source: Source
    rows: Rows
    fitting: Mapping[str, Any]
    scratch: Scratch
    progress: Progress
    notes: Callable[[], list[str]]

    def fit(self) -> Study:
        """Fit the prior, unless it was given."""
        from ebrank.priors.registry import prepare

        self.progress.start("Fitting the prior")
        by = resolve_by(self.fitting["by"], genetic=self.source.genetic)
        return prepare(self.rows, **{**self.fitting, "by": by})

    def rank(self, top: int | None) -> Ranking:
        """Fit, score and sort."""
        from ebrank.ranking.ranks import resolve_top
        from ebrank.ranking.streaming import rank_study

        top = resolve_top(top, self.rows.count)
        study = self.fit()
        self.progress.start("Ranking")
        return rank_study(study, top, self.scratch)

    def store(self, columns: Iterable[tuple[str, Array]]) -> dict[str, Column]:
        """Move columns out of memory as they are made."""
        return {name: self.scratch.column([values], values.dtype) for name, values in columns}

    def uncertainty(self, study: Study, asked: Mapping[str, Any]) -> dict[str, Column]:
        """The columns of ``uncertainty`` that were asked for."""
        if all(value is None or value is False for value in asked.values()):
            return {}
        from ebrank.ranking.uncertainty.extras import extra_columns

        self.progress.start("Measuring uncertainty")
        return self.store(extra_columns(study, **asked))

    def loci(self, ranking: Ranking, window: int) -> tuple[dict[str, Column], Array | None]:
        """Given positions: the columns of loci and leads, and the top list's count by locus."""
        from ebrank.genetics.loci import COLUMNS, UNPLACED, find_loci, genome_places

        if not window or not set(COLUMNS) <= set(self.source.schema):
            return {}, None
        self.progress.start("Finding loci")
        frames = self.rows.frames([*COLUMNS, "status"])
        places = genome_places((f.filter(is_usable(f)) for f in frames), self.rows.count)
        if places.max() == UNPLACED:
            return {}, None
        ranks = ranking.top_ranks()
        locus, lead = find_loci(places, ranks, window)
        listed = np.bincount(locus[ranks <= ranking.top])
        return self.store([("locus", locus), ("lead", lead)]), listed

    def inflation(self) -> float | None:
        """λ, if the study is genetic; NaN if its rows were selected."""
        from ebrank.genetics.inflation import inflation_of

        return inflation_of(self.rows) if self.source.genetic else None


@contextmanager
def start_job(
    source: Source,
    fitting: Mapping[str, Any],
    output: Path | None = None,
    scheduler: str | None = None,
) -> Iterator[Job]:
    """Read a study, here or on a cluster. It is kept until the ``with`` block ends."""
    # The system's temporary folder is often small, or held in memory.
    beside = output is not None and "TMPDIR" not in os.environ
    folder = output.expanduser().resolve().parent if output and beside else None
    with (
        show_progress() as progress,
        taking_notes() as notes,
        Scratch(folder) as scratch,
        ThreadPoolExecutor(1) as pool,
    ):
        loading = pool.submit(_load, fitting["prior"], fitting["dependence"])

        def batches() -> Iterator[pl.DataFrame]:
            for batch in progress.through("Reading", source.batches()):
                if loading.done():
                    loading.result()  # A mistaken prior need not wait for a long read.
                yield batch

        rows: Rows
        if scheduler is None:
            rows = Spool(batches(), scratch)
            for note in source.notes:
                warnings.warn(note, EbrankWarning, stacklevel=1)
        else:
            loading.result()
            from ebrank.data.cluster import Cluster, connect

            progress.start("Reading on the cluster")
            # Dask logs a traceback for what ``connect`` says in one line.
            logging.disable(logging.ERROR)
            scratch.callback(logging.disable, logging.NOTSET)
            scratch.enter_context(connect(scheduler))
            rows = Cluster(source)
        fitting = {**fitting, "prior": loading.result(), "dependence": None}
        if not rows.count and rows.tally:
            raise InputError(
                f"No row can be used ({reasons(rows)}). Check that these are the right columns: "
                f"{source.description}."
            )
        yield Job(source, rows, fitting, scratch, progress, notes)


def reasons(rows: Rows) -> str:
    """Why the unusable rows are so."""
    return ", ".join(f"{n:,} {why}" for why, n in sorted(rows.tally.items()) if why != "ok")


def _load(prior: str, dependence: bool | None) -> Any:
    """Import the mathematics, and have Numba set itself up."""
    from ebrank.core.order import midranks
    from ebrank.priors.registry import resolve_prior

    chosen = resolve_prior(prior, dependence)
    import_module("ebrank.ranking.streaming")
    midranks(np.zeros(1))
    return chosen
