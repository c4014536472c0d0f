"""What a p-value of exactly 0 stands for."""

import warnings

import numpy as np

from ebrank.core.errors import EbrankWarning
from ebrank.core.types import Array

# The log of 1e-324, which as a float is still 0.
LOG_UNDERFLOWED = -324 * float(np.log(10))
FEWEST_TO_SEE_ROUNDING = 50


def without_zeros(log_p: Array, *, rounded: bool) -> Array:
    """Finite log p-values. A 0 has underflowed or, if ``rounded``, may have been rounded down."""
    zero = np.isneginf(log_p)
    if not zero.any():
        return log_p
    rest = log_p[np.isfinite(log_p)]
    floor, taken = rest.min(initial=LOG_UNDERFLOWED), "the smallest possible"
    if rounded and (step := _rounding_step(np.exp(rest))):
        floor, taken = np.log(step / 2), f"{step / 2:g}, since the others are rounded to {step:g}"
    warnings.warn(
        f"P-values of exactly 0 ({zero.sum():,}) were taken as {taken}. To tell them apart, give "
        "more digits, z-scores or log p-values.",
        EbrankWarning,
        stacklevel=2,
    )
    return np.where(zero, floor, log_p)


def _rounding_step(p: Array) -> float | None:
    """The last decimal place of p-values that were plainly printed to a fixed number of them."""
    for decimals in range(1, 9) if p.size >= FEWEST_TO_SEE_ROUNDING else ():
        steps = p * 10**decimals
        if np.allclose(steps, np.maximum(np.rint(steps), 1), rtol=0, atol=1e-6):
            return 10.0**-decimals if decimals > 1 else None
    return None
