"""Joint draws of the true effects, and the ranking that any such draws imply."""

from itertools import chain, product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from xarray.backends import BackendArray
from xarray.core import indexing

from ebrank.core.checks import LARGEST, whole
from ebrank.core.errors import InputError
from ebrank.core.order import midranks, percentiles
from ebrank.core.types import Array, By, Seed
from ebrank.data.summaries import STATUS, resolve_by, summarise
from ebrank.posterior.sampling import Sampler
from ebrank.priors.registry import PriorLike, prepare
from ebrank.ranking.draw_sums import Chunks, summed, top_probability
from ebrank.ranking.ranks import resolve_top

# The names of a dimension that holds the draws: PyMC's, and that of ``arviz.extract``.
DRAWS = ("draw", "sample")
# More values than this (256 MB) are made only when they are used.
MOST_HELD = 1 << 25


def posterior_draws(
    data: Any,
    se: ArrayLike | None = None,
    *,
    prior: PriorLike = "auto",
    draws: int = 1000,
    by: By | None = None,
    dependence: bool | None = None,
    cutoff: float | None = None,
    df: ArrayLike | None = None,
    rng: Seed = None,
) -> xr.DataArray:
    """Independent joint draws of every unit's true effect θ.

    Parameters
    ----------
    data, se, prior, by, dependence, cutoff, df
        As for ``rank``. If the prior is uncertain, all units of a draw share one draw of it.
    draws
        How many.
    rng
        A seed or generator.

    Returns
    -------
    DataArray
        Over ``chain`` (one), ``draw`` and ``unit``; NaN for a row that cannot be used. Beyond
        256 MB it is lazy, like a file that xarray has opened: only the part used is made.

    Examples
    --------
    >>> posterior_draws([1.0, 2.0, 5.0], [1.0, 1.0, 1.0], draws=400, rng=1).shape
    (1, 400, 3)
    """
    draws = whole(draws, "draws")
    summaries, rng = summarise(data, se, df), np.random.default_rng(rng)
    by = resolve_by(by, genetic=summaries.genetic)
    study = prepare(summaries, prior, by, dependence=dependence, cutoff=cutoff, rng=rng)
    estimate, working = map(summaries.spread, summaries.units)
    # Copies, so that lazy draws do not change when the caller's arrays do.
    values = _LazyDraws(Sampler.start(study.prior, estimate.copy(), working.copy(), draws, rng))
    variable = xr.Variable(("chain", "draw", "unit"), indexing.LazilyIndexedArray(values))
    theta = xr.DataArray(variable, name="theta").assign_attrs(by=by)
    theta = theta.assign_coords(chain=[0], draw=np.arange(draws))
    theta = theta.assign_coords(summaries.coordinates())
    return theta.load() if theta.size <= MOST_HELD else theta


def rank_draws(draws: xr.DataArray, top: int | None = None, by: By | None = None) -> xr.Dataset:
    """Rank units from joint draws of their true effects, such as those of a PyMC model.

    Parameters
    ----------
    draws
        Over ``chain`` and ``draw``, or ArviZ's ``sample``, and the units' dimension, of any name.
        With several of those, every combination is a unit. It is read a part at a time.
    top, by
        As for ``rank``. By default ``by`` is that given to ``posterior_draws``, or ``effect``.

    Returns
    -------
    Dataset
        Over ``unit``, with the columns of ``rank`` that need no estimates. A unit with a missing
        or infinite draw has empty results, and a ``status`` that says so.

    Examples
    --------
    >>> theta = xr.DataArray([[[1, 3, 2], [1, 2, 3], [0, 5, 4]]], dims=("chain", "draw", "ward"))
    >>> rank_draws(theta, top=1)["rank"].values
    array([3., 1., 2.])
    """
    variable = _arranged(draws)
    by = resolve_by(draws.attrs.get("by") if by is None else by)
    usable = np.abs(variable[0, 0].values.astype(float).ravel()) <= LARGEST
    while True:  # Once, unless a unit goes missing after its first draw.
        units = int(usable.sum())
        size = resolve_top(top, units)
        chunks = Chunks(variable, usable)
        sums = summed(chunks, size, by)
        if np.isfinite(sums.mean).all():
            break
        usable[usable] = np.isfinite(sums.mean)

    probability = top_probability(chunks, sums.edges, size, by)
    general, specific = midranks(-sums.rank), midranks(probability, -sums.rank)
    columns = {
        "posterior_mean": sums.mean,
        "posterior_sd": sums.sd,
        "lfsr": sums.lfsr,
        "expected_rank": sums.rank,
        "rank": general,
        "percentile": percentiles(general, units),
        "top_probability": probability,
        "top_rank": specific,
        "top_percentile": percentiles(specific, units),
    }
    rows = np.full((len(columns), len(usable)), np.nan)
    rows[:, usable] = list(columns.values())
    status = np.array(["missing or infinite draws", STATUS[0]], object)[usable.astype(int)]
    return xr.Dataset(
        {
            name: ("unit", row)
            for name, row in zip([*columns, "status"], [*rows, status], strict=True)
        },
        {"unit": _labels(draws, variable.dims[2:]).rename("unit")},
        {"by": by, "top": size},
    )


class _LazyDraws(BackendArray):
    """A sampler, as an array that xarray reads on demand."""

    def __init__(self, sampler: Sampler) -> None:
        self.sampler = sampler
        self.shape, self.dtype = (1, len(sampler.given), len(sampler.se)), np.dtype(float)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Array:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> Array:
        chains, draw, unit = (np.arange(n)[part] for n, part in zip(self.shape, key, strict=True))
        values = self.sampler(np.atleast_1d(draw), np.atleast_1d(unit))[None]
        values = values if chains.size == 1 else values.repeat(chains.size, axis=0)
        return values.reshape(chains.shape + draw.shape + unit.shape)


def _arranged(draws: Any) -> xr.Variable:
    """The draws over chain, draw and then the units' dimensions."""
    if not isinstance(draws, xr.DataArray):
        raise InputError("Give the draws of one variable, such as idata.posterior['theta'].")
    draw = next((name for name in DRAWS if name in draws.dims), None)
    others = [name for name in draws.dims if name not in ("chain", draw)]
    if draw is None or not others:
        raise InputError(
            f"The draws have dimensions {draws.dims}: they need chain, draw and one more for the "
            "units."
        )
    if draws.dtype.kind not in "fiub" or not draws.size:
        raise InputError("The draws must be real numbers, and there must be at least one.")
    variable = draws.variable
    if "chain" not in variable.dims:
        variable = variable.set_dims(("chain", *variable.dims))
    return variable.transpose("chain", draw, *others)


def _labels(draws: xr.DataArray, dimensions: tuple[Any, ...]) -> pd.Index:
    """The units' names. One made of several parts becomes text, which any file can hold."""
    indexes = [draws.get_index(name) for name in dimensions]
    if len(indexes) == indexes[0].nlevels == 1:
        return indexes[0]
    parts = product(*(index if index.nlevels > 1 else zip(index) for index in indexes))
    return pd.Index([", ".join(map(str, chain(*part))) for part in parts], dtype=object)
