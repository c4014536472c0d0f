"""The pipeline's settings, applied to a study with several conditions."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import polars as pl

from ebrank.conditions.joint import JointPrior, load_prior
from ebrank.conditions.long_tables import LongTable, StudyInFrame
from ebrank.conditions.multivariate import Across
from ebrank.conditions.targets import some_of, target_weights
from ebrank.core.errors import EbrankWarning, InputError
from ebrank.data.study import Study
from ebrank.io.reading import open_study
from ebrank.pipeline.settings import Settings
from ebrank.priors.evidence import Evidence, Family
from ebrank.priors.families.auto import Auto
from ebrank.priors.mixture import NormalMixture
from ebrank.priors.names import names_a_file
from ebrank.priors.registry import resolve_prior

FitStudy = Callable[[Study, Settings], tuple[NormalMixture, object, Evidence | None]]


def chosen_prior(settings: Settings) -> Family | NormalMixture | JointPrior:
    """The family or the given prior, which across conditions may be a joint one."""
    prior: Any = settings.prior
    if names_a_file(prior):
        prior = load_prior(prior)
    if not isinstance(prior, JointPrior):
        return resolve_prior(prior, settings.dependence)
    if settings.dependence is not None:
        raise InputError("A given prior is used as it is: leave out the dependence option.")
    return prior


def read_long_table(data: Any, **reading: Any) -> Study:
    """A frame or files, as a frame. A Dataset's Python strings would cost more than the fit."""
    source = open_study(data, **reading)
    frame = pl.concat([pl.DataFrame(schema=source.schema), *source.batches()])
    for note in source.notes:
        warnings.warn(note, EbrankWarning, stacklevel=4)
    return StudyInFrame(frame, source.attrs)


def open_across(study: Study, settings: Settings, *, ranking: bool) -> Across | None:
    """The study's conditions; None if there is only one."""
    assert settings.across
    prior = chosen_prior(settings)
    table, given = LongTable(study, settings.across), None
    if isinstance(prior, JointPrior):
        given = prior
    elif len(table.conditions) == 1:
        target = table.conditions[0] if settings.target is None else settings.target
        if target_weights(target, table.conditions)[1][0] != 1:
            raise InputError(f"{settings.across} has one condition, so its weight must be 1.")
        return None
    elif isinstance(prior, NormalMixture):
        raise InputError("That prior is for one condition: use one that was fitted with across.")
    if study.attrs.get("shrunk"):
        raise InputError("These are posterior summaries, so they cannot borrow across conditions.")
    if ranking and settings.target is None:
        raise InputError(
            f'Give a target to rank by: one of {some_of(table.conditions)}; "mean"; or weights.'
        )
    return Across(table, settings.target, settings.correlation, given)


def fit_across(across: Across, settings: Settings, fit_study: FitStudy) -> JointPrior:
    """The joint prior. ``fit_study`` fits the ordinary one that the target has alone."""
    study = across.table.study
    by = settings.order(study)
    family = Auto() if across.given else resolve_prior(settings.prior, settings.dependence)

    def fit_alone(target: Study, may_depend: bool) -> tuple[NormalMixture, bool]:
        # Any other family is used as the user chose it.
        plain = isinstance(family, Auto) and not may_depend
        chosen = replace(family, dependence=False) if plain else family  # type: ignore[type-var]
        alone = Settings(chosen, by=by, cutoff=settings.cutoff, rng=settings.rng)
        prior, _, evidence = fit_study(target, alone)
        return prior, bool(evidence and evidence.selection)

    refused = isinstance(family, Auto) and not family.dependence
    return across.fit(
        fit_alone,
        symmetric=by == "magnitude" and study.stated.mirrors,
        dependence=not refused and not study.attrs.get("lopsided"),
    )
