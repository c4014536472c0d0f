"""The log posterior and its gradient, as the sampler evaluates them at every step.

It is the density of the PyMC model in ``model.py``. PyTensor takes longer to build that gradient
than these kernels take to draw the whole sample, even when its compiled code is cached.

The *parameters* are one vector: the coefficients of the centre, those of the log scale, τ², and the
masses, which are the mixture's weights before they are scaled to sum to 1.
"""

import math
from typing import NamedTuple

import numpy as np

from ebrank.core.compiled import kernel
from ebrank.core.types import Array

# Newton's method stops at a step this small, which leaves an error of about its square.
LAST_STEP = 1e-6
MAX_STEPS = 100


class Curves(NamedTuple):
    """Each node's centre and log scale, as an offset plus a sparse row times the coefficients.

    The rows are in compressed sparse row format: first the centres, then the log scales.
    """

    offset: Array
    starts: Array
    columns: Array
    entries: Array


class Sites(NamedTuple):
    """Each component's log-likelihood at each node, expanded about one centre and variance.

    The expansion is that of a normal likelihood with the same value, slope and precision, which are
    each components × nodes. ``mass`` says which mass each component takes its weight from.
    """

    value: Array
    slope: Array
    precision: Array
    centre: Array
    scale: Array
    variance: float
    counts: Array
    means: Array
    sds: Array
    mass: Array


class Remainder(NamedTuple):
    """A quadratic in the parameters that is added to the log-likelihood."""

    origin: Array
    value: float
    gradient: Array
    hessian: Array


class Frame(NamedTuple):
    """The hyperpriors, and the coordinates z in which the posterior is near a standard normal.

    z is ``mode + whitening @ x``. It has an entry for each coefficient, variance and mass.

    Attributes
    ----------
    mean, variance, group
        Each coefficient's normal hyperprior. If ``group`` is not −1, its variance is sampled.
    noise, information, score
        The data give each coefficient a precision of Σ information/(noise + τ²), and a precision
        times mean of Σ score/(noise + τ²). The sums run over bins of the standard error.
    df, scale, resolution, step, shift
        Each sampled sd's half-t hyperprior, and its coordinate:
        log(1 + sd²/resolution) = step·softplus(z + shift). If there are no masses, the last is τ.
    concentration, typical, stiffness, units
        The masses' Dirichlet hyperprior, their coordinates for ``unfold``, and the study's size.
    """

    mode: Array
    whitening: Array
    mean: Array
    variance: Array
    group: Array
    noise: Array
    information: Array
    score: Array
    df: Array
    scale: Array
    resolution: Array
    step: Array
    shift: Array
    concentration: float
    typical: Array
    stiffness: Array
    units: float


@kernel
def log_posterior(
    x: Array, frame: Frame, curves: Curves, sites: Sites, remainder: Remainder
) -> tuple[float, Array]:
    """The log density of the sampler's coordinates, and its gradient."""
    z, parameters, variances, precisions, jacobian, total = locate(x, frame)
    value, gradient, _ = log_likelihood(parameters, curves, sites, remainder)
    size, first_mass = len(frame.mean), len(frame.mean) + len(variances)
    by_z, by_variance = np.zeros(len(z)), np.zeros(len(variances))

    # A coefficient is place + z/√precision, and both of those depend on the variances.
    tau_squared, by_tau_squared = parameters[size], gradient[size]
    for j in range(size):
        group, precision = frame.group[j], precisions[j]
        own = 1 / (frame.variance[j] if group < 0 else variances[group])
        deviation, width = parameters[j] - frame.mean[j], 1 / math.sqrt(precision)
        total += 0.5 * (np.log(own / precision) - own * deviation**2)
        slope = gradient[j] - own * deviation
        by_z[j], by_score = slope * width, slope / precision
        by_precision = -by_score * (parameters[j] - 0.5 * width * z[j]) - 0.5 / precision
        if group >= 0:
            by_own = by_precision + frame.mean[j] * by_score + 0.5 * (1 / own - deviation**2)
            by_variance[group] -= by_own * own**2
        for b in range(len(frame.noise)):
            pull = frame.information[j, b] * by_precision + frame.score[j, b] * by_score
            by_tau_squared -= pull / (frame.noise[b] + tau_squared) ** 2
    if not len(frame.typical):
        by_variance[-1] += by_tau_squared

    # The half-t density of an sd is written as that of its square, times d variance/dz.
    for g in range(len(variances)):
        variance, df = variances[g], frame.df[g]
        sigmoid = 1 / (1 + math.exp(-z[size + g] - frame.shift[g]))
        stretched, tail = variance + frame.resolution[g], variance + df * frame.scale[g] ** 2
        total += np.log(stretched * sigmoid) - 0.5 * (np.log(variance) + (df + 1) * np.log(tail))
        slope = by_variance[g] + 1 / stretched - 0.5 * (1 / variance + (df + 1) / tail)
        by_z[size + g] = slope * stretched * frame.step[g] * sigmoid + 1 - sigmoid

    # Gamma masses over their total are Dirichlet, whatever the law of that total. Holding it near
    # 1 makes what the data say about the weights linear in the masses.
    masses, mass_total = len(frame.typical), _sum(parameters[size + 1 :])
    total += frame.units * np.log(mass_total) - (frame.units + 1) * mass_total
    for k in range(masses):
        mass = parameters[size + 1 + k]
        total += frame.concentration * np.log(mass)
        slope = gradient[size + 1 + k] + frame.units / mass_total - frame.units - 1
        by_log_mass = slope * mass + frame.concentration + jacobian[k, k] - 1
        for j in range(masses):
            by_z[first_mass + j] += by_log_mass * jacobian[k, j]

    by_x = np.zeros(len(x))
    for j in range(len(z)):
        for k in range(len(x)):
            by_x[k] += by_z[j] * frame.whitening[j, k]
    return total + value, by_x


@kernel
def locate(x: Array, frame: Frame) -> tuple[Array, Array, Array, Array, Array, float]:
    """From the sampler's coordinates: z, the parameters, and the sampled variances.

    Then, for the gradient: the coefficients' precisions, and ``unfold``'s Jacobian and its log
    determinant.
    """
    size, groups, masses = len(frame.mean), len(frame.df), len(frame.typical)
    z, parameters = frame.mode.copy(), np.ones(size + 1 + max(masses, 1))
    variances, precisions = np.empty(groups), np.empty(size)
    for j in range(len(z)):
        for k in range(len(x)):
            z[j] += frame.whitening[j, k] * x[k]
    for g in range(groups):
        shifted = z[size + g] + frame.shift[g]
        softplus = max(shifted, 0.0) + math.log1p(math.exp(-abs(shifted)))
        variances[g] = frame.resolution[g] * math.expm1(frame.step[g] * softplus)
    if not masses:
        parameters[size] = variances[-1]
    for j in range(size):
        precision = 1 / (frame.variance[j] if frame.group[j] < 0 else variances[frame.group[j]])
        score = frame.mean[j] * precision
        for b in range(len(frame.noise)):
            weight = 1 / (frame.noise[b] + parameters[size])
            precision += frame.information[j, b] * weight
            score += frame.score[j, b] * weight
        parameters[j], precisions[j] = score / precision + z[j] / math.sqrt(precision), precision
    growth, jacobian, log_determinant = unfold(z[size + groups :], frame.stiffness)
    for k in range(masses):
        parameters[size + 1 + k] = frame.typical[k] * growth[k]
    return z, parameters, variances, precisions, jacobian, log_determinant


@kernel
def centre_and_scale(parameters: Array, curves: Curves) -> tuple[Array, Array]:
    """Those of each node."""
    values, nodes = curves.offset.copy(), len(curves.offset) // 2
    for row in range(2 * nodes):
        for entry in range(curves.starts[row], curves.starts[row + 1]):
            values[row] += curves.entries[entry] * parameters[curves.columns[entry]]
        if row >= nodes:
            values[row] = math.exp(values[row]) if values[row] else 1.0
    return values[:nodes], values[nodes:]


@kernel
def log_likelihood(
    parameters: Array, curves: Curves, sites: Sites, remainder: Remainder
) -> tuple[float, Array, Array]:
    """The log-likelihood, its gradient, and each node's log density.

    Inner loops run over the nodes, so that they vectorise.
    """
    components, nodes = sites.value.shape
    first_mass = len(parameters) - sites.mass[-1] - 1
    tau_squared, mass_total = parameters[first_mass - 1], _sum(parameters[first_mass:])
    centre, scale = centre_and_scale(parameters, curves)
    work, terms = np.zeros((10, nodes)), np.empty((2, components, nodes))
    shift, stretch, growth, peak = work[0], work[1], work[2], work[3]
    density, by_variance, by_scale, by_centre = work[4], work[5], work[6], work[7]
    by_mean, curvature = work[8], work[9]
    for i in range(nodes):
        shift[i], stretch[i] = centre[i] - sites.centre[i], scale[i] - sites.scale[i]
        growth[i] = tau_squared * scale[i] ** 2 - sites.variance * sites.scale[i] ** 2
        peak[i] = -math.inf

    # A likelihood with heavy tails can have a negative precision, at which the normal form would
    # have a pole. That part is expanded only to first order in the variance.
    for k in range(components):
        mean, variance = sites.means[k], sites.sds[k] ** 2
        value, slope, precision = sites.value[k], sites.slope[k], sites.precision[k]
        log_term, ratio = terms[0, k], terms[1, k]
        for i in range(nodes):
            ratio[i] = 1 / max(1 + max(precision[i], 0.0) * growth[i] * variance, 1e-12)
        for i in range(nodes):
            move, added = shift[i] + stretch[i] * mean, growth[i] * variance
            gain = move * (slope[i] - 0.5 * max(precision[i], 0.0) * move)
            gain = (gain + 0.5 * slope[i] ** 2 * added) * ratio[i]
            log_term[i] = value[i] + gain - 0.5 * min(precision[i], 0.0) * (move * move + added)
        for i in range(nodes):
            peak[i] = max(peak[i], log_term[i])
    for k in range(components):
        mean, variance = sites.means[k], sites.sds[k] ** 2
        weight = parameters[first_mass + sites.mass[k]] / mass_total
        slope, precision = sites.slope[k], sites.precision[k]
        term, ratio = terms[0, k], terms[1, k]
        for i in range(nodes):
            term[i] = _exp(term[i] - peak[i]) * math.sqrt(ratio[i])
        for i in range(nodes):
            move = shift[i] + stretch[i] * mean
            positive, negative = max(precision[i], 0.0), min(precision[i], 0.0)
            normal_slope, part = (slope[i] - positive * move) * ratio[i], weight * term[i]
            by_mean[i] = part * (normal_slope - negative * move)
            curvature[i] = part * (normal_slope**2 - positive * ratio[i] - negative)
        for i in range(nodes):
            density[i] += weight * term[i]
            by_centre[i] += by_mean[i]
            by_scale[i] += mean * by_mean[i]
            by_variance[i] += 0.5 * variance * curvature[i]

    total, gradient, pull = remainder.value, np.zeros(len(parameters)), np.empty(nodes)
    for i in range(nodes):
        pull[i] = sites.counts[i] / density[i]
        density[i] = np.log(density[i]) + peak[i]
        total += sites.counts[i] * density[i]
        by_tau_squared = pull[i] * by_variance[i] * scale[i] ** 2
        by_log_scale = pull[i] * by_scale[i] * scale[i] + 2 * tau_squared * by_tau_squared
        gradient[first_mass - 1] += by_tau_squared
        for row, by_curve in ((i, pull[i] * by_centre[i]), (nodes + i, by_log_scale)):
            for entry in range(curves.starts[row], curves.starts[row + 1]):
                gradient[curves.columns[entry]] += curves.entries[entry] * by_curve
    for k in range(components):
        gradient[first_mass + sites.mass[k]] += _dot(pull, terms[0, k]) / mass_total
    units = _sum(sites.counts)
    for k in range(first_mass, len(parameters)):
        gradient[k] -= units / mass_total

    away = np.empty(len(remainder.origin))
    for j in range(len(away)):
        away[j] = parameters[j] - remainder.origin[j]
    for j in range(len(away)):
        bend = _dot(remainder.hessian[j], away)
        total += away[j] * (remainder.gradient[j] + 0.5 * bend)
        gradient[j] += remainder.gradient[j] + bend
    return total, gradient, density


@kernel
def unfold(z: Array, stiffness: Array) -> tuple[Array, Array, float]:
    """Solve z = u + S(eᵘ − 1), for eᵘ, du/dz and its log determinant. S is positive definite.

    With many units the weights are almost linearly constrained, and a log transform would curve
    that ridge and slow NUTS. Here z is linear in what the data fix, and logarithmic in any mass
    that nears 0. The right side is the gradient of a convex function, so there is one solution.
    """
    size = len(z)
    u, growth, residual = np.zeros(size), np.ones(size), np.empty(size)
    inverse = np.empty((size, size))
    for _ in range(MAX_STEPS):
        for j in range(size):
            residual[j] = z[j] - u[j]
            for k in range(size):
                residual[j] -= stiffness[j, k] * (growth[k] - 1)
                inverse[j, k] = stiffness[j, k] * growth[k] + (j == k)
        log_determinant, longest = -_invert(inverse), 0.0
        for j in range(size):
            step = _dot(inverse[j], residual)
            longest = max(longest, abs(step))
            # The equation is nearly linear in eᵘ where that is large, and in u where it is small.
            if step < -0.5:
                u[j] += max(math.log(0.5) + step + 0.5, 2 * min(u[j], -1.0))
            else:
                u[j] += max(math.log1p(step), min(step, -u[j] - math.log(stiffness[j, j])))
            growth[j] = math.exp(u[j])
        if longest < LAST_STEP:
            return growth, inverse, log_determinant
    return growth, inverse, math.nan  # The sampler records a divergence.


@kernel
def _invert(matrix: Array) -> float:
    """Gauss–Jordan inversion in place, for positive pivots. Returns the log determinant."""
    log_det, row = 0.0, np.empty(len(matrix))
    for p in range(len(matrix)):
        pivot, matrix[p, p] = matrix[p, p], 1.0
        log_det += np.log(pivot)
        for k in range(len(row)):
            row[k] = matrix[p, k] / pivot
        for j in range(len(row)):
            factor, matrix[j, p] = matrix[j, p], 0.0
            for k in range(len(row)):
                matrix[j, k] -= factor * row[k]
        for k in range(len(row)):
            matrix[p, k] = row[k]
    return log_det


@kernel
def _exp(x: float) -> float:
    """eˣ for x ≤ 0, to 1e-12 of itself above −50. Unlike ``math.exp`` it vectorises."""
    t = max(x, -300.0) / 1024
    y = 1 / 24 + t * (1 / 120 + t * (1 / 720 + t * (1 / 5040)))
    y = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * y)))
    for _ in range(10):
        y *= y
    return y


@kernel
def _sum(values: Array) -> float:
    total = 0.0
    for value in values:
        total += value
    return total


@kernel
def _dot(first: Array, second: Array) -> float:
    """Four running sums let the processor overlap the additions."""
    size, a, b, c, d = len(first), 0.0, 0.0, 0.0, 0.0
    for i in range(0, size - 3, 4):
        a, b = a + first[i] * second[i], b + first[i + 1] * second[i + 1]
        c, d = c + first[i + 2] * second[i + 2], d + first[i + 3] * second[i + 3]
    for i in range(size - size % 4, size):
        a += first[i] * second[i]
    return a + b + c + d
