"""Estimates and standard errors, however they were handed in, checked once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from ebrank.core.errors import InputError
from ebrank.core.status import STATUS, status_codes
from ebrank.core.types import Array, By
from ebrank.io.labelled import aligned, as_dataset, labels

if TYPE_CHECKING:
    import xarray as xr

    from ebrank.data.blocks import Result

# What follows from one ranking, and would be false beside another.
ADDED_TO_RANKS = (
    *("locus", "lead", "posterior_lower", "posterior_upper", "rank_lower", "rank_upper"),
    *("probability_above", "s_value", "r_value"),
)


def working_se(estimate: Array, se: Array, df: Array | None) -> Array:
    """The se for which a normal test gives the p-value of the t-test on ``df`` degrees of freedom.

    Rows with no positive, finite ``df`` keep their se.
    """
    if df is None:
        return se
    from ebrank.likelihoods.student import widening

    rows = np.flatnonzero((df > 0) & np.isfinite(df) & (status_codes(estimate, se) == 0))
    widened = se.copy()
    widened[rows] *= widening(estimate[rows] / se[rows], df[rows])
    return widened


def se_noise(df: Array | None) -> float:
    """The sampling variance of log se, summed over units with these degrees of freedom."""
    if df is None:
        return 0.0
    share = 1 / np.maximum(df[df > 0], 1)
    # ψ′(df/2)/4 to second order, rounded so that the sum is the same in any order.
    return float(np.rint((share + share**2) * 2**19).sum() / 2**20)


def resolve_by(by: str | None, *, genetic: bool = False) -> By:
    """What "best" means. In genetic data a sign only says which allele was coded."""
    if by is None:
        return "magnitude" if genetic else "effect"
    for known in get_args(By):
        if by == known:
            return known
    raise InputError(f"by={by!r} is not known: use effect, lowest or magnitude.")


@dataclass(frozen=True, eq=False)
class Summaries:
    """A study in memory. As ``Blocks`` it yields its usable units, with their working se."""

    estimate: Array
    se: Array
    df: Array | None = None
    dataset: xr.Dataset | None = None

    @property
    def genetic(self) -> bool:
        if self.dataset is None:
            return False
        return bool(self.dataset.attrs.get("genetic", "effect_allele" in self.dataset))

    @cached_property
    def codes(self) -> Array:
        return status_codes(self.estimate, self.se)

    @cached_property
    def count(self) -> int:
        """The number of usable units."""
        return len(self.codes) - int(np.count_nonzero(self.codes))

    @cached_property
    def usable(self) -> Array | slice:
        """An index for the usable rows."""
        return slice(None) if self.count == len(self.codes) else self.codes == 0

    @cached_property
    def units(self) -> tuple[Array, Array]:
        """The usable units' estimates and working standard errors."""
        se = working_se(self.estimate, self.se, self.df)
        return self.estimate[self.usable], se[self.usable]

    @property
    def se_noise(self) -> float:
        return se_noise(None if self.df is None else self.df[self.usable])

    def map(self, function: Callable[[Array, Array], Result]) -> Iterator[Result]:
        from ebrank.data.blocks import map_arrays

        return map_arrays(function, *self.units)

    def spread(self, values: Array) -> Array:
        """Values for the usable units (last axis), in their rows, with NaN in the others."""
        if isinstance(self.usable, slice):
            return values
        rows = np.full((*values.shape[:-1], len(self.codes)), np.nan)
        rows[..., self.usable] = values
        return rows

    def status(self) -> Array:
        """Each row's status in words. A reason found while reading is kept."""
        words = np.empty(len(self.codes), object)
        words[:] = STATUS[0]
        rows = np.flatnonzero(self.codes)
        words[rows] = np.array(STATUS, object)[self.codes[rows]]
        if self.dataset is not None and "status" in self.dataset:
            given = self.dataset["status"].values[rows]
            known = np.array([isinstance(word, str) and word != STATUS[0] for word in given], bool)
            words[rows[known]] = given[known]
        return words

    def coordinates(self) -> xr.Coordinates:
        """The ``unit`` coordinate: the ids, or else positions from 0."""
        import pandas as pd
        import xarray as xr

        if self.dataset is not None and "unit" in self.dataset.indexes:
            return self.dataset["unit"].coords  # type: ignore[return-value]
        return xr.Coordinates({"unit": pd.RangeIndex(len(self.estimate))})

    def table(self, columns: dict[str, Array], **attrs: Any) -> xr.Dataset:
        """A Dataset of every row: what came in, then ``columns`` of the usable units."""
        import xarray as xr

        carried = {} if self.dataset is None else dict(self.dataset.data_vars)
        if "top_rank" in columns and "top_rank" in carried:
            carried = {name: v for name, v in carried.items() if name not in ADDED_TO_RANKS}
        elif "top_rank" in columns:
            carried = {
                f"{name}_input" if name in columns else name: v for name, v in carried.items()
            }
        variables: dict[Any, Any] = {"estimate": ("unit", self.estimate), "se": ("unit", self.se)}
        variables |= {name: ("unit", self.spread(values)) for name, values in columns.items()}
        # fastpath: xarray would otherwise scan the words for dates.
        variables["status"] = xr.Variable(("unit",), self.status(), fastpath=True)
        variables |= {name: v.variable for name, v in carried.items() if name not in variables}
        return xr.Dataset(variables, self.coordinates(), {"genetic": int(self.genetic), **attrs})


def summarise(data: Any, se: Any = None, df: Any = None) -> Summaries:
    """Check two arrays, a Dataset, a data frame or a file's path, as ``fit`` and ``rank`` take."""
    if isinstance(data, Summaries):
        return data
    # Beside a table or a file, these may be the names of columns.
    names = {role: name for role, name in (("se", se), ("df", df)) if isinstance(name, str)}
    if se is not None and "se" not in names:
        estimate = as_numbers(data, "estimate")
        if estimate.ndim != 1:
            raise InputError(f"estimate has shape {estimate.shape}: give one value for each unit.")
        se = aligned(se, data, "estimate and se")
        return Summaries(
            estimate,
            for_each_unit(se, "se", estimate),
            None if df is None else _degrees(aligned(df, data, "estimate and df"), estimate),
            labels(data),
        )
    dataset, df = as_dataset(data, **names), None if "df" in names else df
    if dataset["estimate"].chunks or dataset["se"].chunks:
        from ebrank.data.cluster import ChunkedSummaries

        return ChunkedSummaries(dataset, df)
    estimate = as_numbers(dataset["estimate"].values, "estimate")
    df = dataset["df"].values if df is None and "df" in dataset else df
    return Summaries(
        estimate,
        for_each_unit(dataset["se"].values, "se", estimate),
        None if df is None else _degrees(df, estimate),
        dataset,
    )


def as_numbers(values: Any, name: str) -> Array:
    try:
        if np.iscomplexobj(values):
            raise TypeError
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(float), np.nan)
        if hasattr(values, "iloc") and values.ndim == 1 and values.dtype == object:
            values = values.where(values.notna(), np.nan)
        return np.array(values, dtype=float, order="C", copy=None)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be real numbers, with NaN for missing values.") from None


def for_each_unit(values: Any, name: str, estimate: Array) -> Array:
    numbers = as_numbers(values, name)
    if numbers.ndim == 0:
        return np.full(estimate.shape, numbers)
    if numbers.shape != estimate.shape:
        raise InputError(
            f"There are {estimate.size} estimates but {name} has shape {numbers.shape}: "
            "give one value for each."
        )
    return numbers


def _degrees(df: Any, estimate: Array) -> Array:
    if np.ndim(df) == 0 and not as_numbers(df, "df") > 0:
        raise InputError(f"df is {df}: degrees of freedom must be above 0.")
    return for_each_unit(df, "df", estimate)
