"""Two-arm tests, ranked by the ratio of the arms' proportions."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from ebrank.core.types import Array
from ebrank.likelihoods.base import Likelihood, MapColumns, Units, value_range
from ebrank.likelihoods.counted import (
    HALF,
    Counted,
    binomial_shape,
    from_log_odds,
    log_odds,
    signed_root,
    trial_codes,
)
from ebrank.likelihoods.scales import RATIO, Scale


@dataclass(frozen=True)
class TwoArm(Counted):
    """Given a test's total successes, the treatment's are binomial with log odds θ + allocation.

    The allocation is the log of the ratio of the arms' trials. It is the units' ``extra``
    coordinate, unless all share it. Conditioning removes the control's own rate, exactly so when
    successes are rare. Common ones vary less than Poisson counts do, so the counts are scaled up
    to give the log ratio its binomial variance.
    """

    scale: Scale = RATIO
    allocation: float | None = None

    name = "two-arm"

    def status(self, *columns: Array) -> Array:
        treated = trial_codes(*columns[:2])
        return np.where(treated, treated, trial_codes(*columns[2:]))

    def raw(self, *columns: Array) -> tuple[Array, Array]:
        treated, treated_trials, control, control_trials = columns
        with np.errstate(all="ignore"):
            added = np.where((treated == 0) | (control == 0), HALF, 0.0)
            allocation = treated_trials / control_trials
            corrected = (treated + added) / (control + added) / allocation
            variance = _dispersion(*columns) * (1 / (treated + added) + 1 / (control + added))
            ratio = np.where(control == 0, corrected, treated / control / allocation)
            return ratio, corrected * np.sqrt(variance)

    def calibrated(self, study: MapColumns) -> Likelihood:
        low, high = value_range(study, _allocation)
        return replace(self, allocation=low if low == high else None)

    def units(self, *columns: Array) -> Units:
        dispersion, allocation = self.overdispersion * _dispersion(*columns), _allocation(*columns)
        estimate, se = log_odds(columns[0] / dispersion, columns[2] / dispersion)
        extra = allocation[None] if self.allocation is None else None
        return Units(self, estimate - allocation, se, extra)

    def effective(self, units: Units) -> tuple[Array, Array]:
        """The effective successes of the treatment, and of both arms."""
        treated, control = from_log_odds(units.estimate + self._offset(units), units.se)
        return treated, np.maximum(treated + control, 0)

    def shape(self, units: Units) -> Array:
        return binomial_shape(*from_log_odds(units.estimate + self._offset(units), units.se))

    def design_se(self, units: Units) -> Array:
        share = expit(self._offset(units))
        return 1 / np.sqrt((self.effective(units)[1] + 2 * HALF) * share * (1 - share))

    def z_scores(self, units: Units) -> Array:
        treated, total = self.effective(units)
        share = expit(self._offset(units))
        return signed_root([treated, total - treated], [total * share, total * (1 - share)])

    def simulate(self, units: Units, theta: Array, rng: np.random.Generator) -> Units:
        total, offset = self.effective(units)[1], self._offset(units)
        whole = np.maximum(np.rint(total), 1)
        treated = rng.binomial(whole.astype(np.int64), expit(theta + offset)) * (total / whole)
        estimate, se = log_odds(treated, total - treated)
        return replace(units, estimate=estimate - offset, se=se)

    def _offset(self, units: Units) -> Array:
        return np.full(len(units), self.allocation) if units.extra is None else units.extra[0]


def _allocation(*columns: Array) -> Array:
    return np.log(columns[1] / columns[3])


def _dispersion(
    treated: Array, treated_trials: Array, control: Array, control_trials: Array
) -> Array:
    """The binomial variance of the log ratio, as a share of its Poisson variance."""
    treated_fails = 1 - treated / (treated_trials + 1)
    control_fails = 1 - control / (control_trials + 1)
    weighted = (control + HALF) * treated_fails + (treated + HALF) * control_fails
    return weighted / (treated + control + 2 * HALF)
