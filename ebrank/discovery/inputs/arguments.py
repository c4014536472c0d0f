"""Checks on arrays of values."""

from typing import Any

from ebrank.core.arrays import as_numbers
from ebrank.core.errors import InputError
from ebrank.core.types import Array


def numbers(values: Any, name: str) -> Array:
    """One float for each unit."""
    array = as_numbers(values, name)
    if array.ndim != 1:
        raise InputError(f"{name} has shape {array.shape}: give one value for each unit.")
    return array


def refuse(values: Array, wrong: Array, rule: str) -> None:
    """Name the first value that breaks a rule."""
    if wrong.any():
        place = wrong.argmax()
        raise InputError(f"{rule}, but value {place + 1} of {values.size} is {values[place]:.10g}.")
