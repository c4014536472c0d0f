"""From a table with a row for each unit and condition, to a panel and a row for each unit."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ebrank.conditions.measurements import Measured, Measurements
from ebrank.conditions.targets import some_of
from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.status import STATUS
from ebrank.core.types import Array
from ebrank.data.blocks import Result, map_arrays
from ebrank.data.covariates import levels_of
from ebrank.data.study import Study, is_usable, usable_columns

MOST_CONDITIONS = 100
# Units × conditions, missing cells included. Each takes about 100 bytes.
MOST_CELLS = 10**8
ALLELES = ("effect_allele", "other_allele")
# The working columns: a row's unit and condition, as numbers.
UNIT, CONDITION = " unit", " condition"


class StudyInFrame(Study):
    """A study that is one Polars frame."""

    def __init__(self, frame: pl.DataFrame, attrs: Mapping[str, Any]) -> None:
        self.frame, self.attrs = frame, attrs
        self.names = frame.columns

    def frames(self, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
        yield self.frame if columns is None else self.frame[columns]

    def map_columns(self, function: Callable[..., Result]) -> Iterator[Result]:
        return map_arrays(function, *usable_columns(self.stated.columns, self.frame))


class LongTable:
    """A study's rows, numbered by unit and condition.

    ``conditions`` are sorted, so that the order of the rows changes nothing, and ``as_seen`` are in
    order of their first rows. Units are in that order too.
    """

    def __init__(self, study: Study, across: str) -> None:
        self.study, self.across = study, across
        if across not in study.names:
            raise InputError(f"There is no column {across!r}: choose from {some_of(study.names)}.")
        rows = pl.concat(study.frames(), rechunk=True)
        values = rows[across].unique(maintain_order=True)
        self.conditions, places = levels_of(values)
        if len(self.conditions) > MOST_CONDITIONS:
            raise InputError(
                f"{across} has {len(self.conditions):,} conditions, and the limit is "
                f"{MOST_CONDITIONS}: merge some, or leave some out."
            )
        seen = places[np.isfinite(places)].astype(int)
        self.as_seen = tuple(dict.fromkeys(self.conditions[place] for place in seen))
        condition = rows[across].replace_strict(values, pl.Series(places).fill_nan(None))
        first = pl.col(UNIT).first().over("id")
        rows = rows.with_columns(pl.row_index(UNIT)).with_columns(first)
        is_first = rows[UNIT].to_numpy() == np.arange(rows.height)
        unit = (np.cumsum(is_first, dtype=np.uint32) - 1)[rows[UNIT].to_numpy()]
        self.rows = rows.with_columns(
            pl.Series(UNIT, unit), condition.cast(pl.UInt8).alias(CONDITION)
        )
        self.first_rows = np.flatnonzero(is_first)
        self._check()

    def _check(self) -> None:
        rows, units, count = self.rows, len(self.first_rows), len(self.conditions)
        for name, column in (("id", rows["id"]), (self.across, rows[CONDITION])):
            empty = (
                column.is_null() | (column == "") if column.dtype == pl.String else column.is_null()
            )
            if empty.any():
                raise InputError(
                    f"Row {empty.arg_true()[0] + 1:,} has no {name}, which says where it belongs: "
                    "fill it in, or leave the row out."
                )
        if units == rows.height and count > 1:
            raise InputError(
                f"No id is in more than one {self.across}, so the conditions cannot be joined: "
                "name the column of units as id."
            )
        if units * count > MOST_CELLS:
            raise InputError(
                f"{units:,} units in {count} conditions are over {MOST_CELLS:,} cells: "
                "fit a prior to a sample, and rank the study in parts."
            )
        cell = rows[UNIT].to_numpy().astype(np.intp) * count + rows[CONDITION].to_numpy()
        if (repeated := np.bincount(cell)[cell] > 1).any():
            row = rows.row(int(repeated.argmax()), named=True)
            raise InputError(
                f"{str(row['id'])[:60]} has more than one row for {self.across} "
                f"{self.conditions[row[CONDITION]]}: keep one, or give an id that tells them apart."
            )

    def align_alleles(self, leading: str | None) -> None:
        """Express each variant's effects for one allele: that of the ``leading`` condition's row.

        A/T and C/G variants are taken to be on the same strand in every condition.
        """
        names = [name for name in ALLELES if name in self.rows.columns]
        if ALLELES[0] not in names or not self.study.stated.mirrors:
            return
        given = [
            pl.col(name).cast(pl.String).str.to_uppercase().replace("", None) for name in names
        ]
        alleles = self.rows.select(given)
        unit, known = self.rows[UNIT].to_numpy(), alleles[ALLELES[0]].is_not_null().to_numpy()
        # Where a unit is written to more than once, the last write stands.
        chosen, leads = self.first_rows.copy(), known & self._is(leading).to_numpy()
        for rows in (np.flatnonzero(known)[::-1], np.flatnonzero(leads)):
            chosen[unit[rows]] = rows
        wanted = alleles[chosen[unit]]
        sign = _signs(alleles, wanted)
        unmatched = pl.Series(sign == 0) & is_usable(self.rows)
        if (rows_left_out := self.rows.filter(unmatched)).height:
            warnings.warn(
                f"{rows_left_out.height:,} rows are left out, since their alleles are not those "
                f"of their variant in another condition, such as {rows_left_out['id'][0]}.",
                EbrankWarning,
                stacklevel=2,
            )
        flipped = pl.Series(sign < 0)
        changes: dict[str, Any] = {
            "estimate": pl.col("estimate") * pl.Series(np.where(sign < 0, -1.0, 1.0)),
            "status": pl.when(unmatched)
            .then(pl.lit(STATUS[1]))
            .otherwise("status")
            .cast(self.rows["status"].dtype),
            **{name: self.rows[name].gather(chosen[unit]) for name in names},
        }
        if "frequency" in self.rows.columns:
            frequency = pl.col("frequency").cast(pl.Float64, strict=False)
            changes["frequency"] = pl.when(flipped).then(1 - frequency).otherwise(frequency)
        self.rows = self.rows.with_columns(**changes)

    def of_condition(self, name: str) -> StudyInFrame:
        """One condition's rows, in the order of their units."""
        rows = self._split.get(name, self.rows.clear())
        return StudyInFrame(rows, self.study.attrs)

    @cached_property
    def _split(self) -> dict[str, pl.DataFrame]:
        columns = dict.fromkeys(["estimate", "se", "status", *self.study.stated.columns])
        parts = self.rows.select(*columns, UNIT, CONDITION).partition_by(CONDITION, as_dict=True)
        return {self.conditions[place]: rows.sort(UNIT) for (place,), rows in parts.items()}

    def _is(self, condition: str | None) -> pl.Series:
        """Which rows are of this condition."""
        known = condition in self.conditions
        return self.rows[CONDITION] == (
            self.conditions.index(condition) if known else MOST_CONDITIONS
        )

    @cached_property
    def usable(self) -> Array:
        """Which units have a usable row."""
        units = self.rows[UNIT].filter(is_usable(self.rows)).to_numpy()
        return np.bincount(units, minlength=len(self.first_rows)) > 0

    def panel(self, conditions: Sequence[str]) -> Measurements:
        """The usable rows of these conditions. Each one's likelihood learns from its own rows."""
        position, measured = np.cumsum(self.usable) - 1, []
        for name in conditions:
            study = self.of_condition(name)
            *columns, unit = usable_columns((*study.stated.columns, UNIT), study.frame)
            units = (study.likelihood if study.count else study.stated).units(*columns)
            measured.append(Measured(position[unit.astype(np.intp)], units))
        return Measurements(tuple(conditions), tuple(measured), int(self.usable.sum()))

    def by_unit(self, condition: str | None) -> pl.DataFrame:
        """A row for each unit: the condition's own, and whatever is the same in all its rows."""
        rows, unit = self.rows.drop(self.across, CONDITION, UNIT), self.rows[UNIT].to_numpy()
        first, own = rows[self.first_rows], np.full(len(self.first_rows), np.nan)
        if condition is not None:
            theirs = np.flatnonzero(self._is(condition))
            own[unit[theirs]] = theirs
        own_rows = pl.Series(own).fill_nan(None).cast(pl.UInt32)
        measures = ("estimate", "se", *self.study.stated.columns)
        columns = {}
        for name in rows.columns:
            if name == "status":
                ok = pl.when(pl.Series(self.usable)).then(pl.lit(STATUS[0]))
                columns[name] = first.select(ok.otherwise(name).cast(rows[name].dtype)).to_series()
            elif name == "id" or (name not in measures and _agree(rows[name], first[name], unit)):
                columns[name] = first[name]
            elif condition is not None or name in measures[:2]:
                columns[name] = rows[name].gather(own_rows)
        return pl.DataFrame(columns)


def _agree(column: pl.Series, first: pl.Series, unit: Array) -> bool:
    return bool((column == first.gather(unit)).all())


def _signs(alleles: pl.DataFrame, wanted: pl.DataFrame) -> Array:
    """1 where the alleles are those wanted, −1 where they are swapped, and 0 where they differ."""

    def match(ours: Sequence[pl.Series], theirs: Sequence[pl.Series]) -> Array:
        pairs = zip(ours, theirs, strict=True)
        return np.all([(a == b).fill_null(True).to_numpy() for a, b in pairs], axis=0)

    ours, theirs = alleles.get_columns(), wanted.get_columns()
    if len(ours) == 1:
        return np.where(match(ours, theirs), 1, -1)
    other_strand = [one.str.replace_many(list("ACGT"), list("TGCA")).str.reverse() for one in ours]
    ways = [
        match(strand, order) for strand in (ours, other_strand) for order in (theirs, theirs[::-1])
    ]
    return np.select(ways, [1, -1, 1, -1], 0)
