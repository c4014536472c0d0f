"""A binomial or Poisson likelihood against a normal prior.

With x the distance of θ from the unit's ``estimate``, every count has the log-likelihood

    y·x − (m/p)·log(1 + p(eˣ − 1)),

where m is the count expected at x = 0 and p is the chance of a success there. Poisson counts are
the limit p → 0. A unit's *shape* is the row (y, m, p, sign, constant). A sign of −1 means that
successes and failures have changed places, to keep p below ½ and the arithmetic accurate.

The integrand is log-concave and analytic, so the trapezoid rule, outward from the mode, converges
geometrically.
"""

import math

import numpy as np

from ebrank.core.compiled import kernel
from ebrank.core.types import Array
from ebrank.likelihoods.integrals.pieces import MOST_PIECES, few_pieces, many_pieces, put_piece
from ebrank.numerics.mixtures import LOG_ROOT_TWO_PI

# The trapezoid's step is about the smaller of this many posterior sds and this distance in θ,
# and it stops this far below the peak in log density. Integrals are then right to about 1e-6.
STEP_IN_SDS, LONGEST_STEP, DEPTH = 1.05, 0.6, 15.0
# Nodes on each side of the mode. Only a prior sd above about 50 needs longer steps to fit.
MOST_NODES = 1000
# A prior variance this small a share of the sampling variance is integrated as an atom.
ATOM = 1e-14
# Slices are SPACING local sds apart, and at most √(NEAR + FAR·d) at a distance d from a cliff.
# Probabilities are then right to 0.0015, and the mean of exp θ to 0.003 of its sd.
SPACING, NEAR, FAR = 1.05, 0.5, 0.5


@kernel
def _at(y: float, m: float, p: float, x: float, grown: float) -> tuple[float, float, float]:
    """The log-likelihood at x, where ``grown`` is eˣ − 1, and m and p there."""
    if p == 0:
        return y * x - m * grown, m * (1 + grown), 0.0
    if grown > 1e200:
        return y * x - m / p * (x + math.log(p)), m / p, 1.0
    ratio = (1 + grown) / (1 + p * grown)
    return y * x - m / p * math.log1p(p * grown), m * ratio, p * ratio


@kernel
def _mode(y: float, m: float, p: float, centre: float, variance: float) -> float:
    """The posterior mode, by Newton's method, halving a bracket when that is slow."""
    x = centre / (1 + variance * m * (1 - p))
    if p == 0 and x > 1:
        x = min(x, math.log1p(centre / (variance * m)))
    low, high, last = -math.inf, math.inf, math.inf
    for _ in range(200):
        odds = math.exp(min(x, 600.0))
        scaled = 1 / (1 - p + p * odds)
        expected = m * odds * scaled
        slope = y - expected - (x - centre) / variance
        curvature = expected * (1 - p) * scaled + 1 / variance
        step = slope / curvature
        if step * slope < 1e-6 and abs(step) < 1e-2:
            return x + step
        # The curvature is at least the prior's, which bounds the distance to the mode.
        if slope > 0:
            low, high = x, min(high, x + slope * variance)
        else:
            low, high = max(low, x + slope * variance), x
        if not (low <= x + step <= high and abs(step) < 0.9 * last):
            step = (low + high) / 2 - x
        x, last = x + step, abs(step)
    return x


@kernel
def _rebased(y: float, m: float, p: float, x: float) -> tuple[float, float, float]:
    """``_at``, accurate however far x is from 0."""
    if x > -1:
        return _at(y, m, p, x, math.expm1(min(x, 600.0)))
    odds = math.exp(x)
    ratio = odds / (1 - p + p * odds)
    return _at(y, m, p, x, odds - 1)[0], m * ratio, p * ratio


@kernel
def _step(m: float, p: float, variance: float) -> float:
    precision = m * (1 - p) + 1 / variance
    step = 1 / math.sqrt(precision / STEP_IN_SDS**2 + 1 / LONGEST_STEP**2)
    return max(step, min(12 / math.sqrt(precision) / MOST_NODES, 1e300))


@kernel
def _march(
    y: float,
    m: float,
    p: float,
    centre: float,
    variance: float,
    step: float,
    tilt: float,
    nodes: Array,
) -> tuple[int, int]:
    """Fill rows of x, density, m and p, about the mode in the middle row. Gives their range.

    On the side that ``tilt`` points to, it goes on until density·exp(tilt·x) is negligible too.
    """
    first = last = MOST_NODES
    nodes[first, 0], nodes[first, 1], nodes[first, 2], nodes[first, 3] = 0.0, 1.0, m, p
    growth, half_precision = math.expm1(min(step, 600.0)), 0.5 / variance
    for side in (1, -1):
        grown = 0.0
        for i in range(1, MOST_NODES):
            x = side * i * step
            grown += growth * (1 + grown)
            value, expected, chance = _at(y, m, p, x, grown)
            value -= x * (x - 2 * centre) * half_precision
            if not value > -DEPTH - min(max(tilt * x, 0.0), 4 * DEPTH):
                break
            row = MOST_NODES + side * i
            nodes[row, 0], nodes[row, 1] = x, math.exp(value)
            nodes[row, 2], nodes[row, 3] = expected, chance
            first, last = min(first, row), max(last, row)
        growth = -growth / (1 + growth)
    return first, last + 1


@kernel
def count_slopes(shape: Array, offset: Array, variance: Array) -> Array:
    """The log marginal likelihood and its derivatives, for priors × units."""
    found = np.empty((3, offset.shape[0], offset.shape[1]))
    nodes = np.empty((2 * MOST_NODES, 4))
    for prior in range(offset.shape[0]):
        for unit in range(offset.shape[1]):
            y, m, p, sign = shape[unit, 0], shape[unit, 1], shape[unit, 2], shape[unit, 3]
            centre, v = sign * offset[prior, unit], variance[prior, unit]
            atom = v * max(m, 1.0) < ATOM
            mode = centre if atom else _mode(y, m, p, centre, v)
            value, m, p = _rebased(y, m, p, mode)
            if atom:
                by_mean, second = y - m, (y - m) ** 2 - m * (1 - p)
            else:
                centre -= mode
                step = _step(m, p, v)
                first, end = _march(y, m, p, centre, v, step, 0.0, nodes)
                # Either the likelihood or the prior can be differentiated under the integral.
                # The flatter of the two loses less to cancellation.
                narrow = v * m * (1 - p) < 1 and v < 1
                total = by_mean = second = 0.0
                for i in range(first, end):
                    if narrow:
                        slope, curvature = y - nodes[i, 2], nodes[i, 2] * (1 - nodes[i, 3])
                    else:
                        slope, curvature = (nodes[i, 0] - centre) / v, 1 / v
                    total += nodes[i, 1]
                    by_mean += nodes[i, 1] * slope
                    second += nodes[i, 1] * (slope * slope - curvature)
                by_mean, second = by_mean / total, second / total
                value += _log_area(total * step, centre, v)
            found[0, prior, unit] = value + shape[unit, 4]
            found[1, prior, unit], found[2, prior, unit] = sign * by_mean, second / 2
    return found


@kernel
def _log_area(area: float, centre: float, variance: float) -> float:
    """The log of an area under the nodes, times the prior's density at the mode."""
    return math.log(area / math.sqrt(variance)) - centre * centre / (2 * variance) - LOG_ROOT_TWO_PI


@kernel
def count_pieces(
    shape: Array, offset: Array, variance: Array, log_weight: Array
) -> tuple[Array, Array]:
    """Every term's pieces, and where each term's end, for draws × units × components."""
    pieces = np.empty((4 * offset.size + MOST_PIECES + 4, 3))
    ends = np.empty(offset.size, np.int64)
    nodes = np.empty((2 * MOST_NODES, 4))
    sums = np.empty((MOST_PIECES + 1, 3))
    offsets, variances, count = offset.ravel(), variance.ravel(), 0
    for term in range(offset.size):
        if count + MOST_PIECES + 4 > len(pieces):
            pieces = np.concatenate((pieces, np.empty_like(pieces)))
        unit = term // offset.shape[2] % offset.shape[1]
        y, m, p, sign = shape[unit, 0], shape[unit, 1], shape[unit, 2], shape[unit, 3]
        centre, v, start = sign * offsets[term], variances[term], count
        if v * max(m, 1.0) < ATOM:
            value, centre = _rebased(y, m, p, centre)[0], 0.0
            count = put_piece(pieces, count, 0.0, 0.0, math.sqrt(v))
        else:
            mode = _mode(y, m, p, centre, v)
            value, m, p = _rebased(y, m, p, mode)
            centre -= mode
            area, count = _split(y, m, p, centre, v, sign, nodes, sums, pieces, count)
            value += _log_area(area, centre, v)
        for piece in range(start, count):
            pieces[piece, 0] += value + log_weight.flat[term]
            pieces[piece, 1] = sign * (pieces[piece, 1] - centre)
        ends[term] = count
    return pieces, ends


@kernel
def _split(
    y: float,
    m: float,
    p: float,
    centre: float,
    variance: float,
    sign: float,
    nodes: Array,
    sums: Array,
    pieces: Array,
    count: int,
) -> tuple[float, int]:
    """Add one posterior's pieces. Gives the area under its nodes, and the new count."""
    step = _step(m, p, variance)
    first, end = _march(y, m, p, centre, variance, step, 0.0, nodes)
    total, many, count = few_pieces(nodes[first:end], pieces, count)
    if many > 0:
        finer = max(step / 2, min(step, 12 * math.sqrt(variance) / MOST_NODES))
        first, end = _march(y, m, p, centre, variance, finer, 2 * sign, nodes)
        origin = _place_slices(nodes[first:end], variance)
        count = many_pieces(nodes[first:end], origin, many, sums, pieces, count)
    return total * step, count


@kernel
def _place_slices(nodes: Array, variance: float) -> float:
    """Put each node's place, counted in slices, where its p was. Gives the place of the mode.

    Slices are about a local sd apart, and closer near the cliff that a count of 0 makes where
    the expected count passes 1. There they decide the moments of exp θ.
    """
    place = previous = origin = 0.0
    for i in range(len(nodes)):
        curvature = nodes[i, 2] * max(1 - nodes[i, 3], 0.0) + 1e-300
        cliff = 1 / (NEAR + FAR * math.log1p(1 / curvature))
        density = math.sqrt((min(curvature, 20.0) + 1 / variance) / SPACING**2 + cliff)
        if i:
            place += (nodes[i, 0] - nodes[i - 1, 0]) * (density + previous) / 2
        nodes[i, 3], previous = place, density
        if nodes[i, 0] == 0:
            origin = place
    return origin
