"""The numbers behind the Rényi plot, and its reading in words (Cox, sections 3 and 7)."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from scipy.special import digamma

from ebrank.core.checks import check_rate
from ebrank.core.errors import InputError
from ebrank.core.types import Array
from ebrank.discovery.inputs.conversion import as_pvalues
from ebrank.discovery.rates.tail_rates import count_listed
from ebrank.discovery.signal.rails import (
    SMALLEST_ALPHA,
    pointwise_rails,
    simultaneous_level,
    spread_ranks,
)

Shape = Literal["line", "outliers", "curve", "slope"]

# The plot holds each of this many top results, and beyond them ranks 1% apart.
PLOTTED = 500
# Among millions of tests the least departure crosses a rail, so it must also exceed this share.
NOTICEABLE = 0.03
# Results at this false discovery rate are set aside before the rest are judged.
CLEAR = 0.1
# The weakest tenth is not read: rounded and discrete p-values pile up there, harmlessly.
READ = 0.9

READINGS = {
    "line": "Sorted by strength, the results lie on the line expected from noise alone.",
    "outliers": "Sorted by strength, most results lie on the line expected from noise, and the "
    "strongest stand above it: the mark of real signals.",
    "curve": "Sorted by strength, the results bend smoothly {side} the line expected from noise. "
    "{cause}",
    "slope": "Sorted by strength, the results lie on a straight line of slope {slope:,.2f}, where "
    "noise alone gives 1. This suggests that the tests are correlated, or that the size of the "
    "noise is misstated.{steep}",
}
CAUSES = {
    "above": "Either the null distribution is wrong (the noise is larger than stated), or a "
    "great many units have real effects.",
    "below": "The null distribution looks wrong: the noise is smaller than stated, or the tests "
    "are cautious, as they are for small counts.",
}


@dataclass(frozen=True, eq=False)
class Renyi:
    """Ordered −log p against its expectation, strongest first.

    Attributes
    ----------
    shape, reading
        ``line``, ``outliers``, ``curve`` or ``slope``, and the same in words.
    slope
        Of a line through the origin and the bulk of the points.
    rank, expected, observed
        The points: every strong one, and a thinned selection of the rest.
    rail_rank, rail_expected, pointwise, simultaneous
        The rails, each a lower and an upper row. Under the null a point crosses its pointwise
        rails with chance ``alpha``, and that is the chance that any crosses the simultaneous ones.
    """

    shape: Shape
    reading: str
    slope: float
    count: int
    alpha: float
    rank: Array = field(repr=False)
    expected: Array = field(repr=False)
    observed: Array = field(repr=False)
    rail_rank: Array = field(repr=False)
    rail_expected: Array = field(repr=False)
    pointwise: Array = field(repr=False)
    simultaneous: Array = field(repr=False)


def renyi(p: Any, alpha: float = 0.05) -> Renyi:
    """Compare the ordered −log p with what noise alone would give.

    Parameters
    ----------
    p
        P-values, a table, or the result of :func:`pvalues`.
    alpha
        The chance that independent null tests cross the rails.
    """
    check_rate(alpha, "alpha")
    if alpha < SMALLEST_ALPHA:
        raise InputError(f"The rails need an alpha of at least {SMALLEST_ALPHA:g}, not {alpha}.")
    given = as_pvalues(p)
    given.require(3, "the Rényi plot")
    ordered, count = given.descending, given.count
    level = simultaneous_level(count, alpha)
    shape, slope = _read(ordered, level)
    side = "above" if slope > 1 else "below"
    steep = " Or else most units have real effects." if slope > 1 else ""
    rank, rail_rank = spread_ranks(count, PLOTTED, 1.01), spread_ranks(count)
    return Renyi(
        shape=shape,
        reading=READINGS[shape].format(side=side, cause=CAUSES[side], slope=slope, steep=steep),
        slope=slope,
        count=count,
        alpha=alpha,
        rank=rank,
        expected=_expected(rank, count),
        observed=ordered[rank - 1],
        rail_rank=rail_rank,
        rail_expected=_expected(rail_rank, count),
        pointwise=_rails(rail_rank, count, alpha),
        simultaneous=_rails(rail_rank, count, level),
    )


def _expected(rank: Array, count: int) -> Array:
    """1/rank + … + 1/count, from Rényi's decomposition."""
    return digamma(count + 1) - digamma(rank)


def _rails(rank: Array, count: int, alpha: float) -> Array:
    return -np.log(pointwise_rails(rank, count, alpha)[::-1])


def _outside(ordered: Array, level: float, slope: float = 1, start: float = 0) -> bool:
    """Whether the points past the top share ``start`` leave the rails of a line of this slope."""
    rank = spread_ranks(ordered.size)
    rank = rank[(rank > start * ordered.size) & (rank <= READ * ordered.size)]
    lower, upper = slope * _rails(rank, ordered.size, level)
    observed, line = ordered[rank - 1], slope * _expected(rank, ordered.size)
    crossed = (observed < lower) | (observed > upper)
    return bool(np.any(crossed & (np.abs(observed - line) > NOTICEABLE * line)))


def _read(ordered: Array, level: float) -> tuple[Shape, float]:
    count = ordered.size
    # The scale of an exponential sample, with its top tenth censored, or more of a small one.
    top = max(count // 10, min(count // 2, 10))
    slope = float((ordered[top:].sum() + top * ordered[top]) / (count - top))
    if not _outside(ordered, level):
        return "line", slope
    if _outside(ordered, level, start=0.1) and not _outside(ordered, level, slope):
        return "slope", slope
    clear = count_listed(ordered, CLEAR)
    if clear and (count - clear < 3 or not _outside(ordered[clear:], level, start=0.3)):
        return ("outliers" if clear < count / 2 else "curve"), slope
    return "curve", slope
