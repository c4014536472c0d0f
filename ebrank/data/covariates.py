"""A study's units together with the columns that a prior may depend on."""

from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from ebrank.core.errors import InputError
from ebrank.core.types import Array
from ebrank.data.blocks import Covariate, Held
from ebrank.data.study import Study

# How a missing number is commonly written in a column that was kept as text.
MISSING = ("", "na", "nan", "n/a", "null", "none", ".", "-")


def with_covariates(study: Study, names: Sequence[str], text: Container[str | None] = ()) -> Held:
    """The usable units, in memory, with these covariates. Those in ``text`` are never numbers."""
    outcomes = ("estimate", study.stated.columns[0])
    covariates, values = [], np.empty((len(names), study.count))
    for row, name in enumerate(names):
        if name in outcomes:
            raise InputError(f"{name} is what is being ranked, so it cannot also be a covariate.")
        column = study.column(name)
        numbers = None if name in text else _numbers(column)
        levels = None
        if numbers is None:
            levels, numbers = levels_of(column)
        covariates.append(Covariate(name, levels))
        values[row] = numbers
    return Held(replace(study.held().units, covariates=values), tuple(covariates))


def levels_of(column: pl.Series) -> tuple[tuple[str, ...], Array]:
    """A column's distinct values as sorted text, and each row's place among them; NaN if empty."""
    if column.dtype.is_float():
        column = column.fill_nan(None)
    words = column.cast(pl.String).str.strip_chars()
    if column.dtype.is_float():
        words = words.str.strip_suffix(".0")
    distinct = words.filter(words != "").unique().to_frame("level")
    as_number = pl.col("level").cast(pl.Float64, strict=False)
    levels = distinct.sort(as_number, "level", nulls_last=True)["level"]
    places = words.cast(pl.Enum(levels), strict=False).to_physical()
    return tuple(levels), places.cast(pl.Float64).to_numpy()


def _numbers(column: pl.Series) -> Array | None:
    """The column as numbers, with NaN for missing and infinite ones; None if it holds words."""
    if column.dtype == pl.String:
        words = column.str.strip_chars()
        column = words.cast(pl.Float64, strict=False)
        if not words.filter(column.is_null()).str.to_lowercase().is_in(MISSING).all():
            return None
    elif not (column.dtype.is_numeric() or column.dtype.is_temporal()):
        return None
    numbers = column.to_physical().cast(pl.Float64).to_numpy()
    return np.where(np.isfinite(numbers), numbers, np.nan)
