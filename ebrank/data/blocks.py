"""A study as blocks of usable units. Fitting and ranking see nothing else of where it is kept."""

from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

import numpy as np

from ebrank.core.compiled import in_threads
from ebrank.core.types import Array

Result = TypeVar("Result")

# Small enough that a block's working arrays stay in the processor's cache.
BLOCK = 1 << 16


class Blocks(Protocol):
    """Usable units, in input order. No result depends on where the blocks are cut."""

    @property
    def count(self) -> int:
        """The number of units."""

    @property
    def se_noise(self) -> float:
        """The sampling variance of log se, summed over units; 0 unless they have a ``df``."""

    def map(self, function: Callable[[Array, Array], Result]) -> Iterator[Result]:
        """``function(estimate, se)`` of each block, in order. The function can be pickled."""


def map_arrays(function: Callable[..., Result], *arrays: Array) -> Iterator[Result]:
    """Apply a function to matching blocks of arrays, on every core."""
    size = len(arrays[0])
    if size <= BLOCK:
        return iter([function(*arrays)])
    return in_threads(
        lambda start: function(*(array[start : start + BLOCK] for array in arrays)),
        range(0, size, BLOCK),
    )


def collect(blocks: Blocks, function: Callable[[Array, Array], Array]) -> Array:
    """A function's values for every unit, joined along the last axis."""
    joined, start = np.empty(0), 0
    for values in blocks.map(function):
        if start == 0:
            joined = np.empty((*values.shape[:-1], blocks.count), values.dtype)
        joined[..., start : start + values.shape[-1]] = values
        start += values.shape[-1]
    return joined


def in_blocks(function: Callable[[Array], Array], values: Array, out: Array | None = None) -> Array:
    """An elementwise function of the values, in blocks that stay in the processor's cache."""
    result = np.empty(values.size) if out is None else out
    list(map_arrays(lambda block, part: np.copyto(part, function(block)), values, result))
    return result
