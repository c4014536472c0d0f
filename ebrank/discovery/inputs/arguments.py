"""Checks on arrays of values, and which columns of a table make its tests."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from ebrank.core.arrays import as_numbers
from ebrank.core.checks import check_rate
from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.types import Array
from ebrank.io.coercion import as_study
from ebrank.io.convert.recipes import RECIPES

if TYPE_CHECKING:
    import xarray as xr


def numbers(values: Any, name: str) -> Array:
    """One float for each unit."""
    array = as_numbers(values, name)
    if array.ndim != 1:
        raise InputError(f"{name} has shape {array.shape}: give one value for each unit.")
    return array


def refuse(values: Array, wrong: Array, rule: str) -> None:
    """Name the first value that breaks a rule."""
    if wrong.any():
        place = wrong.argmax()
        raise InputError(f"{rule}, but value {place + 1} of {values.size} is {values[place]:.10g}.")


def table_inputs(data: Any, *, retest: bool) -> tuple[xr.Dataset, dict[str, Any]]:
    """A table as a Dataset, and the columns to test: its p-values, else counts, else estimates.

    With ``retest`` the question is not the one that the table's own p-values answer.
    """
    dataset = _dataset(data)

    def columns(*names: str) -> dict[str, Any]:
        return {name: dataset[name].values for name in names if name in dataset}

    own, counts = columns("log_p"), columns("observed", "expected")
    estimates = columns("estimate", "se", "df")
    if len(counts) == 2:
        with np.errstate(invalid="ignore"):
            excess, se = counts["observed"] - counts["expected"], np.sqrt(counts["expected"])
        estimates = {"estimate": excess, "se": se}
    if own and not np.isnan(own["log_p"]).all():
        if not np.isfinite(estimates["se"]).any():
            return dataset, own
        if not retest:
            return dataset, own | estimates
    return dataset, counts if len(counts) == 2 else estimates


def null_estimate(against: float | None, data: xr.Dataset, back: str) -> float | None:
    """A null value on the scale of the estimates, from one on the scale of the file.

    ``back`` is that of the file's source. Rates are tested against their mean by default, since
    all of them differ from 0.
    """
    if back == RECIPES["binomial"].back:
        if against is not None:
            check_rate(against, "For rates, --against")
            return float(np.arcsin(np.sqrt(against)))
        estimate, se = as_study(data).estimates
        if "log_p" in data or not estimate.size:
            return None
        mean = float(np.average(estimate, weights=se**-2))
        message = f"Each rate is tested against the typical one, {np.sin(mean) ** 2:.3g}."
        warnings.warn(f"{message} Name another with --against.", EbrankWarning, stacklevel=2)
        return mean
    if against is None or back in ("", RECIPES["poisson"].back):
        return against
    if not against > 0:
        raise InputError(f"For ratios, --against must be above 0, such as 1; it is {against:g}.")
    return float(np.log(against))


def _dataset(data: Any) -> xr.Dataset:
    from ebrank.data.datasets import is_dataset
    from ebrank.io.reading import read

    if is_dataset(data) and set(data.dims) == {"unit"} and {"estimate", "se"} <= set(data):
        return data
    return read(data, need="pvalues")
