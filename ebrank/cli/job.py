"""A command's study, read with progress shown and with its warnings kept."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ebrank.cli.progress import Progress, show_progress
from ebrank.core.notes import taking_notes
from ebrank.data.stores import MEMORY, Store
from ebrank.data.study import Study
from ebrank.io.reading import Source
from ebrank.io.write.writing import PathLike, is_standard_output
from ebrank.pipeline.opening import open_rows
from ebrank.pipeline.settings import Settings

if TYPE_CHECKING:
    from ebrank.pipeline.results import Result


@dataclass(frozen=True)
class Job:
    """A study that has been read from ``paths``. ``notes`` gives the warnings so far."""

    paths: tuple[PathLike, ...]
    study: Study
    settings: Settings
    progress: Progress
    notes: Callable[[], list[str]]
    store: Store = MEMORY

    def run(self) -> Result:
        """Fit and rank."""
        from ebrank.pipeline.steps import run

        return run(self.study, self.settings, store=self.store, progress=self.progress.report)

    def summary(self, found: Mapping[str, Any], doubts: list[str]) -> dict[str, Any]:
        """What ``--summary`` writes. ``doubts`` are the warnings from before the job."""
        return run_summary(self.paths, self.study, found, doubts + self.notes())

    def inflation(self) -> float | None:
        """λ, if the study is genetic; NaN if its rows were selected."""
        from ebrank.genetics.inflation import inflation_of

        return inflation_of(self.study) if self.study.genetic else None


def run_summary(
    paths: Iterable[PathLike], study: Study, found: Mapping[str, Any], notes: Iterable[str]
) -> dict[str, Any]:
    """A command's results, with its inputs and warnings, for JSON."""
    return {
        "version": version("ebrank"),
        "inputs": [str(path) for path in paths],
        "columns": study.attrs.get("description"),
        "rows": study.tally.total(),
        **{name: value for name, value in found.items() if name != "description"},
        "unusable": {why: rows for why, rows in study.tally.items() if why != "ok"},
        "warnings": list(dict.fromkeys(notes)),
    }


def working_folder(output: Path | None) -> Path | None:
    """Where working files go. The system's temporary folder is often small, or held in memory."""
    if output is None or is_standard_output(output) or "TMPDIR" in os.environ:
        return None
    return output.expanduser().resolve().parent


@contextmanager
def start_job(
    source: Source, settings: Settings, output: Path | None = None, scheduler: str | None = None
) -> Iterator[Job]:
    """Read a study, here or on a cluster. It is kept until the ``with`` block ends."""
    folder = working_folder(output)
    with (
        show_progress() as progress,
        taking_notes() as notes,
        open_rows(
            source, settings, folder=folder, scheduler=scheduler, progress=progress.report
        ) as opened,
    ):
        yield Job(source.paths, opened.study, opened.settings, progress, notes, opened.scratch)
