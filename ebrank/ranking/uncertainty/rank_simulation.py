"""Intervals for the true ranks of a few units, by simulating all of them together."""

from functools import partial

import numpy as np

from ebrank.core.cells import Nodes
from ebrank.core.types import Array
from ebrank.posterior.ensembles import oriented, working_prior
from ebrank.posterior.sampling import Sampler
from ebrank.priors.registry import Study
from ebrank.ranking.tails import for_units

# Values simulated, in at most this many draws. The error in a 5% tail is then 0.1% to 0.35%.
VALUES, MOST_DRAWS = 4_000_000, 40_000


def simulated_intervals(study: Study, tail: float) -> Array:
    """The ends of each unit's interval, in a study whose units are their own nodes."""
    return for_units(study, partial(_look_up, study.nodes, _at_nodes(study, tail)))


def _at_nodes(study: Study, tail: float) -> Array:
    """The ends for each node. The seed is fixed, and the nodes are sorted, so they never vary."""
    count, rng = study.count, np.random.default_rng(0)
    draws = min(VALUES // count, MOST_DRAWS)
    sampler = Sampler.start(working_prior(study), *study.nodes[:2], draws, rng)
    theta = oriented(sampler(np.arange(draws), np.arange(count)), study.by)
    if (study.prior.sds == 0).any():
        units = rng.permuted(np.broadcast_to(np.arange(count), theta.shape), axis=1)
        order = np.take_along_axis(units, np.take_along_axis(-theta, units, 1).argsort(), 1)
    else:
        order = np.argsort(-theta)
    times = np.bincount((order * count + np.arange(count)).ravel(), minlength=count * count)
    reached = times.reshape(count, count).cumsum(axis=1) / draws
    return 1.0 + np.array([(reached <= tail).sum(axis=1), (reached < 1 - tail).sum(axis=1)])


def _look_up(nodes: Nodes, values: Array, estimate: Array, se: Array) -> Array:
    """Equal units get the values of the first of them. Complex numbers sort as the nodes do."""
    return values[:, np.searchsorted(nodes.se + 1j * nodes.estimate, se + 1j * estimate)]
