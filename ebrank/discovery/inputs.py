"""Checks on arguments, and which columns of a table make its tests."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from ebrank.core.errors import InputError
from ebrank.core.types import Array
from ebrank.io.summaries import as_numbers

if TYPE_CHECKING:
    import xarray as xr

INPUTS = ("log_p", "estimate", "se", "df", "observed", "expected")


def numbers(values: Any, name: str) -> Array:
    """One float for each unit."""
    array = as_numbers(values, name)
    if array.ndim != 1:
        raise InputError(f"{name} has shape {array.shape}: give one value for each unit.")
    return array


def number(value: Any, name: str) -> float:
    """An option that must be one finite number."""
    given = np.asarray(value)
    if given.ndim or given.dtype.kind not in "iuf" or not np.isfinite(given):
        raise InputError(f"{name} must be a finite number, not {value!r:.40}.")
    return float(given)


def refuse(values: Array, wrong: Array, rule: str) -> None:
    """Name the first value that breaks a rule."""
    if wrong.any():
        place = wrong.argmax()
        raise InputError(f"{rule}, but value {place + 1} of {values.size} is {values[place]:.10g}.")


def check_rate(rate: float, name: str) -> None:
    """Refuse an error rate that is not a probability."""
    if not 0 < number(rate, name) < 1:
        raise InputError(f"{name} must be between 0 and 1, such as 0.05; it is {rate}.")


def table_inputs(data: Any, *, retest: bool) -> tuple[xr.Dataset, dict[str, Any]]:
    """A table as a Dataset, and the columns to test: its p-values, else counts, else estimates.

    With ``retest`` the question is not the one that the table's own p-values answer.
    """
    dataset = _dataset(data)
    columns = {name: dataset[name].values for name in INPUTS if name in dataset}
    estimates: dict[str, Any] = {
        name: columns[name] for name in ("estimate", "se", "df") if name in columns
    }
    counts: dict[str, Any] = {
        name: columns[name] for name in ("observed", "expected") if name in columns
    }
    if len(counts) == 2:
        with np.errstate(invalid="ignore"):
            excess, se = counts["observed"] - counts["expected"], np.sqrt(counts["expected"])
        estimates = {"estimate": excess, "se": se}
    if "log_p" in columns and not np.isnan(columns["log_p"]).all():
        if not np.isfinite(estimates["se"]).any():
            return dataset, {"log_p": columns["log_p"]}
        if not retest:
            return dataset, {"log_p": columns["log_p"], **estimates}
    return dataset, counts if len(counts) == 2 else estimates


def _dataset(data: Any) -> xr.Dataset:
    from ebrank.io.datasets import is_dataset
    from ebrank.io.frames import frame_to_dataset
    from ebrank.io.reading import read

    if isinstance(data, str | PathLike):
        return read(data, need="pvalues")
    if is_dataset(data) and set(data.dims) == {"unit"} and {"estimate", "se"} <= set(data):
        return data
    return frame_to_dataset(data, need="pvalues")
