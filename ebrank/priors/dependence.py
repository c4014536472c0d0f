"""How a prior's centre and scale vary with the standard error."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ebrank.core.types import Array

# The width, in log se, over which the curves level off. A corner would defeat interpolation.
BEND = 0.1


def largeness(sizes: Array, spread: float) -> Array:
    """From 0 for a component of small effects to 1 for one far beyond the spread."""
    return sizes**2 / (sizes**2 + spread**2)


@dataclass(frozen=True, eq=False)
class Dependence:
    """centre(se) and log scale(se), as polynomials in x = log(se / reference).

    Coefficients run from the constant upwards, and may have a leading ``draw`` axis. Outside
    ``limits``, a pair of values of x, the curves level off.

    The far tail need not scale as the bulk does. ``tail`` is a third polynomial, which is added to
    the log scale of components far larger than ``spread``, and in part to that of smaller ones.
    """

    centre: Array = field(default_factory=lambda: np.zeros(1))
    log_scale: Array = field(default_factory=lambda: np.zeros(1))
    reference: float = 1.0
    limits: tuple[float, float] | None = None
    tail: Array = field(default_factory=lambda: np.zeros(1))
    spread: float = 1.0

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
        return _values(self.centre, x), np.exp(_values(self.log_scale, x))

    def stretch(self, se: ArrayLike, sizes: Array) -> Array:
        """The further scale of components of these sizes, as draws × units × components."""
        tail = _values(self.tail, self.position(np.atleast_1d(se)))
        return np.exp(tail[..., None] * largeness(sizes, self.spread))

    def take(self, draws: Array | int) -> Self:
        """The same dependence, for some of its draws."""
        centre, log_scale, tail = (
            curve[draws] if curve.ndim == 2 else curve
            for curve in (self.centre, self.log_scale, self.tail)
        )
        return replace(self, centre=centre, log_scale=log_scale, tail=tail)


def _values(coefficients: Array, x: Array) -> Array:
    """Polynomials at these points, as draws × points."""
    return np.polynomial.polynomial.polyval(x, np.atleast_2d(coefficients).T)
