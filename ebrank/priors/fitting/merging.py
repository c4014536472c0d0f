"""Fewer components for the same shape, since each one adds to the cost of a ranking.

A dictionary needs several neighbours to mimic one normal that it lacks. Pairs are merged, keeping
their mean and variance, for as long as the estimates' distribution hardly changes.
"""

import numpy as np

from ebrank.core.mixtures import log_normal
from ebrank.core.types import Array
from ebrank.priors.evidence import quantile
from ebrank.priors.fitting.dictionary import Components, P, Survey

# A component is kept if it is worth this much log-likelihood, and this much more for each unit.
WORTH, WORTH_PER_UNIT = P("W0", 0.1), P("W1", 1e-5)
# A study that had to be sampled is ranked without a table, so its components cost far more time.
SAMPLE_WORTH = 3.0
# Densities are compared at these distances from each component's mean, in its sds.
POINTS = np.linspace(-4, 4, 9)


def merged(shape: Components, survey: Survey, sampled: float) -> Components:
    """The shape with as few components as these units call for. They are this share of the study."""
    if len(shape.sds) == 1:
        return shape
    # Shapes are compared through the more precise units. Merging keeps two moments, and what a
    # unit says of the third falls as the cube of its variance.
    noise = float(quantile(survey.se, survey.units, 0.1))
    bulk = quantile(shape.sizes, shape.weights, 0.5) ** 2
    count = survey.units @ np.minimum((bulk + noise**2) / (bulk + survey.se**2), 1) ** 3
    u = (shape.means[:, None] + np.hypot(shape.sds, noise)[:, None] * POINTS).ravel()
    u = np.sort(np.append(0, np.abs(u)) if shape.mirrored else u)
    densities = _densities(shape, noise, u)
    original = densities.sum(axis=0)
    width = np.convolve(np.diff(u), [0.5, 0.5])
    width /= width @ original
    best, lowest, worth = shape, 0.0, WORTH + WORTH_PER_UNIT * count + SAMPLE_WORTH * (1 - sampled)
    for merges in range(1, len(shape.sds)):
        # Only near neighbours, in size or in place, are worth trying.
        orders = np.argsort(shape.sds, kind="stable"), np.argsort(shape.means, kind="stable")
        first = np.concatenate([order[:-gap] for order in orders for gap in (1, 2)])
        second = np.concatenate([order[gap:] for order in orders for gap in (1, 2)])
        pairs = _joined(shape.take(first), shape.take(second))
        joined = _densities(pairs, noise, u)
        trial = np.maximum(densities.sum(axis=0) - densities[first] - densities[second], 0) + joined
        # Twice the squared Hellinger distance is about the log-likelihood that a unit loses.
        losses = 2 * count * (np.sqrt(trial) - np.sqrt(original)) ** 2 @ width
        pick = int(losses.argmin())
        kept = np.delete(np.arange(len(shape.sds)), [first[pick], second[pick]])
        parts = (
            np.append(old[kept], new[pick]) for old, new in zip(shape[:3], pairs[:3], strict=True)
        )
        shape = Components(*parts, mirrored=shape.mirrored)  # type: ignore[misc]
        densities = np.vstack([densities[kept], joined[pick]])
        if (cost := losses[pick] - merges * worth) < lowest:
            best, lowest = shape, cost
    return best


def _joined(a: Components, b: Components) -> Components:
    """The normals with the weight, mean and variance of each of these pairs."""
    weights = a.weights + b.weights
    means = (a.weights * a.means + b.weights * b.means) / weights
    if a.mirrored:  # A centred component stays centred.
        means = np.where((a.means == 0) | (b.means == 0), 0.0, means)
    squares = sum(c.weights * (c.sds**2 + (c.means - means) ** 2) for c in (a, b))
    return Components(weights, means, np.sqrt(squares / weights), a.mirrored)


def _densities(shape: Components, noise: float, u: Array) -> Array:
    """Each component's weighted density with the noise added, as components × points."""
    means, variance = shape.means[:, None], shape.sds[:, None] ** 2 + noise**2
    places = (means, -means) if shape.mirrored else (means,)
    density = sum(np.exp(np.maximum(log_normal(u - m, variance), -300)) for m in places)
    return shape.weights[:, None] * density / len(places)
