"""Testing a prior on data it has not seen: held-out folds, and data fission."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ebrank.core.mixtures import log_selected, log_sum
from ebrank.core.order import midranks
from ebrank.core.table import tabulate
from ebrank.core.types import Array, By
from ebrank.io.blocks import collect
from ebrank.io.summaries import Summaries
from ebrank.priors.evidence import Family
from ebrank.priors.fitting import Study
from ebrank.priors.mixture import NormalMixture
from ebrank.ranking.ensembles import Ensemble, working_prior
from ebrank.ranking.ranks import order, z_scores
from ebrank.ranking.scores import table_axes
from ebrank.ranking.tails import for_units, in_batches, oriented_ensembles, tail_table

# Fission leaves this share of each estimate's information for the ranking.
KEPT = 0.8
# The added noise, in standard errors.
NOISE = math.sqrt(1 / KEPT - 1)
# The error allowed in interpolating a log density, as a share of its size past 1.
DENSITY_ERROR = 1e-6


class TopList(NamedTuple):
    """The positions of a list's units, and each one's share of a place: ties share the last."""

    units: Array
    share: Array


def top_list(score: Array, top: int, ranks: Callable[[Array], Array] | None = None) -> TopList:
    """The units with the highest scores. ``ranks`` may order those at some positions instead."""
    last = np.partition(score, -top)[-top]
    # Scores within rounding of the last one may be put before it.
    units = np.flatnonzero(score >= last - 1e-9 * abs(last))
    rank = midranks(score[units]) if ranks is None else ranks(units)
    _, group, sizes = np.unique(rank, return_inverse=True, return_counts=True)
    return TopList(units, np.clip((top + 0.5 - rank) / sizes[group] + 0.5, 0, 1))


def best_list(study: Study, top: int) -> TopList:
    """The units whose ``top_rank`` is at most ``top``."""
    threshold = Ensemble.average(oriented_ensembles(study)).threshold(top / study.count)
    score = for_units(study, tail_table(study, [threshold]))[0]
    z = collect(study.blocks, lambda estimate, se: z_scores(study.by, estimate, se))
    return top_list(score, top, lambda units: order(study, z[units], score[units]))


def held_out_density(trained: Study, units: Summaries, cutoff: float) -> Array:
    """The log density of other units, given that only |estimate/se| above ``cutoff`` is seen."""
    exact = _Density(working_prior(trained), cutoff)
    table = tabulate(
        lambda estimate, se: in_batches(exact.prior, exact, estimate, se),
        trained.nodes,
        table_axes(trained)[0],
        lambda values, se: DENSITY_ERROR * np.maximum(np.abs(values), 1),
    )
    density = collect(units, lambda y, se: table(np.abs(y) if trained.folded else y, se))[0]
    return density - np.log(units.se)


@dataclass(frozen=True, eq=False)
class _Density:
    """The log density of estimate/se, which is free of the unit of measurement."""

    prior: NormalMixture
    cutoff: float

    def __call__(self, estimate: Array, se: Array) -> Array:
        density = self.prior.log_density(estimate, se) + np.log(se)
        if self.cutoff:
            log_weight, mean, sd = self.prior.components(se).pooled()
            se = se[:, None]
            density -= log_sum(log_weight + log_selected(mean, sd**2 + se**2, self.cutoff * se))
        return density[None]


@dataclass(frozen=True, eq=False)
class Fission:
    """Each estimate as two independent ones: Y + τ·se·ε to rank by, and Y − se·ε/τ to judge by."""

    whole: Summaries
    noise: Array
    part: Summaries

    @classmethod
    def splits(cls, whole: Summaries, repeats: int, rng: np.random.Generator) -> Iterator[Self]:
        """Independent splits of the same units."""
        se = whole.se / math.sqrt(KEPT)
        for _ in range(repeats):
            noise = rng.standard_normal(whole.count)
            yield cls(whole, noise, Summaries(whole.estimate + NOISE * whole.se * noise, se))

    @staticmethod
    def prior(prior: Family | NormalMixture) -> Family | NormalMixture:
        """A prior for ``part``. One that depends on the se must not react to the added noise."""
        if not isinstance(prior, NormalMixture) or prior.dependence is None:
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
