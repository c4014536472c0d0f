"""``rank``: the three rankings of Louis & Ruczinski, section 2."""

from __future__ import annotations

import math
import warnings
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from ebrank.core.checks import whole
from ebrank.core.compiled import in_threads, kernel
from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.mixtures import REACH, normal_above
from ebrank.core.order import midranks, percentiles
from ebrank.core.types import Array, By, Seed
from ebrank.data.blocks import collect, map_arrays
from ebrank.data.summaries import Summaries, resolve_by, summarise
from ebrank.posterior.ensembles import oriented
from ebrank.priors.registry import PriorLike, Study, prepare, require_units
from ebrank.ranking.scores import LFSR, MEAN, RANK_SCORE, SD, TOP_SCORE, make_scorer

if TYPE_CHECKING:
    import xarray as xr

COLUMNS = (
    "posterior_mean",
    "posterior_sd",
    "lfsr",
    "expected_rank",
    "rank",
    "percentile",
    "top_probability",
    "top_rank",
    "top_percentile",
    "z_percentile",
)
# Top probabilities sum to N within this share of N.
TOTAL_ERROR = 1e-9


def rank(
    data: Any,
    se: ArrayLike | None = None,
    *,
    prior: PriorLike = "auto",
    top: int | None = None,
    by: By | None = None,
    dependence: bool | None = None,
    cutoff: float | None = None,
    df: ArrayLike | None = None,
    rng: Seed = None,
) -> xr.Dataset:
    """Rank units by their true effects.

    Parameters
    ----------
    data, se
        Two arrays; or a Dataset, a pandas or Polars frame, or a file's path.
    prior
        A family to fit, as for ``fit``; or a prior, which is used as given.
    top
        The size N of the list wanted. By default √n, rounded: 3 of 8, and 1,000 of a million.
    by
        ``effect`` (largest first), ``lowest`` or ``magnitude``. By default ``magnitude`` for
        genetic data, and otherwise ``effect``.
    dependence, cutoff, df, rng
        As for ``fit``.

    Returns
    -------
    Dataset
        Over ``unit``, in input order. ``top_rank`` is the best order for a list of N, and
        ``rank`` for the whole table; 1 is best. A row that cannot be used has empty results, and
        a ``status`` that says why.

    Examples
    --------
    >>> rank([2.0, 9.0, 0.1, -1.0], [0.5, 8.0, 0.5, 0.5], top=1).top_rank.values
    array([1., 2., 3., 4.])
    """
    summaries = summarise(data, se, df)
    by = resolve_by(by, genetic=summaries.genetic)
    top = resolve_top(top, summaries.count)
    study = prepare(summaries, prior, by, dependence=dependence, cutoff=cutoff, rng=rng)
    return ranking_table(summaries, study, top)


def ranking_table(summaries: Summaries, study: Study, top: int) -> xr.Dataset:
    """The Dataset that ``rank`` returns, for a study that is ready."""
    scorer = make_scorer(study, top)
    scores = collect(summaries, scorer)
    z = collect(summaries, partial(z_scores, study.by))
    ranks = list(
        in_threads(partial(order, study, z), (None, scores[RANK_SCORE], scores[TOP_SCORE]))
    )
    columns = ranking_columns(scores, ranks, study.count, top_shift(scores[TOP_SCORE], top))
    return summaries.table(columns, **ranking_attrs(study, top, scorer.threshold))


def ranking_attrs(study: Study, top: int, threshold: float) -> dict[str, Any]:
    """What a ranking records of how it was made."""
    settings = {"by": study.by, "top": top, "threshold": threshold}
    return settings | {"family": study.prior.family, "prior": study.prior.describe()}


def resolve_top(top: int | None, units: int) -> int:
    """The size of the top list: as given, or √n."""
    require_units(units, 2, "rank")
    if top is None:
        return round(math.sqrt(units))
    top = whole(top, "top")
    if top >= units:
        raise InputError(
            f"A top list of {top:,} needs more than the {units:,} usable units: "
            f"choose top between 1 and {units - 1:,}."
        )
    return top


def z_scores(by: By, estimate: Array, se: Array) -> Array:
    """Z-scores, turned so that larger is better."""
    return oriented(estimate / se, by)


def order(study: Study, z: Array, score: Array | None, out: Array | None = None) -> Array:
    """Mid-ranks by a score, or by Z-score if it is None.

    Scores that rounding cannot tell apart, as far beyond a prior's last atom, go by Z-score.
    """
    if score is None:
        return midranks(z, out=out)
    if study.prior.is_point:
        warnings.warn(
            "The prior is a single point, so every unit ties. The auto prior allows for "
            "differences too small to detect.",
            EbrankWarning,
            stacklevel=2,
        )
        return midranks(np.zeros(len(z)), out=out)
    # With one se for all, every score rises with Z, and Z is free of interpolation error.
    se = study.nodes.se
    if se.min() == se.max() and (study.folded or study.by != "magnitude"):
        return midranks(z, out=out)
    return midranks(score, z, out=out)


def top_shift(top_scores: Array, top: int) -> float:
    """The constant to add to every probit so that the top probabilities sum to exactly N.

    The threshold comes from the compressed ensemble, so the sum starts about 1e-4 of N away.
    """
    shift = 0.0
    for _ in range(50):
        total, slope, bend = np.sum([*map_arrays(partial(_normal_sums, shift), top_scores)], axis=0)
        if abs(top - total) <= TOTAL_ERROR * top or not slope:
            break
        step = float(np.clip((top - total) / slope, -1, 1))
        if abs(step) < 1e-4:  # The second-order step then lands within TOTAL_ERROR.
            return shift + step - step**2 * bend / (2 * slope)
        shift += step
    return shift


def ranking_columns(
    scores: Array, ranks: list[Array], units: int, shift: float
) -> dict[str, Array]:
    """``COLUMNS``, for any stretch of units, from their scores, which are overwritten.

    ``ranks`` are by Z-score, by expected rank and by top probability.
    """
    z_rank, general, specific = ranks
    percentile, top_percentile = np.empty((2, len(z_rank)))

    def convert(expected: Array, probability: Array, *pairs: Array) -> None:
        expected[:] = (units + 1) / (1 + np.exp(expected))
        ndtr(probability + shift, out=probability)
        for source, target in zip(pairs[::2], pairs[1::2], strict=True):
            target[:] = percentiles(source, units)

    expected_rank, top_probability = scores[RANK_SCORE], scores[TOP_SCORE]
    pairs = (general, percentile, specific, top_percentile, z_rank, z_rank)
    list(map_arrays(convert, expected_rank, top_probability, *pairs))
    values = (
        *(scores[MEAN], scores[SD], scores[LFSR]),
        *(expected_rank, general, percentile),
        *(top_probability, specific, top_percentile, z_rank),
    )
    return dict(zip(COLUMNS, values, strict=True))


@kernel
def _normal_sums(shift: float, scores: Array) -> Array:
    """Σ Φ(score + shift), and its first two derivatives."""
    total = slope = bend = 0.0
    for score in scores:
        x = score + shift
        if x > REACH:
            total += 1
        elif x > -REACH:
            density = math.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
            total, slope, bend = total + normal_above(-x), slope + density, bend - x * density
    return np.array([total, slope, bend])
