"""``uncertainty``: how sure is the ranking?"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from ebrank.core.checks import number
from ebrank.core.errors import InputError
from ebrank.core.types import Array, By, Seed
from ebrank.data.blocks import collect
from ebrank.data.summaries import resolve_by, summarise
from ebrank.priors.registry import PriorLike, Study, prepare
from ebrank.ranking.ranks import ranking_table, resolve_top
from ebrank.ranking.running import running_means
from ebrank.ranking.scores import LFSR, Scorer, make_scorer
from ebrank.ranking.tails import for_units, tail_table
from ebrank.ranking.uncertainty import rvalues
from ebrank.ranking.uncertainty.intervals import effect_intervals
from ebrank.ranking.uncertainty.rank_intervals import rank_intervals

if TYPE_CHECKING:
    import xarray as xr


def uncertainty(
    data: Any,
    se: ArrayLike | None = None,
    *,
    prior: PriorLike = "auto",
    top: int | None = None,
    by: By | None = None,
    interval: float | None = 0.9,
    above: float | None = None,
    s_values: bool = False,
    r_values: bool = False,
    dependence: bool | None = None,
    cutoff: float | None = None,
    df: ArrayLike | None = None,
    rng: Seed = None,
) -> xr.Dataset:
    """Rank units, and say how sure the ranking is.

    Parameters
    ----------
    data, se, prior, top, by, dependence, cutoff, df, rng
        As for ``rank``.
    interval
        The probability in central credible intervals: ``posterior_lower`` to
        ``posterior_upper`` for θ, and ``rank_lower`` to ``rank_upper`` for the true rank. None
        leaves them out.
    above
        A number c, for the column ``probability_above``: pr(θ > c), or pr(|θ| > c) when ranking
        by magnitude.
    s_values
        Add ``s_value``: the expected share of wrong signs among the units whose ``lfsr`` is no
        larger than this one's.
    r_values
        Add ``r_value``: the smallest top fraction whose best list includes the unit.

    Returns
    -------
    Dataset
        That of ``rank``, with the columns asked for. Its attribute ``expected_true_members`` is
        how many of the ``top`` units listed are expected to belong there.

    Examples
    --------
    >>> sure = uncertainty([9.0, 1.0, 0.9, -7.0], [0.5, 0.5, 0.5, 0.5], top=1)
    >>> sure.rank_lower.values, sure.rank_upper.values
    (array([1., 2., 2., 4.]), array([1., 3., 3., 4.]))
    """
    summaries = summarise(data, se, df)
    by = resolve_by(by, genetic=summaries.genetic)
    top = resolve_top(top, summaries.count)
    check_extras(by, interval=interval, above=above)
    study = prepare(summaries, prior, by, dependence=dependence, cutoff=cutoff, rng=rng)
    table = ranking_table(summaries, study, top)
    extras = extra_columns(
        study, interval=interval, above=above, s_values=s_values, r_values=r_values
    )
    table.update({name: ("unit", summaries.spread(values)) for name, values in extras})
    probabilities = table["top_probability"].values[summaries.usable]
    table.attrs["expected_true_members"] = float(np.partition(probabilities, -top)[-top:].sum())
    asked = {"interval": interval, "above": above}
    table.attrs |= {name: float(value) for name, value in asked.items() if value is not None}
    return table


def extra_columns(
    study: Study,
    *,
    interval: float | None = None,
    above: float | None = None,
    s_values: bool = False,
    r_values: bool = False,
) -> Iterator[tuple[str, Array]]:
    """The columns that ``uncertainty`` adds, over the usable units, one at a time."""
    check_extras(study.by, interval=interval, above=above)
    if interval is not None:
        names = ("posterior_lower", "posterior_upper")
        yield from zip(names, effect_intervals(study, interval), strict=True)
        yield from zip(("rank_lower", "rank_upper"), rank_intervals(study, interval), strict=True)
    if above is not None:
        upward = replace(study, by="effect") if study.by == "lowest" else study
        yield "probability_above", ndtr(for_units(study, tail_table(upward, [(above, 0.0)]))[0])
    if s_values:
        yield "s_value", running_means(collect(study.blocks, partial(_lfsr, make_scorer(study, 1))))
    if r_values:
        yield "r_value", rvalues.r_values(study)


def check_extras(by: By, *, interval: float | None = None, above: float | None = None) -> None:
    """Refuse options that make no sense, before any work is done."""
    if interval is not None and not 0 < number(interval, "interval") < 1 - 1e-9:
        raise InputError(f"interval is {interval!r}: give a probability below 1, such as 0.9.")
    if above is not None and number(above, "above") < 0 and by == "magnitude":
        raise InputError(
            f"above is {above!r}, but ranking by magnitude compares it with |θ|: give a size of "
            "0 or more, or rank by effect."
        )


def _lfsr(scorer: Scorer, estimate: Array, se: Array) -> Array:
    return scorer(estimate, se)[LFSR]
