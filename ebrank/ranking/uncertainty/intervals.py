"""Equal-tailed credible intervals for θ."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ebrank.core.compiled import kernel
from ebrank.core.mixtures import Mixture, mass_above, upper_quantile
from ebrank.core.refining import tabulate_twice
from ebrank.core.table import Table
from ebrank.core.types import Array
from ebrank.data.blocks import collect
from ebrank.posterior.ensembles import working_prior
from ebrank.priors.mixture import NormalMixture
from ebrank.priors.registry import Study
from ebrank.ranking.scores import Shrinkage, in_batches, table_axes

# The error allowed in interpolating an end, as a share of the se, or of the prior's spread if that
# is less. At a corner it can be five times this.
END_ERROR = 2e-3
# In units of that error: an end this close to an atom is on it, and one this close is recomputed.
ON_ATOM, NEAR_ATOM = 0.02, 10.0
# A component with less of a unit's posterior than this, as a share of the tail, is left out.
NEGLIGIBLE = 1e-10


def effect_intervals(study: Study, level: float) -> Array:
    """The lower and upper ends, for each usable unit."""
    axes, guess = table_axes(study)
    prior = working_prior(study)
    ends = _Ends(prior, (1 - level) / 2, guess)
    table = tabulate_twice(partial(in_batches, prior, ends), study.nodes, axes, ends.tolerance)
    return collect(study.blocks, partial(_intervals, ends, table, study.folded))


def posterior_quantiles(posterior: Mixture, tails: Array, folded: bool) -> Array:
    """For each tail and unit: the t with that mass beyond it, and the share of an atom at t."""
    return _quantiles(posterior.weight, posterior.mean, posterior.sd, tails, folded)


@dataclass(frozen=True, eq=False)
class _Ends:
    """The exact ends, less a first guess."""

    prior: NormalMixture
    tail: float
    guess: Shrinkage

    def __call__(self, estimate: Array, se: Array) -> Array:
        posterior = self.prior.posterior(estimate, se).pooled()
        ends, _ = posterior_quantiles(posterior, np.array([1 - self.tail, self.tail]), False)
        return ends - self.guess(estimate, se)

    def tolerance(self, values: Array, se: Array) -> Array:
        return np.broadcast_to(END_ERROR * np.minimum(se, self.guess.spread), values.shape)


def _intervals(exact: _Ends, table: Table, folded: bool, estimate: Array, se: Array) -> Array:
    seen = np.abs(estimate) if folded else estimate
    ends = table(seen, se) + exact.guess(seen, se)
    atom = _nearest_atom(exact.prior, ends, se)
    if atom is not None:
        # Whether an interval takes in an atom matters more than its last digits do.
        error = exact.tolerance(ends, se) + 4 * np.spacing(np.abs(atom)) / ON_ATOM
        distance = np.abs(ends - atom)
        unsure = ((distance > ON_ATOM * error) & (distance < NEAR_ATOM * error)).any(axis=0)
        if unsure.any():
            units = seen[unsure], se[unsure]
            ends[:, unsure] = in_batches(exact.prior, exact, *units) + exact.guess(*units)
        ends = np.where(np.abs(ends - atom) <= ON_ATOM * error, atom, ends)
    ends[1] = np.maximum(*ends)
    # Adding 0 turns −0 into 0.
    return np.where(estimate < 0, -ends[::-1], ends) + 0.0 if folded else ends


def _nearest_atom(prior: NormalMixture, ends: Array, se: Array) -> Array | None:
    """Of the atoms that are at one place in every draw, if there are any."""
    means, sds = np.atleast_2d(prior.means, prior.sds)
    atoms = np.unique(means[0, ~sds.any(axis=0) & (means == means[0]).all(axis=0)])
    centre, scale = 0.0, 1.0
    if prior.dependence is not None:
        if np.ptp(np.atleast_2d(prior.dependence.centre), axis=0).any():
            return None
        centre, scale = (curve[0] for curve in prior.dependence.take(0)(se))
    if not atoms.size:
        return None
    between = (atoms[1:] + atoms[:-1]) / 2
    return centre + scale * atoms[np.searchsorted(between, (ends - centre) / scale)]


@kernel
def _quantiles(weight: Array, mean: Array, sd: Array, tails: Array, folded: bool) -> Array:
    found = np.zeros((2, len(tails), len(weight)))
    least = NEGLIGIBLE * min(tails[0], tails[-1])
    kept = np.empty((3, weight.shape[1]))
    for unit in range(len(weight)):
        size = 0
        for k in range(weight.shape[1]):
            if weight[unit, k] > least:
                kept[0, size], kept[1, size] = weight[unit, k], mean[unit, k]
                kept[2, size] = sd[unit, k]
                size += 1
        w, m, s = kept[0, :size], kept[1, :size], kept[2, :size]
        for i in range(len(tails)):
            t = found[0, i, unit] = upper_quantile(w, m, s, tails[i], folded)
            above, at = mass_above(w, m, s, t, folded)
            found[1, i, unit] = (tails[i] - above) / at if at else 0.5
    return found
