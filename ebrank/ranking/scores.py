"""What each unit's posterior says of it, measured against the ensemble."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ebrank.core.cells import weighted_quantile
from ebrank.core.mixtures import Mixture
from ebrank.core.rivals import contest, rival_tree
from ebrank.core.table import Axes, Function, Table, tabulate
from ebrank.core.types import Array, By
from ebrank.posterior.ensembles import (
    Ensemble,
    oriented_ensembles,
    oriented_posterior,
    working_prior,
)
from ebrank.priors.mixture import NormalMixture
from ebrank.priors.registry import Study

# The error allowed in interpolating a probit, as a share of its size past 1. Twice this is allowed
# in the log-odds of the expected rank, and in means and sds as a share of the se (or of twice the
# prior's spread, if that is less).
TOLERANCE = 3e-4
# Between these probits, chances of 1e-4 and 1e-7, the error allowed grows tenfold.
DEEP_TAIL = (3.7, 5.2)
# The top list, a quarter as many again and LEADERS more are evaluated directly, up to a limit.
LEADERS, MOST_LEADERS = 200, 12_000

# The rows of ``Scorer``'s result. RANK_SCORE is log((n + 1 − r)/r) for the expected rank r, and
# TOP_SCORE is the probit of being beyond the threshold.
MEAN, SD, RANK_SCORE, TOP_SCORE, LFSR = range(5)


def in_batches(prior: NormalMixture, function: Function, estimate: Array, se: Array) -> Array:
    """A function of the units' posteriors, holding only a few of those at a time."""
    return np.concatenate([function(estimate[b], se[b]) for b in prior.batches(len(se))], axis=1)


class Shrinkage(NamedTuple):
    """A first guess at the posterior mean. What remains is small, whatever the se."""

    centre: float
    spread: float

    def __call__(self, estimate: Array, se: Array) -> Array:
        gain = self.spread**2 / (self.spread**2 + se * se)
        return self.centre + gain * (estimate - self.centre)


def table_axes(study: Study) -> tuple[Axes, Shrinkage]:
    """Axes along which the study's posteriors are smooth, and its prior's typical shrinkage."""
    nodes, prior = study.nodes, working_prior(study)
    components = prior.components(weighted_quantile(nodes.se, nodes.weight, [0.05, 0.5, 0.95]))
    centre = 0.0 if prior.symmetric else weighted_quantile(nodes.estimate, nodes.weight, 0.5)
    blur = components.sd[components.log_weight > -np.inf].min()
    # Where a dependence levels off, it bends faster than anything else does in log se.
    height = 0.05 if prior.dependence and prior.dependence.limits else 0.1
    spread = components.pooled().moments()[1][1]
    return Axes(float(centre), float(blur), height), Shrinkage(float(centre), float(spread))


@dataclass(frozen=True, eq=False)
class _Posteriors:
    """The exact scores, in the form that interpolates best."""

    prior: NormalMixture
    by: By
    units: int
    rivals: list[Array]
    threshold: float
    share: float
    guess: Shrinkage

    def __call__(self, estimate: Array, se: Array) -> Array:
        return in_batches(self.prior, self._scores, estimate, se)

    def tolerance(self, values: Array, se: Array) -> Array:
        size = np.abs(values)
        allowed = np.maximum(size, 1.0) * np.interp(size, DEEP_TAIL, [1, 10])
        allowed[[MEAN, SD]] = 2 * np.minimum(se, 2 * self.guess.spread)
        allowed[RANK_SCORE] = 2.0
        return TOLERANCE * allowed

    def _scores(self, estimate: Array, se: Array) -> Array:
        folded = self.by == "magnitude"
        given_draw = self.prior.posterior(estimate, se)
        posterior = given_draw.pooled()
        given_draw, oriented = (oriented_posterior(p, self.by) for p in (given_draw, posterior))
        mean, sd = posterior.moments()
        # Units are independent only given the hyperparameters, so each draw has its own rivals.
        chances = sum(
            contest(tree, Mixture(*parts), folded)
            for tree, *parts in zip(self.rivals, *given_draw, strict=True)
        )
        from_top, from_bottom = self.units * np.maximum(chances, 0) / self.prior.draws + 0.5
        positive = posterior.probit_above(0.0)
        return np.array(
            [
                mean - self.guess(estimate, se),
                sd,
                np.log(from_bottom / from_top),
                oriented.probit_above(self.threshold, share=self.share, folded=folded),
                positive,
                -(
                    posterior.probit_above(0.0, share=1.0)
                    if (self.prior.sds == 0).any()
                    else positive
                ),
            ]
        )


@dataclass(frozen=True, eq=False)
class Scorer:
    """Estimates and standard errors → the rows MEAN, SD, RANK_SCORE, TOP_SCORE and LFSR.

    A unit's scores do not depend on the block it comes in.
    """

    exact: _Posteriors
    table: Table
    folded: bool

    @property
    def threshold(self) -> float:
        """H̄⁻¹(1 − N/n), on the scale of θ."""
        return -self.exact.threshold if self.exact.by == "lowest" else self.exact.threshold

    def __call__(self, estimate: Array, se: Array) -> Array:
        seen = np.abs(estimate) if self.folded else estimate
        scores = self.table(seen, se)
        scores[MEAN] += self.exact.guess(seen, se)
        if self.folded:
            scores[MEAN] *= np.sign(estimate)
        np.maximum(scores[SD], 0, out=scores[SD])
        ndtr(-np.maximum(scores[LFSR], scores[LFSR + 1]), out=scores[LFSR])
        return scores[: LFSR + 1]


def make_scorer(study: Study, top: int) -> Scorer:
    """Form the ensemble, find the top list's threshold, and tabulate the scores."""
    ensembles = oriented_ensembles(study)
    rivals = [rival_tree(h.weight, h.mean, h.sd, study.count, h.folded) for h in ensembles]
    threshold, share = Ensemble.average(ensembles).threshold(top / study.count)
    axes, guess = table_axes(study)
    exact = _Posteriors(
        working_prior(study), study.by, study.count, rivals, threshold, share, guess
    )
    table = tabulate(exact, study.nodes, axes, exact.tolerance)
    for score in (RANK_SCORE, TOP_SCORE):
        table = table.exact_leaders(score, study.nodes, min(1.25 * top + LEADERS, MOST_LEADERS))
    return Scorer(exact, table, study.folded)
