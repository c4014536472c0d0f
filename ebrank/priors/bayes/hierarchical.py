"""Bayes empirical Bayes: hyperpriors on the prior's parameters, sampled in PyMC.

PyMC takes seconds to import, so it is loaded only when a model is built.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ebrank.core.checks import LARGEST, number, one_of, require_units, resolve_by, whole
from ebrank.core.errors import InputError
from ebrank.core.types import By, Seed
from ebrank.data.compression import Compressed
from ebrank.io.coercion import as_study
from ebrank.priors.bayes.design import Design, lay_out
from ebrank.priors.bayes.shape_choice import COSTS
from ebrank.priors.evidence import FEWEST_UNITS, Evidence, gather_evidence
from ebrank.priors.mixture import NormalMixture

if TYPE_CHECKING:
    import pymc as pm

# The least and the most of each setting. R-hat needs two chains.
LIMITS = {"draws": (10, 100_000), "chains": (2, 64)}


@dataclass(frozen=True, kw_only=True)
class Hierarchical:
    """A prior whose own parameters are uncertain. Ranks average over their posterior.

    Parameters
    ----------
    shape
        ``gaussian``, ``scale-mixture`` (heavy tails, or mostly null) or ``nonparametric``. By
        default, the simplest that the data do not speak against.
    dependence
        Let the centre and scale vary with the standard error, where the data support that and it
        is safe.
    mu_mean, mu_sd
        The normal hyperprior of the centre, in the data's units. By default the estimates' median,
        and 10 times their spread.
    tau_scale, tau_df
        The half-t hyperprior of the Gaussian shape's sd. The scale is by default twice the
        estimates' spread. Giving either selects that shape.
    concentration
        The Dirichlet hyperprior of the other shapes' weights: each component counts as this many
        units.
    draws, chains
        The draws of each chain, and the number of chains.

    Examples
    --------
    >>> family = Hierarchical(shape="gaussian", mu_mean=0, mu_sd=5, tau_scale=5, tau_df=1)
    >>> family.shape
    'gaussian'
    """

    shape: str = "auto"
    dependence: bool = True
    mu_mean: float | None = None
    mu_sd: float | None = None
    tau_scale: float | None = None
    tau_df: float | None = None
    concentration: float = 0.5
    draws: int = 1000
    chains: int = 4

    def __post_init__(self) -> None:
        one_of(self.shape, "shape", ("auto", *COSTS))
        for name in ("mu_mean", "mu_sd", "tau_scale", "tau_df"):
            if (value := getattr(self, name)) is not None:
                number(value, name, -LARGEST if name == "mu_mean" else 0)
        number(self.concentration, "concentration", 0)
        for name, limits in LIMITS.items():
            object.__setattr__(self, name, whole(getattr(self, name), name, *limits))
        if self.shape not in ("auto", *self.shapes):
            raise InputError(
                f"The {self.shape} shape does not use that hyperprior: tau belongs to gaussian, "
                "and mu to gaussian and scale-mixture."
            )

    @property
    def shapes(self) -> tuple[str, ...]:
        """The shapes that use every hyperprior given."""
        if (self.tau_scale, self.tau_df) != (None, None):
            return ("gaussian",)
        if (self.mu_mean, self.mu_sd) != (None, None):
            return ("gaussian", "scale-mixture")
        return tuple(COSTS)

    def fit(self, evidence: Evidence, rng: np.random.Generator) -> SampledPrior:
        from ebrank.priors.bayes.predictive import observed_groups
        from ebrank.priors.bayes.sampler import sample, to_inference_data

        design = lay_out(evidence, self)
        groups, diagnostics = sample(design, self.draws, self.chains, rng)
        draws = {
            str(name): variable.values.reshape(-1, *variable.shape[2:])
            for name, variable in groups["posterior"].items()
        }
        notes = [f"Its shape is {design.structure.shape}. {diagnostics}"]
        if blur := design.blur * design.data["unit"]:
            notes.append(f"Estimates drift with se, so it is widened by an sd of {blur:.2g}.")
        prior = design.prior(
            draws,
            family="hierarchical",
            parameters={name: np.median(draws[name]) for name in ("mu", "tau") if name in draws},
            notes=notes,
            inference_data=to_inference_data(groups | observed_groups(evidence.observed)),
        )
        return SampledPrior.of(prior, design)

    def model(
        self,
        data: Any,
        se: ArrayLike | None = None,
        *,
        by: By | None = None,
        cutoff: float | None = None,
        df: ArrayLike | None = None,
    ) -> pm.Model:
        """The ``pm.Model`` that ``fit`` would sample, given the same arguments."""
        from ebrank.priors.bayes.model import build_model

        summaries = as_study(data, se, df)
        require_units(summaries.count, FEWEST_UNITS, "fit a prior")
        by = resolve_by(by, genetic=summaries.genetic)
        return build_model(lay_out(gather_evidence(Compressed(summaries), by, cutoff), self))


class SampledPrior(NormalMixture):
    """A hierarchical fit: a prior with draws, and the model that they came from."""

    _design: Design

    @classmethod
    def of(cls, prior: NormalMixture, design: Design) -> SampledPrior:
        sampled = cls(**{field.name: getattr(prior, field.name) for field in fields(prior)})
        vars(sampled)["_design"] = design
        return sampled

    def __getstate__(self) -> dict[str, Any]:
        # A model cannot be pickled, and is rebuilt when it is next asked for.
        return {name: value for name, value in vars(self).items() if name != "model"}

    @cached_property
    def model(self) -> pm.Model:
        """The ``pm.Model`` that was sampled."""
        from ebrank.priors.bayes.model import build_model

        if self.inference_data is None:
            raise InputError("A thinned prior keeps no record of its model: use the whole fit.")
        return build_model(self._design)

    def predictive(self, rng: Seed = None) -> Any:
        """``inference_data``, with what ArviZ needs for ``loo``, ``compare`` and predictive plots.

        It adds ``log_likelihood``, ``posterior_predictive``, ``prior`` and ``prior_predictive``,
        for the units of ``observed_data``. θ is integrated out, so a replicate is the estimate of
        a new unit with the same standard error.
        """
        from ebrank.priors.bayes.predictive import predictive_groups
        from ebrank.priors.bayes.sampler import to_inference_data

        model, rng = self.model, np.random.default_rng(rng)
        return to_inference_data(predictive_groups(self, model, self._design, rng))
