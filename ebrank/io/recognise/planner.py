"""Deciding, from a table's names and first rows, how to read it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from ebrank.core.errors import InputError
from ebrank.io.convert.fields import Field, Fields, Unclear
from ebrank.io.convert.plans import RATIO_BACK, Plan
from ebrank.io.convert.recipes import COUNTED, FROM_TESTS, NUMERIC, RECIPES, WHOLE
from ebrank.io.convert.rows import main_rows
from ebrank.io.files.numbers import as_strings, decimal_mark, is_filled, to_numbers
from ebrank.io.files.tables import Table
from ebrank.io.files.tally import Tally
from ebrank.io.recognise.agreement import reconcile
from ebrank.io.recognise.choices import Options, listed
from ebrank.io.recognise.columns import assign_roles, exact_ways, has_alleles, named_roles
from ebrank.io.recognise.counts import rate_is_per, restates
from ebrank.io.recognise.estimates import Roles
from ebrank.io.recognise.formats import MAIN_TESTS, Format
from ebrank.io.recognise.ids import choose_ids, name_beside, parent_ids
from ebrank.io.recognise.names import matching, named, original, plain, several, words
from ebrank.io.recognise.refusals import check_plan, refuse_measures, what_is_missing
from ebrank.io.recognise.vocabulary import (
    EXPRESSION_NUMBERS,
    P_ROLES,
    RISK_ADJUSTED,
    SYMBOLS,
    UNIT_WORDS,
    USUAL,
)

# What a Dataset or netCDF file recorded of its study, and still holds when it is read again.
INHERITED = (
    "genetic",
    "by",
    "shrunk",
    "moderated",
    "overdispersion",
    "withheld_below",
    "lopsided",
    "back",
)
_BASES = {"log_p": np.e, "log10_p": 10.0, "p": None, "some_log_p": np.nan}


def where_of(options: Options, names: list[str]) -> dict[str, tuple[Any, ...]]:
    """The values that the user wants, by their column."""
    return {named(str(name), names): listed(v) for name, v in (options.where or {}).items()}


def make_plan(table: Table, sample: pl.DataFrame, options: Options) -> Plan:
    """The preferred way of reading a table that works on these rows of it."""
    if not sample.width:
        raise InputError("There are no columns. Give an estimate and an se for each unit.")
    given = named_roles(options, sample.columns)
    row, columns = assign_roles(sample, given, options.need)
    if not options.id and "index" in table.attrs:
        options = replace(options, id=table.attrs["index"])
    base = _base_plan(table, sample, row, columns, options)
    plans = [_with_ids(plan, sample, row, options, given) for plan in _ways(base, given, options)]
    if row.other_test:
        tested, plans = plans, [plan for plan in plans if plan.recipe not in FROM_TESTS]
        if not plans and (tested or "p" in base.columns):
            raise InputError(f"This table gives no standard error: its p-value {row.other_test}.")
    if not plans:
        raise what_is_missing(base, sample, given)
    refuse_measures(plans[0], sample, row, several([*options.apart, *options.id], sample.columns))
    sample = main_rows(plans[0], sample, Tally())
    plans = [
        replace(plan, constants={**plan.constants, "per": rate_is_per(plan, sample)})
        if plan.recipe == "expected rate"
        else plan
        for plan in plans
    ]
    plan = _preferred([plan for plan in plans if _works(plan, sample)] or plans[:1], sample)
    if plan.way.likelihood != "normal":
        columns = {role: column for role, column in plan.columns.items() if role != "df"}
        constants = {name: value for name, value in plan.constants.items() if name != "df"}
        plan = replace(plan, columns=columns, constants=constants)
    plan = reconcile(check_plan(plan, sample, options), sample, row, options)
    return replace(plan, attrs={**_words(plan), **plan.attrs})


def _base_plan(
    table: Table, sample: pl.DataFrame, row: Format, columns: Fields, options: Options
) -> Plan:
    """All that does not depend on the way of reading."""
    names = sample.columns
    attrs = {
        "genetic": 0,
        **row.attrs,
        **{k: table.attrs[k] for k in INHERITED if k in table.attrs},
    }
    attrs["genetic"] = int(attrs["genetic"] or "effect_allele" in columns or has_alleles(sample))
    chosen = {
        name: getattr(options, name) for name in ("shrunk", "overdispersion", "withheld_below")
    }
    attrs |= {name: value + 0 for name, value in chosen.items() if value is not None}

    p_base = _take_p(columns, sample)
    constants = {"level": _take_level(columns, sample, options), "per": 1.0}
    remarks = [table.remark] if table.remark else []
    if options.df is not None and not isinstance(options.df, str):
        constants["df"] = float(options.df)
        remarks.append(f"df = {options.df:g}")
    if "df" in columns and not isinstance(options.df, str):
        # One or two are those of a χ² test or of a model's term, and not of the se.
        most = to_numbers(columns["df"].cells(sample)).max()
        if options.df or most == 1 or (most == 2 and "chi_square" in columns):
            del columns["df"]
    test = _take_test(columns, sample)

    keep = several([*options.keep, *options.apart], names)
    numbers: list[str] = []
    if row.attrs.get("unit_word") == "genes":
        numbers = [name for kind in EXPRESSION_NUMBERS for name in matching(kind, names)[:1]]
    cells = {r: as_strings(c.cells(sample)) for r, c in columns.items() if r in {*NUMERIC, "ratio"}}
    text = {r: c for r, c in cells.items() if columns[r].cells(sample.head(1)).dtype == pl.String}
    return Plan(
        format=row.name,
        recipe="se",
        columns=columns,
        header=tuple(names),
        need=options.need,
        attrs=attrs,
        keep=tuple(dict.fromkeys([*keep, *numbers])),
        keep_numbers=tuple(numbers),
        where=where_of(options, names),
        parents=parent_ids(table.sample),
        p_base=p_base,
        needs_p=row.needs_p and "p" in columns and is_filled(columns["p"].cells(sample)),
        constants=constants,
        mark=options.decimal or _decimal_mark(text, columns, table.separator),
        gap=max(("NA", "#NA", "."), key=lambda gap: sum((c == gap).sum() for c in text.values())),
        test=test,
        guarded=bool(table.separator) and names[0] == "id",
        remarks=tuple(remarks),
        warnings=(row.warning,) if row.warning and options.need != "pvalues" else (),
    )


def _take_p(columns: Fields, sample: pl.DataFrame) -> float | None:
    """Put the best form of p under ``p``, and give the base of its logs. A log never underflows."""
    forms = {role: columns.pop(role) for role in P_ROLES if role in columns}
    filled = [role for role, column in forms.items() if is_filled(column.cells(sample))]
    if not (role := next(iter(filled or forms), None)):
        return None
    columns["p"] = forms[role]
    values = to_numbers(forms[role].cells(sample))
    return np.nan if role == "p" and 2 * (values < 0).sum() > values.count() else _BASES[role]


def _take_level(columns: Fields, sample: pl.DataFrame, options: Options) -> float:
    """The limits' level: as given, or in their name, or in a column of its own, or else 95%."""
    column = columns.pop("level", None)
    name = next((original(columns[r].label) for r in ("lower", "margin") if r in columns), None)
    if options.level or name is None:
        return options.level or 0.95
    if written := re.search(r"(?<!\d)([689]\d)[.,_]?(\d?)(?!\d)", name):
        return float(f"0.{written[1]}{written[2]}")
    if column:
        levels = to_numbers(column.cells(sample)).drop_nulls().unique().to_numpy()
        levels = np.where(levels > 1, levels / 100, levels)
        if len(levels) and ((levels >= 0.5) & (levels < 1)).all():
            columns |= {"level": column} if len(levels) > 1 else {}
            return float(levels[0])
    # The US census gives 90% margins, and most polls 95%.
    return 0.95 if "lower" in columns else np.nan


def _take_test(columns: Fields, sample: pl.DataFrame) -> str | None:
    """The value of the ``test`` column in the rows that are wanted."""
    if column := columns.pop("test", None):
        tests = as_strings(column.cells(sample)).drop_nulls().unique(maintain_order=True)
        if test := next((t for main in MAIN_TESTS for t in tests if re.fullmatch(main, t)), None):
            columns["test"] = column
            return test
    return None


def _decimal_mark(text: Mapping[str, pl.Series], columns: Fields, separator: str) -> str:
    """The decimal mark, also where the only sign of it is 1.020 among whole numbers such as 987."""
    whole = [role for role, cells in text.items() if cells.str.contains(r"^\d{3}$").any()]
    grouped = [r for r in text if text[r].str.contains(r"^[1-9]\d{0,2}(\.\d{3})+$").any()]
    decimals = r"\d,\d|^\W*(0|\d{4,})?\.\d|\.(\d{1,2}|\d{4,})$"
    if grouped and not any(cells.str.contains(decimals).any() for cells in text.values()):
        if set(grouped) & set(WHOLE) and (separator == ";" or set(grouped) & set(whole)):
            return ","
        if mixed := [role for role in grouped if role in whole]:
            problem = f"The points in {columns[mixed[0]].label} could mark decimals or thousands."
            raise Unclear(f"{problem} Say which the decimal mark is.", decimal=",")
    return decimal_mark(text.values(), "," if separator == ";" else "")


def _ways(base: Plan, given: Roles, options: Options) -> list[Plan]:
    """The ways that the columns allow and that use the most of those that the user named."""
    asked = {"p" if role in P_ROLES else role for role in given} & NUMERIC - {"df"}
    if "estimate" in given and not {"estimate", "ratio"} & base.columns.keys():
        asked = asked - {"estimate"} | {"z"}
    elif "estimate" in given and base.columns.get("mean") == base.columns.get("estimate"):
        given = {**given, "mean": given["estimate"]}

    def used(plan: Plan) -> set[str]:
        roles = {*plan.way.roles, *(["expected"] if plan.recipe == "people" else [])}
        return asked & (roles | {"estimate"} if "mean" in roles and "mean" in given else roles)

    # An estimate or a count that was named must be used. Tests and limits may only be checked.
    spare = {"p", "z", "lower", "upper", "sd", "n"} - ({"z"} if "estimate" in given else set())
    plans = [plan for plan in _possible(base, given, options) if asked - used(plan) <= spare]
    if options.need == "pvalues":
        asked -= {"p"}
    most = max((len(used(plan)) for plan in plans), default=0)
    plans = [plan for plan in plans if len(used(plan)) == most]
    if "estimate" in given and "z" in asked - given.keys():
        return [plan for plan in plans if plan.recipe == "z"]
    return plans if most or not asked else []


def _possible(base: Plan, given: Roles, options: Options) -> Iterator[Plan]:
    exact = exact_ways(base.header)
    # A crude rate is unfair beside adjusted ones, unless the table calls its counts successes.
    names = " ".join(map(plain, base.header))
    adjusted = re.search(RISK_ADJUSTED, names) and "success" not in names
    for name, recipe in RECIPES.items():
        wanted = name in exact or given.keys() & set(recipe.roles)
        if (
            (name == "p alone" and options.need != "pvalues")
            or (name == "people" and "people" not in exact and "unit" not in given)
            or (name != "people" and "unit" in given)
            or (name in ("binomial", "rates") and adjusted and not wanted)
            or (recipe.likelihood != "normal" and base.genetic and not wanted)
            # Beside a sample size, an sd may well be that of the observations.
            or (name == "sd" and "n" in base.columns and not base.genetic and "sd" not in given)
        ):
            continue
        plans = [base]
        if "estimate" in recipe.roles:
            plans = [
                replace(
                    base,
                    columns={**base.columns, "estimate": base.columns[role]},
                    ratio=role == "ratio" if options.ratio is None else options.ratio,
                )
                for role in ("estimate", "ratio")
                if role in base.columns
            ]
        yield from (replace(p, recipe=name) for p in plans if p.columns.keys() >= set(recipe.roles))


def _with_ids(
    plan: Plan, sample: pl.DataFrame, row: Format, options: Options, given: Roles
) -> Plan:
    names, columns, test = sample.columns, dict(plan.columns), plan.test
    if plan.recipe == "people":
        return replace(plan, ids=((Field(given.get("unit") or named("unit", names)),),))
    if options.id:
        ids: Any = (tuple(map(Field, several(options.id, names))),)
    else:
        taken = {name for role, c in columns.items() if role in NUMERIC for name in c.sources}
        taken |= {c.label for c in columns.values()} | {*several(options.apart, names), *plan.where}
        ids = choose_ids(
            row, columns, sample, taken - set(_indexed(plan, sample)), genetic=plan.genetic
        )
    keep = plan.keep
    if row.attrs.get("unit_word") == "genes":
        labels = [part.label for way in ids for part in way]
        symbols = [name for name in matching(SYMBOLS, names) if name not in labels]
        keep = tuple(dict.fromkeys([*symbols[:1], *keep]))
    if ids and (label := ids[0][0].label) in _indexed(plan, sample):
        # A sampler's summary has the units, as theta[1], among other parameters such as mu.
        columns["test"] = Field("parameter", pl.col(label).str.extract(r"^(.+?)\["))
        test = columns["test"].cells(sample).drop_nulls()[0]
    if not plan.genetic:
        columns |= name_beside(ids, sample)
    return replace(plan, ids=ids, keep=keep, columns=columns, test=test)


def _indexed(plan: Plan, sample: pl.DataFrame) -> list[str]:
    """The columns of a posterior summary that hold names such as theta[1]."""
    if plan.format != "posterior summary":
        return []
    return [c.name for c in sample if c.dtype == pl.String and c.str.contains(r"^\S+\[.+\]$").any()]


def _works(plan: Plan, sample: pl.DataFrame) -> bool:
    """Whether most of the first rows that have this plan's columns come out usable."""
    values = plan.values(sample)
    complete = np.logical_and.reduce([~np.isnan(values[role]) for role in plan.way.roles])
    if plan.recipe in ("se", "p alone", "people"):
        return bool(complete.any())
    if plan.recipe in COUNTED:
        # Counts that are impossible in other ways are refused later, with their reasons.
        counts = values[plan.way.roles[0]][complete]
        return bool(2 * (counts % 1 == 0).sum() > len(counts))
    return bool(2 * (plan.units(values)[1] == 0).sum() > complete.sum())


def _preferred(plans: list[Plan], sample: pl.DataFrame) -> Plan:
    """Counts or means, unless the table has an estimate of something else or an se of its own."""
    exact = exact_ways(sample.columns)
    estimates = next((plan for plan in plans if "estimate" in plan.way.roles), None)
    others = [plan for plan in plans if plan.way.likelihood != "normal"]
    raw = min(others, key=lambda plan: plan.recipe not in exact, default=None)
    if not raw or not estimates:
        return raw or plans[0]
    weak = raw.recipe in exact and estimates.recipe not in ("se", "limits")
    return (
        raw if weak or (raw.recipe != "people" and restates(estimates, raw, sample)) else estimates
    )


def _words(plan: Plan) -> dict[str, str]:
    """What the table calls its units and its measure, and the way back from the log of a ratio."""
    found = {"back": RATIO_BACK} if plan.ratio else {}
    for word in (word for way in plan.ids[:1] for word in words(way[0].label)):
        if word in UNIT_WORDS and not plan.genetic:
            found["unit_word"] = UNIT_WORDS[word]
    measure = plan.columns[plan.way.roles[0]].label
    usual = matching(f"{USUAL['estimate']} {USUAL['ratio']} y value outcome", [measure])
    if plan.way.roles[0] in ("estimate", "mean", "outcome") and not usual and not plan.genetic:
        found["measure_word"] = measure.replace("_", " ")
    return found
