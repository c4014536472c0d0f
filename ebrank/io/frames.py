"""Reading a table that is already in memory, by the same rules as a file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ebrank.core.errors import InputError
from ebrank.data.datasets import dataset_to_frame, is_dataset, to_series
from ebrank.io.files.layout import distinct_names
from ebrank.io.files.tables import MemoryTable
from ebrank.io.reading import study_of
from ebrank.io.recognise.choices import Options

if TYPE_CHECKING:
    import xarray as xr


def _from_pandas(frame: Any) -> tuple[pl.DataFrame, str | None]:
    """The columns and, unless it only counts the rows, the index; with the index's name."""
    index = frame.index
    names = [*map(str, frame.columns), str(index.name or "index")]
    *names, label = distinct_names(names)
    columns = [to_series(name, frame.iloc[:, place]) for place, name in enumerate(names)]
    if index.name is None and index.equals(type(frame)(index=range(len(index))).index):
        return pl.DataFrame(columns), None
    values = [":".join(map(str, key)) for key in index] if index.nlevels > 1 else index.to_series()
    return pl.DataFrame([*columns, to_series(label, values)]), label


def _to_polars(table: Any) -> pl.DataFrame:
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table.lazy().collect()
    if is_dataset(table):
        return dataset_to_frame(table)
    if hasattr(table, "__arrow_c_stream__") or (
        isinstance(table, np.ndarray) and table.dtype.names
    ):
        return pl.DataFrame(table)
    if not isinstance(table, Mapping):
        raise InputError(
            f"Cannot take a {type(table).__name__} as a table. Give a pandas or Polars frame, "
            "a Dataset, a mapping of columns, or two arrays."
        )
    if any(np.ndim(v) != 1 for v in table.values()) or len({len(v) for v in table.values()}) > 1:
        raise InputError("The columns must be sequences of one length, with a value for each unit.")
    return pl.DataFrame([to_series(str(name), values) for name, values in table.items()])


def frame_to_dataset(frame: Any, **choices: Any) -> xr.Dataset:
    """Turn a table with recognised columns into the Dataset that `ebrank.read` gives.

    ``frame`` is a pandas or Polars frame, a mapping of columns, or a Dataset. A pandas index gives
    the ids, unless it is unnamed and numeric and the frame has a column of ids.
    """
    options = Options(**choices)
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        columns, index = _from_pandas(frame)
        # Filtering or sorting a frame leaves its old row numbers as the index.
        if (
            index
            and not options.id
            and frame.index.name is None
            and columns[index].dtype.is_integer()
        ):
            columns = columns.select(pl.col(index).alias("__index_level_0__"), pl.exclude(index))
        elif index and not options.id:
            options = replace(options, id=index)
    else:
        columns = _to_polars(frame)
    genetic = bool(getattr(frame, "attrs", {}).get("genetic"))
    return study_of([(None, MemoryTable(columns, "The table", genetic))], options).to_dataset()
