"""Observed against expected counts of unequal precision: the ordered normal plot's numbers."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import special

from ebrank.core.arrays import as_numbers
from ebrank.core.errors import InputError
from ebrank.core.types import Array
from ebrank.discovery.inputs.count_tests import checked_counts
from ebrank.discovery.lognormal import Ordinary, fit_ordinary, mode
from ebrank.discovery.signal.rails import pointwise_rails, spread_ranks
from ebrank.io.coercion import aligned

LEVELS = (0.05, 0.01)
# With one set aside, the spread's posterior needs three more.
FEWEST = 4
# The rails treat expected counts as this many groups, and interpolate among this many ratios.
GROUPS = 24
RATIOS = 120


def ordered_ratios(observed: ArrayLike, expected: ArrayLike) -> xr.Dataset:
    """Shrink each log(observed/expected), and mark the units that stand apart from the rest.

    Counts are Poisson, and the true log ratios of ordinary units are normal, with a centre and a
    spread that are estimated.

    Parameters
    ----------
    observed, expected
        Counts, of which the observed may be 0. A pandas Series' index names the units.

    Returns
    -------
    xarray.Dataset
        Over ``unit``: the shrunken ``log_ratio``, its ``normal_score``, and ``outside``, the
        smaller of 0.05 and 0.01 at which it is beyond the rail for the most extreme unit (else
        NaN). Over ``level`` and ``score``: the ``lower`` and ``upper`` rails. ``centre`` and
        ``spread`` are attributes.
    """
    labels = observed.index if hasattr(observed, "iloc") else None  # type: ignore[union-attr]
    counts, means = checked_counts(observed, expected)
    usable = ~np.isnan(counts)
    count = int(usable.sum())
    if count < FEWEST:
        raise InputError(
            f"Too few counts for the ordered normal plot: it needs {FEWEST} with an expected "
            f"count above 0, and has {count}."
        )
    law = fit_ordinary(counts[usable], means[usable])
    centre, spread = law.best
    log_ratio = mode(counts, means, centre, spread)
    scores = np.full(counts.size, np.nan)
    scores[np.argsort(log_ratio)[:count]] = _normal_scores(np.arange(1, count + 1), count)

    ranks = np.union1d(spread_ranks(count), count + 1 - spread_ranks(count))
    uniform = np.array([pointwise_rails(ranks, count, level)[0] for level in LEVELS])
    lower = _rail(law, means[usable], uniform, -1)
    upper = _rail(law, means[usable], uniform, 1)[:, ::-1]
    beyond = (log_ratio < lower[:, :1]) | (log_ratio > upper[:, -1:])
    columns = {"observed": counts, "expected": means, "log_ratio": log_ratio}
    columns |= {"normal_score": scores, "outside": np.select(beyond[::-1], LEVELS[::-1], np.nan)}
    variables: dict[str, Any] = {name: ("unit", values) for name, values in columns.items()}
    variables |= {"lower": (("level", "score"), lower), "upper": (("level", "score"), upper)}
    coords = {"level": list(LEVELS), "score": _normal_scores(ranks, count)}
    coords["unit"] = range(counts.size) if labels is None else np.asarray(labels)
    return xr.Dataset(variables, coords, {"centre": centre, "spread": spread})


def two_way_ratios(
    observed: ArrayLike, expected: ArrayLike | None = None
) -> tuple[dict[Any, xr.Dataset], dict[Any, xr.Dataset]]:
    """:func:`ordered_ratios` for each row and each column of a table of counts.

    Parameters
    ----------
    observed
        Such as occupations × diseases. A pandas frame's labels name the rows and columns.
    expected
        A table of the same shape. By default, from the margins, as if they were independent.

    Returns
    -------
    rows, columns : dict
        The results by label. Rows or columns with fewer than four usable cells have none.
    """
    import pandas as pd

    counts = as_numbers(observed, "observed")
    if counts.ndim != 2:
        raise InputError(f"observed must be a table of rows × columns, not shape {counts.shape}.")
    if expected is None:
        if not (np.all(counts >= 0) and counts.any()):
            raise InputError("The margins need a count of 0 or more in every cell. Give expected.")
        expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    means = as_numbers(aligned(expected, observed, "observed and expected"), "expected")
    if means.shape != counts.shape:
        raise InputError(f"observed has shape {counts.shape} but expected has {means.shape}.")
    labels = getattr(observed, "axes", [pd.RangeIndex(size) for size in counts.shape])
    if not all(axis.is_unique for axis in labels):
        raise InputError("Some rows or columns share a label. Give each its own.")

    def lines(counts: Array, means: Array, names: Any, units: Any) -> dict[Any, xr.Dataset]:
        return {
            name: ordered_ratios(pd.Series(line, units), mean)
            for name, line, mean in zip(names, counts, means, strict=True)
            if np.sum(~np.isnan(checked_counts(line, mean)[0])) >= FEWEST
        }

    rows, columns = lines(counts, means, *labels), lines(counts.T, means.T, *labels[::-1])
    if not rows and not columns:
        raise InputError(f"Too few cells: no row or column has {FEWEST} usable counts.")
    return rows, columns


def _normal_scores(ranks: Array, count: int) -> Array:
    """Blom's approximation to the expected order statistics."""
    return special.ndtri((ranks - 0.375) / (count + 0.25))


def _rail(law: Ordinary, expected: Array, tails: Array, side: int) -> Array:
    """The shrunken ratios that these shares of ordinary units are above (side 1) or below.

    Units differ in precision, so their order statistics vary less than those of a sample from
    their average law (Hoeffding, 1956). Rails from that law are on the safe side.
    """
    position = np.log(expected / expected.min())
    group = (position * GROUPS / (position.max() + 1e-9)).astype(int)
    units = np.bincount(group)
    typical, units = np.bincount(group, expected)[units > 0] / units[units > 0], units[units > 0]
    centre, spread = law.best
    # Evenly spaced near the centre, on the scale of a unit that is shrunk hard, and wider far out.
    unit = spread * min(1, spread * np.sqrt(np.median(expected) * np.exp(centre))) / 4
    reach = np.arcsinh(min(12 * law.spreads[-1], 30) / unit)
    ratios = centre + side * unit * np.sinh(np.linspace(reach, -reach, RATIOS))
    # The count that is shrunk to each ratio, from the equation of the mode.
    counts = typical * np.exp(ratios[:, None]) + (ratios[:, None] - centre) / spread**2
    shares = law.tail(counts, typical, side) @ units / units.sum()
    probits = special.ndtri(np.maximum.accumulate(np.clip(shares, 1e-300, 1 - 1e-15)))
    return np.interp(special.ndtri(tails), probits, ratios)
