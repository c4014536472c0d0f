"""Choosing among the ways of reading that a table's columns allow."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl

from ebrank.core.types import Array
from ebrank.io.convert.plans import Plan
from ebrank.io.convert.recipes import COUNTED, NUMERIC, RECIPES
from ebrank.io.recognise.columns import exact_ways
from ebrank.io.recognise.estimates import Roles
from ebrank.io.recognise.names import plain
from ebrank.io.recognise.vocabulary import P_ROLES, RISK_ADJUSTED

# Rounding for print moves an estimate by less than this share of its spread among the units.
ROUNDING = 0.25
# The usual formulas for an se differ by less than this share, in most rows.
SAME_SE = 0.05
# The scales on which people put a rate or ratio q, each with its derivative.
LINKS = (
    (lambda q: q, lambda q: 1),
    (np.log, lambda q: 1 / q),
    (np.sqrt, lambda q: 0.5 / np.sqrt(q)),
    (lambda q: np.sqrt(q) - 1, lambda q: 0.5 / np.sqrt(q)),
    (lambda q: np.arcsin(np.sqrt(q)), lambda q: 0.5 / np.sqrt(q * (1 - q))),
    (lambda q: np.log(q / (1 - q)), lambda q: 1 / (q * (1 - q))),
)
# What people add to a count, so that a count of 0 works on those scales.
OFFSETS = (0, 0.25, 0.5)
# Named columns that need not give the se, if another named column does.
_SPARE = {*P_ROLES, "z", "lower", "upper", "sd", "n"}


def allowed_ways(base: Plan, given: Roles) -> list[Plan]:
    """The ways that use the most of the columns that the user named, the preferred first."""
    # For tests, a named p-value is used beside whichever way is taken.
    roles = NUMERIC - {"df", "p"} | (set() if base.need == "pvalues" else set(P_ROLES))
    named = {name for role, name in given.items() if role in roles}
    required = {name for role, name in given.items() if role in roles - _SPARE}

    def used(plan: Plan) -> set[str]:
        own = plan.roles if plan.recipe == "people" else plan.way.roles
        return named & {name for role in own for name in plan.columns[role].sources}

    plans = [plan for plan in _possible(base, given) if required <= used(plan)]
    if "estimate" in given and not base.columns.keys() & {"estimate", "ratio"}:
        # The estimate that was named is a z.
        return [plan for plan in plans if plan.recipe == "z"]
    most = max([min(len(named), 1), *(len(used(plan)) for plan in plans)])
    return [plan for plan in plans if len(used(plan)) == most]


def _possible(base: Plan, given: Roles) -> Iterator[Plan]:
    exact = exact_ways(base.header)
    people = "unit" in given or ("people" in exact and base.ids[0][0].label.lower() == "unit")
    # A crude rate is unfair beside adjusted ones, unless the table calls its counts successes.
    names = " ".join(map(plain, base.header))
    adjusted = re.search(RISK_ADJUSTED, names) and "success" not in names
    for name, recipe in RECIPES.items():
        wanted = name in exact or given.keys() & set(recipe.roles)
        if (
            (name == "p alone" and base.need != "pvalues")
            or (name == "people" and not people)
            or (name != "people" and "unit" in given)
            or (recipe.likelihood != "means" and "mean" in given)
            or (name in ("binomial", "rates") and adjusted and not wanted)
            or (recipe.likelihood != "normal" and base.genetic and not wanted)
            # Beside a sample size, an sd may well be that of the observations.
            or (name == "sd" and "n" in base.columns and not base.genetic and "sd" not in given)
        ):
            continue
        for effect in ("estimate", "ratio") if "estimate" in recipe.roles else ("estimate",):
            columns = {role: column for role, column in base.columns.items() if role != "estimate"}
            columns |= {"estimate": base.columns[effect]} if effect in base.columns else {}
            if columns.keys() >= set(recipe.roles):
                yield replace(base, recipe=name, columns=columns, ratio=effect == "ratio")


def preferred_way(plans: list[Plan], sample: pl.DataFrame) -> Plan:
    """Counts or means, unless the table has an estimate of something else or an se of its own."""
    plans = [
        replace(plan, constants={**plan.constants, "per": _rate_is_per(plan, sample)})
        if plan.recipe == "expected rate"
        else plan
        for plan in plans
    ]
    plans = [plan for plan in plans if _works(plan, sample)] or plans[:1]
    exact = exact_ways(sample.columns)
    estimates = next((plan for plan in plans if "estimate" in plan.way.roles), None)
    others = [plan for plan in plans if plan.way.likelihood != "normal"]
    raw = min(others, key=lambda plan: plan.recipe not in exact, default=None)
    if not raw or not estimates:
        return raw or plans[0]
    # Beside columns with the keywords' own names, a slope or a t is more likely a covariate.
    if raw.recipe in exact and estimates.recipe not in ("se", "limits"):
        return raw
    return raw if raw.recipe != "people" and _restates(estimates, raw, sample) else estimates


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


@np.errstate(all="ignore")
def _restates(estimates: Plan, counts: Plan, sample: pl.DataFrame) -> bool:
    """Whether one plan's estimates, and its se if it has its own, follow from another's columns."""
    given, v = estimates.values(sample), counts.values(sample)
    estimate, se = given["estimate"], given["se"]
    if counts.way.likelihood == "means":
        same = np.allclose(estimate, v["mean"], equal_nan=True)
        return same and (estimates.recipe != "se" or _is_close(se, v["sd"] / np.sqrt(v["n"])))
    if estimates.recipe != "se":
        return any(_unit(estimate, values) for values, _ in _summaries(counts, v))
    # An se from a survey's design or an overdispersed model is a multiple of the plain one.
    return any(
        _is_close(se, 10.0 ** np.round(np.log10(unit)) * error)
        for values, errors in _summaries(counts, v)
        if (unit := _unit(estimate, values))
        for error in errors
    )


def _summaries(counts: Plan, v: dict[str, Array]) -> Iterator[tuple[Array, list[Array]]]:
    """Each estimate that people work out from such counts, with the se that they give it."""
    if counts.recipe == "two-arm":
        x, n, y, m = (v[role] for role in counts.way.roles)
        p, q = x / n, y / m
        log_se = np.sqrt(1 / x - 1 / n + 1 / y - 1 / m)
        yield p - q, [np.sqrt(p * (1 - p) / n + q * (1 - q) / m)]
        yield np.log(p / q), [log_se, np.sqrt(1 / x + 1 / y)]
        yield from ((lift, [log_se * p / q]) for lift in (p / q, p / q - 1))
        columns, _ = counts.units(v)
        yield columns["estimate"], [columns["se"]]
        return
    x, n = v[counts.way.roles[0]], v["expected" if "expected" in v else counts.way.roles[1]]
    for (link, slope), offset in product(LINKS, OFFSETS):
        own = (x + offset) / (n + 2 * offset * (counts.recipe == "binomial"))
        # The variance is taken at the unit's own rate, at the pooled rate, or at a ratio of 1.
        rates = (own, np.nansum(x) / np.nansum(n[np.isfinite(x)]), np.float64(1))
        yield link(own), [slope(q) * np.sqrt(w / n) for q in rates for w in (q, q * (1 - q))]


def _unit(estimate: Array, values: Array) -> float | None:
    """The factor, such as 1,000 for a rate per 1,000, by which estimates are these values."""
    rows = np.isfinite(estimate + values) & (values != 0)
    if not rows.any():
        return None
    estimate, values = estimate[rows], values[rows]
    unit = float(np.median(estimate / values))
    misses, spread = np.abs(estimate - unit * values), np.abs(estimate - np.median(estimate))
    close = np.quantile(misses, 0.75) <= ROUNDING * np.quantile(spread, 0.75) + 1e-12 * abs(unit)
    return unit if close and unit > 0 else None


def _is_close(se: Array, formula: Array) -> bool:
    rows = np.isfinite(se + formula) & (se > 0)
    se, formula = se[rows], formula[rows]
    steps = (10.0**-places for places in range(1, 7) if np.allclose(se.round(places), se, 1e-9, 0))
    near = np.abs(se - formula) <= SAME_SE * se + next(steps, 0) / 2
    return bool(rows.any() and near.mean() >= 0.75)


@np.errstate(all="ignore")
def _rate_is_per(plan: Plan, sample: pl.DataFrame) -> float:
    """Whether an expected rate is per 1, 100, 1,000 and so on: what makes it fit the counts."""
    observed, rate, trials = (plan.numbers(role, sample) for role in plan.way.roles)
    rows = np.isfinite(observed + rate + trials)
    power = np.log10((rate * trials)[rows].sum() / observed[rows].sum())
    if not np.isfinite(power):
        return 100.0 if np.nanmax(rate, initial=0) > 1 else 1.0
    return min((1.0, 1e2, 1e3, 1e4, 1e5, 1e6), key=lambda per: abs(np.log10(per) - power))
