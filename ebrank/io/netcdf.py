"""Writing netCDF a frame at a time."""

import io
from collections.abc import Iterable, Mapping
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

    failure: BaseException | None = None

    def write(self, data: Any) -> int:
        try:
            rest = memoryview(data)
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except BaseException as error:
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


def write_netcdf(frames: Iterable[pl.DataFrame], path: Path, attrs: Mapping[str, object]) -> None:
    """Write the columns as variables over ``unit``, whose coordinate is the column ``id``."""
    with _Sink(path, "w+") as sink:
        with h5netcdf.File(sink, "w") as file:
            file.attrs.update({key: _attribute(v) for key, v in attrs.items() if v is not None})
            file.dimensions["unit"] = None
            rows = 0
            for frame in frames:
                file.resize_dimension("unit", rows + frame.height)
                for column in frame:
                    name = "unit" if column.name == "id" else column.name.replace("/", "_")
                    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
                        # As floats, so that a later frame can have gaps.
                        values, kind = column.cast(pl.Float64).to_numpy(), np.dtype(float)
                    else:
                        values = column.cast(pl.String).fill_null("").to_numpy()
                        kind = h5py.string_dtype()
                    if name not in file.variables:
                        chunk = int(np.clip(frame.height, *CHUNK_ROWS))
                        file.create_variable(name, ("unit",), kind, chunks=(chunk,))
                    file.variables[name][rows:] = values
                    sink.check()
                rows += frame.height
        sink.check()
