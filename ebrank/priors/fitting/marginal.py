"""The marginal likelihood of a mixture prior, for any likelihood and any selection of the rows.

Arrays are components × nodes, so that every loop runs along the long axis.
"""

from typing import NamedTuple

import numpy as np

from ebrank.core.errors import FitError
from ebrank.core.types import Array
from ebrank.likelihoods.base import Slopes, Units
from ebrank.likelihoods.selection.rules import Selection
from ebrank.numerics.mixtures import log_sum
from ebrank.numerics.solver import GAP, solve_weights

# Logs are held above this, far below any weight that matters: subnormal numbers are slow.
LOWEST_LOG = -100.0
MAX_ROUNDS = 4000


class Columns(NamedTuple):
    """Each node's likelihood is exp(peak) · (weights @ joint) / (weights @ total).

    ``total`` is None unless rows were selected, or the weights vary from node to node.
    """

    joint: Array
    total: Array | None
    peak: Array

    def log_likelihood(self, weights: Array) -> Array:
        """That of each node."""
        ratio = weights @ self.joint
        return self.peak + np.log(ratio if self.total is None else ratio / (weights @ self.total))

    def best_weights(self, counts: Array, start: Array | None = None, gap: float = GAP) -> Array:
        """The weights of greatest likelihood.

        The tangent to −log(weights @ total) lies below it, and turns the problem into the usual
        one with each component divided by its mean ``total``. So each round gains.
        """
        if self.total is None:
            return solve_weights(self.joint.T, counts, start, gap=gap)
        weights = np.ones(len(self.joint)) if start is None else start
        reached = -np.inf
        for _ in range(MAX_ROUNDS):
            chance = self.total @ (counts / (weights @ self.total))
            scaled = self.joint / chance[:, None]
            scaled /= scaled.max(axis=0)
            weights = solve_weights(scaled.T, counts, weights * chance, gap=gap) / chance
            weights /= weights.sum()
            previous, reached = reached, float(counts @ self.log_likelihood(weights))
            if reached - previous < max(gap, 1e-8 * counts.sum()):
                return weights
        raise FitError("The prior's weights did not converge. Try another prior family.")


def likelihood_columns(
    nodes: Units,
    selection: Selection | None,
    means: list[Array],
    variance: Array,
    tilt: Array | None = None,
) -> Columns:
    """The likelihood of each component, which is an equal mixture of normals at ``means``.

    ``tilt`` is the log of a factor in each component's weight at each node.
    """
    logs = [nodes.likelihood.log_marginal(nodes, mean, variance) for mean in means]
    peak = np.max([part.max(axis=0) for part in logs], axis=0)
    for part in logs:  # In place, since new arrays of this size cost as much as the arithmetic.
        part -= peak
        np.exp(np.maximum(part, LOWEST_LOG, out=part), out=part)
    joint = logs[0]
    for part in logs[1:]:
        joint += part
    peak -= np.log(len(means))
    total = None
    if selection is not None:
        chances = [np.exp(selection.log_chance(nodes, mean, variance)) for mean in means]
        total = np.mean(chances, axis=0) + 1e-300
    if tilt is not None:
        factor = np.exp(tilt)
        joint, total = joint * factor, factor if total is None else total * factor
    return Columns(joint, total, peak)


class MixtureScores(NamedTuple):
    """Each node's log-likelihood, and its derivatives in the parameters of each component.

    ``shares`` are the components' posterior probabilities. ``curvature`` is minus the second
    derivative in a shift of all the means, and ``known_curvature`` is what that would be if each
    node's component were known, which is never negative.
    """

    value: Array
    by_mean: Array
    by_variance: Array
    by_log_weight: Array
    shares: Array
    curvature: Array
    known_curvature: Array


def mixture_scores(
    nodes: Units,
    selection: Selection | None,
    log_weight: Array,
    means: list[Array],
    variance: Array,
) -> MixtureScores:
    """The scores of a mixture whose weights need not sum to 1.

    A second array of ``means`` holds the components' mirror images, which move opposite to them.
    """
    if len(means) == 2:
        log_weight, variance = (np.concatenate([part, part]) for part in (log_weight, variance))
    mean = np.concatenate(means)
    scores = _mixed(log_weight, nodes.likelihood.slopes(nodes, mean, variance))
    if selection is None:
        total = log_sum(log_weight.T)
        by_log_weight = scores.shares - np.exp(log_weight - total)
        scores = scores._replace(value=scores.value - total, by_log_weight=by_log_weight)
    else:
        shown = _mixed(log_weight, selection.slopes(nodes, mean, variance))
        difference = MixtureScores(*(a - b for a, b in zip(scores, shown, strict=True)))
        scores = difference._replace(shares=scores.shares, known_curvature=scores.known_curvature)
    if len(means) == 1:
        return scores
    return scores._replace(
        by_mean=np.subtract(*np.split(scores.by_mean, 2)),
        by_variance=np.add(*np.split(scores.by_variance, 2)),
        by_log_weight=np.add(*np.split(scores.by_log_weight, 2)),
        shares=np.add(*np.split(scores.shares, 2)),
    )


def _mixed(log_weight: Array, slopes: Slopes) -> MixtureScores:
    """The scores of log Σ weight · exp(value)."""
    joint = log_weight + slopes.value
    peak = joint.max(axis=0)
    shares = np.exp(np.maximum(joint - peak, LOWEST_LOG))
    total = shares.sum(axis=0)
    shares /= total
    by_mean, by_variance = shares * slopes.by_mean, shares * slopes.by_variance
    # A normal density's second derivative in its mean is twice its first in its variance.
    second = 2 * by_variance.sum(axis=0)
    return MixtureScores(
        peak + np.log(total),
        by_mean,
        by_variance,
        shares,
        shares,
        by_mean.sum(axis=0) ** 2 - second,
        np.maximum((by_mean * slopes.by_mean).sum(axis=0) - second, 0),
    )
