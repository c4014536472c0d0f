"""From a study to its results: fit the prior, form the posterior, and rank."""

import math
from typing import NamedTuple

import numpy as np

from ebrank.core.checks import require_units
from ebrank.core.errors import InputError
from ebrank.core.types import By
from ebrank.data.blocks import Blocks
from ebrank.data.compression import Compressed
from ebrank.data.covariates import levels_of, with_covariates
from ebrank.data.stores import MEMORY, Column, Store
from ebrank.data.study import Study, is_usable
from ebrank.genetics.loci import COLUMNS, UNPLACED, find_loci, genome_places
from ebrank.pipeline.results import Result
from ebrank.pipeline.settings import Progress, Settings, silent
from ebrank.posterior.drawn_study import DrawnStudy
from ebrank.posterior.independent import Independent
from ebrank.posterior.indexed import as_given
from ebrank.posterior.protocol import Posterior
from ebrank.priors.evidence import Evidence, gather_evidence
from ebrank.priors.mixture import NormalMixture
from ebrank.priors.registry import fit_family, resolve_prior
from ebrank.ranking.groups import rank_groups
from ebrank.ranking.ranks import Ranking, rank_posterior, resolve_top
from ebrank.ranking.uncertainty.extras import with_extras

# The name of the group of rows that give none.
NO_GROUP = "(missing)"


class Fitted(NamedTuple):
    """A prior, the units that it is for, and what it was fitted to; None if it was given."""

    prior: NormalMixture
    units: Compressed
    evidence: Evidence | None


def run(
    study: Study, settings: Settings, *, store: Store = MEMORY, progress: Progress = silent
) -> Result:
    """Fit and rank a study. ``store`` keeps the columns of results."""
    by = settings.order(study)
    require_units(study.count, 2, "rank")
    # A list that is too long is refused before the fit. Groups that are too small are listed whole.
    top = None if settings.within else resolve_top(settings.top, study.count)
    progress("Fitting the prior")
    posterior, fitted = posterior_of(study, settings)
    progress("Ranking")
    if top is None:
        ranking = _rank_within(study, posterior, settings, by)
    else:
        ranking = _rank(posterior, top, by, settings, store)
    loci = _loci(study, ranking, settings.window, store) if settings.window else {}
    prior, evidence = (fitted.prior, fitted.evidence) if fitted else (None, None)
    return Result(study, settings, ranking, prior, evidence, loci)


def fit_study(study: Study, settings: Settings) -> Fitted:
    """Compress a study and, unless its prior is given, fit it."""
    if study.attrs.get("shrunk"):
        raise InputError("These are posterior summaries, which have a prior in them already.")
    prior = resolve_prior(settings.prior, settings.dependence)
    blocks: Blocks = study
    if isinstance(prior, NormalMixture):
        if effects := prior.covariates:
            blocks = with_covariates(study, effects.names, effects.text)
        elif settings.covariates:
            raise InputError(
                "The given prior does not use covariates: leave them out, or fit anew."
            )
        return Fitted(prior.for_data(blocks), Compressed(blocks), None)
    if settings.columns:
        blocks = with_covariates(study, settings.columns, text=[settings.within])
    units = Compressed(blocks)
    evidence = gather_evidence(units, settings.order(study), settings.cutoff)
    return Fitted(fit_family(prior, evidence, settings.rng), units, evidence)


def posterior_of(study: Study, settings: Settings) -> tuple[Posterior, Fitted | None]:
    """The study's posterior. Draws and posterior summaries are one already, and need no fit."""
    if isinstance(study, DrawnStudy):
        return study.posterior, None
    if study.attrs.get("shrunk"):
        units = study.held().units
        return as_given(units.estimate, units.se), None
    fitted = fit_study(study, settings)
    by = settings.order(study)
    return Independent.of(fitted.units, fitted.prior, by, excess=settings.excess), fitted


def _rank(posterior: Posterior, top: int, by: By, settings: Settings, store: Store) -> Ranking:
    ranking = rank_posterior(
        posterior, top, by, above=settings.above, pooled_average=not settings.within, store=store
    )
    return with_extras(
        ranking,
        interval=settings.interval,
        above=settings.above,
        s_values=settings.s_values,
        r_values=settings.r_values,
        store=store,
    )


def _rank_within(study: Study, posterior: Posterior, settings: Settings, by: By) -> Ranking:
    names, group = levels_of(study.column(settings.within or ""))
    if np.isnan(group).any():
        names, group = (*names, NO_GROUP), np.nan_to_num(group, nan=len(names))

    def rank(part: Posterior) -> Ranking:
        return _rank(part, settings.top or round(math.sqrt(part.count)), by, settings, MEMORY)

    return rank_groups(posterior, group, names, rank)


def _loci(study: Study, ranking: Ranking, window: int, store: Store) -> dict[str, Column]:
    """Given positions, the columns of loci and their leads."""
    if not set(COLUMNS) <= set(study.names):
        return {}
    frames = study.frames([*COLUMNS, "status"])
    places = genome_places((frame.filter(is_usable(frame)) for frame in frames), study.count)
    if places.max() == UNPLACED:
        return {}
    locus, lead = find_loci(places, ranking["top_rank"], window)
    return {"locus": store.keep(locus), "lead": store.keep(lead)}
