"""Whether a table's estimate and se only restate its counts or its means, which are then used."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import polars as pl

from ebrank.core.types import Array
from ebrank.io.convert.plans import Plan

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


@np.errstate(all="ignore")
def restates(estimates: Plan, counts: Plan, sample: pl.DataFrame) -> bool:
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
def rate_is_per(plan: Plan, sample: pl.DataFrame) -> float:
    """Whether an expected rate is per 1, 100, 1,000 and so on: what makes it fit the counts."""
    observed, rate, trials = (plan.numbers(role, sample) for role in plan.way.roles)
    rows = np.isfinite(observed + rate + trials)
    power = np.log10((rate * trials)[rows].sum() / observed[rows].sum())
    if not np.isfinite(power):
        return 100.0 if np.nanmax(rate, initial=0) > 1 else 1.0
    return min((1.0, 1e2, 1e3, 1e4, 1e5, 1e6), key=lambda per: abs(np.log10(per) - power))
