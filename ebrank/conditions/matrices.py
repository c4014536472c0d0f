"""A study as a matrix of conditions × units, and the correlation of its noise."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ebrank.core.types import Array


class Noise(NamedTuple):
    """The correlation of the conditions' errors: loadings·loadings′ + diag(own)."""

    loadings: Array
    own: Array

    @classmethod
    def independent(cls, conditions: int) -> Noise:
        return cls(np.zeros((conditions, 0)), np.ones(conditions))

    @classmethod
    def exactly(cls, correlation: Array) -> Noise:
        """A positive definite matrix, with a factor for each eigenvalue above its smallest."""
        values, vectors = np.linalg.eigh(correlation)
        above = values > values[0] + 1e-9
        loadings = vectors[:, above] * np.sqrt(values[above] - values[0])
        return cls(loadings, np.full(len(values), values[0]))

    @classmethod
    def roughly(cls, correlation: Array, units: float) -> Noise:
        """The fewest factors that a sample of this many units could not tell from the matrix."""
        count, exact = len(correlation), cls.exactly(correlation)
        for rank in range(exact.loadings.shape[1]):
            own = 1 / np.diag(np.linalg.inv(correlation))
            for _ in range(20):  # Principal axis factoring.
                values, vectors = np.linalg.eigh(correlation - np.diag(own))
                loadings = (vectors * np.sqrt(values.clip(0)))[:, count - rank :]
                own = np.maximum(1 - (loadings**2).sum(axis=1), exact.own)
            rough = cls(loadings, own)
            ratio = np.linalg.solve(rough.matrix, correlation)
            deviance = units * (np.trace(ratio) - np.linalg.slogdet(ratio)[1] - count)
            if deviance < count * (count - 1):  # AIC.
                return rough
        return exact

    @property
    def matrix(self) -> Array:
        return self.loadings @ self.loadings.T + np.diag(self.own)


@dataclass(frozen=True, eq=False)
class CellMatrix:
    """Normal estimates and their standard errors. Both are 0 in a missing cell."""

    estimate: Array
    se: Array
    noise: Noise

    def __len__(self) -> int:
        return self.se.shape[1]

    def __getitem__(self, units: Array | slice) -> CellMatrix:
        estimate, se = (np.ascontiguousarray(part[:, units]) for part in (self.estimate, self.se))
        return CellMatrix(estimate, se, self.noise)

    @cached_property
    def shown(self) -> Array:
        return self.se > 0

    @cached_property
    def precision(self) -> Array:
        """The precision of the part of each error that no other condition shares."""
        variance = self.noise.own[:, None] * self.se**2
        return np.divide(1, variance, out=np.zeros_like(variance), where=self.shown)

    @cached_property
    def z_scores(self) -> Array:
        return np.divide(self.estimate, self.se, out=np.zeros_like(self.se), where=self.shown)

    def contrast(self, weights: Array) -> tuple[Array, Array]:
        """The estimate and se of a weighted sum of conditions; NaN where it lacks a cell."""
        used = np.flatnonzero(weights)
        scaled = weights[used, None] * self.se[used]
        variance = self.noise.own[used] @ scaled**2
        variance += ((self.noise.loadings[used].T @ scaled) ** 2).sum(axis=0)
        whole = np.where(self.shown[used].all(axis=0), 1, np.nan)
        return whole * (weights[used] @ self.estimate[used]), whole * np.sqrt(variance)


class Sample(NamedTuple):
    """The units that a prior is fitted to, each of which stands for ``counts`` of the study's.

    ``scale`` is each condition's typical se, and ``widest`` the largest sd that a component may
    have in it. With ``symmetric``, every pattern's mean is 0.
    """

    cells: CellMatrix
    counts: Array
    scale: Array
    widest: Array
    symmetric: bool
