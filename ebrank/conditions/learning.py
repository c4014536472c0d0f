"""Patterns of sharing found in the data: a mixture of factor analysers, fitted by EM."""

from __future__ import annotations

from itertools import compress
from typing import NamedTuple

import numpy as np

from ebrank.conditions.matrices import Sample
from ebrank.conditions.patterns import Conditional, Pattern, relative
from ebrank.core.threads import in_threads
from ebrank.core.types import Array

# One pattern starts from all the units that have effects, and others from clusters of them.
MOST_CLUSTERS, MOST_FACTORS, MOST_CLUSTER_FACTORS = 8, 12, 3
# While a pattern is learnt its effects come in these sizes, so that a few large ones cannot own it.
SIZES = np.array([0.5, 1.0, 2.0])
STEPS = 12
# Patterns compete under this share of their optimism. With none they split one true pattern among
# them, and with all of it a rare one dies before it has found its units.
PRESSURE = 0.6
LEARNT = "in patterns found in the data"
# A unit that is less likely than this to follow a pattern is left out of its later steps.
NEGLIGIBLE = 3e-3


class Learnt(NamedTuple):
    """A pattern, with the effective number of units behind it and its number of parameters."""

    pattern: Pattern
    units: float
    parameters: float

    @property
    def optimism(self) -> float:
        """How much higher a member's log density is than a new unit's would be, as in AICc."""
        return self.parameters / max(self.units - self.pattern.rank - 2, 1e-3)


def learn(sample: Sample, fixed: Array, weights: Array, active: Array) -> list[Learnt]:
    """Patterns that add to a mixture of fixed components.

    ``fixed`` holds their log densities, components × units, and ``weights`` their weights.
    ``active`` is each unit's chance, under them, of having effects in several conditions.
    """
    counts, groups = sample.counts, _first_members(sample, active)
    members = np.flatnonzero(active > NEGLIGIBLE)
    candidates = [_Candidate(sample, _first_pattern(sample, *group), members) for group in groups]
    shares = [np.full(len(SIZES), counts @ one / counts.sum() / len(SIZES)) for one, _ in groups]
    weights = np.concatenate([weights, *shares])
    for step in range(STEPS):
        if not candidates:
            break
        pressure = PRESSURE * step / (STEPS - 1)
        logs = [one.logs - pressure * one.learnt.optimism for one in candidates]
        density = relative(np.vstack([fixed, *logs]))
        for _ in range(3):
            weights *= density @ (counts / (weights @ density)) / counts.sum()
        chances = (weights[:, None] * density)[len(fixed) :] / (weights @ density)
        pairs = zip(candidates, np.split(chances, len(candidates)), strict=True)
        alive = np.array([*in_threads(lambda pair: pair[0].improve(pair[1]), pairs)])
        candidates = list(compress(candidates, alive))
        weights = weights[np.append(np.ones(len(fixed), bool), alive.repeat(len(SIZES)))]
    return [one.learnt for one in candidates]


class _Candidate:
    """A pattern while it is learnt, with its log densities: sizes × units."""

    def __init__(self, sample: Sample, learnt: Learnt, members: Array) -> None:
        self.sample, self.learnt, self.members = sample, learnt, members
        self._evaluate()

    def _evaluate(self) -> None:
        cells = self.sample.cells[self.members]
        self.fits = [Conditional(self.learnt.pattern.scaled(size), cells) for size in SIZES]
        self.logs = np.full((len(SIZES), len(self.sample.cells)), -np.inf)
        self.logs[:, self.members] = [fit.log_density for fit in self.fits]

    def improve(self, chances: Array) -> bool:
        """Take a step, given each unit's chance of each size; False if too few units are left."""
        pattern, chances = self.learnt.pattern, chances[:, self.members]
        staying = chances.sum(axis=0) > NEGLIGIBLE
        if chances[:, staying].sum() < pattern.rank + 3:
            return False
        counts = self.sample.counts[self.members]
        self.learnt = _improved(pattern, self.fits, chances, counts, self.sample)
        self.members = self.members[staying]
        self._evaluate()
        return True


def _standardised(sample: Sample) -> Array:
    """Deviations in typical standard errors. Noisier cells than that are z-scores."""
    cells = sample.cells
    return cells.z_scores * np.minimum(cells.se / sample.scale[:, None], 1)


def _first_members(sample: Sample, active: Array) -> list[tuple[Array, int]]:
    """Each starting pattern's units, as a weight for each, and the most factors it may have."""
    values = _standardised(sample)
    conditions, units = len(values), active.sum()
    if units < 5:
        return []
    groups = [(active, MOST_FACTORS)]
    lengths = np.sqrt((values**2).sum(axis=0))
    directions = values / np.maximum(lengths, 1e-9)
    clusters = int(min(MOST_CLUSTERS, conditions, units / (2 * conditions + 20)))
    if clusters < 2:
        return groups
    # k-means on lines through the centre. Each new line is the leading direction of the units
    # that the earlier ones describe worst.
    weight = sample.counts * active**2
    lines, nearest = np.zeros((0, conditions)), np.zeros(len(active))
    for _ in range(clusters):
        lines = np.vstack([lines, _leading(directions, weight * (1 - nearest) ** 4)])
        nearest = ((lines @ directions) ** 2).max(axis=0)
    for _ in range(8):
        along = lines @ directions
        chosen = np.abs(along).argmax(axis=0) == np.arange(clusters)[:, None]
        lines = (chosen * along * weight) @ directions.T
        lines /= np.maximum(np.linalg.norm(lines, axis=1, keepdims=True), 1e-300)
    return groups + [(active * one, MOST_CLUSTER_FACTORS) for one in chosen if active @ one >= 5]


def _leading(values: Array, weight: Array) -> Array:
    return np.linalg.eigh((values * weight) @ values.T)[1][:, -1]


def _first_pattern(sample: Sample, member: Array, most: int) -> Learnt:
    """Probabilistic principal components of a group of units."""
    values, scale = _standardised(sample), sample.scale
    # The largest hundredth are drawn in, or one outlier would set the size.
    lengths = np.maximum(np.sqrt((values**2).sum(axis=0)), 1e-9)
    values = values * np.minimum(1, np.quantile(lengths[member > 0], 0.99) / lengths)
    weight, shown = member * sample.counts, sample.cells.shown
    seen = np.sqrt(np.maximum(shown @ weight, 1e-9))
    variances, vectors = np.linalg.eigh((values * weight) @ values.T / seen / seen[:, None])
    rank = min(most, len(scale) - 1)
    rest = variances[:-rank].mean()
    loadings = vectors[:, -rank:] * np.sqrt(np.maximum(variances[-rank:] - min(rest, 1), 0.05))
    own = np.full(len(scale), max(rest - 1, 0.1 * rest, 0.01))
    pattern = Pattern(LEARNT, np.zeros(len(scale)), scale[:, None] * loadings, scale**2 * own)
    return Learnt(pattern, member.sum(), 0)


def _improved(
    pattern: Pattern, fits: list[Conditional], chances: Array, counts: Array, sample: Sample
) -> Learnt:
    """One M step, from the pattern's fit at each size and each unit's chance of that size."""
    conditions, rank = pattern.loadings.shape
    # Weights are scaled to sum to the effective number of units, which sets the penalties.
    weights = chances * counts
    units = weights.sum() ** 2 / (weights.sum(axis=0) @ counts)
    weights *= units / weights.sum()
    # Each condition is regressed on x = (1, size·f).
    gradient, hessian = np.zeros((conditions, rank + 1)), np.zeros((conditions, rank + 1, rank + 1))
    moments = np.zeros((rank + 1, rank + 1))
    own_gradient, own_hessian = np.zeros((2, conditions))
    for size, fit, weight in zip(SIZES, fits, weights, strict=True):
        x = np.vstack([np.ones(len(weight)), size * fit.factors[:rank]])
        products = x[:, None] * x
        products[1:, 1:] += size**2 * fit.spread[:rank, :rank]
        products *= weight
        moments += products.sum(axis=-1) / size**2
        hessian += (fit.weight @ products.reshape(-1, len(weight)).T).reshape(hessian.shape)
        gradient += fit.score @ (weight * x).T
        gradient[:, 1:] -= size * fit.explained(weight)
        curvature = fit.curvature
        own_gradient += size**2 * ((fit.score**2 - curvature) @ weight)
        own_hessian += size**4 * (curvature**2 @ weight)

    # A faint ridge, for a condition in which none of these units is seen.
    hessian += 1e-6 * np.eye(rank + 1) / sample.scale[:, None, None] ** 2
    free = slice(int(sample.symmetric), None)
    change = np.zeros_like(gradient)
    change[:, free] = np.linalg.solve(hessian[:, free, free], gradient[:, free, None])[..., 0]
    mean, loadings = pattern.mean + change[:, 0], pattern.loadings + change[:, 1:]
    # Parameter expansion: the factors' own mean and covariance are folded into the pattern.
    shift = moments[0, 1:] / moments[0, 0] * (not sample.symmetric)
    spread = (moments[1:, 1:] - moments[0, 0] * np.outer(shift, shift)) / units
    mean, loadings = mean + loadings @ shift, loadings @ np.linalg.cholesky(spread)
    # Fisher scoring, damped because all the conditions move at once. The terms in 1/own are a
    # gamma prior, which keeps a variance about one standard error from 0 (Chung et al. 2013).
    own = pattern.own
    step = (own_gradient + 1 / own - own / sample.scale**4 * 1e-2) / (own_hessian + 1 / own**2)
    own = np.clip(own + 0.7 * step, own / 3, own * 3)

    # Keep the factors that stand above the Marchenko–Pastur edge of pure noise.
    root_precision = np.sqrt(hessian[:, 0, 0] / units)
    _, strength, rotation = np.linalg.svd(root_precision[:, None] * loadings, full_matrices=False)
    kept = strength**2 > (1 + np.sqrt(conditions / units)) ** 2 - 1
    kept[0] = True
    loadings = loadings @ rotation.T
    own, loadings = own + (loadings[:, ~kept] ** 2).sum(axis=1), loadings[:, kept]
    rank = loadings.shape[1]
    parameters = min(
        conditions * (rank + 0.5) - rank * (rank - 1) / 2, conditions * (conditions + 1) / 2
    )
    if not sample.symmetric:
        # James–Stein shrinkage of the mean towards the centre.
        total = loadings @ loadings.T + np.diag(root_precision**-2.0)
        chi_square = units * mean @ np.linalg.solve(total, mean)
        share = max(1 - conditions / max(chi_square, 1e-9), 0)
        mean, parameters = share * mean, parameters + share * conditions
    return Learnt(Pattern(LEARNT, mean, loadings, own), units, parameters)
