"""Checks of single arguments. Each error names the argument."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ebrank.core.errors import InputError
from ebrank.core.types import Array
from ebrank.io.summaries import LARGEST

# The laws resolve percentiles to about one part in this many.
MOST_UNITS = 10**12


def number(value: Any, name: str, low: float = -LARGEST, high: float = LARGEST) -> float:
    """A real number strictly between two limits."""
    value = scalar(value)
    if not (_is_number(value) and low < value < high):
        # The widest limits are named only to a value that breaks them.
        widest = math.inf if _is_number(value) and LARGEST <= abs(value) < math.inf else LARGEST
        limits = [f"above {low:g}"] * (low > -widest) + [f"below {high:g}"] * (high < widest)
        raise InputError(
            f"{name} is {_shown(value)}: give a finite number {' and '.join(limits)}".strip() + "."
        )
    return float(value)


def whole(value: Any, name: str, low: int = 1, high: int = MOST_UNITS) -> int:
    """A whole number within two limits. 1e6 counts as one."""
    value = scalar(value)
    if not (_is_number(value) and low <= value <= high and value % 1 == 0):
        raise InputError(
            f"{name} is {_shown(value)}: give a whole number from {low:,} to {high:,}."
        )
    return int(value)


def list_sizes(n: ArrayLike) -> Array:
    """Sizes of top lists, in any shape."""
    return np.vectorize(whole, otypes=[int])(np.asarray(n, object), "n")


def one_of(value: Any, name: str, known: Iterable[str]) -> str:
    """One of a few words."""
    known = list(known)
    if not isinstance(value, str) or value not in known:
        raise InputError(f"{name} is {value!r:.40}: use one of {', '.join(known)}.")
    return value


def fractions(values: ArrayLike, name: str) -> Array:
    """Numbers from 0 to 1, in any shape."""
    try:
        array = np.asarray(values, float)
        if ((array >= 0) & (array <= 1)).all():
            return array
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} must be from 0 to 1: the 95th percentile is 0.95.")


def plain(values: Array) -> Any:
    """A float for a single value; otherwise the array."""
    return values if np.ndim(values) else float(values)


def scalar(value: Any) -> Any:
    """A single NumPy or xarray value as Python's own; anything else as it is."""
    return value.item() if getattr(value, "shape", None) == () else value


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _shown(value: Any) -> str:
    return f"{value!r:.40}, which is text" if isinstance(value, str) else f"{value!s:.40}"
