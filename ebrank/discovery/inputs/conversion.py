"""From whatever the user holds to p-values."""

from __future__ import annotations

import warnings
from os import PathLike
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from ebrank.core.checks import LARGEST, number
from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.types import Array
from ebrank.data.memory import StudyInMemory
from ebrank.discovery.inputs.arguments import numbers, refuse, table_inputs
from ebrank.discovery.inputs.count_tests import count_test
from ebrank.discovery.inputs.cutoffs import with_cutoff
from ebrank.discovery.inputs.p_scales import Alternative, PValues
from ebrank.discovery.inputs.zeros import without_zeros
from ebrank.io.coercion import as_study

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
    rounded: bool = True,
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
    rounded
        Among p-values with a fixed number of decimals, take a 0 as half the last place.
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
    if log_p is not None:
        log_p = without_zeros(log_p, rounded=rounded)
    if "log_p" in inputs and "estimate" in inputs:  # The estimates give the signs.
        z = np.copysign(PValues(given_log_p=log_p).z, inputs["estimate"])
    if dataset is None:
        # The index of a pandas Series names the units.
        dataset = as_study(next(iter(inputs.values())), 1.0).dataset
    basis = next(words for name, words in BASES.items() if name in inputs)
    given = PValues(alternative, 1.0, log_p, z, dataset, basis)
    given.require(1, "any test", "Missing values do not count.")
    # Counts are too coarse for a gap around 0 to mean that rows were removed.
    return given if "observed" in inputs and cutoff is None else with_cutoff(given, cutoff)


def as_pvalues(p: Any) -> PValues:
    """A method's argument, where a bare array holds p-values that are taken as they stand."""
    return p if isinstance(p, PValues) else pvalues(p, rounded=_is_table(p))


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
    if against is not None:
        against = number(against, "against")
        if not kind & {"estimate", "observed"}:
            raise InputError("against needs estimates or counts to test.")
    if kind == {"observed", "expected"}:
        return count_test(inputs["observed"], inputs["expected"], against, alternative)
    if kind - {"df"} == {"estimate", "se"}:
        summaries = as_study(inputs["estimate"], inputs["se"], inputs.get("df"))
        columns = {**summaries.columns, "estimate": summaries.columns["estimate"] - (against or 0)}
        summaries = StudyInMemory(columns, attrs={"moderated": 1})
        return None, summaries.spread(summaries.likelihood.z_scores(summaries.units))
    if kind == {"z"}:
        z = numbers(inputs["z"], "z")
        if infinite := np.count_nonzero(np.isinf(z)):
            message = f"Infinite z-scores ({infinite:,}) were taken as missing. Give finite ones."
            warnings.warn(message, EbrankWarning, stacklevel=3)
        return None, np.where(np.isinf(z), np.nan, np.clip(z, -LARGEST, LARGEST))
    if kind == {"p"}:
        p = numbers(inputs["p"], "p")
        refuse(p, (p < 0) | (p > 1), "A p-value must be in [0, 1]")
        with np.errstate(divide="ignore"):
            return np.log(p), None
    if kind == {"log_p"}:
        log_p = numbers(inputs["log_p"], "log_p")
        refuse(log_p, log_p > 0, "log_p is the natural log of a p-value, so at most 0")
        return log_p, None
    if kind - {"df"} == {"log_p", "estimate", "se"} and alternative == "two-sided":
        # A study's own p-values stand. Its estimates fill in for 0 and gaps.
        log_p = numbers(inputs["log_p"], "log_p").copy()
        gaps = ~np.isfinite(log_p) & (inputs["se"] > 0)
        rest = {name: np.asarray(inputs[name])[gaps] for name in kind - {"log_p"}}
        log_p[gaps] = PValues(given_z=_log_p_and_z(rest, None, alternative)[1]).log_p
        return log_p, None
    raise InputError("Give one of: p; log_p; z; estimate and se; or observed and expected.")
