"""The law of the score that a ranking sorts by: the mass above any level."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ebrank.core.compiled import THREADS, in_threads, kernel
from ebrank.core.mixtures import Mixture, quick_normal_above
from ebrank.core.types import Array
from ebrank.performance.populations import Population
from ebrank.ranking.ensembles import Ensemble

# The first panels are this many sds of the nearest feature wide. Each is halved at least once.
PANEL = 3.0
HALVINGS = 12
# The mass that one panel may misplace, as a share of the nearer tail or of its floor.
TOLERANCE = 1e-4
UPPER_FLOOR, LOWER_FLOOR = 1e-8, 1e-2
# A step of 1 in Z is worth 1e-11 of a score.
TIE_BREAK, LARGEST_SCORE = 1e-9, 1e9
# An atom becomes a normal this narrow, relative to its place, which breaks its ties at random.
JITTER = 1e-10
# Fewer estimates × components than this are scored before threads could start.
THREADED_TERMS = 10_000
SKETCH = np.linspace(-9, 9, 13)


class ScoreLaw(NamedTuple):
    """``above`` takes ascending levels. ``scores`` and ``mass`` sketch where the law lies."""

    above: Callable[[Array], Array]
    scores: Array
    mass: Array


def mixture_law(mixture: Ensemble, scale: float = 1.0) -> ScoreLaw:
    """The law of a score that is a mixture of normals, on about this scale."""
    weight, mean, folded = mixture.weight, mixture.mean, mixture.folded
    sd = np.maximum(mixture.sd, JITTER * (np.abs(mean) + scale))
    scores = (mean[:, None] + sd[:, None] * SKETCH).ravel()
    return ScoreLaw(
        lambda levels: _mixture_above(levels, weight, mean, sd, folded),
        np.append(np.abs(scores), 0) if folded else scores,
        np.append(np.outer(weight, np.exp(-0.5 * SKETCH**2)), np.zeros(int(folded))),
    )


STANDARD_NORMAL = ScoreLaw(lambda levels: ndtr(-levels), SKETCH, np.exp(-0.5 * SKETCH**2))


def posterior_law(units: Population, score: Callable[[Mixture], Array]) -> ScoreLaw:
    """The law of a function of the working posterior.

    In each row the score is a function of the estimate. It is laid out as parabolas over panels,
    which are halved until none misplaces much mass. A level's crossings then bound the estimates
    that score above it, and their mass is exact.
    """
    rows = _Rows(units, score, units.folded and units.working.symmetric)
    row, knot = rows.units.knots(PANEL, positive=rows.positive)
    at_knot = rows.evaluate(row, knot)
    opening = at_knot[0, np.flatnonzero(np.diff(row, prepend=-1))]
    start = np.flatnonzero(np.diff(row) == 0)
    row, left, width = row[start], knot[start], knot[start + 1] - knot[start]
    # The score and the mass above, at each panel's left, middle and right.
    points = np.stack(
        [at_knot[:, start], rows.evaluate(row, left + width / 2), at_knot[:, start + 1]], axis=1
    )
    nearer_tail = _nearer_tail(points[0, 1], points[1, 0] - points[1, 2])
    done = []
    for halving in range(HALVINGS):
        a, b, c = points[0]
        foreseen = np.concatenate([3 * a + 6 * b - c, 3 * c + 6 * b - a]) / 8
        row, width = np.tile(row, 2), np.tile(width / 2, 2)
        left = np.concatenate([left, left]) + width * np.repeat([0, 1], len(left))
        ends = np.concatenate([points[:, :2], points[:, 1:]], axis=2)
        points = np.stack([ends[:, 0], rows.evaluate(row, left + width / 2), ends[:, 1]], axis=1)
        a, b, c = points[0]
        # A half errs an eighth as much as its parent did, unless it turns back on itself.
        error = np.maximum(np.abs(b - foreseen) / 8, np.abs(b - (a + c) / 2) - np.abs(c - a) / 4)
        misplaced = (points[1, 0] - points[1, 2]) * error / (np.abs(c - a) + error + 1e-300)
        rough = misplaced > TOLERANCE * nearer_tail(np.maximum(a, c)) / math.sqrt(len(opening))
        rough &= halving < HALVINGS - 1
        done.append([part[..., ~rough] for part in (row, left, width, points)])
        row, left, width, points = (part[..., rough] for part in (row, left, width, points))
        if not row.size:
            break
    row, left, width, points = (np.concatenate(parts, axis=-1) for parts in zip(*done, strict=True))
    scores, laws = np.ascontiguousarray(points[0]), rows.laws

    def above(levels: Array) -> Array:
        crossed = _crossings(levels, row, left, width, scores, *laws, rows.positive)
        return crossed + (opening > levels[:, None]) @ units.weight

    return ScoreLaw(above, scores.ravel(), np.tile(np.abs(points[1, 0] - points[1, 2]), 3))


@dataclass(frozen=True, eq=False)
class _Rows:
    """Scores and masses along each row's estimates; along their sizes if ``positive``."""

    units: Population
    score: Callable[[Mixture], Array]
    positive: bool

    @cached_property
    def laws(self) -> tuple[Array, Array, Array]:
        """The rows' masses, means and sds. For sizes, components that mirror each other are one."""
        law = self.units.estimates
        mean = np.abs(law.mean) if self.positive else law.mean
        columns = np.array([column.tobytes() for column in np.vstack([mean, law.sd]).T], object)
        _, first, which = np.unique(columns, return_index=True, return_inverse=True)
        mass = self.units.weight[:, None] * law.weight @ (first[which, None] == first)
        return mass, mean.take(first, axis=1), law.sd.take(first, axis=1)

    def evaluate(self, row: Array, estimate: Array) -> Array:
        working, se = self.units.working, self.units.assumed[row]

        def scored(batch: Array) -> Array:
            return self.score(working.posterior(estimate[batch], se[batch]))

        units = np.arange(len(se))
        if len(se) * working.weights.size < THREADED_TERMS:
            scores = scored(units)
        else:
            batches = min(THREADS * len(working.batches(len(se))), len(se))
            scores = np.concatenate(list(in_threads(scored, np.array_split(units, batches))))
        z = np.abs(estimate) / se if self.units.folded else estimate / se
        above = _rows_above(row, estimate, *self.laws, self.positive)
        return np.array([tie_broken(scores, z), above])


def tie_broken(score: Array, z: Array) -> Array:
    """Scores that, as in ``rank``, go by Z-score where rounding cannot tell them apart."""
    score = np.clip(score, -LARGEST_SCORE, LARGEST_SCORE)
    return score + TIE_BREAK * np.maximum(np.abs(score), 1) * np.arcsinh(z / 100)


def _nearer_tail(scores: Array, mass: Array) -> Callable[[Array], Array]:
    """Roughly, the mass above a level or the mass below it, whichever is less."""
    order = np.argsort(scores)
    scores, mass = scores[order], mass[order]
    above = np.append(np.cumsum(mass[::-1])[::-1], 0)
    tail = np.minimum(above + UPPER_FLOOR, 1 - above + LOWER_FLOOR)
    return lambda level: tail[np.searchsorted(scores, level)]


@kernel
def _above(weight: Array, mean: Array, sd: Array, level: float, folded: bool) -> float:
    """The mass above a level, of a mixture with no atom."""
    level, total = max(level, 0.0) if folded else level, 0.0
    for k in range(len(weight)):
        mirror = quick_normal_above((level + mean[k]) / sd[k]) if folded else 0.0
        total += weight[k] * (quick_normal_above((level - mean[k]) / sd[k]) + mirror)
    return total


@kernel
def _mixture_above(levels: Array, weight: Array, mean: Array, sd: Array, folded: bool) -> Array:
    above = np.empty(len(levels))
    for i in range(len(levels)):
        above[i] = _above(weight, mean, sd, levels[i], folded)
    return above


@kernel
def _rows_above(
    row: Array, estimate: Array, weight: Array, mean: Array, sd: Array, folded: bool
) -> Array:
    above = np.empty(len(row))
    for i in range(len(row)):
        above[i] = _above(weight[row[i]], mean[row[i]], sd[row[i]], estimate[i], folded)
    return above


@kernel
def _crossings(
    levels: Array,
    row: Array,
    left: Array,
    width: Array,
    scores: Array,
    weight: Array,
    mean: Array,
    sd: Array,
    folded: bool,
) -> Array:
    """For each level, the mass past every crossing upwards, less that past every one downwards."""
    total = np.zeros(len(levels))
    for panel in range(len(row)):
        a, b, c, r = scores[0, panel], scores[1, panel], scores[2, panel], row[panel]
        i, stop = 0, len(levels)
        while i < stop:
            middle = (i + stop) // 2
            i, stop = (middle + 1, stop) if levels[middle] < min(a, c) else (i, middle)
        while i < len(levels) and levels[i] < max(a, c):
            # Solve rise = t + bend·t(1 − t), which is monotone while |bend| < 1.
            rise, bend = (levels[i] - a) / (c - a), min(max(4 * (b - a) / (c - a) - 2, -0.99), 0.99)
            t = 2 * rise / (1 + bend + math.sqrt((1 + bend) ** 2 - 4 * bend * rise))
            past = _above(weight[r], mean[r], sd[r], left[panel] + t * width[panel], folded)
            total[i] += past if c > a else -past
            i += 1
    return total
