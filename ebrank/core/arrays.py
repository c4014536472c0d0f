"""Checks of arrays that users hand in."""

from typing import Any

import numpy as np

from ebrank.core.errors import InputError
from ebrank.core.types import Array


def as_numbers(values: Any, name: str) -> Array:
    """Floats, with NaN for masked or missing values."""
    try:
        if np.iscomplexobj(values):
            raise TypeError
        if hasattr(values, "filled"):
            values = np.ma.filled(values.astype(float), np.nan)
        if hasattr(values, "iloc") and values.ndim == 1 and values.dtype == object:
            values = values.where(values.notna(), np.nan)
        return np.array(values, dtype=float, order="C", copy=None)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be real numbers, with NaN for missing values.") from None


def for_each_unit(values: Any, name: str, estimate: Array) -> Array:
    """One number for each estimate, from that many or from one for all."""
    numbers = as_numbers(values, name)
    if numbers.ndim == 0:
        return np.full(estimate.shape, numbers)
    if numbers.shape != estimate.shape:
        raise InputError(
            f"There are {estimate.size} estimates but {name} has shape {numbers.shape}: "
            "give one value for each."
        )
    return numbers
