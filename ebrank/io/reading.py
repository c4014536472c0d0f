"""Reading a study: one file or several, whole or in batches."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ebrank.core.checks import LARGEST
from ebrank.core.errors import EbrankWarning, InputError
from ebrank.data.datasets import is_table, to_dataset
from ebrank.io.convert.plans import Plan
from ebrank.io.convert.rows import main_rows
from ebrank.io.files.containers import open_table
from ebrank.io.files.paths import expand, rereadable
from ebrank.io.files.tables import Table
from ebrank.io.files.tally import OTHER_TESTS, SUMMARY_ROW, Tally, in_words
from ebrank.io.recognise.agreement import reconcile
from ebrank.io.recognise.choices import Options
from ebrank.io.recognise.planner import make_plan
from ebrank.io.recognise.vocabulary import SUMMARY_ID
from ebrank.io.write.writing import PathLike

if TYPE_CHECKING:
    import xarray as xr


@contextmanager
def _within(name: str) -> Iterator[None]:
    """Say which file an error is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


@dataclass(frozen=True)
class _Part:
    """One table of a study. ``prefix`` keeps its row numbers apart from the other tables'."""

    path: PathLike | None
    table: Table
    plan: Plan
    prefix: str = ""
    tally: Tally = field(default_factory=Tally)

    def batches(self) -> Iterator[pl.DataFrame]:
        self.tally.clear()
        rows, last = 0, ""
        for frame in self.table.frames(self.plan.sources, self.tally, self.plan.floats):
            with _within(self.table.name):
                batch = self.plan.batch(main_rows(self.plan, frame, self.tally), rows, self.tally)
            if self.prefix and "id" not in self.plan.columns:
                batch = batch.with_columns(id=self.prefix + pl.col("id"))
            if batch.height:
                rows, last = rows + batch.height, batch["id"][-1]
                yield batch
        if re.match(SUMMARY_ID, last):
            self.tally[SUMMARY_ROW] += 1


@dataclass(frozen=True, repr=False)
class Source:
    """A study that can be read any number of times, in bounded memory. See `open_study`."""

    _parts: tuple[_Part, ...]
    schema: pl.Schema

    @property
    def paths(self) -> tuple[PathLike, ...]:
        """The files, with any pattern expanded; ``"-"`` for standard input."""
        return tuple(part.path for part in self._parts if part.path is not None)

    @property
    def genetic(self) -> bool:
        """Whether the study is in a GWAS format or has allele columns."""
        return any(part.plan.genetic for part in self._parts)

    @property
    def description(self) -> str:
        """One line on which columns are taken, and how."""
        return "; ".join(dict.fromkeys(part.plan.description for part in self._parts))

    @property
    def back(self) -> str:
        """How to bring a result back to the files' own scale; empty if it is on that already."""
        return self._parts[0].plan.back

    @property
    def attrs(self) -> dict[str, object]:
        """What a Dataset of the study records of how it was read."""
        back = {"back": self.back} if self.back else {}
        return {"genetic": int(self.genetic), "description": self.description, **back}

    @property
    def notes(self) -> tuple[str, ...]:
        """What the last reading left out or had to assume."""
        return tuple(self._notes().values())

    def _notes(self) -> dict[str, str]:
        return in_words(sum((part.tally for part in self._parts), Tally()))

    def batches(self) -> Iterator[pl.DataFrame]:
        """The rows of the main test, in order, as frames with the columns of ``schema``."""
        empty = pl.DataFrame(schema=self.schema)
        for part in self._parts:
            for batch in part.batches():
                if batch.schema != self.schema:
                    filled = pl.concat([empty, batch], how="diagonal")
                    batch = filled.with_columns(pl.col(pl.Float64).fill_null(np.nan))
                yield batch

    def parts(self) -> list[Source]:
        """One Source for each file, all with this one's columns."""
        return [Source((part,), self.schema) for part in self._parts]

    def to_dataset(self) -> xr.Dataset:
        """The whole study in memory, as `read` returns it."""
        batches = chain([pl.DataFrame(schema=self.schema)], self.batches())
        dataset = to_dataset(batches, **self.attrs)
        estimate, se = dataset["estimate"].values, dataset["se"].values
        estimate[~(np.abs(estimate) <= LARGEST)] = np.nan
        se[~((se >= 1 / LARGEST) & (se <= LARGEST))] = np.nan
        for kind, note in self._notes().items():
            if kind != OTHER_TESTS:
                warnings.warn(note, EbrankWarning, stacklevel=3)
        if self.notes:
            dataset.attrs["notes"] = " ".join(self.notes)
        return dataset

    def __repr__(self) -> str:
        return f"<Source of {', '.join(p.table.name for p in self._parts)}; {self.description}>"


def study_of(tables: Iterable[tuple[PathLike | None, Table]], options: Options) -> Source:
    """Plan the reading of these tables as one study."""
    parts = []
    schema: dict[str, Any] = {}
    doubts: dict[str, list[str]] = {}
    for path, table in tables:
        with _within(table.name):
            plan, doubt = reconcile(make_plan(table, options), table.sample, options)
        if doubt:
            doubts.setdefault(re.sub(r"[\d.,]", "", doubt), []).append(f"{table.name}: {doubt}")
        schema |= plan.batch(table.sample.clear(), 0, Tally()).schema
        # A study of many files would otherwise hold, and send to workers, the first rows of each.
        table.sample = table.sample.clear()
        parts.append(_Part(path, table, plan))
    for first, *others in doubts.values():
        alike = f" {len(others) + 1} files are like this." if others else ""
        warnings.warn(first + alike, EbrankWarning, stacklevel=2)
    if len(parts) > 1:
        parts = [replace(part, prefix=f"{part.table.name}:") for part in parts]
    _refuse_mixed_scales(parts)
    return Source(tuple(parts), pl.Schema(schema))


def _refuse_mixed_scales(parts: list[_Part]) -> None:
    scales = {part.plan.way.scale: part.table.name for part in parts}
    if len(scales) > 1:
        kinds = " but ".join(f"{name} has {scale}" for scale, name in scales.items())
        raise InputError(f"These files are not one study: {kinds}. Give them separately.")
    # Each file's own limits decide whether a column of no telling name holds ratios.
    effects = [
        (p.plan.columns["estimate"].label, p) for p in parts if "estimate" in p.plan.way.roles
    ]
    logged = {label: part.table.name for label, part in effects if part.plan.ratio}
    for label, part in effects:
        if label in logged and not part.plan.ratio:
            raise InputError(
                f"{label} looks like a ratio in {logged[label]} but not in {part.table.name}. "
                "If they are on one scale, join them into one file."
            )


def _open(path: PathLike, options: Options) -> Table:
    return open_table(
        rereadable(path), "standard input" if path == "-" else str(path), options.score
    )


def open_study(paths: PathLike | Iterable[PathLike], **choices: Any) -> Source:
    """Open a study for reading in batches. The keywords are those of `read`."""
    options = Options(**choices)
    return study_of(((path, _open(path, options)) for path in expand(paths)), options)


def read(
    path: Any,
    *,
    estimate: str | None = None,
    se: str | None = None,
    id: str | None = None,
    df: str | float | None = None,
    keep: Iterable[str] = (),
    need: str = "estimates",
) -> xr.Dataset:
    """Read a study's estimates and standard errors, in whichever format it has.

    Parameters
    ----------
    path
        A file, several files, a pattern such as ``"chr*.tsv.gz"``, or ``"-"`` for standard input.
        Text (compressed or not), Parquet, Excel and netCDF are told apart by their content.
        A pandas or Polars frame is read by the same rules, which is how to name its columns.
    estimate, se, id
        The names of these columns, where the usual rules do not find the ones you want.
    df
        Degrees of freedom: a number, or the name of a column.
    keep
        Further columns to carry along, as text.
    need : {"estimates", "pvalues"}
        With ``"pvalues"``, p-values alone will do, and their natural logs are given as ``log_p``.

    Returns
    -------
    xarray.Dataset
        Over ``unit``, which holds the ids as text, with one entry for each row of the main test,
        in file order. A row that cannot be used has NaN in ``estimate`` or ``se``, and ``status``
        says why. Degrees of freedom, chromosome, position, alleles and counts come along where
        the file has them. The attribute ``description`` says which columns were taken,
        ``notes`` what was left out, if anything, and ``genetic`` is 1 for genetic data.

    Examples
    --------
    >>> data = ebrank.read("study.tsv.gz")  # doctest: +SKIP
    >>> data.attrs["description"]  # doctest: +SKIP
    'REGENIE: id = ID, estimate = BETA, se = SE, rows with TEST = ADD'
    """
    options: dict[str, Any] = {"estimate": estimate, "se": se, "id": id, "df": df, "keep": keep}
    if is_table(path):
        from ebrank.io.frames import frame_to_dataset

        return frame_to_dataset(path, need=need, **options)
    return open_study(path, need=need, **options).to_dataset()
