"""Equal-tailed credible intervals for the true ranks. Equal true effects are ordered at random.

A unit's rank is 1 plus the number of rivals above it. That is uncertain for two reasons: its own θ
is, and given its θ the count is. With few units the ranks are simulated. With many, the count is
nearly normal, and the two spreads add in quadrature.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit, ndtri

from ebrank.core.cells import Grid, Nodes
from ebrank.core.compiled import in_threads, kernel
from ebrank.core.mixtures import Mixture, mass_above
from ebrank.core.rivals import RELATIVE_ERROR, contest, rival_tree
from ebrank.core.types import Array, By
from ebrank.priors.fitting import Study
from ebrank.priors.mixture import NormalMixture
from ebrank.ranking.ensembles import Ensemble, working_prior
from ebrank.ranking.intervals import posterior_quantiles
from ebrank.ranking.refining import tabulate_twice
from ebrank.ranking.sampling import Sampler
from ebrank.ranking.scores import table_axes
from ebrank.ranking.tails import (
    for_units,
    in_batches,
    oriented,
    oriented_ensembles,
    oriented_posterior,
)

# Up to this many units the ranks are simulated. Such units are their own nodes.
FEW_UNITS = 1000
# Values simulated, in at most this many draws. The error in a 5% tail is then 0.1% to 0.35%.
VALUES, MOST_DRAWS = 4_000_000, 40_000
# The error allowed in interpolating an end, as a share of the interval's width.
WIDTH_ERROR = 3e-3
# The count's variance needs only two digits: coarse cells, few draws of the prior, and a ladder
# with a rung for each of the outer nodes and a few between.
COARSE_CELL = (1.0, 0.7)
VARIANCE_DRAWS = 4
OUTER_RUNGS, INNER_RUNGS = 150, 64


def rank_intervals(study: Study, level: float) -> Array:
    """The best and the worst rank of the interval, for each usable unit."""
    tail = (1 - level) / 2
    if study.count <= FEW_UNITS:
        return for_units(study, partial(_look_up, study.nodes, _simulated(study, tail)))
    ensembles = oriented_ensembles(study)
    pooled = Ensemble.average(ensembles)
    places, which = np.unique(
        oriented(pooled.mean[pooled.sd == 0], "magnitude" if pooled.folded else "effect"),
        return_inverse=True,
    )
    exact = _Ends(
        working_prior(study),
        study.by,
        study.count,
        tail,
        [rival_tree(h.weight, h.mean, h.sd, study.count, h.folded) for h in ensembles],
        (
            np.append(places, np.inf),
            np.bincount(which, pooled.weight[pooled.sd == 0], len(places) + 1),
        ),
        _count_variance(study, -ndtri(tail)),
    )
    function = partial(in_batches, exact.prior, exact)
    table = tabulate_twice(function, study.nodes, table_axes(study)[0], _tolerance)
    ends = for_units(study, table)
    expit(ends, out=ends)
    ends *= study.count + 1
    return np.rint(ends, out=ends).clip(1, study.count, out=ends)


def _simulated(study: Study, tail: float) -> Array:
    """The ends for each node. The seed is fixed, and the nodes are sorted, so they never vary."""
    count, rng = study.count, np.random.default_rng(0)
    draws = min(VALUES // count, MOST_DRAWS)
    sampler = Sampler.start(study.prior, *study.nodes[:2], draws, rng)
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


@dataclass(frozen=True, eq=False)
class _Ends:
    """The ends r, before rounding, as log(r/(n + 1 − r))."""

    prior: NormalMixture
    by: By
    units: int
    tail: float
    rivals: list[Array]
    atoms: tuple[Array, Array]
    variance: tuple[Array, Array]

    def __call__(self, estimate: Array, se: Array) -> Array:
        own = np.array([[self.tail], [0.5], [1 - self.tail]])
        posterior = oriented_posterior(self.prior, self.by, estimate, se)
        t, share = posterior_quantiles(posterior, own.ravel(), self.by == "magnitude")
        points = Mixture(np.zeros((t.size, 1)), t.reshape(-1, 1), np.zeros((t.size, 1)))
        above = np.array([contest(tree, points, False)[0].reshape(t.shape) for tree in self.rivals])
        places, masses = self.atoms
        atom = np.searchsorted(places, t)
        tied = np.where(places[atom] == t, masses[atom], 0)
        # The ensemble includes the unit itself, which is above t with the chance ``own``.
        count = self.units * (above.mean(axis=0) + (share - 0.5) * tied) - own
        variance = np.maximum(np.interp(t, *self.variance) - own * (1 - own), 0)
        variance += self.units**2 * above.var(axis=0)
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
        return oriented_posterior(prior, study.by, nodes.estimate[batch], nodes.se[batch])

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
