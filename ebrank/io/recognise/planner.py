"""Deciding, from a table's names and first rows, how to read it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from ebrank.core.errors import InputError
from ebrank.core.status import status_codes
from ebrank.core.types import Array
from ebrank.io.convert.plans import Plan
from ebrank.io.convert.recipes import COUNTED, NUMERIC, RECIPES
from ebrank.io.convert.rows import main_rows
from ebrank.io.files.numbers import as_strings, decimal_mark, is_filled, to_numbers
from ebrank.io.files.tables import Table
from ebrank.io.files.tally import Tally
from ebrank.io.recognise.choices import Options
from ebrank.io.recognise.columns import assign_roles, has_alleles
from ebrank.io.recognise.formats import MAIN_TESTS
from ebrank.io.recognise.names import named, original, plain
from ebrank.io.recognise.packed import Column
from ebrank.io.recognise.refusals import checked, has_fractions, what_is_missing
from ebrank.io.recognise.vocabulary import RISK_ADJUSTED

# Rounding for print moves a rate or ratio by less than this share of its spread among the units.
ROUNDING = 0.25


def make_plan(table: Table, options: Options) -> Plan:
    """The first way to an estimate and its se that works on the table's first rows."""
    sample = table.sample
    if not sample.width:
        raise InputError("There are no columns. Give an estimate and an se for each unit.")
    row, columns = assign_roles(sample, options)
    genetic = row.genetic or "effect_allele" in columns or table.genetic or has_alleles(sample)
    p_is_log10 = _prefers_log10(columns, sample)
    if p_is_log10:
        columns["p"] = columns["log10_p"]
    if "df" in columns and not isinstance(options.df, str):
        # One or two are those of a χ² test or of a model's term, and not of the se.
        most = to_numbers(columns["df"].cells(sample)).max()
        if options.df or most == 1 or (most == 2 and "chi_square" in columns):
            del columns["df"]
    if not {"observed", "expected"} <= columns.keys():
        columns = {r: c for r, c in columns.items() if r not in ("observed", "expected")}
    numeric = (
        column.cells(sample) for role, column in columns.items() if role in {*NUMERIC, "ratio"}
    )
    base = Plan(
        format=row.name,
        genetic=genetic,
        recipe="se",
        columns=columns,
        header=tuple(sample.columns),
        need=options.need,
        keep=tuple(dict.fromkeys(named(name, sample.columns) for name in options.keep)),
        p_is_log10=p_is_log10,
        level=_level(columns, sample),
        df=None if isinstance(options.df, str) else options.df,
        mark=decimal_mark(numeric, "," if table.separator == ";" else ""),
        gap=_usual_gap(columns, sample),
        test=_main_test(columns["test"], sample) if genetic and "test" in columns else None,
        guarded=bool(table.separator) and sample.columns[0] == "id",
        remarks=(table.remark,) if table.remark else (),
    )
    plans = sorted(_candidates(base, options), key=lambda plan: _precedence(plan, sample))
    if not plans:
        raise InputError(what_is_missing(base))
    plan = next(
        (plan for plan in plans if _works(plan, main_rows(plan, sample, Tally()))), plans[0]
    )
    return checked(plan, sample, options)


def _level(columns: Mapping[str, Column], sample: pl.DataFrame) -> float:
    """The limits' level: as in their name, or in a column of its own, or else 95%."""
    name = original(columns["lower"].label) if "lower" in columns else ""
    if written := re.search(r"(?<!\d)([689]\d)[.,_]?(\d?)(?!\d)", name):
        return float(f"0.{written[1]}{written[2]}")
    if "confidence" in columns:
        levels = to_numbers(columns["confidence"].cells(sample)).drop_nulls().unique()
        if len(levels) == 1 and (0.5 <= levels[0] < 1 or 50 <= levels[0] < 100):
            return levels[0] if levels[0] < 1 else levels[0] / 100
    return 0.95


def _prefers_log10(columns: Mapping[str, Column], sample: pl.DataFrame) -> bool:
    """A log never underflows, so it comes before p, unless its name leaves its base open."""
    if "log10_p" not in columns or "p" not in columns:
        return "log10_p" in columns
    logs = columns["log10_p"]
    return "logp" not in plain(logs.label) and is_filled(logs.cells(sample))


def _usual_gap(columns: Mapping[str, Column], sample: pl.DataFrame) -> str:
    cells = [as_strings(c.cells(sample)) for role, c in columns.items() if role in NUMERIC]
    return max(("NA", "#NA", "."), key=lambda gap: sum((text == gap).sum() for text in cells))


def _main_test(column: Column, sample: pl.DataFrame) -> str | None:
    tests = as_strings(column.cells(sample)).drop_nulls().unique(maintain_order=True)
    return next((t for pattern in MAIN_TESTS for t in tests if re.fullmatch(pattern, t)), None)


def _candidates(base: Plan, options: Options) -> Iterator[Plan]:
    """Every way that the columns and the user's choices allow, the preferred first."""
    effects = [role for role in ("estimate", "ratio") if role in base.columns]
    for name, recipe in RECIPES.items():
        if (
            (options.se and name != "se")
            or (options.estimate and effects and "estimate" not in recipe.roles)
            or (options.estimate and not effects and name != "z")
            or (name == "p alone" and options.need != "pvalues")
            or (name == "binomial" and (base.genetic or _is_risk_adjusted(base)))
            # Beside a sample size, an sd may well be that of the observations.
            or (name == "sd" and "size" in base.columns and not base.genetic)
        ):
            continue
        if "estimate" in recipe.roles:
            plans = [
                replace(
                    base, columns={**base.columns, "estimate": base.columns[e]}, ratio=e == "ratio"
                )
                for e in effects
            ]
        else:
            plans = [base]
        yield from (replace(p, recipe=name) for p in plans if p.columns.keys() >= set(recipe.roles))


def _is_risk_adjusted(base: Plan) -> bool:
    """Whether the table has fairer figures than events over cases, unless it says successes."""
    names = " ".join(map(plain, base.header))
    return bool(re.search(RISK_ADJUSTED, names)) and "success" not in names


def _precedence(plan: Plan, sample: pl.DataFrame) -> int:
    """Counts give way to an estimate of something else, and come last if they are not whole."""
    if plan.recipe not in COUNTED:
        return int("estimate" not in plan.way.roles)
    if has_fractions(plan, sample):
        return 2
    effects = {"estimate", "ratio"} & plan.columns.keys()
    return int(not any(_restates_counts(role, plan, sample) for role in effects))


@np.errstate(all="ignore")
def _restates_counts(role: str, plan: Plan, sample: pl.DataFrame) -> bool:
    """Whether a column is the counts' quotient: in any unit, such as per 1,000, or as its log."""
    sample = main_rows(plan, sample, Tally())
    counts = plan.values(sample, plan.way.roles)
    quotient = np.divide(*(counts[part] for part in plan.way.roles))
    given = to_numbers(plan.columns[role].cells(sample), plan.mark).to_numpy()
    rows = np.isfinite(given + quotient) & (quotient > 0)
    return bool(rows.any()) and any(
        _in_proportion(values, quotient[rows]) for values in (given[rows], np.exp(given[rows]))
    )


def _in_proportion(values: Array, others: Array) -> bool:
    misses = np.abs(values - others * np.median(values / others))
    spread = np.abs(values - np.median(values))
    return bool(np.quantile(misses, 0.75) < ROUNDING * np.quantile(spread, 0.75))


def _works(plan: Plan, sample: pl.DataFrame) -> bool:
    """Whether most of the first rows that have this plan's columns come out usable."""
    values = plan.values(sample, [*plan.way.roles, *({"df"} & plan.columns.keys())])
    complete = np.logical_and.reduce([~np.isnan(values[role]) for role in plan.way.roles])
    if plan.recipe in ("se", "p alone"):
        return bool(complete.any())
    return bool(2 * (status_codes(*plan.summaries(values)) == 0).sum() > complete.sum())
