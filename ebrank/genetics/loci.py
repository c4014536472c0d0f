"""Lead variants and their loci, by distance alone.

Going down the ranking, a variant leads a new locus unless it is within the window of an earlier
lead, whose locus it then joins. This is PLINK's clumping without its test of r².
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from ebrank.core.errors import InputError
from ebrank.core.types import Array
from ebrank.data.blocks import BLOCK, map_arrays
from ebrank.data.datasets import dataset_to_frame, is_dataset

if TYPE_CHECKING:
    import xarray as xr

WINDOW = 500_000
COLUMNS = ("chromosome", "position")
# A place is one integer: the chromosome's number above these bits, and the position in them.
# Positions and windows stay below a quarter of that, so no window spans two chromosomes.
POSITION_BITS = 40
LONGEST = 1 << (POSITION_BITS - 2)
UNPLACED = -1
# What files give as the chromosome when it is not known. Leading zeros are dropped, so 0 is too.
UNKNOWN = ("", ".", "na", "nan", "-9", "un")
# Variants are tried in tiers of rank that grow by this factor. Most of a tier is near an earlier
# lead and is set aside in one sweep, so that only a few variants a locus are tried one by one.
FIRST_TIER, GROWTH = 1024, 4


def mark_loci(ranks: xr.Dataset, *, window: int = WINDOW, order: str = "top_rank") -> xr.Dataset:
    """Group neighbouring variants into loci, each led by its best variant.

    Distance stands in for linkage disequilibrium: a locus may hold several signals, and a long
    haplotype may span several loci. The lead need not be the causal variant.

    Parameters
    ----------
    ranks
        The result of ``rank`` for data with ``chromosome`` and ``position``.
    window
        How far a locus reaches on each side of its lead, in base pairs.
    order
        The column of ranks to go by: ``top_rank`` or ``rank``.

    Returns
    -------
    Dataset
        ``ranks`` with ``locus``, numbered from 1 in the order of the leads, and ``lead``. A variant
        with no known position is a locus by itself. A row that was not ranked has no locus.

    Examples
    --------
    >>> import xarray as xr
    >>> columns = {"chromosome": [1, 1, 2], "position": [100, 900, 100], "top_rank": [2, 1, 3]}
    >>> mark_loci(xr.Dataset({k: ("unit", v) for k, v in columns.items()})).lead.values
    array([False,  True,  True])
    """
    for name in (*COLUMNS, order):
        if not is_dataset(ranks) or name not in ranks:
            raise InputError(f"Loci need {name}: give the result of rank for data with positions.")
    rank = np.asarray(ranks[order], float)
    ranked = ~np.isnan(rank)
    variants = dataset_to_frame(ranks[list(COLUMNS)].drop_vars("unit", errors="ignore"))
    places = genome_places([variants.filter(ranked)], int(ranked.sum()))
    locus, lead = np.full(len(rank), np.nan), np.zeros(len(rank), bool)
    locus[ranked], lead[ranked] = find_loci(places, rank[ranked], window)
    marked = ranks.assign(locus=("unit", locus), lead=("unit", lead))
    return marked.assign_attrs(window=window)


def genome_places(frames: Iterable[pl.DataFrame], count: int) -> Array:
    """The places of ``count`` variants, from frames of their chromosomes and positions."""
    places, start = np.empty(count, np.int64), 0
    numbers: dict[str, int] = {}
    for frame in frames:
        chromosome = frame["chromosome"].cast(pl.String).fill_null("")
        typed = chromosome.unique()
        names = typed.str.to_lowercase().str.replace(r"^\s*(chr)?0*(.*?)(\.0)?\s*$", "${2}")
        found = [-1 if n in UNKNOWN else numbers.setdefault(n, len(numbers)) for n in names]
        number = chromosome.replace_strict(typed, found, return_dtype=pl.Int64).to_numpy()
        position = frame["position"].cast(pl.Int64, strict=False).fill_null(0).to_numpy()
        known = (number >= 0) & (position > 0) & (position < LONGEST)
        stop = start + frame.height
        places[start:stop] = np.where(known, number << POSITION_BITS | position, UNPLACED)
        start = stop
    # Number the chromosomes by name, so that the order of the rows cannot break a tie.
    moves = np.argsort(np.argsort(list(numbers))) - np.arange(len(numbers))
    moves = np.append(moves, 0) << POSITION_BITS
    for start in range(0, count, BLOCK):
        block = places[start : start + BLOCK]
        block += moves[block >> POSITION_BITS]
    return places


def find_loci(places: Array, ranks: Array, window: int) -> tuple[Array, Array]:
    """Each variant's locus, numbered from 1, and whether it is the lead."""
    if not 0 <= window < LONGEST:
        raise InputError(f"The window is {window}: give a distance in base pairs, such as 500000.")
    lead = _leads(places, ranks, int(window))
    leads = np.flatnonzero(lead)
    leads = leads[np.lexsort([places[leads], ranks[leads]])]
    numbers = np.argsort(places[leads])
    locus = np.empty(len(places), np.int32)
    centres = places[leads[numbers]]

    def assign(block: Array, out: Array) -> None:
        # Leads are more than a window apart, so only the nearest on each side can be within one.
        near = [
            np.where(close, numbers[k], len(leads)) for k, close in _sides(centres, block, window)
        ]
        out[:] = np.minimum(*near) + 1

    list(map_arrays(assign, places, locus))
    locus[leads] = np.arange(1, len(leads) + 1)
    return locus, lead


def _leads(places: Array, ranks: Array, window: int) -> Array:
    lead = places == UNPLACED
    # Bins are as wide as the window, so each holds at most one lead.
    bins: dict[int, int] = {}
    low, high, last = -np.inf, FIRST_TIER, ranks.max(initial=0)
    while low < last:
        centres = np.sort(np.fromiter(bins.values(), np.int64))
        free = map_arrays(partial(_free, centres, window, low, high), places, ranks)
        rows = np.concatenate([found + i * BLOCK for i, found in enumerate(free)])
        rows = rows[np.lexsort([places[rows], ranks[rows]])]
        for row, place in zip(rows.data, places[rows].data, strict=True):
            at = place // (window + 1)
            if (
                at not in bins
                and place - bins.get(at - 1, -LONGEST) > window
                and bins.get(at + 1, place + LONGEST) - place > window
            ):
                bins[at], lead[row] = place, True
        low, high = high, high * GROWTH
    return lead


def _free(
    centres: Array, window: int, low: float, high: float, places: Array, ranks: Array
) -> Array:
    """The rows in a tier of ranks that are near none of these leads."""
    rows = np.flatnonzero((ranks > low) & (ranks <= high) & (places != UNPLACED))
    if not len(centres):
        return rows
    (_, left), (_, right) = _sides(centres, places[rows], window)
    return rows[~(left | right)]


def _sides(centres: Array, places: Array, window: int) -> list[tuple[Array, Array]]:
    """The nearest of the sorted ``centres`` on each side, and whether it is within the window."""
    after = np.searchsorted(centres, places)
    sides = (np.maximum(after - 1, 0), np.minimum(after, len(centres) - 1))
    return [(side, np.abs(centres[side] - places) <= window) for side in sides]
