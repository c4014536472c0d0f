"""From a study's variants to its loci: cut the genome, fit the prior, and find each posterior."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.types import Array
from ebrank.data.alleles import ALLELES
from ebrank.data.blocks import collect_units
from ebrank.data.covariates import with_covariates
from ebrank.data.study import Study, is_usable
from ebrank.genetics.annotations import annotate
from ebrank.genetics.clumping import clump
from ebrank.genetics.cutting import FREE, cut_by_distance, numbered
from ebrank.genetics.fine_mapping import Causal, effect_sizes, find_causal
from ebrank.genetics.locus_options import LocusOptions
from ebrank.genetics.locus_prior import LocusPrior, Variants, fit_locus_prior
from ebrank.genetics.panel import Panel
from ebrank.genetics.places import (
    chromosome_numbers,
    genome_places,
    has_places,
    within_genes,
)
from ebrank.likelihoods.base import Units
from ebrank.likelihoods.selection.rules import Selection
from ebrank.numerics.mixtures import Mixture
from ebrank.priors.design.basis import Design
from ebrank.priors.mixture import NormalMixture

# Without allele frequencies, variants at this quantile of the se are taken to have one of ½.
COMMONEST = 0.05
# A panel that matches less than this share of the variants is worth a warning.
WELL_MATCHED = 0.5


@dataclass(frozen=True, eq=False)
class Cut:
    """The variants in the order of their loci, and within each along the genome.

    ``rows`` gives their positions in the study, ``starts`` where each locus starts among them, and
    ``centres`` the positions in the study of the variants that the loci were cut around.
    """

    rows: Array
    starts: Array
    centres: Array
    words: str
    #: How many of the variants are in the panel.
    matched: int

    @property
    def count(self) -> int:
        return len(self.centres)

    def by_variant(self, values: Array) -> Array:
        """From values in the order of ``rows``, the same in the order of the study."""
        result = np.empty_like(values)
        result[self.rows] = values
        return result

    def marks(self, order: Array, leads: Array) -> dict[str, Array]:
        """The columns ``locus`` and ``lead``, with the loci numbered from 1 in this order."""
        number = np.empty(self.count, np.int32)
        number[order] = np.arange(1, self.count + 1)
        lead = np.zeros(len(self.rows), bool)
        lead[leads] = True
        return {"locus": self.by_variant(np.repeat(number, np.diff(self.starts))), "lead": lead}


@dataclass(frozen=True, eq=False)
class Loci:
    """A study's loci, along the genome, with the model fitted to them.

    ``causal`` has the variants in the order of ``cut.rows``. ``z`` and ``se`` are the leads', and
    ``cell_se`` the cells'; the standard errors are on the scale asked for.
    """

    cut: Cut
    cells: Variants
    model: LocusPrior
    causal: Causal
    z: Array
    se: Array
    cell_se: Array
    notes: tuple[str, ...]

    @property
    def leads(self) -> Array:
        """Each locus's likeliest causal variant, as its position in the study."""
        return self.cut.rows[self.causal.lead]

    @cached_property
    def prior(self) -> NormalMixture:
        """The prior of a locus's effect for one allele."""
        return self.model.mixture(self.notes)

    def effects(self) -> Mixture:
        """The posterior of each locus's effect, with the sign that its lead's allele gives it."""
        return self._signed(self.cell_se)

    def noncentralities(self) -> Mixture:
        """The same, in standard errors of the causal variant."""
        return self._signed(np.ones(len(self.cell_se)))

    def _signed(self, unit: Array) -> Mixture:
        laws = effect_sizes(self.cells, self.model, unit, self.causal.no_effect)
        laws.mean[self.z < 0] *= -1
        return laws


def cut_genome(study: Study, strength: Array, options: LocusOptions) -> Cut:
    """Cut loci around the variants of greatest ``strength``. With a panel, that must be |z|."""
    panel = None if options.ld is None else _matched_panel(study, options)
    number = chromosome_numbers(study.column("chromosome"))[0]
    if "gene" in study.names:
        number = within_genes(number, study.column("gene"))
    places = genome_places(number, study.column("position"))
    order = np.argsort(places, kind="stable").astype(np.int32)
    places, strength = places[order], strength[order]
    if panel is None:
        centre, matched = np.full(len(places), FREE, np.int32), 0
        words = (
            f"A locus reaches {options.window / 1000:,g} kb from its strongest variant. Distance "
            "stands in for linkage disequilibrium, so close signals count as one."
        )
    else:
        centre = clump(places, strength, order, panel, options.window, options.r2)
        matched = panel.matches
        words = (
            f"{matched:,} of the {study.count:,} variants match the panel {panel.path.name}. A "
            f"signal is separate if it has r² below {options.r2:g} with stronger ones, and is more "
            "than their shadow."
        )
    cut_by_distance(places, strength, options.window, centre)
    del places, strength  # They are much of the memory that a large study takes.
    centres, locus = numbered(centre)
    starts = np.append(0, np.cumsum(np.bincount(locus)))
    if "gene" in study.names:
        words += " Each gene has loci of its own."
    return Cut(order[np.argsort(locus, kind="stable")], starts, order[centres], words, matched)


def _matched_panel(study: Study, options: LocusOptions) -> Panel:
    names = [name for name in ("chromosome", "position", *ALLELES) if name in study.names]
    frames = (frame.filter(is_usable(frame)) for frame in study.frames([*names, "status"]))
    panel = Panel.matched(options.panel_files, frames)
    if panel.matches < WELL_MATCHED * study.count:
        warnings.warn(
            f"Only {panel.matches:,} of the {study.count:,} variants are in the panel. For the "
            "rest, distance stands in for linkage disequilibrium.",
            EbrankWarning,
            stacklevel=2,
        )
    return panel


def cut_by_evidence(study: Study, options: LocusOptions) -> Cut:
    """The loci of a study, cut around its largest |z|."""
    if not has_places(study):
        raise InputError(
            "Loci need a table of variants with chromosomes and positions. Rank this one with rank."
        )
    return cut_genome(study, collect_units(study, _strength), options)


def map_loci(
    study: Study, cut: Cut, scale: str, covariates: Sequence[str], cutoff: Selection | None
) -> Loci:
    """Fit the prior over the loci, and find their likely causal variants."""
    z, se = collect_units(study, normal_scores)
    variants = Variants.of(z, se, cut.rows, cut.starts, cut.centres)
    notes: tuple[str, ...] = ()
    if covariates:
        held = with_covariates(study, covariates).held()
        values = np.take(held.units.covariates, cut.rows, axis=1)  # type: ignore[arg-type]
        design = Design.of(dict(held.covariates), values)
        variants, notes = annotate(variants, design, values, cutoff)
    if scale == "standardised":
        se *= genotype_sd(study, se)
    cells, (cell_se,) = variants.pooled(se[cut.rows])
    model = fit_locus_prior(cells, cutoff)
    causal = find_causal(variants, model)
    leads = cut.rows[causal.lead]
    return Loci(cut, cells, model, causal, z[leads], se[leads], cell_se, notes)


def _strength(units: Units) -> Array:
    return np.abs(units.likelihood.z_scores(units))


def normal_scores(units: Units) -> Array:
    """Each variant's z, and the se that makes its estimate z·se. Few df widen it."""
    z = units.likelihood.z_scores(units)
    return np.array([z, np.divide(units.estimate, z, out=units.se.copy(), where=np.abs(z) > 1e-3)])


def genotype_sd(study: Study, se: Array) -> Array:
    """√(2f(1 − f)) for the allele frequency f.

    Where that is not given it comes from the se, which is inversely proportional to it in a study
    of constant size.
    """
    sd = np.full(len(se), np.nan)
    if "frequency" in study.names:
        frequency = study.column("frequency").cast(pl.Float64, strict=False).to_numpy()
        np.sqrt(2 * frequency * (1 - frequency), out=sd, where=(frequency > 0) & (frequency < 1))
    known = ~np.isnan(sd)
    if known.all():
        return sd
    if known.any():
        return np.where(known, sd, np.median(sd[known] * se[known]) / se)
    warnings.warn(
        "The table has no allele frequencies, so they are inferred from the standard errors. That "
        "assumes one sample size for all the variants.",
        EbrankWarning,
        stacklevel=2,
    )
    return math.sqrt(0.5) * np.quantile(se, COMMONEST) / se
