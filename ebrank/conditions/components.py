"""The multivariate normals that a prior mixes, and the standard ones that every fit is offered."""

from __future__ import annotations

import math
from itertools import compress
from typing import NamedTuple

import numpy as np

from ebrank.conditions.matrices import CellMatrix, Sample
from ebrank.conditions.patterns import Conditional, Pattern
from ebrank.core.threads import in_threads
from ebrank.core.types import Array

# The standard patterns, by the correlation between any two conditions.
STANDARD = {"independent": 0.0, "partly shared": 0.5, "mostly shared": 0.8, "equal": 1.0}
# Each comes in sizes this far apart, as in mashr, and further apart among the largest hundredth.
RATIO, OUTLIER_RATIO = math.sqrt(2), 3.0
MOST_SIZES, MOST_OUTLIER_SIZES = 24, 12
# Effects are faint if their squares add up to less than this many typical error variances.
FAINT = 0.5


class JointComponents(NamedTuple):
    """In order: no effect; an effect in just one of the ``specific`` conditions, with the matching
    one of ``variances``; and the ``patterns``. The first two kinds cost next to nothing."""

    specific: Array
    variances: Array
    patterns: tuple[Pattern, ...]

    @property
    def simple(self) -> int:
        """How many come before the patterns."""
        return 1 + len(self.specific)

    def log_densities(self, cells: CellMatrix) -> Array:
        """Components × units, up to a constant for each unit."""
        null = Conditional(Pattern.point(len(cells.se)), cells)
        specific = null.one_more(self.specific, self.variances)[0]
        patterns = in_threads(lambda one: Conditional(one, cells).log_density, self.patterns)
        return np.vstack([null.log_density, specific, *patterns])

    def sizes(self, scale: Array) -> Array:
        """Each one's expected sum of squared effects, in these typical standard errors."""
        squares = [p.mean**2 + (p.loadings**2).sum(axis=1) + p.own for p in self.patterns]
        specific = self.variances / scale[self.specific] ** 2
        return np.concatenate([[0], specific, np.reshape(squares, (-1, len(scale))) @ scale**-2.0])

    def chosen(self, kept: Array) -> JointComponents:
        """Those that a mask keeps, which must include the first."""
        specific, patterns = kept[1 : self.simple], compress(self.patterns, kept[self.simple :])
        return JointComponents(self.specific[specific], self.variances[specific], tuple(patterns))


def standard_components(sample: Sample) -> JointComponents:
    """Effects that are specific to one condition, independent or shared, in every likely size."""
    cells, scale = sample.cells, sample.scale
    squares = (np.minimum(np.abs(cells.estimate), sample.widest[:, None]) / scale[:, None]) ** 2
    precise = float(np.quantile((cells.se / scale[:, None])[cells.shown], 0.1))
    alone = _sizes(precise, np.sqrt(squares.max(axis=0)))
    together = _sizes(precise / 4, np.sqrt(squares.sum(axis=0) / cells.shown.sum(axis=0)))
    shapes = [(name, scale, correlation) for name, correlation in STANDARD.items()]
    if scale.max() > 1.02 * scale.min():
        # Those measure each condition in its own typical se. These take the units to be the same.
        common = np.full(len(scale), np.exp(np.log(scale).mean()))
        shapes += [(name, common, STANDARD[name]) for name in ("independent", "equal")]
    patterns = tuple(
        _exchangeable(name, size * sds, correlation).within(sample.widest)
        for name, sds, correlation in shapes
        for size in together
    )
    conditions = np.repeat(np.arange(len(scale)), len(alone))
    sds = np.minimum(np.outer(scale, alone), sample.widest[:, None])
    return JointComponents(conditions, sds.ravel() ** 2, patterns)


def _exchangeable(name: str, sds: Array, correlation: float) -> Pattern:
    loadings = math.sqrt(correlation) * sds[:, None] if correlation else np.zeros((len(sds), 0))
    return Pattern(name, np.zeros(len(sds)), loadings, (1 - correlation) * sds**2)


def _sizes(smallest: float, seen: Array) -> Array:
    bulk = max(float(np.quantile(seen, 0.99, method="lower")), 2 * smallest)
    largest = max(float(seen.max()), bulk)
    steps = min(math.ceil(math.log(bulk / smallest, RATIO)), MOST_SIZES)
    further = min(math.ceil(math.log(largest / bulk, OUTLIER_RATIO)), MOST_OUTLIER_SIZES)
    return np.append(
        np.geomspace(smallest, bulk, steps + 1), np.geomspace(bulk, largest, further + 1)[1:]
    )
