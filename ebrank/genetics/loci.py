"""Ranking loci, which are what people follow up."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ebrank.core.checks import check_rate, number, resolve_by, whole
from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.types import Array, By
from ebrank.data.compression import Compressed
from ebrank.data.datasets import is_dataset, to_dataset
from ebrank.data.study import Study
from ebrank.genetics.fine_mapping import COVERAGE
from ebrank.genetics.locus_options import R2, VARIANT_COLUMNS, WINDOW, LocusOptions
from ebrank.genetics.mapping import Loci, cut_by_evidence, cut_genome, map_loci
from ebrank.genetics.places import has_places
from ebrank.io.coercion import as_study
from ebrank.likelihoods.selection.rules import Selection
from ebrank.numerics.mixtures import Mixture
from ebrank.posterior.indexed import indexed
from ebrank.priors.evidence import gather_evidence
from ebrank.priors.mixture import NormalMixture
from ebrank.ranking.lists import rank_list
from ebrank.ranking.ranks import VERDICTS, Ranking

if TYPE_CHECKING:
    import xarray as xr

# The columns of a lead's row that stand before its locus's results.
OF_LEAD = ("chromosome", "position", "gene", "effect_allele", "other_allele")
# Sequenced and imputed studies have variants closer together than this, in base pairs.
THINNED = 1000
# With fewer loci, their prior is too uncertain for them to be ranked by default.
FEWEST_LOCI = 5


@dataclass(frozen=True, eq=False)
class RankedLoci:
    """A study's loci with their ranking, whose units are the loci along the genome."""

    study: Study
    loci: Loci
    ranking: Ranking
    options: LocusOptions
    within: str | None = None

    @property
    def prior(self) -> NormalMixture:
        """The prior of a locus's effect."""
        return self.loci.prior

    @property
    def leads(self) -> Array:
        """For each of the ranking's units, its lead's position among the study's usable rows."""
        return self.loci.leads

    @cached_property
    def order(self) -> Array:
        """The ranking's units from the best to the worst, by ``top_rank``. It numbers the loci."""
        return np.argsort(self.ranking["top_rank"], kind="stable")

    @cached_property
    def table(self) -> pl.DataFrame:
        """A row for each of the ranking's units."""
        study, loci = self.study, self.loci
        cut = loci.cut
        leads = study.rows(self.leads, ["id", *self._carried])
        first = [name for name in OF_LEAD if name in leads]
        results = {name: self.ranking[name] for name in self.ranking.columns}
        results["verdict"] = np.array(VERDICTS).take(results["verdict"])
        position = study.column("position").cast(pl.Int64, strict=False)
        table = pl.DataFrame(
            {
                "locus": np.argsort(self.order) + 1,
                "lead": leads["id"],
                **leads[first].to_dict(),
                "estimate": loci.z * loci.se,
                "se": loci.se,
                **results,
                "pip": loci.lead_pip,
                "credible_set_size": loci.set_size,
                "variants": np.diff(cut.starts),
                "start": position.gather(cut.rows[cut.starts[:-1]]),
                "end": position.gather(cut.rows[cut.starts[1:] - 1]),
            }
        )
        return table.hstack(leads.drop("id", *table.columns, strict=False))

    @property
    def _carried(self) -> list[str]:
        """The study's columns that a locus takes from its lead. Not those of an earlier ranking."""
        names = [name for name in self.study.names if name not in ("id", "status")]
        if "top_rank" in names:
            return [name for name in names if name in (*OF_LEAD, self.within)]
        return names

    def listed(self) -> pl.DataFrame:
        """The top list alone, in order of ``rank``."""
        return self.table[self.ranking.list_rows()]

    def variant_columns(self) -> dict[str, Array]:
        """``VARIANT_COLUMNS``, for each of the study's usable rows."""
        loci, cut = self.loci, self.loci.cut
        return cut.marks(self.order, self.leads) | {
            "pip": cut.by_variant(loci.pip.read()),
            "in_credible_set": cut.by_variant(loci.in_set.read()),
        }

    @property
    def attrs(self) -> dict[str, Any]:
        """How the loci were cut and ranked."""
        ranking, options = self.ranking, self.options
        attrs = {
            "scale": "effect" if options.scale == "allele" else "standardised effect",
            "by": ranking.by,
            "top": ranking.top,
            "threshold": ranking.threshold,
            "expected_true_members": ranking.expected_hits,
            "family": self.prior.family,
            "prior": self.prior.describe(),
            "loci": self.loci.cut.count,
            "window": options.window,
            "assumptions": self.describe(),
        }
        if options.ld is not None:
            attrs |= {"ld": str(options.ld), "r2": options.r2, "matched": self.loci.cut.matched}
        return attrs

    def describe(self) -> str:
        """How the loci were made, and what that assumes."""
        table = self.table
        words = (
            f"{table.height:,} loci, each taken to hold one effect or none. {self.loci.cut.words} "
            f"A {COVERAGE:.0%} credible set concerns only the variants present"
        )
        gaps = self.study.count - table.height
        spacing = float((table["end"] - table["start"]).sum()) / max(gaps, 1)
        if spacing > THINNED:
            words += (
                f": these are about {spacing / 1000:,.0f} kb apart, so the causal one may be absent"
            )
        per_sd = " Effects are for one sd of genotype." if self.options.scale != "allele" else ""
        return f"{words}.{per_sd}"

    def to_dataset(self) -> xr.Dataset:
        """The table over ``locus``, best first, as ``rank_loci`` returns it."""
        table = self.table[self.order].rename({"locus": "id"})
        return to_dataset(table, **self.attrs).rename(unit="locus")


def rank_study_loci(
    study: Study,
    options: LocusOptions,
    top: int | None,
    by: By,
    *,
    covariates: Sequence[str] = (),
    within: str | None = None,
    cutoff: Selection | None = None,
    insist: bool = False,
    **extras: Any,
) -> RankedLoci | None:
    """Cut, fit and rank. The ``extras`` are those of ``rank_list``.

    With too few loci the result is None, unless the options or ``insist`` demand them.
    """
    cut = cut_by_evidence(study, options)
    if (count := cut.count) < FEWEST_LOCI:
        insist = insist or options.needs_loci
        outcome = "it is only rough" if insist else "variants are ranked instead"
        warnings.warn(
            f"The variants fall in {count} {'locus' if count == 1 else 'loci'}, too few to fit a "
            f"prior for loci, so {outcome}.",
            EbrankWarning,
            stacklevel=3,
        )
        if not insist:
            return None
    loci = map_loci(study, cut, options.scale, covariates, cutoff)
    effects = loci.effects()
    if top is not None and top >= count and not within:
        message = f"There are only {count:,} loci for a list of {top:,}, so all are listed."
        warnings.warn(message, EbrankWarning, stacklevel=3)
        top = count
    posterior = indexed(
        loci.z * loci.se,
        loci.se,
        lambda rows: Mixture(*(part[rows] for part in effects)),
        components=effects.mean.shape[1],
        has_atoms=True,
    )
    groups = study.column(within).gather(loci.leads) if within else None
    return RankedLoci(study, loci, rank_list(posterior, top, by, groups, **extras), options, within)


def rank_loci(
    data: Any,
    *,
    top: int | None = None,
    window: int = WINDOW,
    ld: str | PathLike[str] | None = None,
    r2: float = R2,
    scale: str = "allele",
    by: str = "magnitude",
    covariates: Sequence[str] = (),
    within: str | None = None,
    excess: bool = False,
    cutoff: float | None = None,
    interval: float | None = None,
    above: float | None = None,
    **reading: Any,
) -> xr.Dataset:
    """Rank the loci of a genetic study by the sizes of their effects.

    Parameters
    ----------
    data
        A Dataset, a data frame or a file's path, with each variant's chromosome and position.
    top
        How many loci are wanted. By default the square root of their number.
    window
        How far a locus reaches from its strongest variant, in base pairs.
    ld, r2
        A panel's PLINK .bed file, and the r² with a stronger signal below which one is separate.
    scale
        ``allele`` ranks the effect of one allele, and ``standardised`` that of one sd of genotype,
        whose square is the variance explained.
    covariates
        Annotations, which may change a variant's prior odds of being causal. They predict no
        effect but 0, so ``excess`` changes nothing.
    by, within, cutoff, interval, above, **reading
        As for ``ebrank.uncertainty``. A locus is in its lead's group.

    Returns
    -------
    Dataset
        Over ``locus``, in order of ``top_rank``. It has the ``lead`` variant's id, place, data and
        ``pip``; the ranking columns, for the locus's effect; its ``start``, ``end`` and number of
        ``variants``; and its ``credible_set_size``.

    Examples
    --------
    >>> z = [0.3, 9.0, 8.0, -1.0, 0.5, 1.2, -0.4]
    >>> gwas = {"SNP": list("abcdefg"), "CHR": [1, 2, 2, 3, 4, 5, 6], "POS": range(1, 8)}
    >>> rank_loci(pl.DataFrame(gwas | {"BETA": z, "SE": 1.0}), top=1).lead.item(0)
    'b'
    """
    options = LocusOptions(window, ld, r2, scale)
    top = None if top is None else whole(top, "top")
    if interval is not None:
        check_rate(interval, "interval")
    above = None if above is None else number(above, "above")
    covariates = [covariates] if isinstance(covariates, str) else list(covariates or ())
    if keep := [*covariates, *([within] if within else [])]:
        kept = reading.get("keep") or ()
        reading["keep"] = [*([kept] if isinstance(kept, str) else kept), *keep]
    study = as_study(data, **reading)
    loci = rank_study_loci(
        *(study, options, top, resolve_by(by, genetic=True)),
        covariates=covariates,
        within=within,
        cutoff=selection_of(study, cutoff),
        interval=interval,
        above=above,
        insist=True,
    )
    assert loci is not None
    return loci.to_dataset()


def mark_loci(
    ranks: xr.Dataset,
    *,
    window: int = WINDOW,
    order: str | None = None,
    top: int | None = None,
    ld: str | PathLike[str] | None = None,
    r2: float = R2,
    scale: str = "allele",
) -> xr.Dataset:
    """Give each variant its locus, as ``rank_loci`` makes and numbers them.

    Parameters
    ----------
    ranks
        The result of ``rank`` or ``read``, with ``chromosome`` and ``position``.
    window, top, ld, r2, scale
        As for ``rank_loci``. By default ``top`` is what ``ranks`` was made with.
    order
        A column of ranks, such as ``rank``, to choose leads by in place of the model. Without
        estimates, or with too few loci to fit, it is ``top_rank``.

    Returns
    -------
    Dataset
        ``ranks`` with ``locus`` and ``lead``; and, from the model, ``pip`` and ``in_credible_set``.
        A variant with no known position is a locus by itself. An unusable row has no locus.

    Examples
    --------
    >>> import xarray as xr
    >>> columns = {"chromosome": [1, 1, 2], "position": [100, 900, 100], "top_rank": [2, 1, 3]}
    >>> mark_loci(xr.Dataset({k: ("unit", v) for k, v in columns.items()})).lead.values
    array([False,  True,  True])
    """
    options = LocusOptions(window, ld, r2, scale)
    _require_columns(ranks, "chromosome", "position")
    top = ranks.attrs.get("top_loci") if top is None else whole(top, "top")
    columns = None
    has_estimates = "estimate" in ranks and not {"shrunk", "across"} & set(ranks.attrs)
    if order is None and has_estimates and has_places(study := as_study(ranks)):
        by = resolve_by(ranks.attrs.get("by"), genetic=True)
        cutoff = selection_of(study, ranks.attrs.get("cutoff"))
        if loci := rank_study_loci(study, options, top, by, cutoff=cutoff):
            columns = loci.variant_columns()
    if columns is None:
        _require_columns(ranks, order := order or "top_rank")
        # A row that was not ranked has no estimate in this study, and so is not usable.
        places = ranks[[name for name in OF_LEAD if name in ranks]].drop_attrs()
        study = as_study(
            places.assign(estimate=ranks[order], se=("unit", np.ones(len(ranks[order]))))
        )
        columns = marks_by_rank(study, study.units.estimate, window)
    marks = {name: ("unit", study.spread(values)) for name, values in columns.items()}
    return (
        ranks.drop_vars(VARIANT_COLUMNS, errors="ignore").assign(marks).assign_attrs(window=window)
    )


def marks_by_rank(study: Study, ranks: Array, window: int) -> dict[str, Array]:
    """``locus`` and ``lead`` with no model: going down the ranks, each free row leads a locus."""
    cut = cut_genome(study, -ranks, LocusOptions(window))
    return cut.marks(np.argsort(ranks[cut.centres], kind="stable"), cut.centres)


def selection_of(study: Study, cutoff: float | None) -> Selection | None:
    """The p-value cut-off that was given, or that the study plainly shows."""
    return gather_evidence(Compressed(study), "magnitude", cutoff).selection


def _require_columns(ranks: Any, *names: str) -> None:
    for name in names:
        if not is_dataset(ranks) or name not in ranks:
            raise InputError(f"Loci need {name}: give the result of rank for data with positions.")
