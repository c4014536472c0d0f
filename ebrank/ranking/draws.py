"""Joint draws of the true effects, and the ranking that any such draws imply."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from xarray.backends import BackendArray
from xarray.core import indexing

from ebrank.core.errors import InputError
from ebrank.core.order import midranks, percentiles
from ebrank.core.types import Array, By, Seed
from ebrank.io.summaries import LARGEST, STATUS, resolve_by, summarise
from ebrank.priors.fitting import PriorLike, prepare
from ebrank.ranking.ranks import resolve_top, whole_number
from ebrank.ranking.sampling import Sampler
from ebrank.ranking.tails import oriented

# More values than this (256 MB) are made only when they are used.
MOST_HELD = 1 << 25
# Values read at a time (32 MB), or one draw if that is more.
CHUNK = 1 << 22
# The threshold is placed among this many bins. Draws in its bin count in part, as on an atom.
BINS = 1 << 16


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
    draws = whole_number(draws, "draws", "the number of draws")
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
        Over ``chain``, ``draw`` and one more dimension, of any name. It is read a part at a time.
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
    dimension = _unit_dimension(draws)
    by = resolve_by(draws.attrs.get("by") if by is None else by)
    variable = draws.variable.transpose("chain", "draw", dimension)
    usable = np.abs(variable[0, 0].values) <= LARGEST
    while True:  # Once, unless a unit goes missing after its first draw.
        units = int(usable.sum())
        size = resolve_top(top, units)
        chunks = _Chunks(variable, usable)
        sums = _summed(chunks, size, by)
        if np.isfinite(sums.mean).all():
            break
        usable[usable] = np.isfinite(sums.mean)

    probability = _top_probability(chunks, sums.edges, size, by)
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
    labels = draws.indexes.get(dimension, pd.RangeIndex(len(usable))).to_flat_index()
    return xr.Dataset(
        {
            name: ("unit", row)
            for name, row in zip([*columns, "status"], [*rows, status], strict=True)
        },
        {"unit": labels.rename("unit")},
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
        chain, draw, unit = (np.arange(n)[part] for n, part in zip(self.shape, key, strict=True))
        values = self.sampler(np.atleast_1d(draw), np.atleast_1d(unit))[None]
        values = values if chain.size == 1 else values.repeat(chain.size, axis=0)
        return values.reshape(chain.shape + draw.shape + unit.shape)


def _unit_dimension(draws: Any) -> Any:
    if not isinstance(draws, xr.DataArray):
        raise InputError("Give the draws of one variable, such as idata.posterior['theta'].")
    others = [name for name in draws.dims if name not in ("chain", "draw")]
    if len(others) != 1 or draws.ndim != 3:
        raise InputError(
            f"The draws have dimensions {draws.dims}: they need chain, draw and one more for the "
            "units. Stack several unit dimensions into one."
        )
    if draws.dtype.kind not in "fiub" or not draws.sizes["chain"] * draws.sizes["draw"]:
        raise InputError("The draws must be real numbers, and there must be at least one.")
    return others[0]


@dataclass(frozen=True, eq=False)
class _Chunks:
    """Draws × usable units, a few draws at a time, as often as wanted."""

    variable: xr.Variable
    usable: Array

    @property
    def draws(self) -> int:
        return self.variable.shape[0] * self.variable.shape[1]

    def __iter__(self) -> Iterator[Array]:
        chains, draws, units = self.variable.shape
        step = max(CHUNK // units, 1)
        for chain in range(chains):
            for start in range(0, draws, step):
                values = np.asarray(self.variable[chain, start : start + step].values, float)
                yield values if self.usable.all() else values[:, self.usable]


class _Sums(NamedTuple):
    """Each unit's averages, and each draw's values on both sides of the end of the top list."""

    mean: Array
    sd: Array
    lfsr: Array
    rank: Array
    edges: Array


def _summed(chunks: _Chunks, top: int, by: By) -> _Sums:
    sums, first, edges = np.zeros((5, int(chunks.usable.sum()))), None, []
    for theta in chunks:
        finite = np.abs(theta) <= LARGEST
        if not finite.all():
            sums[0, ~finite.all(axis=0)] = np.nan
            theta = np.where(finite, theta, 0)
        # Measuring from the first draw keeps the digits of a small sd around a large mean.
        first = theta[0].copy() if first is None else first
        shift = theta - first
        sums[:4] += [term.sum(axis=0) for term in (shift, shift**2, theta > 0, theta < 0)]
        merit = oriented(theta, by)
        for draw in merit:
            sums[4] += midranks(draw)
        edges.append(np.partition(merit, [-top - 1, -top])[:, [-top - 1, -top]])
    shift, square, positive, negative, rank = sums / chunks.draws
    sd = np.sqrt(np.maximum(square - shift**2, 0))
    lfsr = 1 - np.maximum(positive, negative)
    return _Sums(first + shift, sd, lfsr, rank, np.unique(np.concatenate(edges)))


def _top_probability(chunks: _Chunks, edges: Array, top: int, by: By) -> Array:
    """pr(θ beyond H̄⁻¹(1 − N/n)), where H̄ pools all the draws. That lies among the edges."""
    bins = np.unique(np.interp(np.linspace(0, len(edges) - 1, BINS), np.arange(len(edges)), edges))
    counts = np.zeros(len(bins) + 1, int)
    for theta in chunks:
        merit = oriented(theta, by)
        counts += np.bincount(np.searchsorted(bins, merit[merit >= bins[0]]), minlength=len(counts))
    reached = np.cumsum(counts[::-1])[::-1]
    last = np.flatnonzero(reached >= top * chunks.draws)[-1]
    share = 1 - (reached[last] - top * chunks.draws) / counts[last]
    low = bins[last - 1] if last else np.nextafter(bins[0], -np.inf)
    beyond = np.zeros((2, int(chunks.usable.sum())))
    for theta in chunks:
        merit = oriented(theta, by)
        beyond += (merit > low).sum(axis=0), (merit > bins[last]).sum(axis=0)
    return (beyond[1] + share * (beyond[0] - beyond[1])) / chunks.draws
