"""Data fission: judging a top list on a part of each estimate that did not help to make it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtr

from ebrank.core.types import Array, By
from ebrank.likelihoods.base import Units
from ebrank.priors.mixture import NormalMixture
from ebrank.ranking.top_lists import TopList

# Fission leaves this share of each estimate's information for the ranking.
KEPT = 0.8
# The added noise, in standard errors.
NOISE = math.sqrt(1 / KEPT - 1)
# Estimates vary too little if chance would do that less often than this, and by enough to matter.
FALSE_ALARM, SHORTFALL = 0.025, 0.95
SMALLEST_GROUP = 25


@dataclass(frozen=True, eq=False)
class Fission:
    """Each estimate as two independent ones: Y + τ·se·ε to rank by, and Y − se·ε/τ to judge by."""

    whole: Units
    noise: Array
    part: Units

    @classmethod
    def splits(cls, whole: Units, repeats: int, rng: np.random.Generator) -> Iterator[Self]:
        """Independent splits of the same units."""
        se = whole.se / math.sqrt(KEPT)
        for _ in range(repeats):
            noise = rng.standard_normal(len(whole))
            yield cls(
                whole,
                noise,
                replace(whole, estimate=whole.estimate + NOISE * whole.se * noise, se=se),
            )

    @staticmethod
    def prior(prior: NormalMixture) -> NormalMixture:
        """A prior for ``part``. One that depends on the se must not react to the added noise."""
        if prior.dependence is None:
            return prior
        reference = prior.dependence.reference / math.sqrt(KEPT)
        return replace(prior, dependence=replace(prior.dependence, reference=reference))

    def judge(self, listed: TopList, by: By) -> Verdict:
        """An unbiased estimate of the mean true effect of a list made from ``part``."""
        units = listed.units
        weight = listed.share / listed.share.sum()
        if by == "magnitude":
            weight = weight * np.sign(self.part.estimate[units])
        se, noise = self.whole.se[units], self.noise[units] / NOISE
        effect = float(weight @ (self.whole.estimate[units] - se * noise))
        return Verdict(effect, units, weight * se, weight * se * noise)


class Verdict(NamedTuple):
    """A list's estimated mean effect, with each unit's part in its error.

    The error is Σ a·se·(e − ε/τ), for a unit's weight a and its own noise e. By Stein's identity
    the variance of an average over splits is about Σ mean(a·se)² + mean(a·se·ε/τ)².
    """

    effect: float
    units: Array
    own: Array
    added: Array


def mean_effect(verdicts: list[Verdict], less: list[Verdict] | None = None) -> tuple[float, float]:
    """The average over splits, or its difference from another's, and the standard error."""
    if less is verdicts:  # Rounding would leave a trace.
        return 0.0, 0.0
    signed = [(1, verdict) for verdict in verdicts] + [(-1, verdict) for verdict in less or []]
    _, unit = np.unique(np.concatenate([v.units for _, v in signed]), return_inverse=True)
    errors = np.concatenate([sign * np.array([v.own, v.added]) for sign, v in signed], axis=1)
    variance = sum((np.bincount(unit, error) ** 2).sum() for error in errors)
    effect = sum(v.effect for v in verdicts) - sum(v.effect for v in less or [])
    return effect / len(verdicts), math.sqrt(variance) / len(verdicts)


def overstated_errors(units: Units, top: int, by: By) -> tuple[int, float] | None:
    """If a list's worth of the noisiest units vary less than their se allows: how many, how much.

    The two parts of such an estimate err in opposite ways, so its list is judged too harshly.
    """
    size = min(max(top, SMALLEST_GROUP), len(units))
    noisiest = units.se >= np.partition(units.se, -size)[-size]
    estimate, se = units.estimate[noisiest], units.se[noisiest]
    centre = 0 if by == "magnitude" else np.average(estimate, weights=(se.min() / se) ** 2)
    squares, df = np.square((estimate - centre) / se).sum(), len(se) - (by != "magnitude")
    spread = math.sqrt(squares / df)
    return (len(se), spread) if spread < SHORTFALL and chdtr(df, squares) < FALSE_ALARM else None
