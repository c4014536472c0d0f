"""Each unit's chance of being the best of many. A normal count of rivals is too rough for that."""

from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri

from ebrank.core.table import Function
from ebrank.core.types import Array
from ebrank.posterior.ensembles import Ensemble
from ebrank.priors.registry import Study
from ebrank.ranking.tails import beyond, for_units, list_thresholds, tail_table

# Thresholds that so many units are expected to pass. Below the last, a unit is first less than once
# in 100 times, and the steps leave an error of about 0.002.
PASSING = np.arange(1, 61) / 10
# Units with less chance than this of passing any count only as a Poisson number of rivals.
CONTENDING = 0.02
PROBIT_ERROR = 0.02


def chance_of_first(study: Study, ensembles: list[Ensemble]) -> tuple[Array, Array]:
    """The positions of the units that have any real chance, and their chances."""
    thresholds = list_thresholds(study, ensembles, PASSING)
    lowest = tail_table(study, thresholds[-1:], PROBIT_ERROR)
    contends = partial(_contends, lowest)
    units = np.flatnonzero(for_units(study, contends))
    if not len(units):
        return units, np.zeros(0)
    found = study.blocks.map(partial(_chosen, contends, study.folded))
    above = ndtr(beyond(study, thresholds)(*np.concatenate(list(found), axis=1)))
    log_below = np.log1p(-np.minimum(above, 1 - 1e-12))
    log_none = log_below.sum(axis=1) - np.maximum(PASSING - above.sum(axis=1), 0)
    # ∫ pr(no rival is above t) over the unit's own θ = t, by the trapezium rule.
    unbeaten = np.vstack([np.ones(len(units)), np.exp(log_none[:, None] - log_below)])
    return units, (np.diff(above, axis=0, prepend=0) * (unbeaten[1:] + unbeaten[:-1]) / 2).sum(0)


def _contends(probits: Function, estimate: Array, se: Array) -> Array:
    return probits(estimate, se)[0] > ndtri(CONTENDING)


def _chosen(contends: Function, folded: bool, estimate: Array, se: Array) -> Array:
    estimate = np.abs(estimate) if folded else estimate
    kept = contends(estimate, se)
    return np.array([estimate[kept], se[kept]])
