"""What Python users hand in with labels: tables, Datasets, files and Series."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from ebrank.core.errors import InputError

if TYPE_CHECKING:
    import xarray as xr


def as_dataset(data: Any, **names: Any) -> xr.Dataset:
    """A Dataset over ``unit`` with ``estimate`` and ``se``. The keywords are those of `read`."""
    import xarray as xr

    if isinstance(data, xr.Dataset) and {"estimate", "se"} <= set(data.variables) and not names:
        return _over_unit(data)
    from ebrank.io.datasets import is_table
    from ebrank.io.reading import read

    paths = data if isinstance(data, list | tuple) and data else [data]
    if not is_table(data) and not all(isinstance(path, str | PathLike) for path in paths):
        raise InputError("Give estimates with their standard errors, a Dataset or a data frame.")
    return read(data, **names)


def _over_unit(data: xr.Dataset) -> xr.Dataset:
    """The Dataset with all that it holds, and with ids and alleles recognised as in a file."""
    dimensions = data["estimate"].dims
    if not dimensions:
        raise InputError("This Dataset holds a single unit. Give it all the units.")
    if len(dimensions) > 1:
        raise InputError(f"estimate has dimensions {dimensions}: stack them into one first.")
    (along,) = dimensions
    if along != "unit" and "unit" in data.variables and data["unit"].dims == dimensions:
        data = data.swap_dims({along: "unit"})
    elif along != "unit":
        data = data.rename({along: "unit"})
    if "unit" not in data.indexes and "id" in data.variables and data["id"].dims == ("unit",):
        data = data.assign_coords(unit=data["id"].values).drop_vars("id")
    text = [n for n, v in data.variables.items() if v.dtype.kind in "OUT" and n != "unit"]
    if text and "genetic" not in data.attrs:
        from ebrank.io.datasets import dataset_to_frame
        from ebrank.io.files.numbers import FIRST_CELLS
        from ebrank.io.recognise.columns import has_alleles

        if has_alleles(dataset_to_frame(data[text].head(FIRST_CELLS))):
            return data.assign_attrs(genetic=1)
    return data


def _axes(values: Any) -> list[Any]:
    """The labels along each axis of a pandas object or a DataArray; none for a bare array."""
    if hasattr(values, "indexes"):
        return [values.indexes.get(dimension) for dimension in values.dims]
    return values.axes if hasattr(values, "iloc") else []


def labels(estimate: Any) -> xr.Dataset | None:
    """A Dataset that holds only the labels of these estimates, if they have any."""
    index = next(iter(_axes(estimate)), None)
    if index is None:
        return None
    import xarray as xr

    return xr.Dataset(coords={"unit": index.to_flat_index().rename("unit")})


def aligned(values: Any, like: Any, names: str) -> Any:
    """Labelled values in the order of equally labelled ones. Bare arrays pass through."""
    for axis, (have, want) in enumerate(zip(_axes(values), _axes(like), strict=False)):
        if have is None or want is None or have.equals(want):
            continue
        if not have.is_unique or len(have) != len(want) or not want.isin(have).all():
            raise InputError(f"{names} have different labels: align them, or pass bare arrays.")
        values = np.take(np.asarray(values), have.get_indexer(want), axis=axis)
    return values
