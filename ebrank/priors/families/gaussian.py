"""The Gaussian family: a mean and a variance by marginal likelihood."""

from dataclasses import dataclass, replace

import numpy as np

from ebrank.priors.evidence import Evidence, normal_log_likelihoods
from ebrank.priors.fitting.alternation import fit_design
from ebrank.priors.fitting.dictionary import resolution
from ebrank.priors.fitting.integration import plug_in
from ebrank.priors.fitting.profile import (
    SCALE,
    Fit,
    Shape,
    centre_terms,
    flat_curves,
    optimise,
    weigh,
)
from ebrank.priors.mixture import NormalMixture

NORMAL = Shape(np.zeros(1), np.ones(1))
POINT = Shape(np.zeros(1), np.zeros(1))
# Leaves τ within about 1e-5 of its standard error from the maximum.
GAIN = 1e-10


@dataclass(frozen=True)
class Gaussian:
    """θ ~ N(mean, sd²), by maximum likelihood.

    Parameters
    ----------
    dependence
        Let the mean and sd vary with the standard error, where the data support that.
    """

    dependence: bool = False

    def fit(self, evidence: Evidence, rng: np.random.Generator) -> NormalMixture:
        if self.dependence or evidence.covariates:
            return plug_in(fit_design(evidence, "gaussian", self.dependence), "gaussian")
        guess, is_narrowest = _first_guess(evidence)
        best = None
        if is_narrowest:  # The maximum may be at sd 0, which the log scale never reaches.
            flat = replace(guess.curves, log_scale=np.zeros(2))
            best = optimise(weigh(evidence, POINT, flat, centre_terms(evidence)), gain=GAIN)
        if best is None or evidence.weight @ best.scores.by_variance[0] > 0:
            best = optimise(guess, gain=GAIN)
        mean, sd = best.curves.centre[0], np.exp(best.curves.log_scale[0]) * best.shape.sds[0]
        return best.prior("gaussian", parameters={"mean": mean, "sd": sd})


def _first_guess(evidence: Evidence) -> tuple[Fit, bool]:
    """The best of a ladder of sds, as the likelihood may have two peaks, and if it is the least."""
    lowest = resolution(evidence.se, evidence.weight) / 4
    highest = max(np.abs(evidence.estimate - evidence.centre).max(), 4 * lowest)
    sds = np.geomspace(lowest, highest, 30)[:, None]
    precision = evidence.weight / (sds**2 + evidence.se**2)
    means = precision @ evidence.estimate / precision.sum(axis=1) * (not evidence.symmetric)
    best = normal_log_likelihoods(
        evidence.nodes, evidence.selection, means[:, None], sds**2
    ).argmax()
    start = replace(
        flat_curves(evidence), centre=means[[best]], log_scale=np.array([np.log(sds[best, 0]), 0])
    )
    return weigh(evidence, NORMAL, start, (*centre_terms(evidence), SCALE)), best == 0
