"""A plan: how one table's rows become ids, estimates and standard errors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from ebrank.core.status import STATUS, status_codes
from ebrank.core.types import Array
from ebrank.io.convert.cell_checks import CellCheck
from ebrank.io.convert.recipes import NUMERIC, RECIPES, Recipe
from ebrank.io.files.formulas import as_typed
from ebrank.io.files.numbers import as_strings, is_missing, log_of, to_numbers
from ebrank.io.files.tally import UNSPLIT, Tally
from ebrank.io.recognise.packed import Column

# What a batch has after id, estimate, se and status, where the table has it.
CARRIED = {
    "df": pl.Float64,
    "log_p": pl.Float64,
    "chromosome": pl.String,
    "position": pl.Int64,
    "effect_allele": pl.String,
    "other_allele": pl.String,
    "observed": pl.Float64,
    "expected": pl.Float64,
}
# The text of a p-value can hold more than a float.
_FLOATS = (NUMERIC | {"position"}) - {"p"}
_COUNTS = ("observed", "successes", "trials", "size", "position")
_STATUS = pl.Series("status", STATUS, dtype=pl.Enum(STATUS))

# The way back from the log of a ratio, as ``Recipe.back`` is for counts.
RATIO_BACK = "exp of one is the ratio"


@dataclass(frozen=True)
class Plan:
    """The columns to take, and what to do with them."""

    format: str
    genetic: bool
    recipe: str
    columns: Mapping[str, Column]
    header: tuple[str, ...]
    need: str
    keep: tuple[str, ...] = ()
    #: The estimate and its limits are ratios, whose logs are wanted.
    ratio: bool = False
    #: The se is that of the ratio, and not of its log.
    se_of_ratio: bool = False
    p_is_log10: bool = False
    level: float = 0.95
    df: float | None = None
    df_is_implied: bool = False
    #: The decimal mark, or "" where the table does not show it.
    mark: str = "."
    #: How the table usually marks a missing value.
    gap: str = "NA"
    test: str | None = None
    #: Ids may have the apostrophe that keeps a spreadsheet from running them.
    guarded: bool = False
    remarks: tuple[str, ...] = ()

    @property
    def way(self) -> Recipe:
        return RECIPES[self.recipe]

    @property
    def roles(self) -> list[str]:
        """The roles that every batch needs."""
        wanted = [*self.way.roles, "id", *CARRIED]
        wanted += ["p"] * (self.need == "pvalues") + ["test"] * bool(self.test)
        return [role for role in dict.fromkeys(wanted) if role in self.columns]

    @property
    def sources(self) -> list[str]:
        """The table's columns that they come from."""
        sources = [name for role in self.roles for name in self.columns[role].sources]
        return list(dict.fromkeys([*sources, *self.keep]))

    @property
    def floats(self) -> dict[str, str]:
        """Those of them whose text is not needed, each with the mark for a missing value."""
        text = set(self.keep)
        for role in self.roles:
            if role not in _FLOATS or self.columns[role].unpack is not None or self.mark == ",":
                text.update(self.columns[role].sources)
        return {name: self.gap for name in self.sources if name not in text}

    @property
    def description(self) -> str:
        """Which columns are taken, and how."""
        labels = {role: column.label for role, column in self.columns.items()}
        if self.se_of_ratio:
            labels["se"] = f"{labels['se']}/{labels['estimate']}"
        if self.ratio:
            labels["estimate"] = f"ln({labels['estimate']})"
        limits = dict.fromkeys(labels[role] for role in ("lower", "upper") if role in labels)
        parts = [
            f"id = {labels.get('id', 'row number')}",
            self.way.words.format(
                level=f"{100 * self.level:g}%", limits=" and ".join(limits), **labels
            ),
        ]
        if self.df:
            parts.append(f"df = {self.df:g}" + " as the p-values imply" * self.df_is_implied)
        elif "df" in labels:
            parts.append(f"df = {labels['df']}")
        elif "mean" in self.way.roles:
            parts.append(f"df = {labels['size']} − 1")
        if self.need == "pvalues" and "p" in labels:
            parts.append(f"p = 10^−|{labels['p']}|" if self.p_is_log10 else f"p = {labels['p']}")
        if self.test:
            parts.append(f"rows with {labels['test']} = {self.test}")
        if self.mark == ",":
            parts.append("decimal commas")
        return f"{self.format}: {', '.join([*parts, *self.remarks])}"

    @property
    def back(self) -> str:
        """How to bring a result back to the table's own scale, if it is on another."""
        return RATIO_BACK if self.ratio else self.way.back

    def _numbers(self, role: str, cells: pl.Series) -> pl.Series:
        # A count has no decimals, so its commas can only group thousands.
        return to_numbers(cells, self.mark or ("." if role in _COUNTS else ""))

    def values(self, frame: pl.DataFrame, roles: Iterable[str]) -> dict[str, Array]:
        """These roles as numbers, NaN where unreadable, with ratios and p on the log scale."""
        return self._rescaled(self._as_written(frame, roles), frame.height)

    def _as_written(self, frame: pl.DataFrame, roles: Iterable[str]) -> dict[str, Array]:
        values = {}
        for role in NUMERIC.intersection(roles):
            cells = self.columns[role].cells(frame)
            values[role] = self._numbers(role, cells).to_numpy()
            if role == "p" and self.p_is_log10:
                # Programs differ in the sign that they give it.
                values["log_p"] = -np.abs(values["p"]) * np.log(10)
            elif role == "p":
                values["log_p"] = log_of(cells, values["p"], self.mark)
        return values

    @np.errstate(all="ignore")
    def _rescaled(self, written: Mapping[str, Array], rows: int) -> dict[str, Array]:
        values = {**written, "level": np.array(self.level)}
        if self.se_of_ratio:
            values["se"] = values["se"] / values["estimate"]
        if self.ratio:
            values |= {r: np.log(values[r]) for r in ("estimate", "lower", "upper") if r in values}
        if self.df:
            values["df"] = np.full(rows, self.df)
        elif "df" not in values and "mean" in self.way.roles:
            values["df"] = values["size"] - 1
        return values

    @np.errstate(all="ignore")
    def summaries(self, values: Mapping[str, Array]) -> tuple[Array, Array]:
        """The estimates and their standard errors."""
        return self.way.estimate(values), self.way.se(values)

    def batch(self, frame: pl.DataFrame, before: int, tally: Tally) -> pl.DataFrame:
        """The standard columns of rows that follow ``before`` others."""
        values = self._as_written(frame, self.roles)
        for role in self.roles:
            if role in (*self.way.roles, "df", "p"):
                cells = self.columns[role].cells(frame)
                check = CellCheck(cells, self.columns[role].label, before, tally)
                if role == "p" and not self.p_is_log10:
                    check.p_values(values[role], give_se=self.recipe == "p")
                check.gaps(values[role], self.header, counts=role in _COUNTS)
        tally[UNSPLIT] += self._unsplit(frame, values)
        values = self._rescaled(values, frame.height)
        estimate, se = self.summaries(values)
        codes = status_codes(estimate, se)
        if self.recipe == "p alone":
            codes = np.where(np.isnan(values["log_p"]), codes, 0)
        batch = {
            "id": self.ids(frame, before),
            "estimate": estimate,
            "se": se,
            "status": _STATUS.gather(codes),
        }
        for role, kind in CARRIED.items():
            if role in values and (role != "log_p" or self.need == "pvalues"):
                batch[role] = values[role]
            elif role in self.columns:
                cells = self.columns[role].cells(frame)
                cells = as_strings(cells) if kind == pl.String else self._numbers(role, cells)
                batch[role] = cells.cast(kind, strict=False)
        for name in self.keep:
            if name not in batch or name not in self.columns or self.columns[name].label != name:
                taken = name in batch or name in CARRIED or name == "unit"
                batch[f"{name}_input" if taken else name] = as_strings(frame[name])
        return pl.DataFrame(batch)

    def _unsplit(self, frame: pl.DataFrame, values: Mapping[str, Array]) -> int:
        """The cells such as "1.00 (reference)", in a column whose others hold several numbers."""
        role = self.way.roles[-1] if self.recipe == "limits" else self.way.roles[0]
        column = self.columns[role]
        if column.unpack is None or column.sources != [column.label]:
            return 0
        return int((~is_missing(frame[column.label]).to_numpy() & np.isnan(values[role])).sum())

    def ids(self, frame: pl.DataFrame, before: int = 0) -> pl.Series:
        """The ids of rows that follow ``before`` others."""
        if "id" not in self.columns:
            return pl.int_range(before + 1, before + frame.height + 1, eager=True).cast(pl.String)
        ids = as_strings(self.columns["id"].cells(frame))
        ids = ids.fill_null("") if ids.null_count() else ids
        return as_typed(ids) if self.guarded else ids
