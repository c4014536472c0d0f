"""Whether a study shows only some of its units: those past a p-value, or with enough events."""

from functools import partial

import numpy as np

from ebrank.core.errors import InputError
from ebrank.core.types import Array
from ebrank.data.blocks import Blocks, collect_units
from ebrank.likelihoods.base import Units
from ebrank.likelihoods.selection.cutoff_detection import (
    LOWEST_CUTOFF,
    could_be_cut,
    settle_cutoff,
    z_cutoff,
)
from ebrank.likelihoods.selection.rules import Cutoff, Selection


def find_selection(blocks: Blocks, cutoff: float | None, *, signed: bool) -> Selection | None:
    """The rule that left rows out: the p-value ``cutoff`` if given, or what the data plainly show.

    A cut-off of 1 says that none were.
    """
    if cutoff is not None and not z_cutoff(cutoff):
        return None
    if blocks.likelihood.scale.name != "effect":
        if cutoff:
            raise InputError("A p-value cut-off goes with estimates: give the whole table.")
        if not blocks.likelihood.counted:
            return None
        from ebrank.likelihoods.selection.hidden_counts import find_hidden_counts

        return find_hidden_counts(blocks.likelihood, blocks.map_units)
    suspected = cutoff is None and could_be_cut(sum(blocks.map(_count_near_zero)), blocks.count)
    z = partial(collect_units, blocks, _tested)
    cutoff = settle_cutoff(cutoff, z, suspected=suspected, signed=signed)
    return None if cutoff == 1 else Cutoff(z_cutoff(cutoff))


def _tested(units: Units) -> Array:
    return units.likelihood.tested_z(units)


def _count_near_zero(estimate: Array, se: Array) -> int:
    return int(np.count_nonzero(np.abs(estimate) < LOWEST_CUTOFF * se))
