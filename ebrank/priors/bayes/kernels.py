"""What the sampler evaluates at every step. Each kernel returns its values and their Jacobian."""

import math

import numpy as np

from ebrank.core.compiled import kernel
from ebrank.core.mixtures import LOG_ROOT_TWO_PI, normal_above
from ebrank.core.types import Array

# Newton's method stops at a step this small, which leaves an error of about its square.
LAST_STEP = 1e-7
MAX_STEPS = 100


@kernel
def log_likelihood(
    parameters: Array, components: Array, nodes: Array, selection: Array
) -> tuple[Array, Array]:
    """The marginal log-likelihood of weighted nodes, with θ integrated out.

    Parameters
    ----------
    parameters
        The components' weights, then three coefficients each of the centre and the log scale.
    components
        Rows: the means and the sds of u.
    nodes
        Rows: estimate, se, position x, and weight.
    selection
        Likewise, with the limit that |estimate| had to exceed in the first row. Without a cut-off
        it has no columns.
    """
    gradient = np.zeros((1, len(parameters)))
    total = np.empty(1)
    total[0] = _add_densities(parameters, components, nodes.copy(), gradient[0])
    total[0] -= _subtract_selection(parameters, components, selection, gradient[0])
    return total, gradient


@kernel
def unfold(x: Array, stiffness: Array) -> tuple[Array, Array]:
    """The u that solves x = u + S(eᵘ − 1), followed by log det(du/dx). S is positive definite.

    The right side is the gradient of a convex function of eᵘ, so there is exactly one solution.
    """
    size = len(x)
    u, growth, residual = np.zeros(size + 1), np.empty(size), np.empty(size)
    jacobian, inverse = np.zeros((size + 1, size)), np.empty((size, size))
    for _ in range(MAX_STEPS):
        for k in range(size):
            growth[k] = math.exp(u[k])
        for j in range(size):
            residual[j] = x[j] - u[j]
            for k in range(size):
                residual[j] -= stiffness[j, k] * (growth[k] - 1)
                inverse[j, k] = stiffness[j, k] * growth[k] + (j == k)
        u[size] = -_invert(inverse)
        longest = 0.0
        for j in range(size):
            step = 0.0
            for k in range(size):
                step += inverse[j, k] * residual[k]
            longest = max(longest, abs(step))
            # The equation is nearly linear in eᵘ where that is large, and in u where it is small.
            if step < -0.5:
                u[j] += max(math.log(0.5) + step + 0.5, 2 * min(u[j], -1.0))
            else:
                u[j] += max(math.log1p(step), min(step, -u[j] - math.log(stiffness[j, j])))
        if longest < LAST_STEP:
            for j in range(size):
                for k in range(size):
                    jacobian[j, k] = inverse[j, k]
                    jacobian[size, k] += (inverse[j, j] - 1) * inverse[j, k]
            return u, jacobian
    for k in range(size + 1):
        u[k] = math.nan  # The sampler records a divergence.
    return u, jacobian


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
def _curves(parameters: Array, x: float) -> tuple[float, float]:
    p = parameters
    return p[-6] + x * (p[-5] + x * p[-4]), math.exp(p[-3] + x * (p[-2] + x * p[-1]))


@kernel
def _add_curves(gradient: Array, x: float, by_centre: float, by_log_scale: float) -> None:
    for power, term in enumerate((1.0, x, x * x)):
        gradient[power - 6] += term * by_centre
        gradient[power - 3] += term * by_log_scale


@kernel
def _add_densities(parameters: Array, components: Array, nodes: Array, gradient: Array) -> float:
    """Σ weight·log density. Inner loops run over the nodes, so that they vectorise."""
    size, count = components.shape[1], nodes.shape[1]
    estimate, se, x, weight = nodes[0], nodes[1], nodes[2], nodes[3]
    work = np.zeros((6, count))
    residual, scale, peak = work[0], work[1], work[2]
    density, by_centre, by_log_scale = work[3], work[4], work[5]
    for i in range(count):
        centre, scale[i] = _curves(parameters, x[i])
        residual[i], peak[i] = estimate[i] - centre, -math.inf
    terms = np.empty((size, count))
    for k in range(size):
        mean, sd, term = components[0, k], components[1, k], terms[k]
        for i in range(count):
            term[i] = 1 / math.sqrt((scale[i] * sd) ** 2 + se[i] ** 2)
            peak[i] = max(peak[i], -0.5 * ((residual[i] - scale[i] * mean) * term[i]) ** 2)
    for k in range(size):
        mean, sd, share, term = components[0, k], components[1, k], parameters[k], terms[k]
        for i in range(count):
            root, shift = term[i], scale[i] * mean
            z = (residual[i] - shift) * root
            term[i] = _exp(-0.5 * z * z - peak[i]) * root
            part = share * term[i]
            density[i] += part
            by_centre[i] += part * z * root
            by_log_scale[i] += part * (z * root * shift + (z * z - 1) * (scale[i] * sd * root) ** 2)
    total = 0.0
    for i in range(count):
        total += weight[i] * (np.log(density[i]) + peak[i] - LOG_ROOT_TWO_PI)
        pull = weight[i] / density[i]
        _add_curves(gradient, x[i], pull * by_centre[i], pull * by_log_scale[i])
        for k in range(size):
            gradient[k] += pull * terms[k, i]
    return total


@kernel
def _subtract_selection(
    parameters: Array, components: Array, selection: Array, gradient: Array
) -> float:
    """Σ weight·log pr(|estimate| > limit), whose gradient is taken from ``gradient``."""
    total, chances = 0.0, np.empty(components.shape[1])
    for i in range(selection.shape[1]):
        limit, se, x, weight = selection[0, i], selection[1, i], selection[2, i], selection[3, i]
        centre, scale = _curves(parameters, x)
        chance = by_centre = by_log_scale = 0.0
        for k in range(len(chances)):
            shift, own = scale * components[0, k], (scale * components[1, k]) ** 2
            sd, chances[k] = math.sqrt(own + se * se), 0.0
            for sign in (1.0, -1.0):
                edge = (limit - sign * (centre + shift)) / sd
                chances[k] += normal_above(edge)
                part = parameters[k] * math.exp(-0.5 * edge * edge - LOG_ROOT_TWO_PI) / sd
                by_centre += part * sign
                by_log_scale += part * (sign * shift + edge * own / sd)
            chance += parameters[k] * chances[k]
        total += weight * np.log(chance)
        pull = -weight / chance
        _add_curves(gradient, x, pull * by_centre, pull * by_log_scale)
        for k in range(len(chances)):
            gradient[k] += pull * chances[k]
    return total
