"""Allowing for a table that holds only the rows with p below a cut-off."""

import warnings
from dataclasses import replace

import numpy as np

from ebrank.core.checks import number
from ebrank.core.errors import EbrankWarning, InputError
from ebrank.discovery.inputs.p_scales import PValues, two_sided_log_p
from ebrank.likelihoods.selection.cutoff_detection import (
    BLUR,
    LOWEST_CUTOFF,
    check_cutoff,
    could_be_cut,
    find_cutoff,
    z_cutoff,
)

# If there are at least this many tests, and every p-value is this small, they look selected.
FEWEST_TO_SUSPECT, SUSPICIOUS_P = 10, 1e-3


def with_cutoff(given: PValues, cutoff: float | None) -> PValues:
    """The tests, marked with this cut-off or else with one that they plainly show."""
    if cutoff is None:
        # Counts are too coarse for a gap around 0 to mean that rows were removed.
        if given.discrete:
            return given
        cutoff = _evident_cutoff(given)
        if cutoff == 1 and given.count >= FEWEST_TO_SUSPECT and _all_small(given):
            return replace(given, looks_selected=True)
    cutoff = number(cutoff, "The cut-off")
    if not z_cutoff(cutoff):
        return given
    if given.alternative != "two-sided":
        raise InputError(f"Only p < {cutoff:g} is present, so the tests must be two-sided.")
    beyond = np.count_nonzero(np.abs(given.z) < z_cutoff(cutoff) - BLUR)
    check_cutoff(cutoff, int(beyond), given.count)
    return replace(given, cutoff=cutoff)


def _all_small(given: PValues) -> bool:
    return bool(np.nanmax(given.log_p) < np.log(SUSPICIOUS_P))


def _evident_cutoff(given: PValues) -> float:
    if given.given_z is None:
        near_zero = np.count_nonzero(given.log_p > two_sided_log_p(np.array(LOWEST_CUTOFF)))
    else:
        near_zero = np.count_nonzero(np.abs(given.z) < LOWEST_CUTOFF)
    if not could_be_cut(int(near_zero), given.count):
        return 1.0
    # Bare p-values are read as two-sided here, since any cut-off shows as an edge either way.
    z = (given if given.given_z is not None else replace(given, alternative="two-sided")).z
    cutoff = find_cutoff(z[given.usable], signed=not given.symmetric and given.given_z is not None)
    if cutoff is None:
        return 1.0
    warnings.warn(
        f"Only rows with p below {cutoff:.3g} seem to be present, and the results allow for that. "
        "If this is the whole study, set the cut-off to 1.",
        EbrankWarning,
        stacklevel=2,
    )
    return cutoff
