"""A study that is parsed once and then gone through many times, in bounded memory."""

import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

import numpy as np
import polars as pl

from ebrank.core.types import Array
from ebrank.data.scratch import Scratch
from ebrank.data.summaries import STATUS, se_noise, working_se

Result = TypeVar("Result")

# Rows stay in memory until they hold this much, which two or three million do.
MEMORY_BYTES = 128 << 20


class Rows(Protocol):
    """Every row of a study. As ``Blocks``, it gives the usable ones."""

    @property
    def count(self) -> int:
        """The number of usable rows."""

    @property
    def se_noise(self) -> float:
        """As for ``Blocks``."""

    @property
    def tally(self) -> Counter[str]:
        """How many rows have each status."""

    def map(self, function: Callable[[Array, Array], Result]) -> Iterator[Result]:
        """``function(estimate, se)`` of each block of usable rows, in order."""

    def frames(self, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
        """The rows as they were read, in order."""


def is_usable(frame: pl.DataFrame) -> pl.Series:
    """Which rows are units."""
    return frame["status"] == STATUS[0]


def usable_units(frame: pl.DataFrame) -> tuple[Array, Array]:
    """The usable rows' estimates and working standard errors."""
    units = frame[[name for name in ("estimate", "se", "df") if name in frame.columns]]
    estimate, se, *df = (c.to_numpy(writable=True) for c in units.filter(is_usable(frame)))
    return estimate, working_se(estimate, se, df[0] if df else None)


def usable_se_noise(frame: pl.DataFrame) -> float:
    """``se_noise`` of the usable rows."""
    return se_noise(frame["df"].filter(is_usable(frame)).to_numpy() if "df" in frame else None)


def tally_rows(frame: pl.DataFrame) -> Counter[str]:
    """How many rows have each status."""
    return Counter(dict(frame["status"].value_counts().iter_rows()))


class Spool:
    """``Rows`` on this machine: the first in memory, and the rest in working files."""

    def __init__(self, batches: Iterable[pl.DataFrame], scratch: Scratch) -> None:
        self.tally: Counter[str] = Counter()
        self._estimate, self._se = scratch.column(), scratch.column()
        self._packed = scratch.column(dtype=np.uint8)
        self._frames: list[pl.DataFrame | tuple[int, int]] = []
        held = self.se_noise = 0.0
        for frame in batches:
            self.tally += tally_rows(frame)
            self.se_noise += usable_se_noise(frame)
            estimate, se = usable_units(frame)
            self._estimate.append(estimate)
            self._se.append(se)
            held += frame.estimated_size()
            self._frames.append(frame if held <= MEMORY_BYTES else self._pack(frame))

    @property
    def count(self) -> int:
        return self._se.size

    def map(self, function: Callable[[Array, Array], Result]) -> Iterator[Result]:
        # Imported here, so that reading need not wait for Numba.
        from ebrank.core.compiled import in_threads
        from ebrank.data.blocks import BLOCK

        def apply(start: int) -> Result:
            stop = start + BLOCK
            return function(self._estimate.read(start, stop), self._se.read(start, stop))

        return in_threads(apply, range(0, self.count, BLOCK))

    def frames(self, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
        for frame in self._frames:
            if isinstance(frame, tuple):
                packed = self._packed.read(*frame).tobytes()
                yield pl.read_ipc(packed, columns=columns)
            else:
                yield frame if columns is None else frame[columns]

    def _pack(self, frame: pl.DataFrame) -> tuple[int, int]:
        packed, start = io.BytesIO(), self._packed.size
        frame.write_ipc(packed, compression="lz4")
        self._packed.append(np.frombuffer(packed.getvalue(), np.uint8))
        return start, self._packed.size
