"""``compare``: which prior suits these data, and does the choice change the list?"""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from ebrank.comparison.fission import Fission, Judgement, mean_effect, overstated_errors
from ebrank.comparison.lists import Aim, Lists
from ebrank.comparison.scoreboard import BASELINES, Comparison, Score
from ebrank.comparison.splitting import Splitter, splitter_for
from ebrank.comparison.validation import fits_as_well, held_out_density, log_unit, scorable, total
from ebrank.core.checks import require_units, whole
from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.types import Array, By, Seed
from ebrank.data.blocks import Held
from ebrank.data.compression import Compressed, canonical_order
from ebrank.data.covariates import with_covariates
from ebrank.data.study import Study
from ebrank.io.coercion import as_study
from ebrank.likelihoods.base import Units
from ebrank.pipeline.settings import Settings
from ebrank.posterior.ensembles import oriented
from ebrank.posterior.independent import Independent
from ebrank.priors.evidence import Evidence, Family, gather_evidence
from ebrank.priors.mixture import NormalMixture
from ebrank.priors.registry import PriorLike, fit_family, resolve_prior
from ebrank.ranking.ranks import resolve_top, z_scores
from ebrank.ranking.top_lists import TopList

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
    by: str | None = None,
    covariates: Sequence[str] = (),
    excess: bool = False,
    within: str | None = None,
    folds: int | None = None,
    repeats: int | None = None,
    dependence: bool | None = None,
    cutoff: float | None = None,
    df: ArrayLike | None = None,
    rng: Seed = 0,
    **reading: Any,
) -> Comparison:
    """Compare priors by their held-out fit, their top lists and how well those lists do.

    Parameters
    ----------
    data, se, top, by, covariates, excess, within, dependence, cutoff, df, **reading
        As for ``rank``.
    priors
        Names, family objects or fixed priors; or a mapping from your own labels to them. A
        family is refitted for each fold. A fixed prior is used as given.
    folds
        The units are held out in this many groups: by default 10, falling to 2 for large studies.
    repeats
        Each unit's data are split in two this many times: by default 20, falling to 2 for large
        studies.
    rng
        A seed or generator. The default is fixed, so that the same data give the same answer.

    Returns
    -------
    Comparison
        Print it, or use ``to_dataframe()``, ``overlap``, ``losses``, ``best`` and ``priors``.

    Examples
    --------
    >>> estimate = np.random.default_rng(1).standard_t(2, 500) * 3
    >>> compare(estimate, 1.0, priors=["gaussian", "scale-mixture"], repeats=2).best
    'scale-mixture'
    """
    if reading.pop("across", None):
        raise InputError(
            "With across, the choice of family concerns only the target's own prior. Compare "
            "priors on that condition's rows (where), and leave out across."
        )
    settings = Settings(top=top, by=by, covariates=covariates, excess=excess, within=within)
    folds = None if folds is None else whole(folds, "folds", 2)
    repeats = None if repeats is None else whole(repeats, "repeats")
    priors = _labelled(priors, dependence)
    study = data if isinstance(data, Study) else as_study(data, se, df, **settings.reading(reading))
    if study.attrs.get("shrunk"):
        raise InputError("These are posterior summaries, which have a prior in them already.")
    blocks = with_covariates(study, settings.columns, [within]) if settings.columns else study
    top = settings.top if within else resolve_top(settings.top, study.count)
    aim, lopsided = Aim(top, settings.order(study), within, excess), study.attrs.get("lopsided")
    return compare_on(
        Compressed(blocks), priors, aim, rng, folds, repeats, cutoff, lopsided=bool(lopsided)
    )


def compare_on(
    units: Compressed,
    priors: Priors,
    aim: Aim,
    rng: Seed,
    folds: int | None = None,
    repeats: int | None = None,
    cutoff: float | None = None,
    known: Mapping[str, NormalMixture] | None = None,
    *,
    lopsided: bool = False,
) -> Comparison:
    """``compare``, with its options checked. Fits that are ``known`` are not made again."""
    count, by, rng = units.blocks.count, aim.by, np.random.default_rng(rng)
    require_units(count, FEWEST_UNITS, "compare priors")
    # Every fit gets the same seed, so the order of the priors does not matter.
    seed = int(rng.integers(1 << 62))
    evidence = replace(gather_evidence(units, by, cutoff), lopsided=lopsided)
    studies = {
        name: _fitted(units, evidence, (known or {}).get(name, prior), aim, seed)
        for name, prior in priors.items()
    }
    refitted = [studies[name] for name in priors if not isinstance(priors[name], NormalMixture)]
    sampled = any(study.prior.inference_data is not None for study in refitted)
    lister = Lists(aim, units.blocks.held())
    top, usual_folds, usual_repeats = sum(lister.sizes), *_effort(count, lister, sampled)
    folds, splitter = min(folds or usual_folds, count), splitter_for(evidence.likelihood)
    # An excess is measured from what each prior predicts, so no one figure judges every list.
    repeats = 0 if evidence.selection or not splitter or aim.excess else repeats or usual_repeats

    # Remarks on lists, and on fits to parts of the data, would not say which prior they meant.
    with warnings.catch_warnings(action="ignore", category=EbrankWarning):
        lists = {name: lister.maker(study)(lister.units) for name, study in studies.items()}
        lists |= _baseline_lists(lister, lister.units)
        members = {name: lister.true_members(study, lists) for name, study in studies.items()}
        held = _in_order(lister.units, folded=all(study.folded for study in studies.values()))
        lister = Lists(aim, held)
        fold = (rng.permutation(count) % folds).astype(np.min_scalar_type(folds))
        densities = _held_out(priors, held, fold, evidence, by, seed)
        fits = _fits(densities, held.units, trim=len(studies) > 1 and bool(refitted))
        del densities
        verdicts = _fission(studies, splitter, lister, repeats, rng) if splitter else {}

    return Comparison(
        scores={name: _score(name, fits, verdicts) for name in lists},
        lists=lists,
        priors={name: study.prior for name, study in studies.items()},
        best=fits.best,
        close=fits.close,
        members=members,
        outliers=fits.outliers,
        overstated=overstated_errors(held.units, top, by),
        likelihood=evidence.likelihood,
        selection=evidence.selection,
        units=count,
        top=top,
        by=by,
        within=aim.within,
        excess=aim.excess,
        folds=folds,
        repeats=repeats,
    )


class _Fits(NamedTuple):
    """Each prior's held-out log-likelihood and its difference from the best, with their errors."""

    scores: dict[str, list[float]]
    best: str
    close: tuple[str, ...]
    outliers: int


def _in_order(held: Held, *, folded: bool) -> Held:
    """The units sorted, so that folds and splits do not depend on the order of the rows."""
    units = held.units.unsigned() if folded else held.units
    return Held(units[canonical_order(units)], held.covariates)


def _fitted(
    units: Compressed, evidence: Evidence, prior: Family | NormalMixture, aim: Aim, seed: int
) -> Independent:
    fitted = prior if isinstance(prior, NormalMixture) else fit_family(prior, evidence, seed)
    return aim.posterior(units, fitted.for_data(units.blocks))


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


def _effort(count: int, lister: Lists, sampled: bool) -> tuple[int, int]:
    """Folds and repeats. With many units, half fit as well as all, and one split says more."""
    folds = 10 if count <= 200 else 5 if count <= 50_000 else 2
    repeats = int(np.clip(round(2000 / math.sqrt(count * len(lister.sizes))), 2, 20))
    return min(folds, SAMPLED_FOLDS) if sampled else folds, repeats


def _held_out(
    priors: Priors, units: Held, fold: Array, whole: Evidence, by: By, seed: int
) -> dict[str, Array]:
    """Each unit's ``held_out_density`` under each prior, fitted without its fold."""
    densities = {name: np.empty(units.count) for name in priors}
    for held in (fold == k for k in range(fold.max() + 1)):
        # The selection was settled once, on the whole study.
        train, test = Compressed(units[~held]), units[held]
        evidence = gather_evidence(train, by, 2 * ndtr(-whole.cutoff))
        evidence = replace(evidence, selection=whole.selection, lopsided=whole.lopsided)
        for name, prior in priors.items():
            trained = _fitted(train, evidence, prior, Aim(None, by), seed)
            densities[name][held] = held_out_density(trained, test, whole.selection)
    return densities


def _fits(densities: dict[str, Array], units: Units, *, trim: bool) -> _Fits:
    """Sum the densities, which are overwritten. With ``trim``, hopeless units are left out."""
    kept, constant = scorable(list(densities.values())), log_unit(units)
    kept |= not trim or kept.sum() <= len(units) / 2
    for name, density in densities.items():
        density += constant
        densities[name] = density[kept]
    best = max(densities, key=lambda name: densities[name].sum())
    scores, close = {}, []
    for name, density in densities.items():
        difference = density - densities[best]
        scores[name] = [*total(density), *total(difference)]
        if fits_as_well(difference):
            close.append(name)
    return _Fits(scores, best, tuple(close), len(units) - int(kept.sum()))


def _fission(
    studies: Mapping[str, Independent],
    splitter: Splitter,
    lister: Lists,
    repeats: int,
    rng: np.random.Generator,
) -> dict[str, list[Judgement]]:
    """Each list's verdict in each split.

    Priors and thresholds stay as they are from split to split. Refitting them would cost a ranking
    each time, to remove a bias of at most about a quarter of a standard error.
    """
    verdicts: dict[str, list[Judgement]] = {}
    makers, units = {}, lister.units

    def judge(split: Fission) -> None:
        part = Held(split.part, units.covariates)
        lists, compressed = _baseline_lists(lister, part), Compressed(part)
        for name, study in studies.items():
            if name not in makers:
                posterior = lister.aim.posterior(compressed, split.prior(study.prior))
                makers[name] = lister.maker(posterior)
            lists[name] = makers[name](part)
        for name, listed in lists.items():
            verdicts.setdefault(name, []).append(split.judge(listed, lister.aim.by))

    for _ in range(repeats):
        judge(Fission.of(splitter, units.units, rng))
    return verdicts


def _baseline_lists(lister: Lists, held: Held) -> dict[str, TopList]:
    by = lister.aim.by

    def raw(units: Units) -> Array:
        return oriented(units.estimate - units.likelihood.scale.origin, by)

    scores = (lambda units: z_scores(by, units), raw)
    return {
        name: lister.by_score(held, score) for name, score in zip(BASELINES, scores, strict=True)
    }


def _score(name: str, fits: _Fits, verdicts: dict[str, list[Judgement]]) -> Score:
    effect = [math.nan] * 4
    if name in verdicts:
        effect = [*mean_effect(verdicts[name]), *mean_effect(verdicts[name], verdicts[fits.best])]
    return Score(*fits.scores.get(name, [math.nan] * 4), *effect)
