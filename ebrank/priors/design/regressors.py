"""The columns that a prior's curves are regressed on: a constant, precision and covariates."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ebrank.core.types import Array
from ebrank.priors.dependence import BEND, Dependence
from ebrank.priors.design.basis import Design
from ebrank.priors.design.shrinkage import HURDLE, membership

# The rows of a fit's coefficients. Covariates have no part in the last.
CENTRE, LOG_SCALE, SHARE, TAIL = CURVE_ROWS = range(4)
# The constant and the polynomial in log se come first.
POLYNOMIAL = 12
# The largest prior sd of a coefficient of the log scale or the share. Where the true effects are
# far smaller than the noise, the likelihood alone would hardly limit them.
MOST_SD, MOST_COVARIATE_SD = 0.6, 2.0
# That of the centre in log se, in spreads. It keeps rounding errors in equal se from being fitted.
MOST_CENTRE_SD = 6.0
# A line in log se, its broad bends and its fine ones: each one's range of degrees, and the squared
# z-score that it must pass.
SE_TERMS = (((1, 2), 4.5), ((2, 4), 6.0), ((4, POLYNOMIAL), 10.0))
# That of a line in log se for the far tail's scale alone.
TAIL_HURDLE = 8.0
# With n units each hurdle is higher by this over n, since z-scores then have long tails.
FEW_UNITS_HURDLE = 60
# It is also higher by this times n. Effects below that change no ranks, and only cost time.
HURDLE_PER_UNIT = 5e-5


class Penalties(NamedTuple):
    """Which columns a curve uses, their groups × those columns, and each group's settings."""

    columns: Array
    members: Array
    hurdle: Array
    most: Array


@dataclass(frozen=True, eq=False)
class Regressors:
    """A design, with a polynomial in log se.

    ``polynomial`` has the coefficients of its first columns, from the constant upwards, in the
    ``position`` of ``axis``. The prior may depend on those only if ``precision``, and the share of
    large effects may vary only if ``share``.
    """

    axis: Dependence
    polynomial: Array
    design: Design
    precision: bool
    share: bool
    #: Whether the centre alone may vary, for now.
    centre_only: bool = False

    @classmethod
    def of(
        cls, se: Array, weight: Array, bounds: Array, design: Design, precision: bool, share: bool
    ) -> Self:
        """``bounds`` are the lowest, middle and highest se that the curves should follow."""
        low, _, high = np.log(bounds / bounds[1])
        axis = Dependence(reference=float(bounds[1]), limits=(low - BEND, high + BEND))
        x, mass = axis.position(se), weight / weight.sum()
        # Chebyshev's polynomials stay small over the whole range. They keep the size of log se,
        # so that the dependence fades smoothly as that range narrows.
        degree, reach = np.arange(POLYNOMIAL), (high - low) / 2 + BEND
        knots = (high + low) / 2 + reach * np.cos(np.pi * degree / degree[-1])
        heights = np.cos(np.pi * np.outer(degree, degree) / degree[-1])
        polynomial = np.linalg.solve(np.vander(knots, increasing=True), heights).T
        polynomial[1:] *= reach / degree[1:, None]
        polynomial[:2] = np.eye(2, POLYNOMIAL)
        # Each column has mean 0, and the bends are uncorrelated with the line.
        columns = polynomial @ np.vander(x, POLYNOMIAL, increasing=True).T
        polynomial[1:, 0] -= columns[1:] @ mass
        line = x - x @ mass
        slopes = columns[2:] @ (line * mass) / (line**2 @ mass + 1e-12)
        polynomial[2:] -= np.outer(slopes, polynomial[1])
        return cls(axis, polynomial, design, precision, share)

    def powers(self, se: Array) -> Array:
        """The constant and the columns in log se, as columns × units."""
        x = self.axis.position(se)
        return self.polynomial @ np.vander(x, POLYNOMIAL, increasing=True).T

    def penalties(self, curve: int, count: float) -> Penalties:
        """Those of one of the ``CURVE_ROWS``. The centre and log scale have a free constant."""
        groups = [] if self.centre_only and curve != CENTRE else self._groups(curve)
        indices = [group[0] for group in groups]
        hurdle, most_sd = np.reshape([group[1:] for group in groups], (-1, 2)).T
        hurdle = hurdle + FEW_UNITS_HURDLE / count + HURDLE_PER_UNIT * count
        members = membership(indices, POLYNOMIAL + self.design.width)
        used = members.sum(axis=0) > 0
        used[0] = curve in (CENTRE, LOG_SCALE)
        return Penalties(np.flatnonzero(used), members[:, used], hurdle, most_sd**2)

    def _groups(self, curve: int) -> list[tuple[Array, float, float]]:
        """For each group of a curve's columns: its columns, its hurdle and its largest prior sd."""
        if curve == TAIL:
            return [(np.array([1]), TAIL_HURDLE, MOST_SD)] if self.precision else []
        # The more covariates there are, the larger the largest z-score that chance gives. The
        # group of all the lines is a single trial.
        many = HURDLE + 2 * np.log(max(len(self.design.points), 1))
        of_covariates, of_se = (
            (np.inf, MOST_CENTRE_SD) if curve == CENTRE else (MOST_COVARIATE_SD, MOST_SD)
        )
        groups = [
            (POLYNOMIAL + group.columns, HURDLE if group.covariate is None else many, of_covariates)
            for group in self.design.groups
            if curve != SHARE or (self.share and group.kind != "bends")
        ]
        if self.precision and curve != SHARE:
            groups += [(np.arange(*degrees), hurdle, of_se) for degrees, hurdle in SE_TERMS]
        return groups

    def in_log_se(self, coefficients: Array) -> Array:
        """The polynomial that the columns make with these coefficients, along the last axis."""
        return coefficients[..., :POLYNOMIAL] @ self.polynomial
