"""A Student's t likelihood against a normal prior.

A t is a normal whose precision λ is Gamma(ν/2, ν/2). Given λ everything is in closed form, so
only log λ is integrated, by the trapezoid rule. A unit's *shape* is the row (se², 1/ν).
"""

import math

import numpy as np

from ebrank.core.compiled import kernel
from ebrank.core.types import Array
from ebrank.numerics.mixtures import LOG_ROOT_TWO_PI

# The step is about the smaller of this many sds of log λ and this distance, and the rule stops
# this far below the peak in log density. Integrals are then right to about 1e-6.
STEP_IN_SDS, LONGEST_STEP, DEPTH = 1.05, 0.7, 15.0
MOST_NODES = 4096
# With 1/ν under this, the t is taken to be normal.
NORMAL_TAILS = 1e-7
# A posterior has the fewest pieces that keep probabilities within about 0.001: LONGEST_RULE, less
# one for each of these that ν reaches.
LONGEST_RULE = 7
FEWER_PIECES_FROM = (2.0, 2.0, 3.0, 8.0, 100.0, 5000.0)
# When prior and data conflict, the pieces' means scatter. Past these shares of their sds, it takes
# the longest rule, and then a piece for every node that has more than SLIGHT of the weight.
SOME_CONFLICT, MUCH_CONFLICT, SLIGHT = 0.3, 0.5, 1e-6
# Errors count in proportion to a component's posterior weight. Against the heaviest's, it must have
# these log weights to get every node, the longest rule, and more than one piece.
MAJOR, MINOR, FAINT = math.log(0.2), math.log(0.03), math.log(3e-4)


@kernel
def _rule(tails: float) -> tuple[float, float, float]:
    """For this 1/ν: the first node's log λ, the step, and the log of the nodes' common factor."""
    if tails < NORMAL_TAILS:
        return 0.0, 0.0, -LOG_ROOT_TWO_PI
    half, reach = 0.5 / tails, 2 * (DEPTH + 2) * tails
    step = 1 / math.sqrt((half + 0.5) / STEP_IN_SDS**2 + 1 / LONGEST_STEP**2)
    constant = half * math.log(half) - half - math.lgamma(half) + math.log(step) - LOG_ROOT_TWO_PI
    return math.log1p(reach + math.sqrt(2 * reach)), step, constant


@kernel
def _nodes(
    noise: float, tails: float, top: float, step: float, gap: float, variance: float, nodes: Array
) -> tuple[int, float]:
    """Fill rows of weight and sampling variance. Gives their number, and the weights' log scale.

    There can be two modes: the data are as precise as they claim, or they are an outlier.
    """
    if tails < NORMAL_TAILS:
        nodes[0, 0], nodes[0, 1] = 1 / math.sqrt(variance + noise), noise
        return 1, -gap * gap / (2 * (variance + noise))
    half, square = 0.5 / tails, gap * gap / 2
    outlier = (1 + tails) / (1 + tails * gap * gap / noise)
    peak = max(
        -square / (variance + noise),
        half * (math.log(outlier) - outlier + 1) - square / (variance + noise / outlier),
    )
    count, log_precision, precision, shrink = 0, top, math.exp(top), math.exp(-step)
    # The factor 1/√(variance + noise/λ) is left out of the comparisons with the peak.
    deepest = 2 * DEPTH - min(math.log(outlier), 0.0) / 2
    while count < MOST_NODES and precision > 1e-300:
        sampling = noise / precision
        value = half * (log_precision - precision + 1) - square / (variance + sampling)
        peak = max(peak, value)
        if value < peak - DEPTH and precision < outlier:
            break
        if value > peak - deepest:
            nodes[count, 0], nodes[count, 1] = value, sampling
            count += 1
        log_precision, precision = log_precision - step, precision * shrink
    for i in range(count):
        nodes[i, 0] = math.exp(nodes[i, 0] - peak) / math.sqrt(variance + nodes[i, 1])
    return count, peak


@kernel
def student_slopes(shape: Array, offset: Array, variance: Array) -> Array:
    """The log marginal likelihood and its derivatives, for priors × units."""
    found = np.empty((3, offset.shape[0], offset.shape[1]))
    nodes = np.empty((MOST_NODES, 2))
    for unit in range(offset.shape[1]):
        noise, tails = shape[unit, 0], shape[unit, 1]
        top, step, constant = _rule(tails)
        for prior in range(offset.shape[0]):
            gap, v = -offset[prior, unit], variance[prior, unit]
            count, peak = _nodes(noise, tails, top, step, gap, v, nodes)
            total = first = second = 0.0
            for i in range(count):
                precision = 1 / (v + nodes[i, 1])
                total += nodes[i, 0]
                first += nodes[i, 0] * precision
                second += nodes[i, 0] * (gap * precision) ** 2
            found[0, prior, unit] = constant + peak + math.log(total)
            found[1, prior, unit] = gap * first / total
            found[2, prior, unit] = (second - first) / (2 * total)
    return found


@kernel
def student_pieces(
    shape: Array, offset: Array, variance: Array, log_weight: Array
) -> tuple[Array, Array]:
    """Every term's pieces, and where each term's end, for draws × units × components."""
    draws, units, components = offset.shape
    pieces = np.empty((4 * offset.size + MOST_NODES, 3))
    ends = np.empty(offset.size, np.int64)
    nodes, work = np.empty((components * MOST_NODES, 5)), np.empty((4, LONGEST_RULE))
    starts, joint = np.zeros(components + 1, np.int64), np.empty(components)
    count = term = 0
    for draw in range(draws):
        for unit in range(units):
            noise, tails = shape[unit, 0], shape[unit, 1]
            top, step, _ = _rule(tails)
            usual = LONGEST_RULE
            for limit in FEWER_PIECES_FROM:
                usual -= tails * limit <= 1
            for k in range(components):
                gap, v = -offset[draw, unit, k], variance[draw, unit, k]
                used, peak = _nodes(noise, tails, top, step, gap, v, nodes[starts[k] :])
                starts[k + 1], total = starts[k] + used, 0.0
                for i in range(starts[k], starts[k + 1]):
                    total += nodes[i, 0]
                for i in range(starts[k], starts[k + 1]):
                    nodes[i, 0] /= total
                joint[k] = log_weight[draw, unit, k] + peak + math.log(total)
            joint -= joint.max()
            for k in range(components):
                if count + MOST_NODES > len(pieces):
                    pieces = np.concatenate((pieces, np.empty_like(pieces)))
                gap, v = -offset[draw, unit, k], variance[draw, unit, k]
                own = nodes[starts[k] : starts[k + 1]]
                count = ends[term] = _split(own, gap, v, joint[k], usual, work, pieces, count)
                term += 1
    return pieces, ends


@kernel
def _split(
    nodes: Array,
    gap: float,
    variance: float,
    log_share: float,
    size: int,
    work: Array,
    pieces: Array,
    count: int,
) -> int:
    """Add one posterior's pieces, by Gaussian quadrature in the log of the posterior variance.

    Given λ the posterior has mean gap·gain and variance variance·(1 − gain).
    """
    gain = rest = scatter = 0.0
    for i in range(len(nodes)):
        share = nodes[i, 0] / (variance + nodes[i, 1])
        gain, rest = gain + share * variance, rest + share * nodes[i, 1]
    for i in range(len(nodes)):
        scatter += nodes[i, 0] * (nodes[i, 1] / (variance + nodes[i, 1]) - rest) ** 2
    mean, spread = gap * gain, variance * rest + gap * gap * scatter
    conflict = abs(gap) * math.sqrt(scatter / (variance * rest)) if variance else 0.0
    if conflict > MUCH_CONFLICT and log_share > MAJOR:
        for i in range(len(nodes)):
            if nodes[i, 0] > SLIGHT:
                gain = variance / (variance + nodes[i, 1])
                pieces[count, 0] = log_share + math.log(nodes[i, 0])
                pieces[count, 1], pieces[count, 2] = gap * gain, math.sqrt(gain * nodes[i, 1])
                count += 1
        return count
    if conflict > SOME_CONFLICT and log_share > MINOR:
        size = LONGEST_RULE
    size = min(size, len(nodes) // 2) if log_share > FAINT else 1
    # Where the gain hardly varies, the posterior is normal.
    if size <= 1 or (scatter < 1e-5 * rest**2 and conflict < 0.03):
        pieces[count, 0], pieces[count, 1], pieces[count, 2] = log_share, mean, math.sqrt(spread)
        return count + 1
    for i in range(len(nodes)):
        nodes[i, 2] = -math.log1p(variance / nodes[i, 1])
    _gauss_rule(nodes, size, work)
    shift = mean
    for j in range(size):
        pieces[count + j, 1] = -gap * math.expm1(work[2, j])
        pieces[count + j, 2] = variance * math.exp(work[2, j])
        shift -= work[3, j] * pieces[count + j, 1]
    for j in range(size):
        pieces[count + j, 1] += shift
        spread -= work[3, j] * (pieces[count + j, 2] + (pieces[count + j, 1] - mean) ** 2)
    # The variance that the rule misses is in the far tails, so it goes to the widest piece.
    pieces[count, 2] = max(pieces[count, 2] + spread / work[3, 0], pieces[count, 2] / 2)
    for j in range(size):
        pieces[count + j, 0] = log_share + math.log(work[3, j])
        pieces[count + j, 2] = math.sqrt(pieces[count + j, 2])
    return count + size


@kernel
def _gauss_rule(nodes: Array, size: int, work: Array) -> None:
    """Gauss's points, largest first, and weights for the nodes, into the last two rows of ``work``.

    Stieltjes' procedure gives the orthogonal polynomials' recurrence, and Newton's method their
    roots. ``numpy.linalg.eigh`` would take ten times as long as the rest of a term.
    """
    previous = 1.0
    for i in range(len(nodes)):
        nodes[i, 3], nodes[i, 4] = 0.0, 1.0
    for j in range(size):
        norm = centre = 0.0
        for i in range(len(nodes)):
            mass = nodes[i, 0] * nodes[i, 4] ** 2
            norm, centre = norm + mass, centre + mass * nodes[i, 2]
        a, b, previous = centre / norm, norm / previous, norm
        work[0, j], work[1, j] = a, b
        for i in range(len(nodes)):
            nodes[i, 3], nodes[i, 4] = (
                nodes[i, 4],
                (nodes[i, 2] - a) * nodes[i, 4] - b * nodes[i, 3],
            )
    tolerance, x = 1e-7 * math.sqrt(work[1, 1]), nodes[len(nodes) - 1, 2]
    for root in range(size):
        # From above, with the roots already found divided out, the steps fall monotonically.
        for _ in range(100):
            below, value, below_slope, slope = 0.0, 1.0, 0.0, 0.0
            for j in range(size):
                a, b = x - work[0, j], work[1, j]
                below_slope, slope = slope, value + a * slope - b * below_slope
                below, value = value, a * value - b * below
            deflated = slope
            for j in range(root):
                deflated -= value / (x - work[2, j])
            step = value / deflated
            x -= step
            if abs(step) < tolerance:
                break
        work[2, root], work[3, root] = x, previous / (below * slope)
        x -= 1e4 * tolerance
