"""Can a hierarchical fit be trusted? ArviZ's diagnostics, each with a verdict."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from ebrank.core.types import Array
from ebrank.priors.bayes.diagnostics import Check, diagnose
from ebrank.priors.bayes.hierarchical import SampledPrior
from ebrank.report.analysis import Analysis
from ebrank.report.plots.sampler_plots import ordered_scores

# A feature of the data is surprising if replicates pass it, or fall short, less often than this.
SURPRISING = 0.005


class SamplerChecks(NamedTuple):
    """The sampler's checks, the model's, and the ordered z-scores that those rest on."""

    sampler: tuple[Check, ...]
    model: tuple[Check, ...]
    scores: tuple[Array, Array] | None
    units: int

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.sampler)


def sampler_checks(analysis: Analysis) -> SamplerChecks | None:
    """The checks, or None if the prior carries no record of a sampler."""
    prior = analysis.prior
    if prior.inference_data is None:
        return None
    if not isinstance(prior, SampledPrior):
        return SamplerChecks(diagnose(prior).checks, (), None, 0)
    record = prior.predictive(analysis.seed)
    scores = ordered_scores(record, symmetric=prior.symmetric)
    model = predictive_check(*scores, symmetric=prior.symmetric), _loo(record)
    return SamplerChecks(diagnose(prior).checks, model, scores, len(scores[0]))


def predictive_check(observed: Array, replicated: Array, *, symmetric: bool = False) -> Check:
    """The most surprising of the ordered z-scores' ends and quartiles."""
    places = {"lowest": 0, "lower quartile": 0.25, "upper quartile": 0.75, "highest": 1}
    if symmetric:  # The smallest |z| shows only how the estimates were rounded.
        del places["lowest"]
    order = np.rint(np.multiply(list(places.values()), len(observed) - 1)).astype(int)
    below = (replicated[:, order] < observed[order]).mean(axis=0)
    tails = np.minimum(below, 1 - below)
    passed = bool(tails.min() >= SURPRISING)
    feature = list(places)[tails.argmin()]
    return Check(
        "Posterior predictive check",
        f"smallest tail {tails.min():.3f}",
        f"at least {SURPRISING}",
        passed,
        "studies simulated from the fit look like this one"
        if passed
        else f"simulated studies rarely match this one's {feature} z-score: try another prior",
    )


def _loo(record: Any) -> Check:
    from arviz_stats import loo

    # Its warning about Pareto's k is what the verdict reports.
    with warnings.catch_warnings(action="ignore"):
        result = loo(record, pointwise=True)
    swaying = int((result.pareto_k.values > result.good_k).sum())
    return Check(
        "LOO",
        f"ELPD {result.elpd:,.1f} ± {result.se:,.1f}, largest k {result.pareto_k.max():.2f}",
        f"k at most {result.good_k:.1f}",
        not swaying,
        "no single unit sways the fit"
        if not swaying
        else f"the fit leans on {swaying:,} of the units, so this ELPD is only rough",
    )
