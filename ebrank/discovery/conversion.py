"""From whatever the user holds to p-values, allowing for rows removed by a cut-off."""

from __future__ import annotations

import warnings
from dataclasses import replace
from os import PathLike
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.selection import BLUR, LOWEST_CUTOFF, could_be_cut, find_cutoff, z_cutoff
from ebrank.core.types import Array
from ebrank.discovery.counts import count_test
from ebrank.discovery.inputs import numbers, table_inputs
from ebrank.discovery.scales import LOG_TWO, Alternative, PValues
from ebrank.io.summaries import LARGEST, summarise

# What a p-value of 0, which has underflowed, is taken to be.
LOG_SMALLEST = float(np.log(5e-324))
# This share of rows may lie past a cut-off, having been selected on another test.
STRAGGLERS = 0.05
FEWEST_TO_SEE_ROUNDING = 50
BASES = {
    "p": "p-values",
    "log_p": "p-values",
    "z": "z-scores",
    "estimate": "estimates and standard errors",
    "observed": "observed and expected counts",
}


def pvalues(
    p: Any = None,
    *,
    log_p: ArrayLike | None = None,
    z: ArrayLike | None = None,
    estimate: ArrayLike | None = None,
    se: ArrayLike | None = None,
    df: ArrayLike | None = None,
    observed: ArrayLike | None = None,
    expected: ArrayLike | None = None,
    against: float | None = None,
    alternative: Alternative = "two-sided",
    cutoff: float | None = None,
) -> PValues:
    """Put a study's tests in the form that every discovery method takes. Give one kind of input.

    Parameters
    ----------
    p
        P-values; or a Dataset, a pandas or Polars frame, or a file's path.
    log_p
        Natural logs of p-values.
    z
        Z-scores.
    estimate, se, df
        Estimates with their standard errors and, if few, degrees of freedom.
    observed, expected
        Counts, for exact Poisson tests.
    against
        The value that estimates have under the null, if not 0; for counts, the ratio, if not 1.
    alternative
        ``two-sided``, ``greater`` or ``less``. For p-values, it says which they are.
    cutoff
        The two-sided p-value below which rows were kept, if the others were left out. By default
        a cut-off that the data plainly show is used, with a warning; 1 says that there is none.
    """
    if alternative not in get_args(Alternative):
        raise InputError(f"alternative must be two-sided, greater or less, not {alternative!r}.")
    named = {"p": p, "log_p": log_p, "z": z, "estimate": estimate, "se": se, "df": df}
    named |= {"observed": observed, "expected": expected}
    inputs = {name: values for name, values in named.items() if values is not None}
    dataset = None
    if set(inputs) == {"p"} and _is_table(p):
        dataset, inputs = table_inputs(p, retest=against is not None or alternative != "two-sided")
    log_p, z = _log_p_and_z(inputs, against, alternative)
    basis = next(words for name, words in BASES.items() if name in inputs)
    given = PValues(alternative, 1.0, log_p, z, dataset, basis)
    given.require(1, "any test", "Missing values do not count.")
    # Counts are too coarse for a gap around 0 to mean that rows were removed.
    return given if "observed" in inputs and cutoff is None else _with_cutoff(given, cutoff)


def as_pvalues(p: Any) -> PValues:
    """A method's argument, where a bare array holds p-values."""
    return p if isinstance(p, PValues) else pvalues(p)


def as_scores(z: Any) -> tuple[PValues, bool]:
    """A method's argument, where a bare array holds z-scores; and whether it was one."""
    bare = not (isinstance(z, PValues) or _is_table(z))
    return (pvalues(z=z) if bare else as_pvalues(z)), bare


def _is_table(data: Any) -> bool:
    is_frame = hasattr(type(data), "columns") or hasattr(type(data), "data_vars")
    return is_frame or isinstance(data, str | PathLike | dict)


def _log_p_and_z(
    inputs: dict[str, Any], against: float | None, alternative: Alternative
) -> tuple[Array | None, Array | None]:
    kind = set(inputs)
    if against is not None and not (kind & {"estimate", "observed"} and np.isfinite(against)):
        raise InputError("against needs estimates or counts to test, and must be a finite number.")
    if kind == {"observed", "expected"}:
        return count_test(inputs["observed"], inputs["expected"], against, alternative)
    if kind - {"df"} == {"estimate", "se"}:
        summaries = summarise(inputs["estimate"], inputs["se"], inputs.get("df"))
        summaries = replace(summaries, estimate=summaries.estimate - (against or 0))
        return None, summaries.spread(np.divide(*summaries.units))
    if kind == {"z"}:
        z = numbers(inputs["z"], "z")
        return None, np.where(np.isinf(z), np.nan, np.clip(z, -LARGEST, LARGEST))
    if kind == {"p"}:
        p = numbers(inputs["p"], "p")
        _refuse(p, (p < 0) | (p > 1), "A p-value must be in [0, 1]")
        with np.errstate(divide="ignore"):
            return _finite(np.log(p)), None
    if kind == {"log_p"}:
        log_p = numbers(inputs["log_p"], "log_p")
        _refuse(log_p, log_p > 0, "log_p is the natural log of a p-value, so at most 0")
        return _finite(log_p), None
    if kind - {"df"} == {"log_p", "estimate", "se"} and alternative == "two-sided":
        # A study's own p-values stand. Its estimates give the signs, and fill in for 0 and gaps.
        log_p = numbers(inputs["log_p"], "log_p").copy()
        gaps = ~np.isfinite(log_p) & (inputs["se"] > 0)
        rest = {name: np.asarray(inputs[name])[gaps] for name in kind - {"log_p"}}
        log_p[gaps] = PValues(given_z=_log_p_and_z(rest, None, alternative)[1]).log_p
        log_p = _finite(log_p)
        return log_p, np.copysign(special.ndtri_exp(log_p - LOG_TWO), inputs["estimate"])
    raise InputError("Give one of: p; log_p; z; estimate and se; or observed and expected.")


def _refuse(values: Array, wrong: Array, rule: str) -> None:
    if wrong.any():
        place = wrong.argmax()
        raise InputError(f"{rule}, but value {place + 1} of {values.size} is {values[place]:.10g}.")


def _finite(log_p: Array) -> Array:
    zero = np.isneginf(log_p)
    if not zero.any():
        return log_p
    rest = log_p[np.isfinite(log_p)]
    floor, taken = rest.min(initial=LOG_SMALLEST), "the smallest possible"
    if step := _rounding_step(np.exp(rest)):
        floor, taken = np.log(step / 2), f"{step / 2:g}, since the others are rounded to {step:g}"
    warnings.warn(
        f"P-values of exactly 0 ({zero.sum():,}) were taken as {taken}. To tell them apart, give "
        "more digits, z-scores or log p-values.",
        EbrankWarning,
        stacklevel=2,
    )
    return np.where(zero, floor, log_p)


def _rounding_step(p: Array) -> float | None:
    """The last decimal place of p-values that were plainly printed to a fixed number of them."""
    for decimals in range(1, 9) if p.size >= FEWEST_TO_SEE_ROUNDING else ():
        steps = p * 10**decimals
        if np.allclose(steps, np.maximum(np.rint(steps), 1), rtol=0, atol=1e-6):
            return 10.0**-decimals if decimals > 1 else None
    return None


def _with_cutoff(given: PValues, cutoff: float | None) -> PValues:
    if cutoff is None:
        cutoff = _evident_cutoff(given)
    if not z_cutoff(cutoff):
        return given
    if given.alternative != "two-sided":
        raise InputError(f"Only p < {cutoff:g} is present, so the tests must be two-sided.")
    beyond = np.count_nonzero(np.abs(given.z) < z_cutoff(cutoff) - BLUR)
    if beyond > STRAGGLERS * given.count:
        raise InputError(f"The cut-off {cutoff:g} cannot be right: {beyond:,} p-values exceed it.")
    return replace(given, cutoff=cutoff)


def _evident_cutoff(given: PValues) -> float:
    if given.given_z is None:
        near_zero = np.count_nonzero(given.log_p > special.log_ndtr(-LOWEST_CUTOFF) + LOG_TWO)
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
