"""``compare``: which prior suits these data, and does the choice change the list?"""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike, fspath
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.types import Array, By, Seed
from ebrank.io.summaries import Summaries, resolve_by, summarise
from ebrank.priors.evidence import Family, compress, gather_evidence
from ebrank.priors.fitting import PriorLike, Study, prepare, require_units, resolve_prior
from ebrank.priors.mixture import NormalMixture
from ebrank.ranking.ensembles import oriented
from ebrank.ranking.fission import Fission, Verdict, mean_effect, overstated_errors
from ebrank.ranking.ranks import resolve_top, whole_number, z_scores
from ebrank.ranking.scoreboard import BASELINES, Comparison, Score
from ebrank.ranking.top_lists import TopList, best_list, top_list
from ebrank.ranking.validation import Units, fits_as_well, held_out_density, scorable, total

DEFAULT_PRIORS = ("auto", "gaussian", "scale-mixture", "npmle")
# With fewer, half of the units are too few to fit.
FEWEST_UNITS = 6
# A family that samples takes seconds for each fit, so by default it gets no more of them than this.
SAMPLED_FOLDS = SAMPLED_REPEATS = 4


def compare(
    data: Any,
    se: ArrayLike | None = None,
    *,
    priors: Iterable[PriorLike] | Mapping[str, PriorLike] = DEFAULT_PRIORS,
    top: int | None = None,
    by: By | None = None,
    folds: int | None = None,
    repeats: int | None = None,
    dependence: bool | None = None,
    cutoff: float | None = None,
    df: ArrayLike | None = None,
    rng: Seed = 0,
) -> Comparison:
    """Compare priors by their held-out fit, their top lists and how well those lists do.

    Parameters
    ----------
    data, se, top, by, dependence, cutoff, df
        As for ``rank``.
    priors
        Names, family objects or fixed priors; or a mapping from your own labels to them. A
        family is refitted for each fold and split. A fixed prior is used as given.
    folds
        The units are held out in this many groups: by default 10, falling to 2 for large studies.
    repeats
        Each estimate is split in two this many times: by default 20, falling to 2 for large
        studies.
    rng
        A seed or generator. The default is fixed, so that the same data give the same answer.

    Returns
    -------
    Comparison
        Print it, or use ``to_dataframe()``, ``overlap``, ``best`` and ``priors``.

    Examples
    --------
    >>> estimate = np.random.default_rng(1).standard_t(2, 500) * 3
    >>> compare(estimate, 1.0, priors=["gaussian", "scale-mixture"], repeats=2).best
    'scale-mixture'
    """
    summaries = summarise(data, se, df)
    by = resolve_by(by, genetic=summaries.genetic)
    count = summaries.count
    require_units(count, FEWEST_UNITS, "compare priors")
    top = resolve_top(top, count)
    folds = None if folds is None else whole_number(folds, "folds", "the number of groups", 2)
    repeats = None if repeats is None else whole_number(repeats, "repeats", "the number of splits")
    chosen = _labelled(priors, dependence)
    symmetric = all(p.symmetric for p in chosen.values() if isinstance(p, NormalMixture))
    limit = _selection(summaries, cutoff, symmetric=by == "magnitude")
    whole = Units.of(summaries).sorted(folded=by == "magnitude" and symmetric)
    rng = np.random.default_rng(rng)
    fits = _Fits(chosen, by, 2 * ndtr(-limit), int(rng.integers(1 << 62)))

    fitted, lists = {}, {}
    for name, study in fits(summaries):
        with _quietly():
            fitted[name], lists[name] = study.prior, best_list(study, top)
    sampled = any(fitted[name].inference_data is not None for name in chosen if fits.refits(name))
    usual_folds, usual_repeats = _effort(count, sampled)
    folds, repeats = min(folds or usual_folds, count), 0 if limit else repeats or usual_repeats
    with _quietly():
        densities = _held_out(fits, whole, folds, limit, rng)
        verdicts = _fission(fits, whole, top, repeats, rng)

    if len(chosen) > 1 and any(map(fits.refits, chosen)):
        foreseen = scorable(list(densities.values()), whole.se)
        if foreseen.sum() > count / 2:
            densities = {name: density[foreseen] for name, density in densities.items()}
    best = max(chosen, key=lambda name: densities[name].sum())
    lists |= _baseline_lists(summaries, top, by)
    return Comparison(
        scores={name: _score(name, best, densities, verdicts) for name in lists},
        lists=lists,
        priors=fitted,
        best=best,
        close=tuple(name for name in chosen if fits_as_well(densities[name] - densities[best])),
        outliers=count - len(densities[best]),
        overstated=overstated_errors(whole, top, by),
        units=count,
        top=top,
        by=by,
        folds=folds,
        repeats=repeats,
    )


@dataclass(frozen=True, eq=False)
class _Fits:
    """Fits every prior to some units. All get one seed, so their order does not matter."""

    priors: dict[str, Family | NormalMixture]
    by: By
    cutoff: float
    seed: int

    def __call__(self, units: Summaries) -> Iterator[tuple[str, Study]]:
        for name, prior in self.priors.items():
            yield name, prepare(units, prior, self.by, cutoff=self.cutoff, rng=self.seed)

    def refits(self, name: str) -> bool:
        return not isinstance(self.priors[name], NormalMixture)


def _labelled(priors: Any, dependence: bool | None) -> dict[str, Family | NormalMixture]:
    if isinstance(priors, Mapping):
        pairs = [(str(name), prior) for name, prior in priors.items()]
    else:
        several = isinstance(priors, Iterable) and not isinstance(priors, str)
        pairs = [(_label(prior), prior) for prior in (priors if several else [priors])]
    if not pairs:
        raise InputError("There are no priors to compare: name one or more.")
    chosen: dict[str, Family | NormalMixture] = {}
    for label, prior in pairs:
        name, copy = label, 1
        while name in chosen or name in BASELINES:
            copy += 1
            name = f"{label} ({copy})"
        chosen[name] = resolve_prior(prior)
        if not isinstance(chosen[name], NormalMixture):
            chosen[name] = resolve_prior(chosen[name], dependence)
    return chosen


def _label(prior: Any) -> str:
    if isinstance(prior, str | PathLike):
        return fspath(prior)
    return "fixed" if isinstance(prior, NormalMixture) else type(prior).__name__


def _selection(summaries: Summaries, cutoff: float | None, *, symmetric: bool) -> float:
    """The |z| that the rows were selected beyond. It is settled once, on the whole study."""
    nodes = compress(summaries, folded=symmetric)
    return gather_evidence(summaries, nodes, symmetric=symmetric, cutoff=cutoff).cutoff


def _effort(count: int, sampled: bool) -> tuple[int, int]:
    """Folds and repeats. With many units, half fit as well as all, and one split says more."""
    folds = 10 if count <= 1000 else 5 if count <= 50_000 else 2
    repeats = int(np.clip(round(2000 / math.sqrt(count)), 2, 20))
    return (
        (min(folds, SAMPLED_FOLDS), min(repeats, SAMPLED_REPEATS)) if sampled else (folds, repeats)
    )


@contextmanager
def _quietly() -> Iterator[None]:
    """Remarks on lists, and on fits to parts of the data, would not say which prior they meant."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", EbrankWarning)
        yield


def _held_out(
    fits: _Fits, whole: Units, folds: int, limit: float, rng: np.random.Generator
) -> dict[str, Array]:
    """Each unit's log density under each prior, fitted without its fold."""
    fold = rng.permutation(whole.count) % folds
    densities = {name: np.empty(whole.count) for name in fits.priors}
    for held in (fold == k for k in range(folds)):
        train, test = whole.take(~held), whole.take(held)
        for name, study in fits(train):
            densities[name][held] = held_out_density(study, test, limit)
    return densities


def _fission(
    fits: _Fits, whole: Summaries, top: int, repeats: int, rng: np.random.Generator
) -> dict[str, list[Verdict]]:
    verdicts: dict[str, list[Verdict]] = {}
    fits = replace(fits, priors={name: Fission.prior(p) for name, p in fits.priors.items()})
    for split in Fission.splits(whole, repeats, rng):
        lists = {name: best_list(study, top) for name, study in fits(split.part)}
        for name, listed in (lists | _baseline_lists(split.part, top, fits.by)).items():
            verdicts.setdefault(name, []).append(split.judge(listed, fits.by))
    return verdicts


def _baseline_lists(units: Summaries, top: int, by: By) -> dict[str, TopList]:
    scores = z_scores(by, *units.units), oriented(units.units[0], by)
    return {name: top_list(score, top) for name, score in zip(BASELINES, scores, strict=True)}


def _score(
    name: str, best: str, densities: dict[str, Array], verdicts: dict[str, list[Verdict]]
) -> Score:
    fit, effect = [math.nan] * 4, [math.nan] * 4
    if name in densities:
        fit = [*total(densities[name]), *total(densities[name] - densities[best])]
    if name in verdicts:
        effect = [*mean_effect(verdicts[name]), *mean_effect(verdicts[name], verdicts[best])]
    return Score(*fit, *effect)
