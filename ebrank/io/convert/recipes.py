"""From what a table has to an estimate and its standard error."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ebrank.core.types import Array

# Numbers by role. Beside the columns' roles: ``log_p``, and ``level`` for confidence limits.
Values = Mapping[str, Array]
# Limits may miss a rounded estimate by this share of their width.
ROUNDING_SLACK = 0.1
# Below this, exp underflows.
SMALLEST_LOG = -700.0


def statistic_of(log_p: Array, df: Array | float = np.inf) -> Array:
    """The |z|, or |t| on ``df`` degrees of freedom, that has this two-sided p-value."""
    from scipy.special import ndtri_exp, stdtrit

    log_tail, df = np.broadcast_arrays(np.where(log_p <= 0, log_p, np.nan) - np.log(2), df)
    size = np.abs(ndtri_exp(log_tail))
    student = np.isfinite(df)
    nu, z, tail = df[student], size[student], log_tail[student]
    # Where p underflows: Wallace's (1959) z² = (ν − ½) log(1 + t²/ν).
    far = np.sqrt(nu * np.expm1(z**2 / (nu - 0.5)))
    size[student] = np.where(tail > SMALLEST_LOG, np.abs(stdtrit(nu, np.exp(tail))), far)
    return size


def _from_limits(v: Values) -> Array:
    lower, upper = np.minimum(v["lower"], v["upper"]), np.maximum(v["lower"], v["upper"])
    width = upper - lower
    inside = np.abs(v["estimate"] - (lower + upper) / 2) <= width * (0.5 + ROUNDING_SLACK)
    quantile = statistic_of(np.log1p(-np.atleast_1d(v["level"])), v.get("df", np.inf))
    return np.where(inside, width / (2 * quantile), np.nan)


def _over(size: Callable[[Values], Array]) -> Callable[[Values], Array]:
    def se(v: Values) -> Array:
        ratio = np.abs(v["estimate"] / size(v))
        return np.where(v["estimate"] == 0, np.nan, ratio)

    return se


def _floored(log_p: Array) -> Array:
    """A p-value that underflowed to 0 belongs to one of the strongest rows, which must be kept."""
    return np.where(np.isneginf(log_p), np.log(np.finfo(float).smallest_subnormal), log_p)


def _root_ratio(v: Values) -> Array:
    # Adding ¼ removes the leading term of the square root's bias (Brown, Cai and Zhou 2010).
    root = np.sqrt((v["observed"] + 0.25) / v["expected"])
    # Signs, Z-scores and magnitudes measure from 0, so that is made to mean "as expected".
    return np.where(v["observed"] >= 0, root - 1, np.nan)


def _arcsine(v: Values) -> Array:
    possible = (v["successes"] >= 0) & (v["successes"] <= v["trials"]) & (v["trials"] > 0)
    angle = np.arcsin(np.sqrt((v["successes"] + 0.25) / (v["trials"] + 0.5)))
    return np.where(possible, angle, np.nan)


@dataclass(frozen=True)
class Recipe:
    """The roles that one way needs, that way in words, and its arithmetic."""

    roles: tuple[str, ...]
    words: str
    se: Callable[[Values], Array]
    estimate: Callable[[Values], Array] = lambda v: v["estimate"]
    scale: str = "effects"
    #: How to bring a result back to the scale that people speak of.
    back: str = ""


_PLAIN = "estimate = {estimate}, se = "

# The first that the table can follow is taken.
RECIPES = {
    "se": Recipe(("estimate", "se"), _PLAIN + "{se}", lambda v: v["se"]),
    "sample sd": Recipe(
        ("estimate", "mean", "sd", "size"),
        _PLAIN + "{sd}/√{size}",
        lambda v: v["sd"] / np.sqrt(v["size"]),
    ),
    "sample variance": Recipe(
        ("estimate", "mean", "variance", "size"),
        _PLAIN + "√({variance}/{size})",
        lambda v: np.sqrt(v["variance"] / v["size"]),
    ),
    "variance": Recipe(
        ("estimate", "variance"), _PLAIN + "√{variance}", lambda v: np.sqrt(v["variance"])
    ),
    "poisson": Recipe(
        ("observed", "expected"),
        "estimate = √(({observed} + ¼)/{expected}) − 1, on the square root scale, "
        "se = 1/(2√{expected})",
        lambda v: 0.5 / np.sqrt(v["expected"]),
        _root_ratio,
        "ratios of counts",
        "0 is as expected, and (1 + x)² is the ratio of observed to expected",
    ),
    "binomial": Recipe(
        ("successes", "trials"),
        "estimate = arcsin √(({successes} + ¼)/({trials} + ½)), the rate on the arcsine scale, "
        "se = 1/(2√{trials})",
        lambda v: 0.5 / np.sqrt(v["trials"]),
        _arcsine,
        "proportions",
        "sin² of one is the rate",
    ),
    "limits": Recipe(
        ("estimate", "lower", "upper"),
        "estimate = {estimate}, se from the {level} limits in {limits}",
        _from_limits,
    ),
    "statistic": Recipe(
        ("estimate", "statistic"),
        _PLAIN + "{estimate}/{statistic}",
        _over(lambda v: v["statistic"]),
    ),
    "chi-square": Recipe(
        ("estimate", "chi_square"),
        _PLAIN + "|{estimate}|/√{chi_square}",
        _over(lambda v: np.sqrt(v["chi_square"])),
    ),
    "p": Recipe(
        ("estimate", "p"),
        "estimate = {estimate}, se from the two-sided p-value in {p}",
        _over(lambda v: statistic_of(_floored(v["log_p"]), v.get("df", np.inf))),
    ),
    "sd": Recipe(
        ("estimate", "sd"), _PLAIN + "{sd}, taken to be the estimate's own", lambda v: v["sd"]
    ),
    "z and se": Recipe(
        ("statistic", "se"),
        "estimate = {statistic} × {se}, se = {se}",
        lambda v: v["se"],
        lambda v: v["statistic"] * v["se"],
    ),
    "z": Recipe(
        ("statistic",),
        "estimate = {statistic}, se = 1, so this ranks signal-to-noise and not effect size",
        lambda v: np.ones_like(v["statistic"]),
        lambda v: v["statistic"],
        "test statistics",
    ),
    "p alone": Recipe(
        ("p",),
        "p-values alone",
        lambda v: np.full_like(v["log_p"], np.nan),
        lambda v: np.full_like(v["log_p"], np.nan),
        "p-values",
    ),
}
COUNTED = ("poisson", "binomial")
NUMERIC = {"df", *(role for recipe in RECIPES.values() for role in recipe.roles)}
