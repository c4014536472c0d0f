"""A study on Dask: the same map and reduce, with each block where its worker keeps it.

Every block is the result of a task, so Dask makes again whatever a lost worker held.
"""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.types import Array
from ebrank.data.spool import Result, tally_rows, usable_se_noise, usable_units
from ebrank.data.summaries import Summaries, summarise

try:
    import dask
except ImportError:
    raise InputError("A cluster needs Dask: pip install 'ebrank[dask]'.") from None

if TYPE_CHECKING:
    import xarray as xr

    from ebrank.io.reading import Source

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


class Cluster:
    """``Rows`` on Dask. Each file is read and kept by a worker."""

    def __init__(self, source: Source) -> None:
        files = dask.persist(*(_task(partial(_read, part)) for part in source.parts()))
        tallies, notes = zip(*_each(_summary, files), strict=True)
        self.tally: Counter[str] = sum(tallies, Counter())
        for part, said in zip(source.parts(), notes, strict=True):
            for note in said:
                warnings.warn(f"{part.paths[0]}: {note}", EbrankWarning, stacklevel=2)
        self._frames = [
            _task(partial(_slice, slice(start, start + TASK_ROWS)), file)
            for file, tally in zip(files, tallies, strict=True)
            for start in range(0, tally.total(), TASK_ROWS)
        ]
        self._units = dask.persist(*(_task(usable_units, frame) for frame in self._frames))
        self.se_noise = sum(_each(usable_se_noise, self._frames)) if "df" in source.schema else 0.0

    @property
    def count(self) -> int:
        return self.tally["ok"]

    def map(self, function: Callable[[Array, Array], Result]) -> Iterator[Result]:
        return _map_units(function, self._units)

    def frames(self, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
        return _each(partial(_select, columns), self._frames)


class ChunkedSummaries(Summaries):
    """A Dask-backed Dataset. Its columns come into this process only if a result needs them."""

    dataset: xr.Dataset
    _df: Any

    def __init__(self, dataset: xr.Dataset, df: Any) -> None:
        if df is not None and np.ndim(df) == 0:
            summarise([], [], df)  # A number is checked now, while it still is one.
        vars(self).update(dataset=dataset, _df=df)

    @cached_property
    def _columns(self) -> list[Any]:
        import dask.array as da

        estimate = self.dataset["estimate"]
        df = self.dataset.get("df") if self._df is None else self._df
        columns = [estimate.data, self.dataset["se"].data, *([] if df is None else [df])]
        chunks = estimate.chunks or self.dataset["se"].chunks
        try:
            arrays = [da.broadcast_to(da.asarray(column), estimate.shape) for column in columns]
        except ValueError:
            raise InputError("Give one se, and at most one df, for each estimate.") from None
        return [array.rechunk(chunks) for array in arrays]

    @cached_property
    def _units(self) -> Sequence[Any]:
        return dask.persist(*self._by_chunk(_checked_units))

    @cached_property
    def _whole(self) -> Summaries:
        return summarise(*dask.compute(*self._columns))

    estimate = property(lambda self: self._whole.estimate)  # type: ignore[assignment]
    se = property(lambda self: self._whole.se)  # type: ignore[assignment]
    df = property(lambda self: self._whole.df)  # type: ignore[assignment]

    @cached_property
    def count(self) -> int:
        return sum(self.map(_count))

    @cached_property
    def se_noise(self) -> float:
        if len(self._columns) < 3:  # There is no df.
            return 0.0
        return sum(dask.compute(*self._by_chunk(_checked_se_noise)))

    def _by_chunk(self, function: Callable[..., Any]) -> list[Any]:
        chunks = zip(*(column.to_delayed() for column in self._columns), strict=True)
        return [_task(function, *chunk) for chunk in chunks]

    def map(self, function: Callable[[Array, Array], Result]) -> Iterator[Result]:
        return _map_units(function, self._units)


def _task(function: Callable[..., Any], *arguments: Any) -> Any:
    return dask.delayed(function, pure=False)(*arguments)


def _each(function: Callable[[Any], Result], parts: Sequence[Any]) -> Iterator[Result]:
    """Start a task on every part at once, and fetch the results in order."""
    waiting = list(dask.persist(*(_task(function, part) for part in parts)))
    while waiting:
        yield from dask.compute(*waiting[:FETCHED])
        del waiting[:FETCHED]


def _map_units(function: Callable[[Array, Array], Result], parts: Any) -> Iterator[Result]:
    for results in _each(partial(_apply, function), parts):
        yield from results


def _apply(function: Callable[[Array, Array], Result], units: tuple[Array, Array]) -> list[Result]:
    from ebrank.data.blocks import BLOCK

    # Arrays that crossed the network are read-only, and Numba would compile again for those.
    estimate, se = (np.require(values, requirements="W") for values in units)
    blocks = (slice(start, start + BLOCK) for start in range(0, len(se), BLOCK))
    return [function(estimate[block], se[block]) for block in blocks]


def _read(part: Source) -> tuple[pl.DataFrame, tuple[str, ...]]:
    return pl.concat([pl.DataFrame(schema=part.schema), *part.batches()]), part.notes


def _summary(file: tuple[pl.DataFrame, tuple[str, ...]]) -> tuple[Counter[str], tuple[str, ...]]:
    return tally_rows(file[0]), file[1]


def _slice(rows: slice, file: tuple[pl.DataFrame, tuple[str, ...]]) -> pl.DataFrame:
    return file[0][rows]


def _select(columns: list[str] | None, frame: pl.DataFrame) -> pl.DataFrame:
    return frame if columns is None else frame[columns]


def _checked_units(*columns: Array) -> tuple[Array, Array]:
    return summarise(*columns).units


def _checked_se_noise(*columns: Array) -> float:
    return summarise(*columns).se_noise


def _count(estimate: Array, se: Array) -> int:
    return len(se)
