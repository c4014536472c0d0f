"""Work on millions of values without temporary arrays of the same size."""

from collections.abc import Callable

import numpy as np

from ebrank.core.order import midranks
from ebrank.core.types import Array
from ebrank.io.blocks import map_arrays

# Above this, 15 decimals move a probability by under 1e-11 of itself.
SMALLEST_TIDIED = 1e-4


def in_blocks(function: Callable[[Array], Array], values: Array, out: Array | None = None) -> Array:
    """An elementwise function of the values, in blocks that stay in the processor's cache."""
    result = np.empty(values.size) if out is None else out
    list(map_arrays(lambda block, part: np.copyto(part, function(block)), values, result))
    return result


def by_rank(table: Array, key: Array) -> Array:
    """Each unit's entry in a table that runs from the smallest key up. NaN keys get NaN.

    Tied keys must have equal entries.
    """
    ranks = in_blocks(lambda block: np.fmax(-block, -np.inf), key)
    midranks(ranks, out=ranks)
    found = in_blocks(lambda rank: table.take(rank.astype(np.intp) - 1, mode="clip"), ranks, ranks)
    found[np.isnan(key)] = np.nan
    return found


def tidy(probability: Array) -> Array:
    """Without the rounding error of the log scale, so that 0.05 still passes a level of 0.05."""
    return np.where(probability > SMALLEST_TIDIED, probability.round(15), probability)
