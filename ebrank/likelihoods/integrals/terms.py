"""From arrays of priors and units to the flat terms that the kernels take, and back.

A term is one unit under one normal prior. A kernel describes its posterior by a few normal
*pieces*: rows of log weight, mean and sd, whose weights sum to the joint probability
of the unit's data and that component of the prior.
"""

import math
from collections.abc import Callable

import numpy as np

from ebrank.core.compiled import kernel
from ebrank.core.types import Array
from ebrank.likelihoods.base import Slopes
from ebrank.numerics.mixtures import Mixture

# The log weight that fills out rows with fewer pieces than the longest.
UNUSED = -np.inf


def each_slopes(
    integrate: Callable[..., Array], shape: Array, estimate: Array, mean: Array, variance: Array
) -> Slopes:
    """Call a kernel on priors that broadcast against the units, whose ``shape`` is a row each."""
    size = np.broadcast_shapes(np.shape(mean), np.shape(variance), estimate.shape)
    flat = (math.prod(size[:-1]), size[-1])
    offset, variance = (_filled(part, size).reshape(flat) for part in (mean - estimate, variance))
    if size[-1] != len(shape):
        shape = np.repeat(shape, size[-1], axis=0)
    return Slopes(*integrate(shape, offset, variance).reshape(3, *size))


def each_posterior(
    split: Callable[..., tuple[Array, Array]], shape: Array, estimate: Array, prior: Mixture
) -> Mixture:
    """Call a kernel on draws × units × components, and gather each unit's pieces."""
    size = np.broadcast_shapes(*(np.shape(part) for part in prior), (len(estimate), 1))
    flat = (math.prod(size[:-2]), *size[-2:])
    log_weight, mean, sd = (_filled(part, size).reshape(flat) for part in prior)
    pieces, ends = split(shape, mean - estimate[:, None], sd**2, log_weight)
    packed = _pack(pieces, ends, mean)
    return Mixture(*packed.reshape(3, *size[:-1], packed.shape[-1]))


def _filled(values: Array, size: tuple[int, ...]) -> Array:
    """A fresh array, so that every call needs the same compiled signature."""
    filled = np.empty(size)
    filled[...] = values
    return filled


@kernel
def _pack(pieces: Array, ends: Array, mean: Array) -> Array:
    """Normalised mixtures, from pieces whose means are measured from their components' means."""
    draws, units, components = mean.shape
    width, start = 1, 0
    for row in range(draws * units):
        end = ends[(row + 1) * components - 1]
        width, start = max(width, end - start), end
    packed = np.empty((3, draws, units, width))
    term = piece = 0
    for draw in range(draws):
        for unit in range(units):
            count, peak = 0, -math.inf
            for k in range(components):
                while piece < ends[term]:
                    packed[0, draw, unit, count] = pieces[piece, 0]
                    packed[1, draw, unit, count] = pieces[piece, 1] + mean[draw, unit, k]
                    packed[2, draw, unit, count] = pieces[piece, 2]
                    peak = max(peak, packed[0, draw, unit, count])
                    count, piece = count + 1, piece + 1
                term += 1
            total = 0.0
            for j in range(count):
                packed[0, draw, unit, j] -= peak
                total += math.exp(max(packed[0, draw, unit, j], -100.0))
            log_total = math.log(total)
            for j in range(count):
                packed[0, draw, unit, j] -= log_total
            for j in range(count, width):
                packed[0, draw, unit, j] = UNUSED
                packed[1, draw, unit, j] = packed[1, draw, unit, 0]
                packed[2, draw, unit, j] = packed[2, draw, unit, 0]
    return packed
