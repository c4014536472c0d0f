"""Tests for any signal at all, from the strongest results (Cox, sections 4 and 5)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ebrank.core.checks import whole
from ebrank.core.errors import InputError
from ebrank.discovery.inputs.conversion import as_pvalues


@dataclass(frozen=True)
class Significance:
    """A test's result. It unpacks as ``statistic, pvalue``, as SciPy's do."""

    statistic: float
    pvalue: float

    def __iter__(self) -> Iterator[float]:
        return iter((self.statistic, self.pvalue))


@dataclass(frozen=True)
class MaxTest(Significance):
    """The largest −log p, with its exact and its Gumbel p-value, and its place in the input."""

    log_pvalue: float
    gumbel_pvalue: float
    index: int


@dataclass(frozen=True)
class SpacingTest(Significance):
    """A variance ratio, with its p-value and degrees of freedom."""

    log_pvalue: float
    df: tuple[int, int]


def log_selection_allowance(log_p: float, tests: float) -> float:
    """log(1 − (1 − p)ⁿ): the chance that the best of n null tests does as well as p."""
    if log_p < -100:  # Here 1 − (1 − p)ⁿ is np to the last digit.
        return log_p + math.log(tests)
    with np.errstate(divide="ignore"):
        return float(np.log(-np.expm1(tests * np.log1p(-np.exp(log_p)))))


def max_test(p: Any) -> MaxTest:
    """Is the most significant result more than the best of so many null ones?

    Parameters
    ----------
    p
        P-values, a table, or the result of :func:`pvalues`.

    Returns
    -------
    MaxTest
        ``statistic`` is z* = −log p_min. ``pvalue`` is 1 − (1 − p_min)ⁿ, exact for independent
        tests, and ``gumbel_pvalue`` is its limit, 1 − exp(−n·exp(−z*)).
    """
    given = as_pvalues(p)
    index = int(np.argmax(given.log_p == np.fmin.reduce(given.log_p)))
    largest = max(math.log(given.cutoff) - float(given.log_p[index]), 0.0)
    log_pvalue = log_selection_allowance(-largest, given.count)
    smallest = math.exp(-largest)
    pvalue = math.exp(log_pvalue) if smallest else 0.0
    return MaxTest(largest, pvalue, log_pvalue, -math.expm1(-given.count * smallest), index)


def spacing_test(p: Any, m: int = 10, omit: int = 0) -> SpacingTest:
    """Does the best result stand apart from the trend of the next few?

    The test needs only that the null's tail is smooth, not that it is the stated one.

    Parameters
    ----------
    p
        P-values, a table, or the result of :func:`pvalues`.
    m
        How many gaps set the trend.
    omit
        How many of the top results to leave out. The gap below the best of the rest is tested,
        so ``omit=2`` asks whether the top three stand apart together.

    Returns
    -------
    SpacingTest
        One of Rényi's variables over the mean of the m before it, which is F(2, 2m).
    """
    m, omit = whole(m, "m"), whole(omit, "omit", 0)
    given = as_pvalues(p)
    given.require(m + omit + 2, f"the spacing test with m={m} and omit={omit}")
    top = given.descending[: m + omit + 2]
    # Rényi: k times the gap below the k-th largest is a unit exponential.
    gaps = (np.arange(1, top.size) * (top[:-1] - top[1:]))[omit:]
    trend = gaps[1:].mean()
    if trend == 0:
        raise InputError(f"The {m + 1} p-values that set the trend are tied. Use a larger m.")
    ratio = float(gaps[0] / trend)
    log_pvalue = -m * math.log1p(ratio / m)
    return SpacingTest(ratio, math.exp(log_pvalue), log_pvalue, (2, 2 * m))
