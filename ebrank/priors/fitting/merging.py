"""Fewer components for the same shape, since each one adds to the cost of a ranking.

A dictionary needs several neighbours to mimic one normal that it lacks. Pairs are merged, keeping
their mean and variance, for as long as the estimates' distribution hardly changes.
"""

import numpy as np

from ebrank.core.types import Array
from ebrank.numerics.cells import weighted_quantile
from ebrank.numerics.mixtures import log_normal
from ebrank.priors.fitting.dictionary import Normals, Residuals

# A component is kept if it is worth this much log-likelihood, and this much more for each unit.
WORTH, WORTH_PER_UNIT = 0.1, 3e-5
# A study that had to be sampled is ranked without a table, so its components cost far more time.
SAMPLE_WORTH = 3.0
# A unit is left unexplained by a merger that lowers its log density by more than this. As much
# again is forgiven in all, since a component's tails reach beyond the units that it rests on.
UNEXPLAINED = 10.0
# Mergers that each lose under the first share of a component's worth are made all at once. After
# one that loses over the second, steps of EM let the other components make up for it.
SLIGHT, COSTLY, EM_STEPS = 0.15, 0.5, 12
# EM does not cut a loss by more than this factor.
MOST_RECOVERED = 100
# Densities are compared at these distances from each component's mean, in its sds.
POINTS = np.linspace(-4, 4, 9)


def merged(shape: Normals, residuals: Residuals, sampled: float) -> Normals:
    """The shape with as few components as are called for by this share of the study."""
    if len(shape.sds) == 1:
        return shape
    # Shapes are compared through the more precise units. Merging keeps two moments, and what a
    # unit says of the third falls as the cube of its variance.
    noise = float(weighted_quantile(residuals.se, residuals.counts, 0.1))
    bulk = weighted_quantile(shape.sizes, shape.weights, 0.5) ** 2
    count = residuals.units @ np.minimum((bulk + noise**2) / (bulk + residuals.se**2), 1) ** 3
    u = (shape.means[:, None] + np.hypot(shape.sds, noise)[:, None] * POINTS).ravel()
    u = np.sort(np.append(0, np.abs(u)) if shape.mirrored else u)
    densities, narrowest = _densities(shape, noise, u).sum(axis=0), shape.sds.min()
    original = densities.sum(axis=0)
    width = np.convolve(np.diff(u), [0.5, 0.5])
    width /= width @ original
    best, lowest, worth = shape, 0.0, WORTH + WORTH_PER_UNIT * count + SAMPLE_WORTH * (1 - sampled)
    start, loss = len(shape.sds), 0.0
    while len(shape.sds) > 1:
        # Only near neighbours, in size or in place, are worth trying.
        orders = np.argsort(shape.sds, kind="stable"), np.argsort(shape.means, kind="stable")
        first = np.concatenate([order[:-gap] for order in orders for gap in (1, 2)])
        second = np.concatenate([order[gap:] for order in orders for gap in (1, 2)])
        pairs = _joined(shape.take(first), shape.take(second))
        joined = _densities(pairs, noise, u).sum(axis=0)
        trial = np.maximum(densities.sum(axis=0) - densities[first] - densities[second], 0) + joined
        added = _loss(trial, original, width, count, sampled) - loss
        if added.min() > MOST_RECOVERED * worth * start:
            break
        picked, kept = _disjoint(first, second, added, SLIGHT * worth)
        weights, means, sds = (
            np.append(a[kept], b[picked]) for a, b in zip(shape[:3], pairs[:3], strict=True)
        )
        shape = Normals(weights, means, sds, shape.mirrored)
        for _ in range(EM_STEPS if added.min() > COSTLY * worth else 0):
            shape = _em_step(shape, noise, u, width, original, narrowest)
        densities = _densities(shape, noise, u).sum(axis=0)
        loss = float(_loss(densities.sum(axis=0), original, width, count, sampled))
        if loss > worth * start:
            break
        if (cost := loss - (start - len(shape.sds)) * worth) < lowest:
            best, lowest = shape, cost
    return best


def _disjoint(first: Array, second: Array, losses: Array, slight: float) -> tuple[list[int], Array]:
    """The best pair and others of slight loss, with no component twice, and those left over."""
    picked: list[int] = []
    left = np.ones(max(first.max(), second.max()) + 1, bool)
    for pair in np.argsort(losses, kind="stable")[: max(np.count_nonzero(losses < slight), 1)]:
        if left[first[pair]] and left[second[pair]]:
            left[first[pair]] = left[second[pair]] = False
            picked.append(pair)
    return picked, left


def _joined(a: Normals, b: Normals) -> Normals:
    """The normals with the weight, mean and variance of each of these pairs."""
    weights = a.weights + b.weights
    means = (a.weights * a.means + b.weights * b.means) / weights
    if a.mirrored:  # A centred component stays centred.
        means = np.where((a.means == 0) | (b.means == 0), 0.0, means)
    squares = sum(c.weights * (c.sds**2 + (c.means - means) ** 2) for c in (a, b))
    return Normals(weights, means, np.sqrt(squares / weights), a.mirrored)


def _loss(density: Array, original: Array, width: Array, count: float, sampled: float) -> Array:
    """About the log-likelihood that ``count`` units lose, by the squared Hellinger distance.

    That charges at most 2 for a unit that is left unexplained, however far out it is. So the rest
    of such units' loss is added, for the whole study, since a sample has all its outliers.
    """
    hellinger = 2 * count * (np.sqrt(density) - np.sqrt(original)) ** 2 @ width
    beyond = original * np.maximum(np.log(original / density) - UNEXPLAINED, 0) @ width
    return hellinger + np.maximum(count / sampled * beyond - UNEXPLAINED, 0)


def _em_step(
    shape: Normals, noise: float, u: Array, width: Array, original: Array, narrowest: float
) -> Normals:
    """A step of EM towards the original density, from differences so that errors cancel."""
    densities = _densities(shape, noise, u)
    excess = densities * (width * (original / densities.sum(axis=(0, 1)) - 1))
    deviation = np.array([u, -u])[: len(densities), None] - shape.means[:, None]
    variance = shape.sds**2 + noise**2
    weights = np.maximum(shape.weights + excess.sum(axis=(0, 2)), shape.weights / 2)
    shift = (
        (excess * deviation).sum(axis=(0, 2))
        / weights
        * (shape.means != 0 if shape.mirrored else 1)
    )
    growth = (excess * (deviation**2 - variance[:, None])).sum(axis=(0, 2)) / weights - shift**2
    sds = np.sqrt(np.maximum(shape.sds**2 + growth, narrowest**2))
    return Normals(weights / weights.sum(), shape.means + shift, sds, shape.mirrored)


def _densities(shape: Normals, noise: float, u: Array) -> Array:
    """The weighted densities with the noise added, as mirror images × components × points."""
    points = np.array([u, -u] if shape.mirrored else [u])[:, None]
    logs = log_normal(points - shape.means[:, None], shape.sds[:, None] ** 2 + noise**2)
    return shape.weights[:, None] * np.exp(np.maximum(logs, -300)) / len(points)
