"""A study on Dask: the same map and reduce, with each block where its worker keeps it.

Every block is the result of a task, so Dask makes again whatever a lost worker held.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cached_property, partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ebrank.core.arrays import as_numbers
from ebrank.core.errors import InputError
from ebrank.core.types import Array
from ebrank.data.blocks import BLOCK, Result
from ebrank.data.memory import StudyInMemory
from ebrank.data.study import Study, tally_rows, usable_columns
from ebrank.likelihoods.base import Likelihood, Units

try:
    import dask
except ImportError:
    raise InputError("A cluster needs Dask: pip install 'dask[array,distributed]'.") from None

if TYPE_CHECKING:
    import xarray as xr

# A task works on at most this many of a file's rows: some tens of megabytes.
TASK_ROWS = 1 << 18
# Results are fetched this many at a time, since each trip to the scheduler has a fixed cost.
FETCHED = 8
CONNECT_SECONDS = 10


@contextmanager
def connect(address: str) -> Iterator[None]:
    """Run Dask's tasks on the cluster whose scheduler has this address."""
    from distributed import Client, KilledWorker

    try:
        client = Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError):
        raise InputError(
            f"No Dask scheduler answers at {address}. Give its address, as tcp://HOST:PORT."
        ) from None
    with client:
        try:
            yield
        except KilledWorker:
            raise InputError(
                "Workers keep dying on the same file. Each needs the memory for a whole file: "
                "give them more, or leave out the scheduler to stream it."
            ) from None
        except ModuleNotFoundError as error:
            raise InputError(f"A worker lacks {error.name}. Install ebrank on each.") from None
        except CancelledError:
            raise InputError(f"The cluster at {address} stopped. Start it again.") from None


class Cluster(Study):
    """An ``io.Source`` on Dask. Each of its files is read, and then kept, by one worker."""

    def __init__(self, source: Any) -> None:
        files = dask.persist(*map(_task, source.file_readers()))
        source.conclude(_each(itemgetter(1), files))
        tallies = list(_each(_tally, files))
        self.attrs, self.names = source.attrs, list(source.schema)
        self.tally = sum(tallies, Counter())
        self._frames = [
            _task(partial(_slice, slice(start, start + TASK_ROWS)), file)
            for file, tally in zip(files, tallies, strict=True)
            for start in range(0, tally.total(), TASK_ROWS)
        ]
        usable = partial(usable_columns, self.stated.columns)
        self._usable = dask.persist(*(_task(usable, frame) for frame in self._frames))

    def map_columns(self, function: Callable[..., Result]) -> Iterator[Result]:
        return _map_blocks(function, self._usable)

    def frames(self, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
        return _each(partial(_select, columns), self._frames)


class ChunkedStudy(StudyInMemory):
    """A Dask-backed Dataset. Its columns come into this process only if a result needs them."""

    def __init__(
        self, columns: Mapping[str, Any], dataset: xr.Dataset, attrs: Mapping[str, Any]
    ) -> None:
        import dask.array as da

        self.dataset, self.attrs = dataset, attrs
        like = next(column for column in columns.values() if hasattr(column, "dask"))
        try:
            self._chunked = {
                name: da.broadcast_to(da.asarray(column), like.shape).rechunk(like.chunks)
                for name, column in columns.items()
            }
        except ValueError:
            raise InputError("Give one se, and at most one df, for each estimate.") from None
        self.names = StudyInMemory(self._chunked, dataset).names

    @cached_property
    def columns(self) -> Mapping[str, Array]:  # type: ignore[override]
        (computed,) = dask.compute(self._chunked)
        return {name: as_numbers(values, name) for name, values in computed.items()}

    @cached_property
    def count(self) -> int:
        return sum(self.map_columns(_count))

    def map_columns(self, function: Callable[..., Result]) -> Iterator[Result]:
        return _map_blocks(function, self._usable)

    def map_units(self, function: Callable[[Units], Result]) -> Iterator[Result]:
        return Study.map_units(self, function)

    @cached_property
    def _usable(self) -> Sequence[Any]:
        columns = (self._chunked[name].to_delayed() for name in self.stated.columns)
        usable = partial(_usable_rows, self.stated)
        return dask.persist(*(_task(usable, *chunk) for chunk in zip(*columns, strict=True)))


def _task(function: Callable[..., Any], *arguments: Any) -> Any:
    return dask.delayed(function, pure=False)(*arguments)


def _each(function: Callable[[Any], Result], parts: Sequence[Any]) -> Iterator[Result]:
    """Start a task on every part at once, and fetch the results in order."""
    waiting = list(dask.persist(*(_task(function, part) for part in parts)))
    while waiting:
        yield from dask.compute(*waiting[:FETCHED])
        del waiting[:FETCHED]


def _map_blocks(function: Callable[..., Result], parts: Any) -> Iterator[Result]:
    for results in _each(partial(_apply, function), parts):
        yield from results


def _apply(function: Callable[..., Result], columns: Sequence[Array]) -> list[Result]:
    # Arrays that crossed the network are read-only, and Numba would compile again for those.
    columns = [np.require(values, requirements="W") for values in columns]
    blocks = (slice(start, start + BLOCK) for start in range(0, len(columns[0]), BLOCK))
    return [function(*(column[block] for column in columns)) for block in blocks]


def _tally(file: tuple[pl.DataFrame, Any]) -> Counter[str]:
    return tally_rows(file[0])


def _slice(rows: slice, file: tuple[pl.DataFrame, Any]) -> pl.DataFrame:
    return file[0][rows]


def _select(columns: list[str] | None, frame: pl.DataFrame) -> pl.DataFrame:
    return frame if columns is None else frame[columns]


def _usable_rows(likelihood: Likelihood, *chunks: Array) -> list[Array]:
    columns = [as_numbers(*pair) for pair in zip(chunks, likelihood.columns, strict=True)]
    usable = likelihood.status(*columns) == 0
    return [column[usable] for column in columns]


def _count(*columns: Array) -> int:
    return len(columns[0])
