"""Selection: a study that shows only some of its units, by a rule that depends on their data.

Given the prior, the posteriors of the units that are shown are unchanged. Only the fit changes:
each unit's marginal likelihood is divided by its chance of being shown.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import log_ndtr

from ebrank.core.mixtures import log_normal
from ebrank.core.types import Array
from ebrank.likelihoods.base import Slopes, Units


class Selection(Protocol):
    """The chance of being shown, when θ ~ N(mean, variance). Arguments are as in ``Likelihood``."""

    def log_chance(self, units: Units, mean: Array, variance: Array) -> Array: ...

    def slopes(self, units: Units, mean: Array, variance: Array) -> Slopes:
        """``log_chance`` with its derivatives."""


@dataclass(frozen=True)
class Cutoff:
    """Only units with |estimate/se| above ``z`` are shown."""

    z: float

    def log_chance(self, units: Units, mean: Array, variance: Array) -> Array:
        return np.logaddexp(*map(log_ndtr, self._margins(units, mean, variance)))

    def slopes(self, units: Units, mean: Array, variance: Array) -> Slopes:
        value, total = self.log_chance(units, mean, variance), variance + units.se**2
        above, below = self._margins(units, mean, variance)
        up, down = (np.exp(log_normal(edge, np.ones(1)) - value) for edge in (above, below))
        return Slopes(value, (up - down) / np.sqrt(total), -(up * above + down * below) / total / 2)

    def _margins(self, units: Units, mean: Array, variance: Array) -> tuple[Array, Array]:
        """How many sds the estimate's mean is beyond the upper limit, and beyond the lower."""
        sd, limit = np.sqrt(variance + units.se**2), self.z * units.se
        return (mean - limit) / sd, (-mean - limit) / sd
