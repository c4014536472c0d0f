"""A table that is already in memory, in any library's form, as one that the reader can take."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from ebrank.core.errors import InputError
from ebrank.data.datasets import dataset_to_frame, is_dataset, to_series
from ebrank.io.files.layout import distinct_names
from ebrank.io.files.tables import MemoryTable


def memory_table(table: Any) -> MemoryTable:
    """A pandas or Polars frame, a mapping of columns, a record array or a Dataset."""
    attrs = dict(getattr(table, "attrs", {}))
    if not (hasattr(table, "iloc") and hasattr(table, "columns")):
        return MemoryTable(_to_polars(table), "The table", attrs)
    index = table.index
    *names, label = distinct_names([*map(str, table.columns), str(index.name or "index")])
    # Categories are levels, even if they are written as numbers.
    cells = (c.astype("string") if c.dtype == "category" else c for _, c in table.items())
    columns = list(map(to_series, names, cells))
    if index.name is not None or not index.equals(type(table)(index=range(len(index))).index):
        keys = (
            [":".join(map(str, key)) for key in index] if index.nlevels > 1 else index.to_series()
        )
        labels = to_series(label, keys)
        # Filtering or sorting a frame leaves its old row numbers as the index.
        if index.name is None and labels.dtype.is_integer():
            columns.insert(0, labels.alias("__index_level_0__"))
        else:
            columns.append(labels)
            attrs["index"] = label
    return MemoryTable(pl.DataFrame(columns), "The table", attrs)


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
