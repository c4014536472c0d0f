"""Checking estimate/se against the p-values and limits beside them, in a table's first rows."""

import warnings
from collections import Counter
from dataclasses import replace

import numpy as np

from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.types import Array
from ebrank.io.columns import Options
from ebrank.io.plans import Plan
from ebrank.io.recipes import RECIPES, statistic_of
from ebrank.io.tables import Table

# Differences in |z| are relative. Rounding and another kind of test stay well within this.
MISMATCH = 0.2
# Another reading explains the p-values if it comes this close, and this many times closer.
CLOSE, CLOSER = 0.02, 5
# With fewer informative rows a mismatch is pointed out, but nothing is concluded from it.
ENOUGH_ROWS = 5
# Above this many degrees of freedom, t and z differ by under 4% up to z = 4.
MOST_DF = 120


def _distance(size: Array, implied: Array) -> float:
    """The upper quartile of the relative difference between two versions of |z|."""
    gaps = np.nan_to_num(np.abs(np.log(np.abs(size) / implied)), nan=np.inf)
    return float(np.quantile(gaps, 0.75, method="lower"))


def _is_ratio(plan: Plan, table: Table) -> bool:
    """Whether an estimate lies midway between its limits on the log scale, and not as it stands."""
    if (
        plan.ratio
        or plan.recipe not in ("se", "limits")
        or not {"lower", "upper"} <= plan.columns.keys()
    ):
        return False
    v = plan.values(table.sample, ["estimate", "lower", "upper"])
    rows = np.isfinite(v["estimate"] + v["lower"] + v["upper"])
    estimate, lower, upper = (v[role][rows] for role in ("estimate", "lower", "upper"))
    if not rows.any() or lower.min() <= 0:
        return False
    linear = np.median(np.abs(estimate - (lower + upper) / 2) / (upper - lower))
    logged = np.median(np.abs(estimate - np.sqrt(lower * upper)) / (upper - lower))
    return bool(linear > CLOSE and CLOSER * logged < linear)


def _implied_df(size: Array, log_p: Array) -> float | None:
    """The degrees of freedom at which these statistics have these p-values, if there are any."""
    rows = np.argsort(log_p)[:: max(len(size) // 50, 1)]
    low, high = 1.0, 2.0 * MOST_DF
    for _ in range(16):
        df = np.sqrt(low * high)
        too_few = np.median(statistic_of(log_p[rows], df) / size[rows]) > 1
        low, high = (df, high) if too_few else (low, df)
    gap = _distance(size, statistic_of(log_p, df))
    explained = gap < CLOSE and CLOSER * gap < _distance(size, statistic_of(log_p))
    return float(f"{df:.3g}") if explained and df <= MOST_DF else None


@np.errstate(all="ignore")
def reconcile(plan: Plan, table: Table, options: Options) -> Plan:
    """Amend a plan by what the table's other columns show, and name what cannot be explained."""
    if RECIPES[plan.recipe].scale not in ("effects", "test statistics"):
        return plan
    if _is_ratio(plan, table) and not (options.estimate and options.se):
        plan = replace(plan, ratio=True)
    sample = plan.main_rows(table.sample, Counter())
    v = plan.values(sample, list(plan.columns))
    estimate, se = plan.summaries(v)
    df = v.get("df", np.inf)
    if plan.recipe == "p":
        return plan
    if "log_p" in v:
        witness, log_p = plan.columns["p"].label, v["log_p"]
        implied = statistic_of(log_p, df)
    elif plan.ratio and plan.recipe == "se" and {"lower", "upper"} <= v.keys():
        witness, log_p = "the limits", None
        implied = np.abs(estimate / RECIPES["limits"].se(v))
    else:
        return plan
    # Small statistics are mostly rounding, and programs put a floor under p near 10⁻¹⁶.
    rows = (implied > 0.5) & (implied < 8) & np.isfinite(estimate) & (se > 0)
    if not rows.any():
        return plan
    estimate, se, implied = estimate[rows], se[rows], implied[rows]
    size = np.abs(estimate / se)
    gap, enough = _distance(size, implied), rows.sum() >= ENOUGH_ROWS

    def explains(other: Array) -> bool:
        other_gap = _distance(other, implied)
        return other_gap < CLOSE and CLOSER * other_gap < gap

    labels = {role: column.label for role, column in plan.columns.items()}
    if plan.ratio and plan.recipe == "se" and gap > CLOSE and explains(size * np.exp(estimate)):
        warnings.warn(
            f"{table.name}: to judge by {witness}, {labels['se']} is on the scale of "
            f"{labels['estimate']} and not of its log, so it was divided by {labels['estimate']}.",
            EbrankWarning,
            stacklevel=2,
        )
        return replace(plan, se_of_ratio=True)
    if log_p is None:
        return plan
    if (
        enough
        and "df" not in v
        and gap > CLOSE / 10
        and plan.recipe != "limits"
        and (found := _implied_df(size, log_p[rows]))
    ):
        return replace(plan, df=found)
    one_sided = np.log(2) + np.minimum(log_p, np.log1p(-np.exp(log_p)))
    if gap < MISMATCH or _distance(size, statistic_of(one_sided, df)[rows]) < CLOSE:
        return plan

    problem = f"estimate/se does not agree with {witness}"
    faults = {
        "the se column holds variances": estimate / np.sqrt(se),
        "the estimates are ratios whose logs were not taken": np.log(estimate) / se,
    }
    for fault, other in faults.items():
        if (
            enough
            and plan.recipe == "se"
            and explains(other)
            and not (options.estimate and options.se)
        ):
            raise InputError(
                f"{problem}: {fault}. Call that column "
                f"{'variance' if 'variances' in fault else 'OR or HR'}, or name both the estimate "
                "and the se (--estimate, --se) to take them as they are."
            )
    warnings.warn(
        f"{table.name}: {problem}: |z| is typically {np.median(size / implied):.3g} times what the "
        "p-value implies. Check that the se is on the estimate's scale, and that p tests it against 0.",
        EbrankWarning,
        stacklevel=2,
    )
    return plan
