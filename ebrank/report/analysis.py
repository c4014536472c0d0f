"""One study, fitted and ranked once, for every plot and sentence that is made of it."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import ndtr

from ebrank.core.cells import weighted_quantile
from ebrank.core.checks import whole
from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.order import midranks
from ebrank.core.types import Array, By, Seed
from ebrank.data.datasets import to_series
from ebrank.data.memory import StudyInMemory
from ebrank.genetics.locus_options import WINDOW
from ebrank.genetics.places import UNPLACED, chromosome_numbers, genome_places
from ebrank.io.coercion import as_study
from ebrank.pipeline.results import Result
from ebrank.pipeline.settings import Settings
from ebrank.pipeline.steps import run
from ebrank.priors.evidence import Evidence, gather_evidence
from ebrank.priors.mixture import NormalMixture
from ebrank.priors.registry import PriorLike
from ebrank.ranking.uncertainty.extras import with_extras
from ebrank.report.natural_scales import NATURAL, NaturalScale

COLUMNS = ("chromosome", "position")
# The probability in every interval.
LEVEL = 0.9
# A chance of the top that is too small to show, or to order units by.
REMOTE = 0.01


class Loci(NamedTuple):
    """Each variant's locus, and whether it leads that."""

    locus: Array
    lead: Array


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """A study with its prior and its ranks. `analyse` makes one, and every plot takes it."""

    summaries: StudyInMemory
    result: Result
    ranks: xr.Dataset
    seed: int
    window: int

    @classmethod
    def of(cls, result: Result, window: int) -> Analysis:
        """The analysis of a result of the pipeline."""
        ranks, seed = result.to_dataset(), result.settings.rng or 0
        if not isinstance(seed, int):
            seed = int(np.random.default_rng(seed).integers(2**32))
        in_memory = isinstance(result.study, StudyInMemory)
        return cls(as_study(result.study if in_memory else ranks), result, ranks, seed, window)

    @property
    def posterior(self) -> Any:
        return self.result.posterior

    @property
    def prior(self) -> NormalMixture:
        return self.posterior.prior

    @property
    def by(self) -> By:
        return self.result.ranking.by

    @property
    def count(self) -> int:
        """The number of usable units."""
        return self.posterior.count

    @property
    def top(self) -> int:
        return int(self.ranks.attrs["top"])

    @property
    def threshold(self) -> float:
        """The true effect that it takes to be in the top list."""
        return float(self.ranks.attrs["threshold"])

    @cached_property
    def evidence(self) -> Evidence:
        """What a family is fitted to: it knows the data's centre, and any cut-off."""
        # Under a given prior, a remark on how the fit allows for a cut-off would be untrue.
        with warnings.catch_warnings(action="ignore", category=EbrankWarning):
            return self.result.evidence or gather_evidence(
                self.posterior.compressed, self.by, self.result.settings.cutoff
            )

    @property
    def cutoff(self) -> float:
        """The p-value below which rows were kept; 1 for a whole study."""
        return float(2 * ndtr(-self.evidence.cutoff))

    @property
    def tested_against_zero(self) -> bool:
        """Whether signal means effects other than 0, as it does when signs are arbitrary.

        Otherwise it means differences: every hospital's rate is above 0, which ranks none of them.
        """
        return self.by == "magnitude" or self.cutoff < 1

    @property
    def centre(self) -> float:
        """What an ordinary unit's effect is."""
        return 0.0 if self.tested_against_zero else self.evidence.centre

    @cached_property
    def baseline(self) -> float:
        """What a test compares a unit with: 0, unless that lies outside the estimates."""
        nodes = self.posterior.nodes
        low, high = weighted_quantile(nodes.estimate, nodes.counts, [0.02, 0.98])
        return 0.0 if low < 0 < high else self.centre

    @cached_property
    def rows(self) -> Array:
        """The row of each usable unit."""
        return np.flatnonzero(self.summaries.codes == 0)

    @cached_property
    def places(self) -> Array | None:
        """The usable variants' places in the genome, or None if they have no positions."""
        if not all(name in self.ranks for name in COLUMNS):
            return None
        variants = pl.DataFrame([to_series(name, self.usable(name)) for name in COLUMNS])
        places = genome_places(chromosome_numbers(variants["chromosome"])[0], variants["position"])
        return None if places.max() == UNPLACED else places

    @cached_property
    def loci(self) -> Loci | None:
        """Their loci, or None without places or a window."""
        if "lead" not in self.result.added or not self.window:
            return None
        return Loci(*(self.result.added[name].read() for name in Loci._fields))

    @cached_property
    def intervals(self) -> dict[str, Array]:
        """The ends of the usable units' intervals for θ and for their ranks."""
        sure = with_extras(self.result.ranking, interval=LEVEL)
        return {
            n: sure[n]
            for n in sure.columns
            if n not in self.result.ranking.columns or n.endswith(("_lower", "_upper"))
        }

    @cached_property
    def standing(self) -> Array:
        """The order in which units are shown: ``top_rank``, then ``rank`` for those with no chance.

        Among such units ``top_rank`` favours the noisy, however poor their estimates.
        """
        standing = self.usable("top_rank").copy()
        out = (standing > self.top) & (self.usable("top_probability") < REMOTE)
        standing[out] = np.count_nonzero(~out) + midranks(-self.usable("rank")[out])
        return standing

    @property
    def natural(self) -> NaturalScale | None:
        """The way back to rates or ratios, if the estimates were made from those."""
        dataset = self.summaries.dataset
        return None if dataset is None else NATURAL.get(dataset.attrs.get("back", ""))

    @property
    def equal_se(self) -> bool:
        return not np.ptp(self.posterior.nodes.se)

    def usable(self, column: str) -> Array:
        """A column of the ranks, without the rows that could not be used."""
        return self.ranks[column].values[self.summaries.usable]

    def leaders(self, number: int) -> Array:
        """The best of the usable units by ``standing``, in order."""
        return best_rows(self.standing, number)

    def highlights(self, number: int) -> Array:
        """``leaders``; but with positions only lead variants, or one peak would fill the list."""
        if self.loci is None:
            return self.leaders(number)
        leads = np.flatnonzero(self.loci.lead)
        return leads[best_rows(self.standing[leads], number)]

    def names(self, units: Array) -> list[str]:
        """The ids of some of the usable units."""
        return [str(name) for name in self.ranks.indexes["unit"][self.rows[units]]]

    def short_names(self, units: Array) -> list[str]:
        """``names`` that can stand alone: ``unit 7`` for 7, and ``rs12`` for ``rs12:345:A:G``."""
        names = self.names(units)
        if self.summaries.dataset is None:
            return [f"unit {name}" for name in names]
        return names if self.places is None else [re.sub(r"^(rs\d+):.*", r"\1", n) for n in names]

    def __repr__(self) -> str:
        return f"<Analysis: top {self.top:,} of {self.count:,} by {self.by}>\n{self.prior}"


def best_rows(ranks: Array, number: int) -> Array:
    """The rows with the ``number`` smallest ranks, in order. Ties go by row."""
    number = min(number, len(ranks))
    rows = np.flatnonzero(ranks <= np.partition(ranks, number - 1)[number - 1])
    return rows[np.argsort(ranks[rows], kind="stable")][:number]


def analyse(
    data: Any,
    se: ArrayLike | None = None,
    *,
    prior: PriorLike = "auto",
    top: int | None = None,
    by: By | None = None,
    dependence: bool | None = None,
    cutoff: float | None = None,
    df: ArrayLike | None = None,
    window: int | None = None,
    rng: Seed = None,
) -> Analysis:
    """Fit and rank once, to draw several plots of one study.

    Parameters
    ----------
    data, se, prior, top, by, dependence, cutoff, df, rng
        As for ``rank``. If ``data`` is a result of ``rank``, its ``top`` and ``by`` are the
        defaults, and its prior must be given unless it was ``auto``.
    window
        With positions, how far a locus reaches from its lead, in base pairs: by default 500,000,
        and 0 for no loci.

    Examples
    --------
    >>> analyse([2.0, 9.0, 0.1, -1.0], [0.5, 8.0, 0.5, 0.5], top=1).leaders(2)
    array([0, 1])
    """
    default = isinstance(prior, str) and prior == "auto"
    if isinstance(data, Analysis):
        options = se, top, by, dependence, cutoff, df, window
        if not default or any(given is not None for given in options):
            raise InputError("An analysis is used as it is: give the options to analyse().")
        return data
    earlier = data.attrs if isinstance(data, xr.Dataset) and "top_rank" in data else {}
    window = WINDOW if window is None else whole(window, "window", 0)
    top = earlier.get("top") if top is None else top
    settings = Settings(prior, top, by, dependence=dependence, cutoff=cutoff, rng=rng)
    analysis = Analysis.of(run(as_study(data, se, df), settings), window)
    by, ranks = analysis.by, analysis.ranks
    if default and earlier.get("by") == by and earlier.get("prior") != ranks.attrs["prior"]:
        raise InputError("These ranks were not made with the default prior: pass theirs as prior=.")
    return analysis
