"""A plan: how one table's rows become ids, estimates and standard errors."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ebrank.core.errors import InputError
from ebrank.core.types import Array
from ebrank.io.columns import Column, Options, assign_roles, is_filled, listing, named, plain
from ebrank.io.formulas import as_typed
from ebrank.io.numbers import as_strings, decimal_mark, is_missing, log_of, to_numbers
from ebrank.io.recipes import RECIPES
from ebrank.io.summaries import STATUS, status_codes
from ebrank.io.tables import Table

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
NUMERIC = {role for recipe in RECIPES.values() for role in recipe.roles} | {"df"}
_COUNTS = ("observed", "expected", "successes", "trials", "size")
# In order of preference: what PLINK and REGENIE call the test of the variant itself.
_MAIN_TESTS = ("ADD", "ADD-CONDTL", "ADD-(?!INT).*", "TREND", "(DOM|REC|HET)(-CONDTL)?")
_STATUS = pl.Series("status", STATUS, dtype=pl.Enum(STATUS))


@dataclass(frozen=True)
class Plan:
    """The columns to take, and what to do with them."""

    format: str
    genetic: bool
    recipe: str
    columns: Mapping[str, Column]
    need: str
    keep: tuple[str, ...] = ()
    ratio: bool = False
    se_of_ratio: bool = False
    p_is_log10: bool = False
    level: float = 0.95
    df: float | None = None
    mark: str = "."
    test: str | None = None
    guarded: bool = False

    @property
    def roles(self) -> list[str]:
        """The roles that every batch needs."""
        wanted = [*RECIPES[self.recipe].roles, "id", *CARRIED]
        wanted += ["p"] * (self.need == "pvalues") + ["test"] * bool(self.test)
        return [role for role in dict.fromkeys(wanted) if role in self.columns]

    @property
    def sources(self) -> list[str]:
        """The table's columns that they come from."""
        sources = [name for role in self.roles for name in self.columns[role].sources]
        return list(dict.fromkeys([*sources, *self.keep]))

    @property
    def description(self) -> str:
        """Which columns are taken, and how."""
        labels = {role: column.label for role, column in self.columns.items()}
        if self.ratio:
            labels["estimate"] = f"ln({labels['estimate']})"
        if self.se_of_ratio:
            labels["se"] = f"{labels['se']}/{self.columns['estimate'].label}"
        parts = [
            f"id = {labels.get('id', 'row number')}",
            RECIPES[self.recipe].words.format(level=f"{self.level:.0%}", **labels),
        ]
        if self.df or "df" in labels:
            parts.append(f"df = {labels['df']}" if "df" in labels else f"df = {self.df:.4g}")
        if self.need == "pvalues" and "p" in labels:
            parts.append(f"p = {labels['p']}")
        if self.test:
            parts.append(f"rows with {labels['test']} = {self.test}")
        if self.mark == ",":
            parts.append("decimal commas")
        return f"{self.format}: {', '.join(parts)}"

    def values(self, frame: pl.DataFrame, roles: list[str]) -> dict[str, Array]:
        """These roles as numbers, NaN where unreadable, with ratios and p on the log scale."""
        values: dict[str, Array] = {"level": np.array(self.level)}
        for role in NUMERIC.intersection(roles):
            cells = self.columns[role].cells(frame)
            values[role] = to_numbers(cells, self.mark).to_numpy()
            if role == "p" and self.p_is_log10:
                # Programs differ in the sign that they give it.
                values["log_p"] = -np.abs(values["p"]) * np.log(10)
            elif role == "p":
                values["log_p"] = log_of(cells, values["p"], self.mark)
        with np.errstate(all="ignore"):
            if self.se_of_ratio:
                values["se"] = values["se"] / values["estimate"]
            for role in {"estimate", "lower", "upper"} & values.keys() if self.ratio else ():
                values[role] = np.log(values[role])
        if self.df:
            values["df"] = np.full(frame.height, self.df)
        elif "df" not in values and "mean" in RECIPES[self.recipe].roles:
            values["df"] = values["size"] - 1
        return values

    def summaries(self, values: Mapping[str, Array]) -> tuple[Array, Array]:
        """The estimates and their standard errors."""
        recipe = RECIPES[self.recipe]
        with np.errstate(all="ignore"):
            return recipe.estimate(values), recipe.se(values)

    def main_rows(self, frame: pl.DataFrame, skipped: Counter[str]) -> pl.DataFrame:
        """Without repeated headers and the rows of other tests."""
        name = self.columns[RECIPES[self.recipe].roles[-1]].sources[0]
        if frame[name].dtype == pl.String and (header := frame[name].eq_missing(name)).any():
            skipped["repeated header{s}"] += int(header.sum())
            frame = frame.filter(~header)
        if self.test:
            main = as_strings(self.columns["test"].cells(frame)).eq_missing(self.test)
            skipped["row{s} of other tests"] += int((~main).sum())
            frame = frame.filter(main)
        return frame

    def batch(self, frame: pl.DataFrame, before: int, words: Counter[str]) -> pl.DataFrame:
        """The standard columns of rows that follow ``before`` others."""
        values = self.values(frame, self.roles)
        self._check_cells(frame, values, before, words)
        estimate, se = self.summaries(values)
        codes = status_codes(estimate, se)
        if self.recipe == "p alone":
            codes = np.where(np.isnan(values["log_p"]), codes, 0)
        batch = {
            "id": self._text("id", frame).fill_null("")
            if "id" in self.columns
            else pl.int_range(before + 1, before + frame.height + 1, eager=True).cast(pl.String),
            "estimate": estimate,
            "se": se,
            "status": _STATUS.gather(codes),
        }
        for role, kind in CARRIED.items():
            if role in values and (role != "log_p" or self.need == "pvalues"):
                batch[role] = values[role]
            elif role in self.columns and kind == pl.String:
                batch[role] = self._text(role, frame)
            elif role in self.columns:
                batch[role] = to_numbers(self.columns[role].cells(frame), self.mark).cast(
                    kind, strict=False
                )
        for name in self.keep:
            clash = name in batch or name in CARRIED or name == "unit"
            batch[f"{name}_input" if clash else name] = as_strings(frame[name])
        return pl.DataFrame(batch)

    def _text(self, role: str, frame: pl.DataFrame) -> pl.Series:
        text = as_strings(self.columns[role].cells(frame))
        return as_typed(text) if self.guarded and role == "id" else text

    def _check_cells(
        self, frame: pl.DataFrame, values: Mapping[str, Array], before: int, words: Counter[str]
    ) -> None:
        """A word such as "withheld" is a missing value. A number that cannot be read is an error."""

        def refuse(row: int, column: Column, advice: str) -> InputError:
            cell = str(column.cells(frame)[row])[:40]
            return InputError(f"Row {before + row + 1:,} has {cell!r} in {column.label}. {advice}")

        strict = {*RECIPES[self.recipe].roles, "df"} | ({"p"} if self.need == "pvalues" else set())
        for role in (role for role in self.roles if role in strict):
            column = self.columns[role]
            if role == "p" and not self.p_is_log10:
                for row in np.flatnonzero((values["p"] < 0) | (values["p"] > 1))[:1]:
                    raise refuse(int(row), column, "A p-value is between 0 and 1; correct it.")
            gaps = np.flatnonzero(np.isnan(values[role]))
            if not len(gaps):
                continue
            text = as_strings(column.cells(frame).gather(gaps))
            odd = ~is_missing(text) & to_numbers(text, self.mark).is_null()
            for row, cell in zip(gaps[odd.to_numpy()].tolist(), text.filter(odd), strict=True):
                if cell in frame.columns:
                    raise refuse(row, column, "The columns change order here; give separate files.")
                # Small counts are often withheld as "<11".
                withheld = cell.startswith("#") or (role in _COUNTS and cell.startswith("<"))
                if re.search(r"\d", cell) and not withheld:
                    raise refuse(
                        row,
                        column,
                        "Write it as a plain number, such as 1234.5, or leave it empty.",
                    )
                words[cell[:40] if len(words) < 5 or cell[:40] in words else "other words"] += 1


def _candidates(base: Plan, options: Options) -> Iterator[Plan]:
    """Every way that the columns allow, the preferred first."""
    columns = base.columns
    for name, recipe in RECIPES.items():
        for source in ("estimate", "ratio") if "estimate" in recipe.roles else ("estimate",):
            roles = (
                {**columns, "estimate": columns[source]}
                if source in columns
                else {role: column for role, column in columns.items() if role != "estimate"}
            )
            if not set(recipe.roles) <= roles.keys():
                continue
            unwanted = (
                (options.se and name != "se")
                or (
                    options.estimate
                    and "estimate" not in recipe.roles
                    and {"estimate", "ratio"} & columns.keys()
                )
                or (name == "p alone" and options.need != "pvalues")
                or (name == "binomial" and base.genetic)
                # Beside a sample size, an sd may well be that of the observations.
                or (name == "sd" and "size" in columns and not base.genetic)
            )
            if not unwanted:
                yield replace(base, recipe=name, columns=roles, ratio=source == "ratio")


def _works(plan: Plan, sample: pl.DataFrame) -> bool:
    """Whether most of the first rows that have this plan's columns come out usable."""
    roles = [role for role in plan.roles if role in RECIPES[plan.recipe].roles]
    values = plan.values(sample, [*roles, *({"df"} & plan.columns.keys())])
    complete = np.logical_and.reduce([~np.isnan(values[role]) for role in roles])
    if plan.recipe in ("se", "p alone"):
        return bool(complete.any())
    return bool(2 * (status_codes(*plan.summaries(values)) == 0).sum() > complete.sum())


def _main_test(column: Column, sample: pl.DataFrame) -> str | None:
    tests = as_strings(column.cells(sample)).drop_nulls().unique(maintain_order=True)
    return next((t for pattern in _MAIN_TESTS for t in tests if re.fullmatch(pattern, t)), None)


def make_plan(table: Table, options: Options) -> Plan:
    """Decide, from a table's names and first rows, how to read it."""
    sample = table.sample
    if not sample.width:
        raise InputError(
            "There are no columns. Give an estimate and a standard error for each unit."
        )
    row, columns = assign_roles(sample, options)
    genetic = row.genetic or "effect_allele" in columns or getattr(table, "genetic", False)
    logged = "log10_p" in columns and (
        "p" not in columns or is_filled(columns["log10_p"].cells(sample))
    )
    if logged:
        columns["p"] = columns["log10_p"]
    if options.df is not None and not isinstance(options.df, str):
        columns.pop("df", None)
    level = re.search("9[059]", plain(columns["lower"].label)) if "lower" in columns else None
    layout = getattr(table, "layout", None)
    numeric = (column.cells(sample) for role, column in columns.items() if role in NUMERIC)
    base = Plan(
        format=row.name,
        genetic=genetic,
        recipe="se",
        columns=columns,
        need=options.need,
        keep=tuple(dict.fromkeys(named(name, sample) for name in options.keep)),
        p_is_log10=logged,
        level=int(level[0]) / 100 if level else 0.95,
        df=None if isinstance(options.df, str) else options.df,
        mark=decimal_mark(numeric, "," if layout and layout.separator == ";" else ""),
        test=_main_test(columns["test"], sample) if genetic and "test" in columns else None,
        guarded=bool(layout) and sample.columns[0] == "id",
    )
    plans = list(_candidates(base, options))
    if not plans:
        raise InputError(_what_is_missing(base, sample))
    return next(
        (plan for plan in plans if _works(plan, plan.main_rows(sample, Counter()))), plans[0]
    )


def _what_is_missing(base: Plan, sample: pl.DataFrame) -> str:
    among = f"among {listing(sample.columns)}"
    if all(to_numbers(pl.Series(sample.columns[-2:])).is_not_null()):
        return (
            "There is no header. Add a first line that names the columns, such as id,estimate,se."
        )
    if {"estimate", "ratio"} & base.columns.keys():
        return f"Found no standard error, or anything that gives one, {among}. Name it (--se)."
    if "p" in base.columns and "se" not in base.columns:
        return (
            f"Found p-values but no estimate {among}. Name the columns (--estimate, --se), "
            "or use `ebrank discover`, which needs only p-values."
        )
    wanted = "estimate or p-value" if base.need == "pvalues" else "estimate"
    return f"Found no {wanted} {among}. Name the columns (--estimate, --se)."
