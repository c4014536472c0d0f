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
from ebrank.comparison.validation import Units, fits_as_well, held_out_density, scorable, total
from ebrank.core.checks import whole
from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.types import Array, By, Seed
from ebrank.data.summaries import Summaries, resolve_by, summarise
from ebrank.posterior.ensembles import oriented
from ebrank.priors.evidence import Family
from ebrank.priors.mixture import NormalMixture
from ebrank.priors.registry import Compressed, PriorLike, Study, require_units, resolve_prior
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
    summaries = summarise(data, se, df)
    by = resolve_by(by, genetic=summaries.genetic)
    top = resolve_top(top, summaries.count)
    folds = None if folds is None else whole(folds, "folds", 2)
    repeats = None if repeats is None else whole(repeats, "repeats")
    units = Compressed(summaries, by == "magnitude", cutoff)
    return compare_on(units, _labelled(priors, dependence), by, top, rng, folds, repeats)


def compare_on(
    units: Compressed,
    priors: Priors,
    by: By,
    top: int,
    rng: Seed,
    folds: int | None = None,
    repeats: int | None = None,
    known: Study | None = None,
) -> Comparison:
    """``compare``, with its options checked. The family of a ``known`` fit is not fitted again."""
    count, rng = units.blocks.count, np.random.default_rng(rng)
    require_units(count, FEWEST_UNITS, "compare priors")
    # Every fit gets the same seed, so the order of the priors does not matter.
    seed = int(rng.integers(1 << 62))
    studies = {
        name: known if known and known.family == prior else Study.of(units, prior, by, seed)
        for name, prior in priors.items()
    }
    given, limit = Units.of(units.blocks), units.evidence.cutoff
    ordered = given.sorted(folded=all(study.folded for study in studies.values()))
    refitted = [study for study in studies.values() if study.family is not None]
    sampled = any(study.prior.inference_data is not None for study in refitted)
    usual_folds, usual_repeats = _effort(count, sampled)
    folds, repeats = min(folds or usual_folds, count), 0 if limit else repeats or usual_repeats

    # Remarks on lists, and on fits to parts of the data, would not say which prior they meant.
    with warnings.catch_warnings(action="ignore", category=EbrankWarning):
        lists = {name: list_maker(study, top)(given) for name, study in studies.items()}
        densities = _held_out(priors, ordered, by, rng.permutation(count) % folds, limit, seed)
        verdicts = _fission(studies, Fission.splits(ordered, repeats, rng), by, top)

    if len(studies) > 1 and refitted:
        foreseen = scorable(list(densities.values()), ordered.se)
        if foreseen.sum() > count / 2:
            densities = {name: density[foreseen] for name, density in densities.items()}
    best = max(studies, key=lambda name: densities[name].sum())
    lists |= _baseline_lists(given, top, by)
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
    densities = {name: np.empty(ordered.count) for name in priors}
    for held in (fold == k for k in range(fold.max() + 1)):
        # The cut-off was settled once, on the whole study.
        train = Compressed(ordered.take(~held), by == "magnitude", 2 * ndtr(-limit))
        test = ordered.take(held)
        for name, prior in priors.items():
            densities[name][held] = held_out_density(Study.of(train, prior, by, seed), test, limit)
    return densities


def _fission(
    studies: Mapping[str, Study], splits: Iterable[Fission], by: By, top: int
) -> dict[str, list[Verdict]]:
    """Each list's verdict in each split.

    Priors and thresholds stay as they are from split to split. Refitting them would cost a ranking
    each time, to remove a bias of at most about a quarter of a standard error.
    """
    verdicts: dict[str, list[Verdict]] = {}
    for split in splits:
        if not verdicts:
            part = Compressed(split.part, by == "magnitude", None)
            makers = {
                name: list_maker(Study.of(part, Fission.prior(study.prior), by, None), top)
                for name, study in studies.items()
            }
        lists = {name: make(split.part) for name, make in makers.items()}
        for name, listed in (lists | _baseline_lists(split.part, top, by)).items():
            verdicts.setdefault(name, []).append(split.judge(listed, by))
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
