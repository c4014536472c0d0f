"""Each condition's units, through their likelihood, and their normal approximations."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ebrank.core.types import Array
from ebrank.likelihoods.base import Likelihood, Units

# A count's approximation is placed by a normal prior fitted to at most this many units.
PLACING_UNITS = 5000


class Measured(NamedTuple):
    """One condition's units, and their ascending positions among all the study's units."""

    positions: Array
    units: Units

    def among(self, positions: Array) -> Units:
        """The units at these positions, all of which it must have."""
        return self.units[np.searchsorted(self.positions, positions.astype(self.positions.dtype))]


@dataclass(frozen=True, eq=False)
class Measurements:
    """``count`` units, each measured in at least one of the conditions."""

    conditions: tuple[str, ...]
    measured: tuple[Measured, ...]
    count: int

    @property
    def likelihood(self) -> Likelihood:
        """The first condition's. The others differ only in what they learnt from their rows."""
        return self.measured[0].units.likelihood

    @property
    def counted(self) -> bool:
        """Whether the data are counts, for which the estimate and se are a poor summary."""
        return self.likelihood.scale.link.name != "identity"

    def log_se(self) -> Iterator[Array]:
        """For each condition's units, the log of an se that owes nothing to the outcome."""
        return (np.log(units.likelihood.design_se(units)) for _, units in self.measured)

    def placing(self) -> Array:
        """Conditions × (mean, variance) of the normal priors that place ``approximated``."""
        if not self.counted:
            return np.zeros((len(self.conditions), 2))
        return np.array([_normal_prior(units) for _, units in self.measured])

    def approximated(self, placing: Array) -> tuple[Array, Array]:
        """Estimates and standard errors on the link's scale, conditions × units; 0 if missing."""
        estimate, se = np.zeros((2, len(self.conditions), self.count))
        for j, (positions, units) in enumerate(self.measured):
            pair = _site(units, *placing[j]) if self.counted else (units.estimate, units.se)
            estimate[j, positions], se[j, positions] = pair
        return estimate, se


def _site(units: Units, mean: float, variance: float) -> tuple[Array, Array]:
    """The normal likelihoods that give the exact posterior mean and variance under this prior.

    This is one step of expectation propagation (Minka 2001). A count of 0 needs no correction.
    """
    slopes = units.likelihood.slopes(units, np.array(mean), np.array(variance))
    total = 1 / np.maximum(slopes.by_mean**2 - 2 * slopes.by_variance, 1e-12)
    # The floor covers rounding, which for a huge count is as large as its error variance.
    noise = np.maximum(total - variance, np.minimum(units.se**2, total) / 100)
    return mean + slopes.by_mean * (variance + noise), np.sqrt(noise)


def _normal_prior(units: Units) -> tuple[float, float]:
    """The mean and variance of a normal prior, by Fisher scoring."""
    if not len(units):
        return 0.0, 1.0
    order = np.lexsort((units.se, units.estimate))
    units = units[order[:: -(-len(units) // PLACING_UNITS)]]
    mean, variance = float(np.average(units.estimate, weights=units.se**-2)), 0.25
    for _ in range(12):
        estimate, se = _site(units, mean, variance)
        weight = 1 / (variance + se**2)
        mean += float(np.clip(np.average(estimate - mean, weights=weight), -0.5, 0.5))
        wanted = np.average((estimate - mean) ** 2 - se**2, weights=weight**2)
        variance = float(np.clip(wanted, max(variance / 3, 1e-3), min(variance * 3, 25)))
    return mean, variance
