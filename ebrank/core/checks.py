"""Checks of single arguments. Each error names the argument."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any, get_args

from ebrank.core.errors import InputError
from ebrank.core.types import By

# Beyond this, the square of estimate/se overflows.
LARGEST = 1e70
# No count need be larger, and the pre-posterior laws resolve percentiles to one part in this many.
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
        named = high < MOST_UNITS or (_is_number(value) and value > high)
        limits = f"from {low:,}" + f" to {high:,}" * named
        raise InputError(f"{name} is {_shown(value)}: give a whole number {limits}.")
    return int(value)


def check_rate(rate: Any, name: str) -> None:
    """Refuse an error rate that is not a probability."""
    if not 0 < number(rate, name) < 1:
        raise InputError(f"{name} must be between 0 and 1, such as 0.05; it is {rate}.")


def one_of(value: Any, name: str, known: Iterable[str]) -> str:
    """One of a few words."""
    known = list(known)
    if not isinstance(value, str) or value not in known:
        raise InputError(f"{name} is {value!r:.40}: use one of {', '.join(known)}.")
    return value


def resolve_by(by: str | None, *, genetic: bool = False) -> By:
    """What "best" means. In genetic data a sign only says which allele was coded."""
    if by is None:
        return "magnitude" if genetic else "effect"
    for known in get_args(By):
        if known == ("effect" if by == "highest" else by):
            return known
    raise InputError(f"by={by!r} is not known: use highest, effect, lowest or magnitude.")


def require_units(count: int, fewest: int, task: str) -> None:
    """Refuse a study with too few usable rows."""
    if count < fewest:
        raise InputError(
            f"Too few usable rows to {task}: {count}, and it takes {fewest}. "
            "Each needs its counts, or a finite estimate and a standard error above 0."
        )


def scalar(value: Any) -> Any:
    """A single NumPy or xarray value as Python's own; anything else as it is."""
    return value.item() if getattr(value, "shape", None) == () else value


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _shown(value: Any) -> str:
    return f"{value!r:.40}, which is text" if isinstance(value, str) else f"{value!s:.40}"
