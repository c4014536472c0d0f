"""How a prior's centre and scale vary with the standard error."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ebrank.core.types import Array

# The width, in log se, over which the curves level off. A corner would defeat interpolation.
BEND = 0.1


@dataclass(frozen=True, eq=False)
class Dependence:
    """centre(se) and log scale(se), as polynomials in x = log(se / reference).

    Coefficients run from the constant upwards, and may have a leading ``draw`` axis. Outside
    ``limits``, a pair of values of x, both curves level off.
    """

    centre: Array = field(default_factory=lambda: np.zeros(1))
    log_scale: Array = field(default_factory=lambda: np.zeros(1))
    reference: float = 1.0
    limits: tuple[float, float] | None = None

    def position(self, se: ArrayLike) -> Array:
        """x: the log of the relative standard error, held within the limits."""
        x = np.log(np.asarray(se, dtype=float) / self.reference)
        if self.limits is None:
            return x
        low, high = self.limits
        return low + BEND * (np.logaddexp(0, (x - low) / BEND) - np.logaddexp(0, (x - high) / BEND))

    def __call__(self, se: ArrayLike) -> tuple[Array, Array]:
        """The centre and the scale, each draws × units."""
        x = self.position(np.atleast_1d(se))
        centre, log_scale = (
            np.polynomial.polynomial.polyval(x, np.atleast_2d(coefficients).T)
            for coefficients in (self.centre, self.log_scale)
        )
        return centre, np.exp(log_scale)

    def take(self, draws: Array | int) -> Self:
        """The same dependence, for some of its draws."""
        centre, log_scale = (c[draws] if c.ndim == 2 else c for c in (self.centre, self.log_scale))
        return replace(self, centre=centre, log_scale=log_scale)
