"""Covariates of variants, which change each one's prior odds of being causal.

The log odds are linear in the columns of a design, as in fgwas (Pickrell 2014). So an annotation
moves the effect within a locus, and makes a locus that is rich in it likelier to hold one.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ebrank.core.types import Array
from ebrank.genetics.locus_prior import LocusPrior, Variants, fit_locus_prior, null_factor
from ebrank.likelihoods.selection.rules import Selection
from ebrank.priors.design.basis import MOST_COLUMN_LEVELS, Design, Points
from ebrank.priors.design.shrinkage import group_variances, membership

# Fisher scoring ends when no log odds moves by the first number. None moves by over the second.
SETTLED, LONGEST_STEP = 0.02, 1.5
MOST_STEPS = 30
# The prior variance of the intercept, which is in effect free.
VAGUE = 25.0
# The description names at most this many levels at each end.
LEVELS_SHOWN = 3


class Annotated(NamedTuple):
    """The variants with their fitted odds, and what each covariate does, in words."""

    variants: Variants
    words: tuple[str, ...]


def annotate(
    variants: Variants, design: Design, values: Array, cutoff: Selection | None
) -> Annotated:
    """Fit the odds by penalised likelihood. ``values`` is covariates × variants.

    The sizes of the effects keep the law that they have without annotations.
    """
    prior = fit_locus_prior(variants.pooled()[0], cutoff)
    scoring = _Scoring(variants, prior, design, values, cutoff)
    members = membership([group.columns + 1 for group in design.groups], design.width + 1)
    fixed = np.append(VAGUE, np.zeros(design.width))
    coefficients, variances = np.zeros(design.width + 1), None
    for _ in range(MOST_STEPS):
        scores = scoring.by_locus(coefficients)
        information = scores.T @ scores
        score = scores.sum(axis=0) + information @ coefficients
        variances, posterior = group_variances(score, information, members, variances, fixed=fixed)
        step = posterior.mean - coefficients
        length = max(abs(step[0]), *(np.ptp(effect) for effect in design.effects(step[1:])))
        coefficients += step / max(length / LONGEST_STEP, 1)
        if length < SETTLED:
            break
    odds = scoring.odds(coefficients)
    words = map(_in_words, design.points, design.effects(coefficients[1:]), values)
    return Annotated(replace(variants, odds=odds * len(variants.peak) / odds.sum()), tuple(words))


class _Scoring:
    """Each locus's derivatives of its log-likelihood, in the intercept and the coefficients."""

    def __init__(
        self,
        variants: Variants,
        prior: LocusPrior,
        design: Design,
        values: Array,
        cutoff: Selection | None,
    ) -> None:
        self.variants, self.design, self.values = variants, design, values
        self.factors = prior.factors(variants)
        self.no_effect = prior.weights[0] * null_factor(variants.peak)
        shown = prior.chances_shown(variants, cutoff) * prior.weights
        self.mass, self.null_mass = shown[:, 1:].sum(axis=1), shown[:, 0]

    def odds(self, coefficients: Array) -> Array:
        log_odds = np.full(len(self.factors), coefficients[0])
        effects = self.design.effects(coefficients[None, 1:])
        for points, effect, values in zip(self.design.points, effects, self.values, strict=True):
            if effect.any():
                log_odds += points.look_up(effect, values)[0]
        return self.variants.odds * np.exp(log_odds.clip(-30, 30))

    def by_locus(self, coefficients: Array) -> Array:
        """Loci × coefficients: the posterior mean of each column, less its prior mean."""
        variants, odds = self.variants, self.odds(coefficients)
        after = 1 / (self.no_effect + variants.totals(odds * self.factors))
        before = self.mass / (self.null_mass + self.mass * variants.totals(odds))
        moved = self.factors * np.repeat(after, variants.sizes) - np.repeat(before, variants.sizes)
        moved *= odds
        scores = [variants.totals(moved)]
        for points, table, values in zip(
            self.design.points, self.design.tables, self.values, strict=True
        ):
            scores += [
                variants.totals(moved * points.look_up(row[None], values)[0]) for row in table
            ]
        return np.column_stack(scores)


def _in_words(points: Points, effect: Array, values: Array) -> str:
    """What one covariate does to the odds of being causal."""
    if len(points.levels) > MOST_COLUMN_LEVELS:
        return f"{points.name} is not used for loci, as it has over {MOST_COLUMN_LEVELS} levels."
    if not effect.any():
        return f"{points.name} does not change a variant's odds of being causal."
    if points.knots is not None:
        low, high = points.knots[[0, -1]]
        return (
            f"A variant's odds of being causal are {np.exp(effect[-2] - effect[0]):.3g} times as "
            f"high where {points.name} is {high:.3g} as where it is {low:.3g}."
        )
    counts = np.bincount(points.entries(values), minlength=len(points))
    names, usual = (*points.levels, "missing"), counts.argmax()
    others = [level for level in np.argsort(-effect) if counts[level] and level != usual]
    if len(others) > 2 * LEVELS_SHOWN:
        others = others[:LEVELS_SHOWN] + others[-LEVELS_SHOWN:]
    ratios = ", ".join(f"{names[k]} {np.exp(effect[k] - effect[usual]):.3g}" for k in others)
    return f"Odds of being causal by {points.name}, with {names[usual]} as 1: {ratios}."
