"""Testing a prior on units that it has not seen."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ebrank.core.mixtures import log_selected, log_sum
from ebrank.core.table import tabulate
from ebrank.core.types import Array
from ebrank.data.blocks import Blocks, collect
from ebrank.data.summaries import Summaries
from ebrank.posterior.ensembles import working_prior
from ebrank.priors.mixture import NormalMixture
from ebrank.priors.registry import Study
from ebrank.ranking.scores import in_batches, table_axes

# The error allowed in interpolating a log density, as a share of its size past 1.
DENSITY_ERROR = 1e-6
# The log density lost by a unit that is 10 sd from what was predicted.
HOPELESS = 50.0
# A difference of more than this many standard errors counts as clear.
CLEAR = 2.0
# The standard error of a smaller difference in log-likelihood cannot be relied on; and among very
# many units, a difference this small for each is detectable but of no consequence.
SMALL_DIFFERENCE, SMALL_FOR_EACH = 4.0, 2e-5


@dataclass(frozen=True, eq=False)
class Units(Summaries):
    """Usable units with their working se, which remember how noisy that is for each on average."""

    noise: float = 0.0

    @classmethod
    def of(cls, blocks: Blocks) -> Self:
        """A study's units, in memory."""
        estimate, se = collect(blocks, lambda *pair: np.array(pair))
        return cls(estimate, se, noise=blocks.se_noise / max(blocks.count, 1))

    @property
    def se_noise(self) -> float:
        return self.noise * self.count

    def take(self, rows: Array) -> Self:
        """Some of the units."""
        return replace(self, estimate=self.estimate[rows], se=self.se[rows])

    def sorted(self, *, folded: bool) -> Self:
        """In order of se, then estimate, so that folds and noise ignore the order of the rows."""
        pairs = np.sort(self.se + 1j * (np.abs(self.estimate) if folded else self.estimate))
        return replace(self, estimate=pairs.imag.copy(), se=pairs.real.copy())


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


def scorable(densities: list[Array], se: Array) -> Array:
    """Which units some prior foresaw. The others would decide a comparison by chance alone."""
    return np.max(densities, axis=0) + np.log(se) > -HOPELESS


def fits_as_well(differences: Array) -> bool:
    """Whether a prior is as good as the best, from each unit's log density less the best's."""
    behind, error = total(differences)
    slack = max(CLEAR * error, SMALL_DIFFERENCE, SMALL_FOR_EACH * len(differences))
    # One dreadful miss makes the standard error as large as the difference.
    return bool(-behind <= slack and differences.min() > -HOPELESS)


def total(terms: Array) -> tuple[float, float]:
    """A sum over units, and its standard error."""
    return float(terms.sum()), float(terms.std(ddof=1) * math.sqrt(len(terms)))
