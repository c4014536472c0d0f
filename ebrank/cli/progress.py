"""Progress on standard error, shown only once a command has run for a while."""

import sys
import warnings
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from threading import Event, Thread
from typing import TypeVar

from ebrank.cli.printing import is_quiet
from ebrank.core.announcing import LISTENER

Rows = TypeVar("Rows", bound=Sized)

# Seconds before the first sign of life, and between later ones: on a terminal, and in a log.
TERMINAL_PACE, LOG_PACE = (1.0, 0.2), (10.0, 10.0)


class Progress:
    """What a command is doing, and how many rows of it are done."""

    def __init__(self) -> None:
        self.start("Starting")

    def start(self, stage: str, total: int | None = None, unit: str = "rows") -> None:
        """Begin a stage of the work."""
        self.done, self.stage = 0, (stage, total, unit)

    def report(self, stage: str, rows: int = 0) -> None:
        """The pipeline's callback: the stage that it is at, and the rows that it has done."""
        if stage != self.stage[0]:
            self.start(stage)
        self.done = rows

    def through(
        self, stage: str, batches: Iterable[Rows], total: int | None = None
    ) -> Iterator[Rows]:
        """A stage that passes these batches on, and counts their rows."""
        self.start(stage, total)
        for batch in batches:
            yield batch
            self.done += len(batch)

    def draw(self, finished: Event) -> None:
        """Keep a bar up to date until the work has finished."""
        patience, interval = TERMINAL_PACE if sys.stderr.isatty() else LOG_PACE
        if finished.wait(patience):
            return
        from tqdm import tqdm

        while not finished.is_set():
            name, total, unit = stage = self.stage
            plain = None if total or self.done else "{desc} [{elapsed}]"
            counted = {"total": total, "initial": self.done, "unit": f" {unit}", "unit_scale": True}
            with tqdm(desc=name, leave=False, bar_format=plain, miniters=0, **counted) as bar:
                while not finished.wait(interval) and self.stage is stage:
                    bar.bar_format = None if self.done else plain
                    bar.update(max(self.done - bar.n, 0))


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Draw from another thread, so that work with no steps to count still shows its time.

    Warnings wait until the bar is gone.
    """
    progress, finished = Progress(), Event()
    drawing = Thread(target=progress.draw, args=(finished,), daemon=True)
    with warnings.catch_warnings(record=True) as raised:
        if is_quiet():
            finished.set()
        drawing.start()
        listening = LISTENER.set(progress)
        try:
            yield progress
        finally:
            LISTENER.reset(listening)
            finished.set()
            drawing.join()
    for warning in {str(warning.message): warning for warning in raised}.values():
        warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)
