"""From one row a person to one row a unit, in one pass and with memory only for the units."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import polars as pl

from ebrank.core.checks import LARGEST
from ebrank.core.compiled import kernel
from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.types import Array
from ebrank.data.written_numbers import tidied


@kernel
def _look_up(hashes: Array, slots: Array, count: int) -> tuple[Array, Array]:
    """Each row's unit, and the rows at which new units appear.

    ``slots`` is a hash table of ``count`` units with linear probing. An occupied slot holds a hash
    and the unit's number plus one.
    """
    units, first_rows = np.empty(len(hashes), np.intp), np.empty(len(hashes), np.intp)
    mask, new = len(slots) - 1, 0
    for row, value in enumerate(hashes):
        slot = value & mask
        while slots[slot, 1] and slots[slot, 0] != value:
            slot = (slot + 1) & mask
        if not slots[slot, 1]:
            first_rows[new] = row
            new += 1
            slots[slot, 0], slots[slot, 1] = value, count + new
        units[row] = slots[slot, 1] - 1
    return units, first_rows[:new]


class _Register:
    """Numbers the units in order of first appearance.

    Units are told apart by a 64-bit hash: two of a million share one in 1 study of 37 million.
    With many units this is several times quicker than grouping or categories in Polars.
    """

    def __init__(self) -> None:
        self._hashes = np.empty(0, np.int64)
        self._slots = np.zeros((1, 2), np.int64)
        self.keys: list[pl.DataFrame] = []

    def __len__(self) -> int:
        return len(self._hashes)

    def number(self, keys: pl.DataFrame) -> Array:
        """The unit of each row."""
        hashed = keys.hash_rows() if keys.width > 1 else keys.to_series().hash()
        hashes = hashed.to_numpy(writable=True).view(np.int64)
        if (needed := 2 * (len(self) + len(hashes))) > len(self._slots):
            self._slots = np.zeros((2 ** needed.bit_length(), 2), np.int64)
            _look_up(self._hashes, self._slots, 0)
        units, first_rows = _look_up(hashes, self._slots, len(self))
        self._hashes = np.concatenate([self._hashes, hashes[first_rows]])
        self.keys.append(keys[first_rows])
        return units


class _TidyRegister:
    """A register in which keys that differ only by stray spaces are one unit.

    Each distinct key is tidied once, and not in every row.
    """

    def __init__(self) -> None:
        self._written, self.units = _Register(), _Register()
        self._unit_of = np.empty(0, np.intp)

    def number(self, keys: pl.DataFrame) -> Array:
        """The unit of each row."""
        written = self._written.number(keys)
        new = self._written.keys.pop()
        new = new.with_columns(tidied(cells) for cells in new if cells.dtype == pl.String)
        self._unit_of = np.concatenate([self._unit_of, self.units.number(new)])
        return written if len(self.units) == len(self._written) else self._unit_of[written]


class _Sums:
    """Each unit's sums over its people, by name."""

    def __init__(self) -> None:
        self.of: dict[str, Array] = {}

    def add(self, units: Array, count: int, **terms: Array | None) -> None:
        for name, values in terms.items():
            sums = np.bincount(units, values, count).astype(float, copy=False)
            earlier = self.of.get(name, sums[:0])
            sums[: len(earlier)] += earlier
            self.of[name] = sums


class _Means:
    """Outcomes alone: a proportion if all are 0 or 1, and otherwise a mean."""

    def __init__(self) -> None:
        self._sums, self._binary = _Sums(), True
        # Deviations are taken from one of the unit's own values, so that squares do not cancel.
        self._anchor = np.empty(0)

    def add(self, units: Array, count: int, outcome: Array) -> None:
        self._binary = self._binary and bool(np.all((outcome == 0) | (outcome == 1)))
        self._anchor = np.concatenate([self._anchor, np.full(count - len(self._anchor), np.nan)])
        anchor = self._anchor[units]
        if (unset := np.isnan(anchor)).any():
            self._anchor[units[unset]] = outcome[unset]
            anchor = self._anchor[units]
        deviation = outcome - anchor
        self._sums.add(units, count, n=None, deviation=deviation, square=deviation**2)

    def finish(self) -> tuple[dict[str, Array], dict[str, Any]]:
        n, deviation, square = (self._sums.of[name] for name in ("n", "deviation", "square"))
        total = np.nan_to_num(self._anchor) * n + deviation
        if self._binary:
            return {"successes": total, "trials": n}, {}
        with np.errstate(divide="ignore", invalid="ignore"):
            variance = np.maximum(square - deviation**2 / n, 0) / (n - 1)
            return {"mean": total / n, "sd": np.sqrt(variance), "n": n}, {}


class _Ratios:
    """Outcomes y with their expected values e: quasi-Poisson totals O and E."""

    def __init__(self) -> None:
        self._sums = _Sums()

    def add(self, units: Array, count: int, y: Array, e: Array) -> None:
        if np.any(y < 0) or np.any(e < 0):
            raise InputError(
                "A ratio needs outcomes and expected values of 0 or more, but some are negative. "
                "Leave out expected, to rank the units' means."
            )
        self._sums.add(units, count, y=y, e=e, yy=y * y, ye=y * e, ee=e * e)

    def finish(self) -> tuple[dict[str, Array], dict[str, Any]]:
        columns = {"observed": self._sums.of["y"], "expected": self._sums.of["e"]}
        attrs = {"overdispersion": self._overdispersion()}
        # Totals of scores or days may skip the smallest counts, although none is hidden.
        counted = np.array_equal(self._sums.of["y"], self._sums.of["yy"])
        return columns, attrs if counted else attrs | {"withheld_below": 0}

    def _overdispersion(self) -> float:
        """var(O)/E(O), from the people's residuals about their own unit's ratio R = O/E.

        If var(y) = φRe, a unit's Σ(y − Re)² has mean φO(1 − Σe²/E²). Pooling the two sides over
        units estimates the variance of the totals, however that of a person depends on e.
        """
        used = self._sums.of["e"] > 0
        y, e, yy, ye, ee = (self._sums.of[name][used] for name in ("y", "e", "yy", "ye", "ee"))
        ratio = y / e
        residual, poisson = np.sum(yy - 2 * ratio * ye + ratio**2 * ee), y @ (1 - ee / e**2)
        # Without variation among the people of any unit, Poisson's variance is all there is to use.
        return float(residual / poisson) if min(residual, poisson) > 1e-9 * yy.sum() else 1.0


class _Constants:
    """Kept columns, for as long as each has one value within every unit. Blanks do not count."""

    def __init__(self, names: Iterable[str]) -> None:
        self._values: dict[str, pl.Series | None] = dict.fromkeys(names)

    def add(self, units: Array, count: int, batch: pl.DataFrame) -> None:
        for name, known in list(self._values.items()):
            cells = batch[name]
            if cells.dtype.is_float():
                cells = cells.fill_nan(None)
            elif cells.dtype == pl.String:
                cells = cells.set(cells == "", None)
            known = cells.clear() if known is None else known
            known = known.extend_constant(None, count - len(known))
            stated = known.gather(units)
            if (new := (stated.is_null() & cells.is_not_null()).to_numpy()).any():
                source = np.arange(count)
                source[units[new]] = count + np.flatnonzero(new)
                known = pl.concat([known, cells]).gather(source)
                stated = known.gather(units)
            self._values[name] = known
            if (differs := stated != cells).any():
                del self._values[name]
                unit = batch["id"].filter(differs)[0]
                _warn(
                    f"The column {name} was not kept: it varies among the rows of {unit!r:.40}. A "
                    "covariate must describe the unit; allow for people's own risks with expected."
                )

    def columns(self) -> list[pl.Series]:
        return [values for values in self._values.values() if values is not None]


def per_unit(
    batches: Iterable[pl.DataFrame], apart: Sequence[str] = ()
) -> tuple[pl.DataFrame, dict[str, Any]]:
    """One row for each unit, in order of first appearance, and the attributes of the study.

    Parameters
    ----------
    batches
        People, with their unit's ``id``, an ``outcome``, perhaps ``expected``, and kept columns.
    apart
        Kept columns that also tell units apart, such as a group or a condition.
    """
    keys, register = list(dict.fromkeys(["id", *apart])), _TidyRegister()
    people = no_unit = no_value = 0
    summary: _Means | _Ratios | None = None
    for batch in _read_ahead(batches):
        if summary is None:
            roles = [name for name in ("outcome", "expected") if name in batch.columns]
            summary = _Ratios() if "expected" in roles else _Means()
            kept = _Constants(name for name in batch.columns if name not in keys + roles)
        people += batch.height
        if (nameless := (batch["id"] == "").fill_null(True)).any():
            no_unit += int(nameless.sum())
            batch = batch.filter(~nameless)
        units = register.number(batch[keys])
        kept.add(units, len(register.units), batch)
        values = [batch[name].to_numpy() for name in roles]
        usable = np.logical_and.reduce([np.abs(column) <= LARGEST for column in values])
        if not usable.all():
            no_value += len(usable) - int(usable.sum())
            units, values = units[usable], [column[usable] for column in values]
        summary.add(units, len(register.units), *values)

    if summary is None or no_unit + no_value == people:
        raise InputError("No row has both a unit and a number as its outcome. Check their columns.")
    if len(register.units) == people - no_unit:
        raise InputError(
            "Every row is a unit of its own, so the noise within units is unknown. As the unit, "
            "name the column that groups the rows, such as the hospital."
        )
    for count, lacking in ((no_unit, "unit"), (no_value, " or ".join(roles))):
        if count:
            _warn(f"Rows with no {lacking} ({count:,} of {people:,}) were left out.")
    columns, attrs = summary.finish()
    return _joined(pl.concat(register.units.keys).hstack(kept.columns()), columns), attrs


def _read_ahead(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The batches, each read while the one before it is summed."""
    rest = iter(batches)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, rest, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, rest, None)
            yield batch


def _joined(labels: pl.DataFrame, columns: dict[str, Array]) -> pl.DataFrame:
    labels = labels.rename({name: f"{name}_input" for name in columns if name in labels.columns})
    return pl.DataFrame({"id": labels["id"], **columns, **labels.drop("id").to_dict()})


def _warn(message: str) -> None:
    warnings.warn(message, EbrankWarning, stacklevel=3)
