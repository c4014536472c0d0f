"""What a family is given to fit: a study, compressed."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol, Self, runtime_checkable

import numpy as np

from ebrank.core.cells import (
    EXACT_BITS,
    Cells,
    Grid,
    Nodes,
    weighted_distribution,
    weighted_quantile,
)
from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.types import Array
from ebrank.data.blocks import Blocks, collect
from ebrank.likelihoods.cutoff_detection import LOWEST_CUTOFF, could_be_cut, find_cutoff, z_cutoff
from ebrank.priors.dependence import Dependence
from ebrank.priors.fitting.count_errors import se_is_from_counts
from ebrank.priors.mixture import NormalMixture

# Up to this many units or nodes are used as they are.
FEW_NODES = 2000
# Cells for the ensemble, in se and in log se. Its tails are then right to about 1e-4 of themselves.
FINE_CELL = (0.2, 0.1)
# Cells for fitting, which cost at most about 0.1 of log-likelihood in a million units.
COARSE_CELL = (0.5, 0.25)
# In fitting, no unit counts as more than this many times as precise as the lower quartile. One
# that did could win any likelihood by drawing an atom to itself.
MOST_PRECISE = 1000.0
# The sampling variance of log se at about 25 degrees of freedom.
NOISY_SE = 0.02


@dataclass(frozen=True, eq=False)
class Evidence:
    """Weighted nodes whose log-likelihood is that of the study's units.

    Attributes
    ----------
    estimate, se, weight
        At most a few thousand nodes. Up to 2,000 units are their own nodes, sorted.
    symmetric
        The prior must be symmetric about 0. The estimates have then lost their signs.
    cutoff
        Only units with |estimate/se| above this were kept; 0 for a whole study.
    observed
        The usable units themselves.
    """

    estimate: Array
    se: Array
    weight: Array
    symmetric: bool
    cutoff: float
    observed: Blocks

    @cached_property
    def count(self) -> int:
        """The number of units."""
        return round(self.weight.sum())

    @cached_property
    def centre(self) -> float:
        """The median estimate, with noisy units counting for less; 0 if ``symmetric``."""
        if self.symmetric:
            return 0.0
        precision = 1 / (self.se**2 + self.se_quantile(0.25) ** 2)
        return float(weighted_quantile(self.estimate, self.weight * precision, 0.5))

    @cached_property
    def spread(self) -> float:
        """A robust sd of the more precise half of the estimates, and at least their typical se."""
        precise = self.se <= self.se_quantile(0.5) * (1 + 1e-9)
        distance = np.abs(self.estimate[precise] - self.centre)
        typical = float(weighted_quantile(distance, self.weight[precise], 0.5)) / 0.6745
        return max(typical, self.se_quantile(0.25))

    @cached_property
    def se_follows_estimate(self) -> bool:
        """Whether se shares its estimate's noise, from a count or a widening for ``df``."""
        if self.observed.se_noise > NOISY_SE * self.observed.count:
            return True
        return se_is_from_counts(self.observed, Nodes(self.estimate, self.se, self.weight))

    def se_quantile(self, q: float) -> float:
        """A quantile of the units' standard errors."""
        return float(np.interp(q, *self._se_distribution))

    def subset(self, nodes: Array) -> Self:
        """The evidence of some of the nodes."""
        estimate, se, weight = self.estimate[nodes], self.se[nodes], self.weight[nodes]
        return replace(self, estimate=estimate, se=se, weight=weight)

    def standardised(self, curves: Dependence) -> Self:
        """The evidence on the scale of u, for θ = centre(se) + scale(se)·u."""
        centre, scale = (curve[0] for curve in curves(self.se))
        return replace(self, estimate=(self.estimate - centre) / scale, se=self.se / scale)

    @cached_property
    def _se_distribution(self) -> tuple[Array, Array]:
        return weighted_distribution(self.se, self.weight)


@runtime_checkable
class Family(Protocol):
    """A way to fit a prior. Everything else is written once, for the prior it returns."""

    def fit(self, evidence: Evidence, rng: np.random.Generator) -> NormalMixture: ...


def compress(blocks: Blocks, *, folded: bool) -> Nodes:
    """The study's nodes, in one order whatever that of its rows; of |estimate| if ``folded``."""
    if blocks.count <= FEW_NODES:
        estimate, se = collect(blocks, _both)
        estimate = np.abs(estimate) if folded else estimate
        order = np.lexsort([estimate, se])
        return Nodes(estimate[order], se[order], np.ones(blocks.count))
    centre = 0.0
    if not folded:
        estimates = collect(blocks, _estimate)
        estimates.partition(blocks.count // 2)
        centre = float(estimates[blocks.count // 2])
        del estimates
    grid = Grid(centre, min(blocks.map(_smallest_se)), *FINE_CELL, units=blocks.count)
    return grid.nodes(blocks.map(partial(_cells, grid, folded)))


def gather_evidence(
    blocks: Blocks, nodes: Nodes, *, symmetric: bool, cutoff: float | None = None
) -> Evidence:
    """Coarsen a study's nodes for fitting, and settle the p-value ``cutoff`` it was cut at."""
    limit = _selection(blocks, cutoff, symmetric)
    # Rows of one sign may be all that were kept. A symmetric prior suits them either way.
    if limit and (nodes.estimate.min() > 0 or nodes.estimate.max() < 0):
        symmetric, nodes = True, nodes._replace(estimate=np.abs(nodes.estimate))
    centre = 0.0 if symmetric else float(weighted_quantile(nodes.estimate, nodes.weight, 0.5))
    se = max(nodes.se.min(), weighted_quantile(nodes.se, nodes.weight, 0.25) / MOST_PRECISE)
    fine = nodes = nodes._replace(se=_moderated(np.maximum(nodes.se, se), nodes.weight, blocks))
    # Very precise units fill many cells. Those far from the centre are widened until few remain.
    for bits, stretch in ((EXACT_BITS, 1), (6, 1), (4, 1), (3, 1), (3, 2), (2, 2), (2, 4)):
        if len(nodes.weight) <= FEW_NODES * (1 if nodes is fine else 2):
            break
        nodes = Grid(centre, se, COARSE_CELL[0], COARSE_CELL[1] * stretch, bits).compress(nodes)
    return Evidence(*nodes, symmetric, limit, blocks)


def _moderated(se: Array, weight: Array, blocks: Blocks) -> Array:
    """Standard errors with the small ones raised by as much as chance alone has lowered them.

    A noisy se that came out small makes its unit's z large. Taken at its word, it would teach the
    prior that precise units have effects.
    """
    if not (noise := blocks.se_noise / blocks.count):
        return se
    deviation = np.log(se) - np.average(np.log(se), weights=weight)
    chance = noise / max(np.average(deviation**2, weights=weight), noise)
    return se * np.exp(-chance * np.minimum(deviation, 0))


def _selection(blocks: Blocks, cutoff: float | None, symmetric: bool) -> float:
    """The |z| below which rows were left out: as given, or as the data plainly show."""
    if cutoff is not None:
        limit = z_cutoff(cutoff)
        below = sum(blocks.map(partial(_count_within, 0.9 * limit))) if limit else 0
        if below > 0.02 * blocks.count:
            raise InputError(
                f"{below:,} rows have p well above the cut-off {cutoff:g}. A cut-off says how the "
                "rows were already selected: give the right one, or leave it out."
            )
        return limit
    if not could_be_cut(sum(blocks.map(partial(_count_within, LOWEST_CUTOFF))), blocks.count):
        return 0.0
    found = find_cutoff(collect(blocks, np.divide), signed=not symmetric)
    if found is None:
        return 0.0
    warnings.warn(
        f"The rows stop sharply at p = {found:.3g}, so the prior is fitted as if only those below "
        "it were kept. Give the cut-off if it was another, or 1 if no rows were left out.",
        EbrankWarning,
        stacklevel=2,
    )
    return z_cutoff(found)


def _both(estimate: Array, se: Array) -> Array:
    return np.array([estimate, se])


def _estimate(estimate: Array, se: Array) -> Array:
    return estimate


def _smallest_se(estimate: Array, se: Array) -> float:
    return float(se.min(initial=np.inf))


def _count_within(z: float, estimate: Array, se: Array) -> int:
    return int(np.count_nonzero(np.abs(estimate) < z * se))


def _cells(grid: Grid, folded: bool, estimate: Array, se: Array) -> Cells:
    return grid.cells(np.abs(estimate) if folded else estimate, se)
