"""``compare``: which prior suits these data, and does the choice change the list?"""

import math
import warnings
from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from ebrank.comparison.fission import Fission, Verdict, mean_effect, overstated_errors
from ebrank.comparison.scoreboard import BASELINES, Comparison, Score
from ebrank.comparison.validation import fits_as_well, held_out_density, scorable, total
from ebrank.core.checks import require_units, resolve_by, whole
from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.types import Array, By, Seed
from ebrank.data.blocks import Held
from ebrank.data.compression import Compressed, canonical_order
from ebrank.data.study import Study
from ebrank.io.coercion import as_study
from ebrank.likelihoods.base import Units
from ebrank.posterior.ensembles import oriented
from ebrank.posterior.independent import Independent
from ebrank.priors.evidence import Evidence, Family, gather_evidence
from ebrank.priors.mixture import NormalMixture
from ebrank.priors.registry import PriorLike, fit_family, resolve_prior
from ebrank.ranking.ranks import resolve_top, z_scores
from ebrank.ranking.top_lists import TopList, list_maker, top_list

DEFAULT_PRIORS = ("auto", "gaussian", "scale-mixture", "npmle")
# With fewer, half of the units are too few to fit.
FEWEST_UNITS = 6
# A family that samples takes seconds for each fit, so by default it gets no more folds than this.
SAMPLED_FOLDS = 4

Priors: TypeAlias = Mapping[str, Family | NormalMixture]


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
        family is refitted for each fold. A fixed prior is used as given.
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
    summaries = data if isinstance(data, Study) else as_study(data, se, df)
    by = resolve_by(by, genetic=summaries.genetic)
    top = resolve_top(top, summaries.count)
    folds = None if folds is None else whole(folds, "folds", 2)
    repeats = None if repeats is None else whole(repeats, "repeats")
    priors = _labelled(priors, dependence)
    return compare_on(Compressed(summaries), priors, by, top, rng, folds, repeats, cutoff)


def compare_on(
    units: Compressed,
    priors: Priors,
    by: By,
    top: int,
    rng: Seed,
    folds: int | None = None,
    repeats: int | None = None,
    cutoff: float | None = None,
    known: Mapping[str, NormalMixture] | None = None,
) -> Comparison:
    """``compare``, with its options checked. Fits that are ``known`` are not made again."""
    count, rng = units.blocks.count, np.random.default_rng(rng)
    require_units(count, FEWEST_UNITS, "compare priors")
    # Every fit gets the same seed, so the order of the priors does not matter.
    seed = int(rng.integers(1 << 62))
    evidence = gather_evidence(units, by, cutoff)
    studies = {
        name: _fitted(units, evidence, (known or {}).get(name, prior), by, seed)
        for name, prior in priors.items()
    }
    given, limit = units.blocks.held(), evidence.cutoff
    ordered = given.units.unsigned() if all(s.folded for s in studies.values()) else given.units
    ordered = ordered[canonical_order(ordered)]
    refitted = [studies[name] for name in priors if not isinstance(priors[name], NormalMixture)]
    sampled = any(study.prior.inference_data is not None for study in refitted)
    usual_folds, usual_repeats = _effort(count, sampled)
    folds, repeats = min(folds or usual_folds, count), 0 if limit else repeats or usual_repeats

    # Remarks on lists, and on fits to parts of the data, would not say which prior they meant.
    with warnings.catch_warnings(action="ignore", category=EbrankWarning):
        lists = {name: list_maker(study, top, by)(given) for name, study in studies.items()}
        densities = _held_out(priors, ordered, by, rng.permutation(count) % folds, limit, seed)
        verdicts = _fission(studies, Fission.splits(ordered, repeats, rng), by, top)

    if len(studies) > 1 and refitted:
        foreseen = scorable(list(densities.values()), ordered.se)
        if foreseen.sum() > count / 2:
            densities = {name: density[foreseen] for name, density in densities.items()}
    best = max(studies, key=lambda name: densities[name].sum())
    lists |= _baseline_lists(given.units, top, by)
    return Comparison(
        scores={name: _score(name, best, densities, verdicts) for name in lists},
        lists=lists,
        priors={name: study.prior for name, study in studies.items()},
        best=best,
        close=tuple(name for name in studies if fits_as_well(densities[name] - densities[best])),
        outliers=count - len(densities[best]),
        overstated=overstated_errors(ordered, top, by),
        units=count,
        top=top,
        by=by,
        folds=folds,
        repeats=repeats,
    )


def _fitted(
    units: Compressed, evidence: Evidence, prior: Family | NormalMixture, by: By, seed: int
) -> Independent:
    fitted = prior if isinstance(prior, NormalMixture) else fit_family(prior, evidence, seed)
    return Independent.of(units, fitted, by)


def _labelled(priors: Any, dependence: bool | None) -> Priors:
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


def _effort(count: int, sampled: bool) -> tuple[int, int]:
    """Folds and repeats. With many units, half fit as well as all, and one split says more."""
    folds = 10 if count <= 200 else 5 if count <= 50_000 else 2
    repeats = int(np.clip(round(2000 / math.sqrt(count)), 2, 20))
    return min(folds, SAMPLED_FOLDS) if sampled else folds, repeats


def _held_out(
    priors: Priors, ordered: Units, by: By, fold: Array, limit: float, seed: int
) -> dict[str, Array]:
    """Each unit's log density under each prior, fitted without its fold."""
    densities = {name: np.empty(len(ordered)) for name in priors}
    for held in (fold == k for k in range(fold.max() + 1)):
        # The cut-off was settled once, on the whole study.
        train, test = Compressed(Held(ordered[~held])), Held(ordered[held])
        evidence = gather_evidence(train, by, 2 * ndtr(-limit))
        for name, prior in priors.items():
            trained = _fitted(train, evidence, prior, by, seed)
            densities[name][held] = held_out_density(trained, test, evidence.selection)
    return densities


def _fission(
    studies: Mapping[str, Independent], splits: Iterable[Fission], by: By, top: int
) -> dict[str, list[Verdict]]:
    """Each list's verdict in each split.

    Priors and thresholds stay as they are from split to split. Refitting them would cost a ranking
    each time, to remove a bias of at most about a quarter of a standard error.
    """
    verdicts: dict[str, list[Verdict]] = {}
    for split in splits:
        if not verdicts:
            part = Compressed(Held(split.part))
            makers = {
                name: list_maker(Independent.of(part, Fission.prior(study.prior), by), top, by)
                for name, study in studies.items()
            }
        lists = {name: make(Held(split.part)) for name, make in makers.items()}
        for name, listed in (lists | _baseline_lists(split.part, top, by)).items():
            verdicts.setdefault(name, []).append(split.judge(listed, by))
    return verdicts


def _baseline_lists(units: Units, top: int, by: By) -> dict[str, TopList]:
    scores = z_scores(by, units), oriented(units.estimate, by)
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
