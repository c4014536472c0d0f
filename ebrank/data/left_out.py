"""Whether a study shows only some of its units: those past a p-value, or with enough events."""

import warnings
from functools import partial

import numpy as np

from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.types import Array
from ebrank.data.blocks import Blocks, collect_units
from ebrank.likelihoods.base import Units
from ebrank.likelihoods.selection.cutoff_detection import (
    BLUR,
    LOWEST_CUTOFF,
    check_cutoff,
    could_be_cut,
    find_cutoff,
    z_cutoff,
)
from ebrank.likelihoods.selection.rules import Cutoff, Selection


def find_selection(blocks: Blocks, cutoff: float | None, *, signed: bool) -> Selection | None:
    """The rule that left rows out: the p-value ``cutoff`` if given, or what the data plainly show.

    A cut-off of 1 says that none were.
    """
    limit = None if cutoff is None else z_cutoff(cutoff)
    if limit == 0:
        return None
    if blocks.likelihood.scale.name != "effect":
        if limit:
            raise InputError("A p-value cut-off goes with estimates: give the whole table.")
        if not blocks.likelihood.counted:
            return None
        from ebrank.likelihoods.selection.hidden_counts import find_hidden_counts

        return find_hidden_counts(blocks.likelihood, blocks.map_units)
    if cutoff and limit:
        beyond = sum(blocks.map_units(partial(_count_within, limit - BLUR)))
        check_cutoff(cutoff, beyond, blocks.count)
        return Cutoff(limit)
    if not could_be_cut(sum(blocks.map(_count_near_zero)), blocks.count):
        return None
    found = find_cutoff(collect_units(blocks, _tested), signed=signed)
    if found is None:
        return None
    warnings.warn(
        f"The rows stop sharply at p = {found:.3g}, so the prior is fitted as if only those below "
        "it were kept. Give the cut-off if it was another, or 1 if no rows were left out.",
        EbrankWarning,
        stacklevel=2,
    )
    return Cutoff(z_cutoff(found))


def _tested(units: Units) -> Array:
    return units.likelihood.tested_z(units)


def _count_within(z: float, units: Units) -> int:
    return int(np.count_nonzero(np.abs(_tested(units)) < z))


def _count_near_zero(estimate: Array, se: Array) -> int:
    return int(np.count_nonzero(np.abs(estimate) < LOWEST_CUTOFF * se))
