"""Allowing for a table that holds only the rows with p below a cut-off."""

from dataclasses import replace

import numpy as np

from ebrank.core.checks import number
from ebrank.core.errors import InputError
from ebrank.discovery.inputs.p_scales import PValues, two_sided_log_p
from ebrank.likelihoods.selection.cutoff_detection import LOWEST_CUTOFF, could_be_cut, settle_cutoff

# If there are at least this many tests, and every p-value is this small, they look selected.
FEWEST_TO_SUSPECT, SUSPICIOUS_P = 10, 1e-3


def with_cutoff(given: PValues, cutoff: float | None) -> PValues:
    """The tests, marked with this cut-off or else with one that they plainly show."""
    # Counts are too coarse for a gap around 0 to mean that rows were removed.
    if cutoff is None and given.discrete:
        return given
    stated = None if cutoff is None else number(cutoff, "The cut-off")
    # Bare p-values are read as two-sided here, since any cut-off shows as an edge either way.
    bare = given.given_z is None
    tests = replace(given, alternative="two-sided") if bare else given
    cutoff = settle_cutoff(
        stated,
        lambda: tests.z[given.usable],
        suspected=stated is None and could_be_cut(_count_near_zero(given), given.count),
        signed=not given.symmetric and not bare,
    )
    if cutoff == 1:
        selected = stated is None and given.count >= FEWEST_TO_SUSPECT and _all_small(given)
        return replace(given, looks_selected=True) if selected else given
    if given.alternative != "two-sided":
        raise InputError(f"Only p < {cutoff:g} is present, so the tests must be two-sided.")
    return replace(given, cutoff=cutoff)


def _all_small(given: PValues) -> bool:
    return bool(np.nanmax(given.log_p) < np.log(SUSPICIOUS_P))


def _count_near_zero(given: PValues) -> int:
    if given.given_z is None:
        return int(np.count_nonzero(given.log_p > two_sided_log_p(np.array(LOWEST_CUTOFF))))
    return int(np.count_nonzero(np.abs(given.z) < LOWEST_CUTOFF))
