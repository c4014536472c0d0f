"""One multivariate normal prior, and what it implies for each unit.

A covariance is held as a few factors and a diagonal, and so is the noise. By Woodbury's identity a
unit then costs time in proportion to the number of conditions, not to its cube, whatever its
standard errors and missing cells. Units run along the last axis of every array.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ebrank.conditions.matrices import CellMatrix
from ebrank.core.compiled import kernel
from ebrank.core.types import Array


class Pattern(NamedTuple):
    """True effects that are N(mean, loadings·loadings′ + diag(own))."""

    name: str
    mean: Array
    loadings: Array
    own: Array

    @classmethod
    def point(cls, conditions: int) -> Pattern:
        """No effect in any condition."""
        return cls("none", np.zeros(conditions), np.zeros((conditions, 0)), np.zeros(conditions))

    @property
    def rank(self) -> int:
        return self.loadings.shape[1]

    @property
    def covariance(self) -> Array:
        return self.loadings @ self.loadings.T + np.diag(self.own)

    def scaled(self, size: float) -> Pattern:
        """The pattern with every sd multiplied by ``size``."""
        return self._replace(loadings=size * self.loadings, own=size**2 * self.own)

    def within(self, widest: Array) -> Pattern:
        """The pattern, scaled down if need be so that no condition's sd is above these."""
        excess = np.max(np.sqrt((self.loadings**2).sum(axis=1) + self.own) / widest)
        return self.scaled(1 / excess) if excess > 1 else self


class Conditional:
    """The units' marginal likelihoods and posteriors under one pattern.

    The model is estimate = mean + L·f + e. The factors f are standard normal: first the pattern's,
    then the noise's, whose rows of L are multiplied by the unit's se. The e are independent.

    Attributes
    ----------
    log_density
        Each unit's marginal log density, less Σ log(se·√(2π)) over its cells.
    weight
        The precision of e.
    factors, spread
        The posterior mean and covariance of f.
    score
        Σ⁻¹(estimate − mean), where Σ is the estimates' marginal covariance.
    """

    def __init__(self, pattern: Pattern, cells: CellMatrix) -> None:
        self.pattern, self.cells = pattern, cells
        self.loadings = np.hstack([pattern.loadings, cells.noise.loadings]).copy()
        self.weight, self.score, misfit = _independent_part(
            cells.estimate, cells.precision, pattern.mean, pattern.own, cells.noise.own
        )
        self.factors, self.spread = np.zeros((0, len(cells))), np.zeros((0, 0, len(cells)))
        if self.loadings.size:
            self.spread = self._information()
            self.factors = _solve(self.spread, self._onto_factors(self.score), misfit)
        parts = cells.estimate, cells.se, self.weight, pattern.mean, self.loadings, pattern.rank
        _residuals(*parts, self.factors, self.score, misfit)
        self.log_density = -0.5 * misfit

    def _onto_factors(self, values: Array) -> Array:
        """L′·values."""
        result = self.pattern.loadings.T @ values
        if self.cells.noise.loadings.size:
            result = np.vstack([result, self.cells.noise.loadings.T @ (self.cells.se * values)])
        return result

    @cached_property
    def _blocks(self) -> list[tuple[slice, slice, Array, Array | None]]:
        """The blocks of each condition's Lⱼ′Lⱼ: rows, columns, loadings' products, power of se."""
        ours, noise = slice(self.pattern.rank), slice(self.pattern.rank, None)
        blocks: list[tuple[slice, slice, Array | None]] = [(ours, ours, None)]
        if self.cells.noise.loadings.size:
            se = self.cells.se
            blocks += [(ours, noise, se), (noise, ours, se), (noise, noise, se * se)]
        return [
            (a, b, self.loadings[:, a, None] * self.loadings[:, None, b], power)
            for a, b, power in blocks
        ]

    def _information(self) -> Array:
        """L′·diag(weight)·L."""
        count = self.loadings.shape[1]
        result = np.empty((count, count, len(self.cells)))
        for a, b, products, power in self._blocks:
            weight = self.weight if power is None else self.weight * power
            flat = np.dot(products.reshape(len(products), -1).T, weight)
            result[a, b] = flat.reshape(*products.shape[1:], len(self.cells))
        return result

    def _variance_of(self, ours: Array | None = None, noise: Array | None = None) -> Array:
        """In each condition, the posterior variance of L·f, with the pattern's part and the noise's
        multiplied by these, if they are given."""
        terms = []
        for a, b, products, power in self._blocks:
            flat = self.spread[a, b].reshape(products[0].size, len(self.cells))
            term = np.dot(products.reshape(len(products), len(flat)), flat)
            for factor in (*(noise if side.stop is None else ours for side in (a, b)), power):
                if factor is not None:
                    term *= factor
            terms.append(term)
        return np.asarray(sum(terms[1:], terms[0]))

    @cached_property
    def curvature(self) -> Array:
        """The diagonal of Σ⁻¹."""
        return self.weight * (1 - self.weight * self._variance_of())

    def explained(self, counts: Array) -> Array:
        """Σ⁻¹ times the pattern's loadings, summed over the units with these weights."""
        rank, total = self.pattern.rank, np.zeros(self.pattern.loadings.shape)
        for a, b, _, power in self._blocks:
            if b.stop is not None:
                weight = self.weight if power is None else self.weight * power
                flat = (self.spread[a, b] * counts).reshape(-1, len(counts))
                sums = (weight @ flat.T).reshape(len(weight), -1, rank)
                total += np.einsum("ja,jab->jb", self.loadings[:, a], sums)
        return total

    def effects(self) -> tuple[Array, Array]:
        """The posterior mean and variance of the true effect in every condition."""
        _, mean, loadings, own = self.pattern
        mean = mean[:, None] + np.dot(loadings, self.factors[: self.pattern.rank])
        if not own.any():
            return mean, self._variance_of(noise=np.zeros(1))
        learnt = own[:, None] * self.weight
        unlearnt = 1 - learnt
        mean += own[:, None] * self.score
        return mean, own[:, None] * unlearnt + self._variance_of(unlearnt, -learnt)

    def contrast(self, weights: Array) -> tuple[Array, Array]:
        """The posterior mean and variance of a weighted sum of the true effects."""
        _, centre, loadings, own = self.pattern
        used, rank = np.flatnonzero(weights), self.pattern.rank
        weights, own = weights[used], own[used]
        learnt = own[:, None] * self.weight[used]
        slopes = np.vstack(
            [
                (weights * loadings[used].T) @ (1 - learnt),
                -(weights * self.cells.noise.loadings[used].T) @ (learnt * self.cells.se[used]),
            ]
        )
        mean = weights @ centre[used] + weights @ loadings[used] @ self.factors[:rank]
        variance = np.einsum("ai,abi,bi->i", slopes, self.spread, slopes)
        return (
            mean + (weights * own) @ self.score[used],
            variance + (weights**2 * own) @ (1 - learnt),
        )

    def one_more(self, conditions: Array, variances: Array) -> tuple[Array, Array, Array]:
        """If each of these conditions in turn had a further effect, with this variance: the log
        density, and that effect's posterior mean and variance (Sherman and Morrison)."""
        score, inflation = (
            self.score[conditions],
            1 + variances[:, None] * self.curvature[conditions],
        )
        variance = variances[:, None] / inflation
        mean = variance * score
        return self.log_density + (mean * score - np.log(inflation)) / 2, mean, variance


def relative(logs: Array) -> Array:
    """Densities over each unit's largest, from their logs: components × units."""
    # An exp that underflows is ten times slower.
    return np.exp(np.maximum(logs - logs.max(axis=0), -200))


@kernel
def _independent_part(
    estimate: Array, precision: Array, mean: Array, own: Array, own_noise: Array
) -> tuple[Array, Array, Array]:
    """The precision of e, that times the deviations, and the log det of the variance of e/se."""
    weight, score = np.empty_like(estimate), np.empty_like(estimate)
    units = estimate.shape[1]
    product, log_det = np.ones(units), np.zeros(units)
    for j in range(len(mean)):
        centre, variance, share = mean[j], own[j], own_noise[j]
        for i in range(units):
            inflation = 1 + variance * precision[j, i]
            weight[j, i] = precision[j, i] / inflation
            score[j, i] = weight[j, i] * (estimate[j, i] - centre)
            product[i] *= inflation * share if precision[j, i] > 0 else 1.0
        # One log serves several conditions, since logs would be most of the cost.
        if j % 4 == 3 or j == len(mean) - 1:
            for i in range(units):
                if not 1e-50 < product[i] < 1e50 or j == len(mean) - 1:
                    log_det[i] += math.log(product[i])
                    product[i] = 1.0
    return weight, score, log_det


@kernel
def _residuals(
    estimate: Array,
    se: Array,
    weight: Array,
    mean: Array,
    loadings: Array,
    rank: int,
    factors: Array,
    score: Array,
    misfit: Array,
) -> None:
    """Put the weighted residuals in ``score``, and add their sum of squares to ``misfit``.

    With f′f this makes y′Σ⁻¹y, without the cancellation of Woodbury's form.
    """
    units = estimate.shape[1]
    residual = np.empty(units)
    for j in range(len(mean)):
        centre = mean[j]
        for i in range(units):
            residual[i] = estimate[j, i] - centre
        for a in range(len(factors)):
            loading = loadings[j, a]
            for i in range(units):
                residual[i] -= loading * factors[a, i] * (1.0 if a < rank else se[j, i])
        for i in range(units):
            score[j, i] = weight[j, i] * residual[i]
            misfit[i] += score[j, i] * residual[i]


@kernel
def _solve(information: Array, pull: Array, misfit: Array) -> Array:
    """Replace each unit's information by M⁻¹, for M = I + information, and return f = M⁻¹·pull.

    Adds log det M + f′f to ``misfit``. This is the sweep operator, with the units innermost so that
    it is vectorised: LAPACK's overhead for each of these tiny matrices is ten times its cost.
    """
    size, _, units = information.shape
    factors, pivot = np.zeros_like(pull), np.empty(units)
    for k in range(size):
        for i in range(units):
            information[k, k, i] += 1
    for k in range(size):
        row = information[k]
        for i in range(units):
            value = max(row[k, i], 1.0)
            misfit[i] += math.log(value)
            pivot[i], row[k, i] = 1 / value, 1.0
        for b in range(size):
            for i in range(units):
                row[b, i] *= pivot[i]
        for a in range(size):
            if a != k:
                for i in range(units):
                    pivot[i], information[a, k, i] = information[a, k, i], 0.0
                for b in range(size):
                    changed, source = information[a, b], row[b]
                    for i in range(units):
                        changed[i] -= pivot[i] * source[i]
    for a in range(size):
        for b in range(size):
            for i in range(units):
                factors[a, i] += information[a, b, i] * pull[b, i]
        for i in range(units):
            misfit[i] += factors[a, i] ** 2
    return factors
