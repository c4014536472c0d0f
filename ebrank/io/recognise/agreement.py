"""Checking estimate/se against the p-values and limits beside them, in a table's first rows."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ebrank.core.errors import InputError
from ebrank.core.types import Array
from ebrank.io.convert.plans import Plan
from ebrank.io.convert.recipes import COUNTED, RECIPES, statistic_of
from ebrank.io.convert.rows import main_rows
from ebrank.io.files.tally import Tally
from ebrank.io.recognise.choices import Options

# Gaps between two versions of |z| are relative. Rounding, or another kind of test, stays in this.
MISMATCH = 0.2
# Another reading explains the p-values if it comes this close, and this many times closer.
CLOSE, CLOSER = 0.03, 4
# A gap this small leaves no doubt that every row has the same degrees of freedom.
EXACT = 0.001
# With fewer informative rows a mismatch is pointed out, but nothing is concluded from it.
ENOUGH_ROWS = 5
# Above this many degrees of freedom, t and z differ by under 4% up to z = 4.
MOST_DF = 120


def _gap(size: Array, implied: Array) -> float:
    """The upper quartile of the relative differences between two versions of |z|."""
    gaps = np.nan_to_num(np.abs(np.log(np.abs(size) / implied)), nan=np.inf)
    return float(np.quantile(gaps, 0.75, method="lower"))


@dataclass(frozen=True)
class _Comparison:
    """The informative rows' |estimate/se| beside the |z| that another column implies."""

    estimate: Array
    se: Array
    df: Array
    witness: str
    implied: Array
    log_p: Array | None

    @property
    def size(self) -> Array:
        return np.abs(self.estimate / self.se)

    @property
    def gap(self) -> float:
        return _gap(self.size, self.implied)

    def explained_by(self, size: Array, implied: Array | None = None) -> bool:
        gap = _gap(size, self.implied if implied is None else implied)
        return gap < CLOSE and CLOSER * gap < self.gap


def _is_ratio(plan: Plan, sample: pl.DataFrame) -> bool:
    """Whether the estimates lie midway between their limits on the log scale, and only there."""
    if plan.recipe not in ("se", "limits") or not {"lower", "upper"} <= plan.columns.keys():
        return False
    v = plan.values(sample, {"lower", "upper", *plan.way.roles})
    rows = np.isfinite(v["estimate"] + v["lower"] + v["upper"])
    estimate, lower, upper = (v[role][rows] for role in ("estimate", "lower", "upper"))
    if not rows.any() or min(lower.min(), estimate.min()) <= 0:
        return False
    # A rate's limits are often log-symmetric too, but then its se is on the rate's own scale.
    if "se" in v and _gap(v["se"][rows], np.log(upper / lower) / (2 * 1.96)) > _gap(
        v["se"][rows], (upper - lower) / (2 * 1.96)
    ):
        return False
    linear = np.median(np.abs(estimate - (lower + upper) / 2) / (upper - lower))
    logged = np.median(np.abs(estimate - np.sqrt(lower * upper)) / (upper - lower))
    # In a few rows, rounding alone could make narrow limits a little lopsided.
    plain = linear > CLOSE / CLOSER or len(estimate) >= ENOUGH_ROWS
    return bool(plain and CLOSER * logged < linear)


def _implied_df(size: Array, log_p: Array) -> float:
    """By bisection, the degrees of freedom at which these statistics have these p-values."""
    rows = np.argsort(log_p)[:: max(len(size) // 50, 1)]
    low, high = 1.0, 2.0 * MOST_DF
    for _ in range(20):
        df = np.sqrt(low * high)
        too_few = np.median(statistic_of(log_p[rows], df) / size[rows]) > 1
        low, high = (df, high) if too_few else (low, df)
    return float(f"{df:.3g}")


@np.errstate(all="ignore")
def reconcile(plan: Plan, sample: pl.DataFrame, options: Options) -> tuple[Plan, str | None]:
    """The plan, amended by what the other columns show, and a warning if one is due."""
    if plan.recipe in ("p", "p alone", *COUNTED):
        return plan, None
    sample = main_rows(plan, sample, Tally())
    insisted = bool(options.estimate and options.se)
    if not plan.ratio and not insisted and _is_ratio(plan, sample):
        plan = replace(plan, ratio=True)
    seen = _compare(plan, sample)
    if seen is None or seen.gap < EXACT:
        return plan, None
    of_ratio = plan.ratio and plan.recipe == "se" and seen.gap > CLOSE
    if of_ratio and seen.explained_by(seen.size * np.exp(seen.estimate)):
        ratio, se = plan.columns["estimate"].label, plan.columns["se"].label
        return replace(plan, se_of_ratio=True), (
            f"to judge by {seen.witness}, {se} is on the scale of {ratio} and not of its log, "
            f"so it was divided by {ratio}."
        )
    # Programs give a Wald χ² the same bare name, "statistic", as they give z.
    if plan.recipe == "statistic" and seen.explained_by(np.sqrt(seen.size)):
        columns = {**plan.columns, "chi_square": plan.columns["statistic"]}
        return replace(plan, recipe="chi-square", columns=columns), None
    enough = len(seen.se) >= ENOUGH_ROWS
    if seen.log_p is not None:
        may_be_t = enough and not options.df and plan.recipe != "limits"
        if may_be_t and (amended := _with_right_df(plan, seen, seen.log_p)):
            return amended
        doubled = np.log(2) + np.minimum(seen.log_p, np.log1p(-np.exp(seen.log_p)))
        if seen.explained_by(seen.size, statistic_of(doubled, seen.df)):
            return replace(plan, remarks=(*plan.remarks, f"{seen.witness} looks one-sided")), None
    if seen.gap < MISMATCH:
        return plan, None
    problem = f"estimate/se does not agree with {seen.witness}"
    if enough and plan.recipe == "se" and not insisted:
        _refuse_known_slips(seen, problem)
    times = seen.size / seen.implied
    off = times[np.abs(np.log(times)) >= MISMATCH]
    return plan, (
        f"{problem} in {len(off):,} of {len(times):,} rows checked, where |z| is typically "
        f"{np.median(off):.2g} times what it should be. Check that the se is on the estimate's "
        "scale, and that the test is of the estimate against 0."
    )


def _compare(plan: Plan, sample: pl.DataFrame) -> _Comparison | None:
    """Against the p-values or, for a ratio without them, its limits or z. None if it has none."""
    v = plan.values(sample, plan.columns)
    estimate, se = plan.summaries(v)
    df, log_p = v.get("df", np.full(len(se), np.inf)), v.get("log_p")
    if log_p is not None and np.isfinite(log_p).any():
        witness, implied = plan.columns["p"].label, statistic_of(log_p, df)
        # R and others put a floor under p near 2e-16.
        implied[np.abs(log_p - np.log(2e-16)) < 1] = np.nan
    elif plan.ratio and plan.recipe == "se" and {"lower", "upper"} <= v.keys():
        witness, implied, log_p = "the limits", np.abs(estimate / RECIPES["limits"].se(v)), None
    elif plan.ratio and plan.recipe == "se" and "statistic" in v:
        witness, implied, log_p = plan.columns["statistic"].label, np.abs(v["statistic"]), None
    else:
        return None
    # Small statistics are mostly rounding.
    rows = (implied > 0.5) & np.isfinite(implied + estimate) & (se > 0)
    if not rows.any():
        return None
    log_p = None if log_p is None else log_p[rows]
    return _Comparison(estimate[rows], se[rows], df[rows], witness, implied[rows], log_p)


def _with_right_df(plan: Plan, seen: _Comparison, log_p: Array) -> tuple[Plan, str | None] | None:
    """What `reconcile` returns if other degrees of freedom explain the p-values; else None."""
    if "df" in plan.columns:
        if seen.gap < CLOSE or not seen.explained_by(seen.size, statistic_of(log_p)):
            return None
        others = {role: column for role, column in plan.columns.items() if role != "df"}
        remark = f"{plan.columns['df'].label} ignored, since the p-values are those of z-tests"
        return replace(plan, columns=others, remarks=(*plan.remarks, remark)), None
    df = _implied_df(seen.size, log_p)
    implied = statistic_of(log_p, df)
    if df > MOST_DF or "mean" in plan.way.roles or not seen.explained_by(seen.size, implied):
        return None
    # Variants differ in their numbers of people, so no one figure would suit a study's every file.
    if _gap(seen.size, implied) < EXACT and not plan.genetic:
        return replace(plan, df=df, df_is_implied=True), None
    return plan, (
        f"the p-values suggest t-tests on about {df:.0f} degrees of freedom. "
        "To allow for that, give them (--df)."
    )


def _refuse_known_slips(seen: _Comparison, problem: str) -> None:
    slips = [
        (seen.estimate / np.sqrt(seen.se), "the se column holds variances", "variance"),
        (
            np.log(seen.estimate) / seen.se,
            "the estimates are ratios, but the se is of their log",
            "OR or HR",
        ),
    ]
    for size, slip, name in slips:
        if seen.explained_by(size):
            raise InputError(
                f"{problem}: {slip}. Call that column {name}, or name both the estimate and the "
                "se (--estimate, --se) to take them as they are."
            )
