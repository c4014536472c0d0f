"""A command's study, read with progress shown and with its warnings kept."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ebrank.cli.progress import Progress, show_progress
from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.notes import taking_notes
from ebrank.data.stores import MEMORY, Store
from ebrank.data.study import Study
from ebrank.io.files.paths import expand, version_of
from ebrank.io.reading import Source, open_study
from ebrank.io.write.writing import PathLike, is_standard_output
from ebrank.pipeline.opening import open_rows
from ebrank.pipeline.settings import Settings

if TYPE_CHECKING:
    from ebrank.pipeline.results import Result


@dataclass(frozen=True)
class Job:
    """A study that has been read from some files. ``notes`` gives the warnings so far."""

    #: Each path, with its ``version_of`` from before it was read.
    versions: Mapping[PathLike, tuple[int, ...]]
    study: Study
    settings: Settings
    progress: Progress
    notes: Callable[[], list[str]]
    store: Store = MEMORY

    @property
    def paths(self) -> tuple[PathLike, ...]:
        return tuple(self.versions)

    def run(self) -> Result:
        """Fit and rank."""
        from ebrank.pipeline.steps import run

        return run(self.study, self.settings, store=self.store, progress=self.progress.report)

    def summary(self, found: Mapping[str, Any], doubts: list[str]) -> dict[str, Any]:
        """What ``--summary`` writes. ``doubts`` are the warnings from before the job."""
        return run_summary(self.paths, self.study, found, doubts + self.notes())

    def inflation(self) -> float | None:
        """λ, if the study is genetic; NaN if its rows were selected."""
        if not self.study.genetic:
            return None
        from ebrank.genetics.inflation import inflation_of

        return inflation_of(self.study)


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


def versions_of(paths: Iterable[PathLike]) -> dict[PathLike, tuple[int, ...]]:
    """What will show later whether these files have been replaced."""
    return {path: version_of(Path(path)) for path in paths}


def working_folder(output: Path | None) -> Path | None:
    """Where working files go. The system's temporary folder is often small, or held in memory."""
    if output is None or is_standard_output(output) or "TMPDIR" in os.environ:
        return None
    return output.expanduser().resolve().parent


def prepare_job(
    files: Sequence[str], variable: str | None, settings: Settings, reading: dict[str, Any]
) -> tuple[Sequence[Any], Callable[..., AbstractContextManager[Job]]]:
    """The input paths, and ``start_job`` for them. With ``variable`` they hold a model's draws."""
    if variable is None:
        source = open_study(files, **settings.reading(reading))
        return source.paths, partial(start_job, source, settings)
    paths = list(expand(files))
    return paths, partial(_start_draws_job, paths, variable, settings)


@contextmanager
def start_job(
    source: Source, settings: Settings, output: Path | None = None, scheduler: str | None = None
) -> Iterator[Job]:
    """Read a study, here or on a cluster. It is kept until the ``with`` block ends."""
    folder, versions = working_folder(output), versions_of(source.paths)
    with (
        show_progress() as progress,
        taking_notes() as notes,
        open_rows(
            source, settings, folder=folder, scheduler=scheduler, progress=progress.report
        ) as opened,
    ):
        yield Job(versions, opened.study, opened.settings, progress, notes, opened.scratch)


@contextmanager
def _start_draws_job(
    paths: Sequence[Any],
    variable: str,
    settings: Settings,
    output: Path | None = None,
    scheduler: str | None = None,
) -> Iterator[Job]:
    """Open a model's draws, and warn if its sampler's checks fail."""
    if scheduler:
        raise InputError("Draws are ranked on this machine: leave out --scheduler.")
    with show_progress() as progress, taking_notes() as notes:
        progress.start("Reading the draws")
        versions = versions_of(paths)
        from ebrank.io.draw_files import open_draws
        from ebrank.posterior.drawn_study import DrawnStudy
        from ebrank.priors.bayes.diagnostics import diagnose

        with open_draws(paths, variable) as record:
            study = DrawnStudy(record, variable)
            if not (checks := diagnose(record, variable)).passed:
                warnings.warn(str(checks), EbrankWarning, stacklevel=1)
            yield Job(versions, study, settings, progress, notes)
