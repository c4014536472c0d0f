"""A command's study, read with progress shown and with its warnings kept."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ebrank.cli.progress import Progress, show_progress
from ebrank.core.notes import taking_notes
from ebrank.data.stores import MEMORY, Store
from ebrank.data.study import Study
from ebrank.io.reading import Source
from ebrank.pipeline.opening import open_rows
from ebrank.pipeline.settings import Settings

if TYPE_CHECKING:
    from ebrank.pipeline.results import Result


@dataclass(frozen=True)
class Job:
    """A study that has been read from ``paths``. ``notes`` gives the warnings so far."""

    paths: tuple[str | os.PathLike[str], ...]
    study: Study
    settings: Settings
    progress: Progress
    notes: Callable[[], list[str]]
    store: Store = MEMORY

    def run(self) -> Result:
        """Fit and rank."""
        from ebrank.pipeline.steps import run

        return run(self.study, self.settings, store=self.store, progress=self.progress.report)

    def inflation(self) -> float | None:
        """λ, if the study is genetic; NaN if its rows were selected."""
        from ebrank.genetics.inflation import inflation_of

        return inflation_of(self.study) if self.study.genetic else None


@contextmanager
def start_job(
    source: Source, settings: Settings, output: Path | None = None, scheduler: str | None = None
) -> Iterator[Job]:
    """Read a study, here or on a cluster. It is kept until the ``with`` block ends."""
    # The system's temporary folder is often small, or held in memory.
    beside = output is not None and str(output) != "-" and "TMPDIR" not in os.environ
    folder = output.expanduser().resolve().parent if output and beside else None
    with (
        show_progress() as progress,
        taking_notes() as notes,
        open_rows(
            source, settings, folder=folder, scheduler=scheduler, progress=progress.report
        ) as opened,
    ):
        yield Job(source.paths, opened.study, opened.settings, progress, notes, opened.scratch)
