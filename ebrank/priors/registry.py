"""``fit``: the table of families, and the one route from a study to its prior."""

from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from importlib import import_module
from os import PathLike
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ebrank.core.cells import Nodes
from ebrank.core.compiled import one_blas_thread
from ebrank.core.errors import InputError
from ebrank.core.types import By, Seed
from ebrank.data.blocks import Blocks
from ebrank.data.summaries import resolve_by, summarise
from ebrank.priors.evidence import Evidence, Family, compress, gather_evidence
from ebrank.priors.mixture import NormalMixture

# Name → the module of this package and the class in it.
FAMILIES = {
    "auto": ("families.auto", "Auto"),
    "gaussian": ("families.gaussian", "Gaussian"),
    "scale-mixture": ("families.scale_mixture", "ScaleMixture"),
    "npmle": ("families.npmle", "NPMLE"),
    "hierarchical": ("bayes.hierarchical", "Hierarchical"),
}
# A centre and a spread cannot be told from fewer.
FEWEST_UNITS = 3

PriorLike: TypeAlias = "str | PathLike[str] | Family | NormalMixture"


@dataclass(frozen=True, eq=False)
class Compressed:
    """Units that are compressed once, for any number of priors.

    If ``symmetric``, signs play no part in a fit. ``cutoff`` is as for ``fit``.
    """

    blocks: Blocks
    symmetric: bool
    cutoff: float | None

    @cached_property
    def signed(self) -> Nodes:
        return compress(self.blocks, folded=False)

    @cached_property
    def folded(self) -> Nodes:
        return compress(self.blocks, folded=True)

    @cached_property
    def evidence(self) -> Evidence:
        nodes = self.folded if self.symmetric else self.signed
        return gather_evidence(self.blocks, nodes, symmetric=self.symmetric, cutoff=self.cutoff)


@dataclass(frozen=True, eq=False)
class Study:
    """Units with their prior: all that posteriors, ensembles and ranks are made from.

    If ``folded``, the nodes are those of |estimate|, and signs play no part. A prior that was
    given, and not fitted, has no ``family``.
    """

    units: Compressed
    prior: NormalMixture
    by: By
    folded: bool
    family: Family | None

    @classmethod
    def of(cls, units: Compressed, prior: Family | NormalMixture, by: By, rng: Seed) -> Self:
        """The units with a given prior, or with a family's fit to them."""
        if isinstance(prior, NormalMixture):
            require_units(units.blocks.count, 1, "use a prior")
            return cls(units, prior, by, units.symmetric and prior.symmetric, None)
        require_units(units.blocks.count, FEWEST_UNITS, "fit a prior")
        with one_blas_thread():
            fitted = prior.fit(units.evidence, np.random.default_rng(rng))
        if not isinstance(fitted, NormalMixture):
            raise InputError(f"{type(prior).__name__}.fit must return a NormalMixture.")
        if units.symmetric and not fitted.symmetric:
            raise InputError(
                f"{type(prior).__name__}.fit must return a prior symmetric about 0 when "
                "evidence.symmetric is set, as it is for by='magnitude'."
            )
        return cls(units, fitted, by, units.symmetric, prior)

    @property
    def blocks(self) -> Blocks:
        return self.units.blocks

    @property
    def nodes(self) -> Nodes:
        return self.units.folded if self.folded else self.units.signed

    @property
    def count(self) -> int:
        return self.blocks.count


def fit(
    data: Any,
    se: ArrayLike | None = None,
    *,
    prior: PriorLike = "auto",
    by: By | None = None,
    dependence: bool | None = None,
    cutoff: float | None = None,
    df: ArrayLike | None = None,
    rng: Seed = None,
) -> NormalMixture:
    """Fit a prior to estimates and their standard errors.

    Parameters
    ----------
    data, se
        Two arrays; or a Dataset, a pandas or Polars frame, or a file's path. Rows that cannot be
        used are left out of the fit.
    prior
        ``auto``, ``gaussian``, ``scale-mixture``, ``npmle`` or ``hierarchical``, or a family
        object with options.
    by
        With ``magnitude``, the default for genetic data, the prior is symmetric about 0.
    dependence
        Whether the prior's centre and scale may vary with the standard error. By default the
        family decides.
    cutoff
        The two-sided p-value below which rows were kept, if the others were left out. By default
        a cut-off that the data plainly show is used, with a warning; 1 says that there is none.
    df
        Degrees of freedom of the standard errors, if few: a number, or one for each unit.
    rng
        A seed or generator, for families that sample.

    Examples
    --------
    >>> fit([-3.0, 0.0, 3.0], [1.0, 1.0, 1.0], prior="gaussian").sds.round(3)
    array([2.236])
    """
    summaries = summarise(data, se, df)
    by = resolve_by(by, genetic=summaries.genetic)
    return prepare(summaries, prior, by, dependence=dependence, cutoff=cutoff, rng=rng).prior


def prepare(
    blocks: Blocks,
    prior: PriorLike,
    by: By,
    *,
    dependence: bool | None = None,
    cutoff: float | None = None,
    rng: Seed = None,
) -> Study:
    """Compress a study and, unless its prior is given, fit it."""
    units = Compressed(blocks, by == "magnitude", cutoff)
    return Study.of(units, resolve_prior(prior, dependence), by, rng)


def resolve_prior(prior: PriorLike, dependence: bool | None = None) -> Family | NormalMixture:
    """The family or the fixed prior meant by a name, an object or the path of a saved prior."""
    chosen: Any = prior
    name = prior.strip().lower().replace("_", "-") if isinstance(prior, str) else None
    if name in FAMILIES:
        module, family = FAMILIES[name]
        chosen = getattr(import_module(f"ebrank.priors.{module}"), family)()
    elif isinstance(prior, PathLike) or (name and any(mark in name for mark in "./\\")):
        from ebrank.priors.storage import load_prior

        chosen = load_prior(chosen)
    elif isinstance(prior, type) or not isinstance(prior, Family | NormalMixture):
        raise InputError(
            f"The prior {prior!r} is not known: use {', '.join(FAMILIES)}, a family object, "
            "or a saved prior's .json file."
        )
    if dependence is None:
        return chosen
    if isinstance(chosen, NormalMixture):
        raise InputError("A given prior is used as it is: leave out the dependence option.")
    if not is_dataclass(chosen) or "dependence" not in {field.name for field in fields(chosen)}:
        raise InputError(f"{type(chosen).__name__} has no dependence option: leave it out.")
    return replace(chosen, dependence=dependence)  # type: ignore[type-var, return-value]


def require_units(count: int, fewest: int, task: str) -> None:
    """Refuse a study with too few usable rows."""
    if count < fewest:
        raise InputError(
            f"Too few usable rows to {task}: {count}, and it takes {fewest}. "
            "Each needs a finite estimate and a standard error above 0."
        )
