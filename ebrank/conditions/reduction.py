"""Normal mixtures reduced to a few components, since ranking costs as much again for each."""

import math

import numpy as np

from ebrank.core.compiled import kernel
from ebrank.core.types import Array
from ebrank.numerics.mixtures import Mixture

# With this many, a chance of passing any threshold is typically right to 0.001.
COMPONENTS = 6
NEGLIGIBLE = 1e-15


def merged(laws: Mixture) -> Mixture:
    """Units × ``COMPONENTS``, with the same means and variances and the same mass at exactly 0."""
    weight = np.exp(np.maximum(laws.log_weight, -600))
    mean, sd = np.ascontiguousarray(laws.mean), np.ascontiguousarray(laws.sd)
    weight, mean, variance = _merged(np.ascontiguousarray(weight), mean, sd, COMPONENTS)
    with np.errstate(divide="ignore"):
        return Mixture(np.log(weight), mean, np.sqrt(variance))


@kernel
def _merged(weight: Array, mean: Array, sd: Array, most: int) -> tuple[Array, Array, Array]:
    """Cluster each unit's components, and give each cluster's normal (Goldberger and Roweis 2004).

    The first centre is the heaviest component, and each next is the one worst served so far. The
    distance is the symmetric Kullback–Leibler divergence, which needs no logs.
    """
    units, count = weight.shape
    result = np.zeros((3, units, most))
    w, m, v, precision = np.empty(count), np.empty(count), np.empty(count), np.empty(count)
    distance, cluster = np.empty(count), np.empty(count, np.int64)
    for unit in range(units):
        size, atom, next_centre = 0, 0.0, 0
        for k in range(count):
            if sd[unit, k] == 0 and mean[unit, k] == 0:
                atom += weight[unit, k]
            elif weight[unit, k] > NEGLIGIBLE:
                w[size], m[size], v[size] = weight[unit, k], mean[unit, k], sd[unit, k] ** 2
                precision[size], distance[size] = 1 / max(v[size], 1e-200), math.inf
                next_centre = size if w[size] > w[next_centre] else next_centre
                size += 1
        for c in range(min(size, most - 1 if atom > 0 else most)):
            centre, worst = next_centre, 0.0
            for k in range(size):
                gap = (m[k] - m[centre]) ** 2 * (precision[k] + precision[centre])
                apart = gap + (v[k] - v[centre]) * (precision[centre] - precision[k])
                if apart < distance[k] or c == 0:
                    distance[k], cluster[k] = apart, c
                if w[k] * distance[k] > worst:
                    next_centre, worst = k, w[k] * distance[k]
        total, middle, spread = result[0, unit], result[1, unit], result[2, unit]
        for k in range(size):
            c = cluster[k]
            total[c] += w[k]
            share, gap = w[k] / total[c], m[k] - middle[c]
            middle[c] += share * gap
            spread[c] += share * (v[k] - spread[c] + (1 - share) * gap * gap)
        total[most - 1] += atom
    return result[0], result[1], result[2]
