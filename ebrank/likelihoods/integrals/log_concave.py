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
from ebrank.numerics.mixtures import LOG_ROOT_TWO_PI

# The trapezoid's step is about the smaller of this many posterior sds and this distance in θ,
# and it stops this far below the peak in log density. Integrals are then right to about 1e-6.
STEP_IN_SDS, LONGEST_STEP, DEPTH = 1.05, 0.6, 15.0
# Nodes on each side of the mode. Only a prior sd above about 50 needs longer steps to fit.
MOST_NODES = 1000
# A prior variance this small a share of the sampling variance is integrated as an atom.
ATOM = 1e-14
MOST_PIECES = 64

# Skewness or excess kurtosis at which one normal, and then three, is 0.001 off in probability.
ONE_NORMAL, THREE_NORMALS = 0.008, 0.33
# Three normals also need a posterior sd under this, for the moments of exp θ to be right.
WIDEST_OF_THREE = 0.75
# The three stand at Gauss-Hermite points, each with this share of the variance. The skewness and
# kurtosis change their weights, means and variances, by coefficients that were fitted to the exact
# distribution functions of binomial and Poisson posteriors.
WITHIN, LEAN, BEND, SLANT = 0.73, -0.53, 0.09, 0.745
BULGE_BY_KURTOSIS, BULGE_BY_SKEWNESS = 0.275, -0.74
# Many slices are SPACING local sds apart, and each has an sd of OVERLAP times that. At a distance
# d from a cliff they are at most √(NEAR + FAR·d) apart. Probabilities are then right to 0.0015,
# and the mean of exp θ to 0.003 of its sd.
SPACING, OVERLAP, NEAR, FAR = 1.05, 0.55, 0.5, 0.5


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
            count = _put(pieces, count, 0.0, 0.0, math.sqrt(v))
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
def _put(pieces: Array, count: int, log_weight: float, mean: float, sd: float) -> int:
    pieces[count, 0], pieces[count, 1], pieces[count, 2] = log_weight, mean, sd
    return count + 1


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
    """Add one posterior's pieces: one, three or many, by how far it is from normal.

    Neighbouring forms are blended, so that results stay smooth enough to interpolate.
    """
    step = _step(m, p, variance)
    first, end = _march(y, m, p, centre, variance, step, 0.0, nodes)
    total, mean, sd, skewness, kurtosis = _cumulants(nodes, first, end)
    departure = math.sqrt(skewness**2 + (kurtosis / 2) ** 2)
    several = _ramp(departure / ONE_NORMAL)
    many = _ramp(max(departure / THREE_NORMALS, several * sd / WIDEST_OF_THREE))
    if several < 1:
        count = _put(pieces, count, math.log((1 - several) * (1 - many)), mean, sd)
    if several > 0 and many < 1:
        count = _three(pieces, count, several * (1 - many), mean, sd, skewness, kurtosis)
    if many > 0:
        finer = max(step / 2, min(step, 12 * math.sqrt(variance) / MOST_NODES))
        first, end = _march(y, m, p, centre, variance, finer, 2 * sign, nodes)
        count = _many(pieces, count, many, variance, nodes[first:end], sums)
    return total * step, count


@kernel
def _ramp(ratio: float) -> float:
    """A smooth rise from 0 to 1, as the ratio goes from ¾ to 1¼."""
    t = min(max(2 * ratio - 1.5, 0.0), 1.0)
    return t * t * (3 - 2 * t)


@kernel
def _cumulants(nodes: Array, first: int, end: int) -> tuple[float, float, float, float, float]:
    """The nodes' total, mean, sd, skewness and excess kurtosis."""
    total = mean = second = third = fourth = 0.0
    for i in range(first, end):
        total += nodes[i, 1]
        mean += nodes[i, 1] * nodes[i, 0]
    mean /= total
    for i in range(first, end):
        x = nodes[i, 0] - mean
        square = nodes[i, 1] * x * x
        second, third, fourth = second + square, third + square * x, fourth + square * x * x
    sd = math.sqrt(second / total)
    return total, mean, sd, third / (second * sd), fourth / (second * sd * sd) - 3


@kernel
def _three(
    pieces: Array,
    count: int,
    share: float,
    mean: float,
    sd: float,
    skewness: float,
    kurtosis: float,
) -> int:
    """Add three normals that have this mean and sd, and nearly this skewness and kurtosis."""
    bulge = BULGE_BY_KURTOSIS * kurtosis + BULGE_BY_SKEWNESS * skewness**2
    lean = math.exp(LEAN * skewness * math.sqrt(3.0))
    weights = (1 / lean, 4.0, lean)
    total = weights[0] + weights[1] + weights[2]
    centre = second = 0.0
    for j in range(3):
        c, weight = (j - 1) * math.sqrt(3.0), weights[j] / total
        place = math.sqrt(1 - WITHIN) * c + BEND * skewness * (c * c - 1)
        spread = WITHIN * math.exp(SLANT * skewness * c + bulge * (c * c - 1))
        centre, second = centre + weight * place, second + weight * (place * place + spread)
        _put(pieces, count + j, math.log(share * weight), place, math.sqrt(spread))
    scale = sd / math.sqrt(second - centre * centre)
    for j in range(count, count + 3):
        pieces[j, 1] = mean + scale * (pieces[j, 1] - centre)
        pieces[j, 2] *= scale
    return count + 3


@kernel
def _many(
    pieces: Array, count: int, share: float, variance: float, nodes: Array, sums: Array
) -> int:
    """Add a normal for each of many overlapping slices of the posterior, matching its moments.

    Slices are about a local sd apart, and closer near the cliff that a count of 0 makes where
    the expected count passes 1. There they decide the moments of exp θ.
    """
    # Each node's place, counted in slices from the mode, takes the place of its p.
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
    squeeze = min(1.0, (MOST_PIECES - 6) / place)
    origin = math.ceil(origin * squeeze) + 2 - origin * squeeze
    slices = int(place * squeeze + origin + 0.5) + 3
    sums[:slices] = 0.0
    decay, total = math.exp(-0.5 / OVERLAP**2), 0.0
    for i in range(len(nodes)):
        x, place = nodes[i, 0], nodes[i, 3] * squeeze + origin
        nearest = int(place + 0.5)
        up = math.exp((place - nearest) / OVERLAP**2)
        kernels = (decay**4 / up**2, decay / up, 1.0, decay * up, decay**4 * up**2)
        scale = nodes[i, 1] / (kernels[0] + kernels[1] + 1 + kernels[3] + kernels[4])
        total += nodes[i, 1]
        for j in range(5):
            part = scale * kernels[j]
            sums[nearest + j - 2, 0] += part
            sums[nearest + j - 2, 1] += part * x
            sums[nearest + j - 2, 2] += part * x * x
    # The outermost slices rest on too few nodes to have an sd, and join their neighbours.
    low, high = 3, slices - 4
    for j in range(low):
        for moment in range(3):
            sums[j + 1, moment] += sums[j, moment]
            sums[slices - 2 - j, moment] += sums[slices - 1 - j, moment]
    for j in range(low, high + 1):
        mean = sums[j, 1] / sums[j, 0]
        spread = max(sums[j, 2] / sums[j, 0] - mean * mean, 1e-4)
        count = _put(pieces, count, math.log(share * sums[j, 0] / total), mean, math.sqrt(spread))
    return count
