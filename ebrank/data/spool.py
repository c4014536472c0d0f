"""A study that is parsed once and then gone through many times, in bounded memory."""

import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import numpy as np
import polars as pl

from ebrank.core.threads import in_threads
from ebrank.data.blocks import BLOCK, Result
from ebrank.data.scratch import Scratch
from ebrank.data.stores import Column
from ebrank.data.study import Study, tally_rows, usable_columns

# Rows stay in memory until they hold this much, which two or three million do.
MEMORY_BYTES = 128 << 20
# A frame gains some 150 bytes a row of results, and several are held while they are written.
FRAME_ROWS = 400_000

# Where each column of a frame starts and stops in the working file. Most passes read only a few.
Packed = dict[str, tuple[int, int]]


class Spool(Study):
    """A study on this machine: its first rows in memory, and the rest in working files."""

    def __init__(self, batches: Iterable[pl.DataFrame], scratch: Scratch) -> None:
        self.attrs = {}
        self.store: Scratch = scratch
        self.tally = Counter()
        self.names = []
        self._packed = scratch.column(np.uint8)
        self._frames: list[pl.DataFrame | Packed] = []
        held = 0.0
        for frame in batches:
            self.tally += tally_rows(frame)
            self.names = frame.columns
            held += frame.estimated_size()
            for start in range(0, max(frame.height, 1), FRAME_ROWS):
                part = frame.slice(start, FRAME_ROWS)
                self._frames.append(part if held <= MEMORY_BYTES else self._pack(part))

    def frames(self, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
        def unpacked(frame: pl.DataFrame | Packed) -> pl.DataFrame:
            if isinstance(frame, pl.DataFrame):
                return frame if columns is None else frame[columns]
            packed = (self._packed.read(*frame[name]).tobytes() for name in columns or frame)
            return pl.DataFrame([pl.read_ipc(column).to_series() for column in packed])

        return (in_threads if self._packed.size else map)(unpacked, self._frames)

    def map_columns(self, function: Callable[..., Result]) -> Iterator[Result]:
        columns = self._columns

        def apply(start: int) -> Result:
            return function(*(column.read(start, start + BLOCK) for column in columns))

        return in_threads(apply, range(0, self.count, BLOCK))

    @cached_property
    def _columns(self) -> list[Column]:
        """The likelihood's columns, unpacked once."""
        names = self.stated.columns
        blocks = (usable_columns(names, frame) for frame in self.frames([*names, "status"]))
        return self.store.keep_blocks(blocks, self.count)

    def _pack(self, frame: pl.DataFrame) -> Packed:
        places = {}
        for column in frame:
            packed, start = io.BytesIO(), self._packed.size
            column.to_frame().write_ipc(packed, compression="lz4")
            self._packed.append(np.frombuffer(packed.getbuffer(), np.uint8))
            places[column.name] = start, self._packed.size
        return places
