"""Each unit's chance of lying beyond given thresholds, on the scale on which larger is better."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ebrank.core.rivals import MASS, MEAN, NEXT, VARIANCE, rival_tree
from ebrank.core.table import Function, Table, tabulate
from ebrank.core.types import Array, By
from ebrank.data.blocks import collect
from ebrank.posterior.ensembles import Ensemble, oriented_posterior, working_prior
from ebrank.priors.mixture import NormalMixture
from ebrank.priors.registry import Study
from ebrank.ranking.scores import TOLERANCE, in_batches, table_axes


def for_units(study: Study, function: Function) -> Array:
    """Quantities × units, from a function that is defined where the study's nodes are."""
    return collect(study.blocks, partial(_unsigned, function) if study.folded else function)


def list_thresholds(
    study: Study, ensembles: list[Ensemble], sizes: Array
) -> list[tuple[float, float]]:
    """H̄⁻¹(1 − N/n) for many N, from the leaves of the ensemble's tree, which are always few."""
    whole = Ensemble.average(ensembles)
    tree = rival_tree(whole.weight, whole.mean, whole.sd, study.count, whole.folded)
    leaves = tree[tree[:, NEXT] == np.arange(1, len(tree) + 1)]
    weight, mean, variance = (leaves[:, column].copy() for column in (MASS, MEAN, VARIANCE))
    compact = Ensemble(weight, mean, np.sqrt(variance), whole.folded)
    return [compact.threshold(size / study.count) for size in sizes]


def beyond(study: Study, thresholds: list[tuple[float, float]]) -> Function:
    """The probit of being beyond each threshold, given with the share of an atom that it takes."""
    prior = working_prior(study)
    return partial(in_batches, prior, _Tails(prior, study.by, thresholds))


def tail_table(
    study: Study, thresholds: list[tuple[float, float]], tolerance: float = TOLERANCE
) -> Table:
    """``beyond``, interpolated."""
    exact, axes = beyond(study, thresholds), table_axes(study)[0]
    return tabulate(exact, study.nodes, axes, lambda v, se: tolerance * np.maximum(np.abs(v), 1))


@dataclass(frozen=True, eq=False)
class _Tails:
    prior: NormalMixture
    by: By
    thresholds: list[tuple[float, float]]

    def __call__(self, estimate: Array, se: Array) -> Array:
        posterior = oriented_posterior(self.prior.posterior(estimate, se).pooled(), self.by)
        folded = self.by == "magnitude"
        return np.array(
            [posterior.probit_above(t, share=share, folded=folded) for t, share in self.thresholds]
        )


def _unsigned(function: Function, estimate: Array, se: Array) -> Array:
    return function(np.abs(estimate), se)
