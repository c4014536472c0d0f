"""Central credible intervals for the true ranks. Equal true effects are ordered at random.

A unit's rank is 1 plus the number of rivals above it. That is uncertain for two reasons: its own θ
is, and given its θ the count is. With few units the ranks are simulated. With many, the count is
nearly normal, and the two spreads add in quadrature.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, ndtri

from ebrank.core.cells import Grid, weighted_quantile
from ebrank.core.compiled import in_threads, kernel
from ebrank.core.mixtures import Mixture, mass_above
from ebrank.core.refining import tabulate_twice
from ebrank.core.rivals import RELATIVE_ERROR, contest, rival_tree
from ebrank.core.types import Array, By
from ebrank.posterior.ensembles import (
    Ensemble,
    oriented_ensembles,
    oriented_posterior,
    working_prior,
)
from ebrank.priors.mixture import NormalMixture
from ebrank.priors.registry import Study
from ebrank.ranking.scores import in_batches, table_axes
from ebrank.ranking.tails import for_units
from ebrank.ranking.uncertainty.first_place import chance_of_first
from ebrank.ranking.uncertainty.intervals import posterior_quantiles
from ebrank.ranking.uncertainty.rank_simulation import simulated_intervals

# Up to this many units the ranks are simulated. Such units are their own nodes.
FEW_UNITS = 1000
# The error allowed in interpolating an end, as a share of the interval's width.
WIDTH_ERROR = 3e-3
# The count's variance needs only two digits: coarse cells, few draws of the prior, and a ladder
# with a rung for each of the outer nodes and a few between.
COARSE_CELL = (1.0, 0.7)
VARIANCE_DRAWS = 4
OUTER_RUNGS, INNER_RUNGS = 150, 64
# How far apart the nodes' atoms can be told, in log se.
ATOM_BLUR = 0.05


def rank_intervals(study: Study, level: float) -> Array:
    """The best and the worst rank of the interval, for each usable unit."""
    tail = (1 - level) / 2
    if study.count <= FEW_UNITS:
        return simulated_intervals(study, tail)
    study = _blur_moving_atoms(study)
    ensembles = oriented_ensembles(study)
    rivals = [_Rivals.of(ensemble, study.count) for ensemble in ensembles]
    variance = _count_variance(study, -ndtri(tail))
    exact = _Ends(working_prior(study), study.by, study.count, tail, rivals, variance)
    function = partial(in_batches, exact.prior, exact)
    table = tabulate_twice(function, study.nodes, table_axes(study)[0], _tolerance)
    ends = for_units(study, table)
    expit(ends, out=ends)
    ends *= study.count + 1
    contenders, chances = chance_of_first(study, ensembles)
    ends[0, contenders[chances > tail]] = 1
    return np.rint(ends, out=ends).clip(1, study.count, out=ends)


def _blur_moving_atoms(study: Study) -> Study:
    """An atom that moves with the se is known to the ensemble only at its nodes, so widen it."""
    prior, nodes = study.prior, study.nodes
    if prior.dependence is None or not (prior.sds == 0).any():
        return study
    low, high = np.log(weighted_quantile(nodes.se, nodes.weight, [0.01, 0.99]))
    log_se = np.linspace(low, high, 20)
    if log_se[0] == log_se[1]:
        return study
    scale = prior.dependence(np.exp(log_se[1:]))[1][..., None]
    slope = np.diff(prior.components(np.exp(log_se)).mean, axis=1) / (log_se[1] - log_se[0])
    blur = ATOM_BLUR * np.abs(slope / scale).mean(axis=1).reshape(prior.sds.shape)
    return replace(study, prior=replace(prior, sds=np.where(prior.sds == 0, blur, prior.sds)))


class _Rivals(NamedTuple):
    """One draw's ensemble: its tree, and the places and masses of its atoms."""

    tree: Array
    places: Array
    masses: Array

    @classmethod
    def of(cls, ensemble: Ensemble, units: int) -> Self:
        weight, mean, sd, folded = ensemble.weight, ensemble.mean, ensemble.sd, ensemble.folded
        places, atom = np.unique((np.abs(mean) if folded else mean)[sd == 0], return_inverse=True)
        masses = np.bincount(atom, weight[sd == 0], len(places) + 1)
        return cls(rival_tree(weight, mean, sd, units, folded), np.append(places, np.inf), masses)

    def above(self, t: Array, share: Array) -> Array:
        """The mass above t, with this share of that at t."""
        zeros = np.zeros((t.size, 1))
        split = contest(self.tree, Mixture(zeros, t.reshape(-1, 1).copy(), zeros), False)[0]
        atom = np.searchsorted(self.places, t)
        tied = np.where(self.places[atom] == t, self.masses[atom], 0)
        return split.reshape(t.shape) + (share - 0.5) * tied


@dataclass(frozen=True, eq=False)
class _Ends:
    """The ends r, before rounding, as log(r/(n + 1 − r))."""

    prior: NormalMixture
    by: By
    units: int
    tail: float
    rivals: list[_Rivals]
    variance: tuple[Array, Array]

    def __call__(self, estimate: Array, se: Array) -> Array:
        own = np.array([[self.tail], [0.5], [1 - self.tail]])
        log_weight, mean, sd = oriented_posterior(self.prior.posterior(estimate, se), self.by)
        counts, variances = np.empty((2, self.prior.draws, len(own), len(se)))
        for draw, rivals in enumerate(self.rivals):
            posterior = Mixture(log_weight[draw], mean[draw], sd[draw])
            t, share = posterior_quantiles(posterior, own.ravel(), self.by == "magnitude")
            # The ensemble includes the unit itself, which is above t with the chance ``own``.
            counts[draw] = self.units * rivals.above(t, share) - own
            variances[draw] = np.maximum(np.interp(t, *self.variance) - own * (1 - own), 0)
        count, variance = counts.mean(axis=0), variances.mean(axis=0) + counts.var(axis=0)
        # The tree's own error shows only among very many, very precise units.
        variance += (RELATIVE_ERROR / 8 * np.minimum(count, self.units - count)) ** 2
        reach = np.sqrt((count - count[1]) ** 2 + ndtri(self.tail) ** 2 * variance)
        # Ends that overshoot are bent back smoothly; a corner would defeat interpolation.
        ends = 1 + count[1] + np.array([-reach[0], reach[2]])
        return np.log(_positive(ends) / _positive(self.units + 1 - ends))


def _positive(x: Array) -> Array:
    """x from 1.5 up, where rounding starts to see it, and a positive curve below."""
    short = np.maximum(1.5 - x, 0) / 1.5
    return np.maximum(x, 1.5) / (1 + short + short**2 + short**3)


def _tolerance(ends: Array, se: Array) -> Array:
    # An error δ in the log-odds moves a rank by n·p·(1 − p)·δ.
    p = expit(ends)
    allowed = WIDTH_ERROR * (p[1] - p[0]) / (p * (1 - p))
    return np.clip(allowed, RELATIVE_ERROR / 8, 0.01)


def _count_variance(study: Study, z: float) -> tuple[Array, Array]:
    """A ladder of t, and on it Σ S(1 − S), where S is a unit's chance of being above t."""
    nodes, prior = study.nodes, study.prior.thinned(VARIANCE_DRAWS)
    grid = Grid(float(np.median(nodes.estimate)), float(np.median(nodes.se)), *COARSE_CELL)
    nodes = grid.compress(nodes)
    folded = study.by == "magnitude"

    def posterior(batch: slice) -> Mixture:
        given_draw = prior.posterior(nodes.estimate[batch], nodes.se[batch])
        return oriented_posterior(given_draw.pooled(), study.by)

    batches = prior.batches(len(nodes.se))
    mean, sd = np.concatenate([posterior(batch).moments() for batch in batches], axis=1)
    # A unit that stands alone has a rung at each of its own ends, so that it cancels exactly.
    rungs = (mean + np.array([[-z], [0], [z]]) * sd).ravel()
    rungs = np.unique(np.abs(rungs) if folded else rungs)
    if len(rungs) > 2 * OUTER_RUNGS + INNER_RUNGS:
        inner = rungs[OUTER_RUNGS:-OUTER_RUNGS]
        inner = inner[np.linspace(0, len(inner) - 1, INNER_RUNGS).astype(int)]
        rungs = np.concatenate([rungs[:OUTER_RUNGS], inner, rungs[-OUTER_RUNGS:]])

    def variance(batch: slice) -> Array:
        part = posterior(batch)
        return _variance(part.weight, part.mean, part.sd, nodes.weight[batch], rungs, folded)

    return rungs, np.sum(list(in_threads(variance, batches)), axis=0)


@kernel
def _variance(
    weight: Array, mean: Array, sd: Array, units: Array, rungs: Array, folded: bool
) -> Array:
    """Each node visits the rungs outwards from its mean, until it is sure which side it is on."""
    total = np.zeros(len(rungs))
    for node in range(len(units)):
        w, m, s = weight[node], mean[node], sd[node]
        centre = 0.0
        for k in range(len(w)):
            centre += w[k] * (abs(m[k]) if folded else m[k])
        low, high = 0, len(rungs)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if rungs[middle] < centre else (low, middle)
        for rung, step in ((low, 1), (low - 1, -1)):
            while 0 <= rung < len(rungs):
                above, at = mass_above(w, m, s, rungs[rung], folded)
                above += at / 2
                total[rung] += units[node] * above * (1 - above)
                if units[node] * (above if step > 0 else 1 - above) < 1e-6:
                    break
                rung += step
    return total
