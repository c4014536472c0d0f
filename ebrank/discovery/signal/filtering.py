"""The exponential filter, for a signal spread over neighbouring tests (Cox, section 6)."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special
from scipy.signal import lfilter

from ebrank.core.checks import number
from ebrank.core.errors import InputError
from ebrank.core.types import Array
from ebrank.discovery.inputs.conversion import as_pvalues
from ebrank.discovery.signal.extremes import Significance, log_selection_allowance

# The cost of the quadrature grows as 1/√(1 − a²), so a is limited to a memory of a thousand tests.
LARGEST_A = 0.999
# The filtered values are followed from −DEPTH, which they pass with chance 1e-15, up to HEIGHT.
DEPTH = 8.0
# A higher maximum has p under 1e-25. It is given the effective number of tests at this height.
HEIGHT = 12.0
# Gauss–Legendre nodes for each sd of one step. The p-value is then good to six digits.
NODES_PER_SD = 2.5


@dataclass(frozen=True, eq=False)
class FilterTest(Significance):
    """The largest filtered value, its p-value and its place, and every filtered value.

    ``effective_tests`` independent tests would give that maximum the same p-value.
    """

    effective_tests: float
    index: int
    filtered: Array = field(repr=False)


def filter_test(p: Any, a: float) -> FilterTest:
    """Is there a run of neighbours that are together too strong for noise?

    Parameters
    ----------
    p
        Independent p-values in order of position, a table, or the result of :func:`pvalues`.
        Missing values are passed over.
    a
        The filter's memory. For a signal about w tests wide, take 1 − 1/w.

    Returns
    -------
    FilterTest
        For T′ⱼ = (Tⱼ + aTⱼ₋₁ + a²Tⱼ₋₂ + …)√(1 − a²), where T is the probit of p. The p-value
        allows exactly for taking the maximum. The filter looks back, so it peaks at a run's end.
    """
    if not 0 <= number(a, "a") <= LARGEST_A:
        raise InputError(f"The filter's a must be from 0 to {LARGEST_A}, not {a}.")
    given = as_pvalues(p)
    given.require(2, "the filter")
    given.require_whole("The filter")
    filtered = np.full(given.log_p.size, np.nan)
    filtered[given.usable] = lfilter([math.sqrt(1 - a * a)], [1, -a], given.probit[given.usable])
    index = int(np.nanargmax(filtered))
    largest = float(filtered[index])
    tests = effective_tests(min(max(largest, 0), HEIGHT), given.count, a)
    pvalue = math.exp(log_selection_allowance(special.log_ndtr(-largest), tests))
    return FilterTest(largest, pvalue, tests, index, filtered)


def effective_tests(height: float, count: int, a: float) -> float:
    """The n′ for which Φ(height)^n′ is the chance that all filtered null values are lower.

    They form a Markov chain, T′ⱼ ~ N(aT′ⱼ₋₁, 1 − a²), that starts at 0. On quadrature nodes, with
    one more state for having passed the height, n steps are a power of its matrix.
    """
    sd = math.sqrt(1 - a * a)
    half = (height + DEPTH) / 2
    nodes, weights = special.roots_legendre(int(2 * half / sd * NODES_PER_SD))
    nodes = height - half * (1 - nodes)
    means = a * np.r_[nodes, 0.0][:, None]
    passing = special.ndtr((means - height) / sd)
    staying = weights * np.exp(-(((nodes - means) / sd) ** 2) / 2)
    staying *= special.ndtr((height - means) / sd) / staying.sum(axis=1, keepdims=True)
    step = np.hstack([staying, passing])
    start = step[-1].copy()
    step[-1] = np.arange(nodes.size + 1) == nodes.size
    law = start @ np.linalg.matrix_power(step, count - 1)
    # Whichever of the two chances is small is known to full relative precision.
    with np.errstate(divide="ignore"):
        log_lower = np.log1p(-law[-1]) if law[-1] < 0.5 else np.log(law[:-1].sum())
    return float(min(log_lower / special.log_ndtr(height), count))
