"""Writing netCDF a frame at a time."""

import io
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
import polars as pl

# The rows in one of the file's chunks: at least, and at most.
CHUNK_ROWS = (256, 65_536)


class _Sink(io.FileIO):
    """A file that keeps a failure for later, since HDF5 crashes the process after one."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            rest = memoryview(data)
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return 0

    def check(self) -> None:
        if self.failure:
            raise self.failure


def _attribute(value: object) -> object:
    if isinstance(value, bool):
        return int(value)
    return value if isinstance(value, str | int | float | np.number) else str(value)


def _create(sink: _Sink, attrs: Mapping[str, object]) -> h5netcdf.File:
    file = h5netcdf.File(sink, "w")
    file.attrs.update({key: _attribute(value) for key, value in attrs.items() if value is not None})
    file.dimensions["unit"] = None
    return file


def _append(file: h5netcdf.File, column: pl.Series, start: int) -> None:
    name = "unit" if column.name == "id" else column.name.replace("/", "_")
    kind: Any
    if column.dtype == pl.Boolean:
        values, kind = column.fill_null(False).cast(pl.Int8).to_numpy(), np.dtype("int8")
    elif column.dtype.is_numeric():
        # As floats, so that a later frame can have gaps.
        values, kind = column.cast(pl.Float64).to_numpy(), np.dtype(float)
    else:
        values, kind = column.cast(pl.String).fill_null("").to_numpy(), h5py.string_dtype()
    if name not in file.variables:
        chunk = int(np.clip(len(values), *CHUNK_ROWS))
        file.create_variable(name, ("unit",), kind, chunks=(chunk,))
        if column.dtype == pl.Boolean:
            file.variables[name].attrs["dtype"] = "bool"  # netCDF has none; this is xarray's mark.
    file.variables[name][start:] = values


def write_netcdf(frames: Iterable[pl.DataFrame], path: Path, attrs: Mapping[str, object]) -> None:
    """Write the columns as variables over ``unit``, whose coordinate is the column ``id``."""
    # Ctrl-C in the middle of a write would crash HDF5 too, and only the main thread receives it.
    with _Sink(path, "w+") as sink, ThreadPoolExecutor(1) as hdf5:
        created = hdf5.submit(_create, sink, attrs)
        try:
            file, rows = created.result(), 0
            for frame in frames:
                hdf5.submit(file.resize_dimension, "unit", rows + frame.height).result()
                for column in frame:
                    hdf5.submit(_append, file, column, rows).result()
                    sink.check()
                rows += frame.height
        finally:
            hdf5.submit(lambda: created.result().close()).result()
        sink.check()
