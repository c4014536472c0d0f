"""The Gaussian family: a mean and a variance by marginal likelihood."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ebrank.core.mixtures import log_normal
from ebrank.core.types import Array
from ebrank.priors.dependence import Dependence
from ebrank.priors.evidence import Evidence
from ebrank.priors.fitting.precision import dependent_fit, resolution
from ebrank.priors.fitting.profile import (
    SCALE,
    Fit,
    Shape,
    Term,
    centre_terms,
    flat_curves,
    move,
    of_centre,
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
        found = dependent_fit(evidence) if self.dependence else None
        curves = found.curves if found else flat_curves(evidence)
        terms = found.terms if found else centre_terms(evidence)
        spread = fit_gaussian(evidence, curves, terms, GAIN)
        # The maximum may be at sd 0, which the log scale never reaches.
        flat = replace(spread.curves, log_scale=0 * curves.log_scale)
        point = optimise(weigh(evidence, POINT, flat, spread.centring), gain=GAIN)
        best = spread if spread.log_likelihood > point.log_likelihood + GAIN else point
        mean, sd = best.curves.centre[0], np.exp(best.curves.log_scale[0]) * best.shape.sds[0]
        return best.prior("gaussian", parameters={} if best.varies else {"mean": mean, "sd": sd})


class Conditional(NamedTuple):
    """For each of some values of the sd: the best centre, as a step from the present one."""

    step: Array
    covariance: Array
    log_likelihood: Array


def given_sd(
    evidence: Evidence, curves: Dependence, terms: tuple[Term, ...], sds: Array
) -> Conditional:
    """Weighted least squares for the centre's ``terms``, given each sd at the reference se."""
    centre, scale = curves(evidence.se)
    residual = evidence.estimate - centre
    variance = (sds[:, None] * scale / np.exp(curves.log_scale[0])) ** 2 + evidence.se**2
    design = curves.position(evidence.se)[:, None] ** np.array([power for _, power in terms])
    weighted = design.T * (evidence.weight / variance)[:, None]
    covariance = np.linalg.pinv(weighted @ design, hermitian=True)
    step = (covariance @ (weighted @ residual.T))[..., 0]
    log_likelihood = log_normal(residual - step @ design.T, variance) @ evidence.weight
    return Conditional(step, covariance, log_likelihood)


def fit_gaussian(
    evidence: Evidence, curves: Dependence, terms: tuple[Term, ...], gain: float
) -> Fit:
    """Search a ladder of sds, since the likelihood may have two peaks, then climb the best."""
    centring = of_centre(terms)
    lowest = resolution(evidence) / 4
    highest = max(np.abs(evidence.estimate - evidence.centre).max(), 4 * lowest)
    sds = np.geomspace(lowest, highest, 30)
    ladder = given_sd(evidence, curves, centring, sds)
    best = ladder.log_likelihood.argmax()
    start = move(curves, (*centring, SCALE), np.append(ladder.step[best], np.log(sds[best])))
    return optimise(weigh(evidence, NORMAL, start, (*terms, SCALE)), gain=gain)
