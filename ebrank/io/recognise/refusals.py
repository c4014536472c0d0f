"""Saying why a table cannot be read, or leaves its reading in doubt."""

from dataclasses import replace

import numpy as np
import polars as pl

from ebrank.core.errors import InputError
from ebrank.io.convert.plans import Plan
from ebrank.io.convert.recipes import COUNTED
from ebrank.io.files.numbers import as_strings, to_numbers
from ebrank.io.recognise.choices import Options
from ebrank.io.recognise.names import bare, listing, original, plain

# A few negative ratios are bad rows. More than this share means that the column holds logs.
NEGATIVE_SHARE = 0.1


def checked(plan: Plan, sample: pl.DataFrame, options: Options) -> Plan:
    """Refuse a plan that the table leaves in doubt, unless the user's choices settle it."""
    if not options.estimate:
        for role in (plan.way.roles[0], *(["se"] * (plan.recipe == "se" and not options.se))):
            _refuse_twins(plan.columns[role].label, sample)
    if not (options.estimate and options.se):
        _refuse_mixed_percent(plan, sample)
    if plan.recipe in COUNTED and has_fractions(plan, sample):
        raise InputError(
            f"{plan.columns[plan.way.roles[0]].label} does not hold whole numbers, so it gives no "
            "standard error. Give counts, or an estimate and its se (--estimate, --se)."
        )
    if plan.ratio and _has_negatives(plan, sample):
        if not options.estimate:
            raise InputError(
                f"{plan.columns['estimate'].label} is often negative, which a ratio cannot be. "
                "If it holds logs, name it (--estimate) to take it as it is."
            )
        return replace(plan, ratio=False)
    return plan


def _refuse_twins(name: str, sample: pl.DataFrame) -> None:
    """Two groups or tables side by side repeat their names, and nothing says which is meant."""
    for other in sample.columns if name in sample.columns else ():
        # "OR" comes before "OR (random)", but "OR (fixed)" does not.
        alike = bare(other) == bare(name) and (
            original(other) != other or bare(name) != plain(name)
        )
        if alike and not sample[other].equals(sample[name]):
            raise InputError(
                f"Two columns have much the same name: {name!r} and {other!r}. "
                "Name the one to use (--estimate, --se), or remove the other."
            )


def _refuse_mixed_percent(plan: Plan, sample: pl.DataFrame) -> None:
    """Beside 21.4%, an se of 0.2 could be in percentage points or a fraction."""
    labels = {}
    for role in ("estimate", "se", "sd", "lower"):
        if role in plan.way.roles:
            text = as_strings(plan.columns[role].cells(sample))
            percent = 2 * text.str.contains("%").sum() > text.str.contains(r"\d").sum()
            labels[percent] = plan.columns[role].label
    if len(labels) > 1:
        raise InputError(
            f"{labels[True]} has percent signs and {labels[False]} does not, so their scales are "
            "in doubt. Write them the same way."
        )


def _has_negatives(plan: Plan, sample: pl.DataFrame) -> bool:
    ratios = to_numbers(plan.columns["estimate"].cells(sample), plan.mark)
    return (ratios < 0).sum() > max(NEGATIVE_SHARE * ratios.count(), 1)


@np.errstate(invalid="ignore")
def has_fractions(plan: Plan, sample: pl.DataFrame) -> bool:
    """Whether most of what a plan takes for counts are not whole numbers."""
    counts = plan.values(sample, plan.way.roles)[plan.way.roles[0]]
    return bool(2 * (counts % 1 > 0).sum() > np.isfinite(counts).sum())


def what_is_missing(base: Plan) -> str:
    """Why no recipe suits these columns, and what to do."""
    among = f"among {listing(base.header)}"
    last = pl.Series([original(name) for name in base.header[-2:]])
    if base.columns.keys() <= {"id"} and not to_numbers(last).null_count():
        return "There is no header. Add a first line that names the columns, as in id,estimate,se."
    for name in base.header:
        if plain(name) in {"estimate", "se"} - base.columns.keys():
            return f"The column {name} holds no numbers. Name the right one (--{plain(name)})."
    if {"estimate", "ratio"} & base.columns.keys():
        return f"Found no standard error, or anything that gives one, {among}. Name it (--se)."
    if "p" in base.columns and "se" not in base.columns:
        return (
            f"Found p-values but no estimate {among}. Name the columns (--estimate, --se), "
            "or use `ebrank discover`, which needs only p-values."
        )
    wanted = "estimate or p-value" if base.need == "pvalues" else "estimate"
    return (
        f"Found no {wanted} {among}. Name the columns (--estimate, --se); "
        "or, for counts, call them observed and expected, or successes and trials."
    )
