"""The default: choose the prior's shape and its dependence on precision by penalised likelihood."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ebrank.core.types import Array
from ebrank.priors.evidence import Evidence
from ebrank.priors.families.gaussian import fit_gaussian
from ebrank.priors.families.npmle import SLACK, finished, sharpest, widen
from ebrank.priors.fitting.integration import integrate_centre, integrate_gaussian
from ebrank.priors.fitting.precision import (
    add_dependence,
    heavy_tailed_fit,
    is_safe,
    resolution,
    term_cost,
    unexplained_drift,
)
from ebrank.priors.fitting.profile import GAIN, Fit, weigh
from ebrank.priors.fitting.shapes import scale_ladder
from ebrank.priors.mixture import NormalMixture

# Units beyond a gap of this ratio in distance from the centre, and farther than this many robust
# sds, are outliers. They get components of their own, and have no say in the others'.
GAP, OUTLIER = 4.0, 12.0
# Where estimates drift with se and the centre may not follow them, detail in the prior's shape that
# is worth less log-likelihood than this for each unit may only reflect how se was computed.
SUSPECT_DETAIL = 0.005
# With a million units, the usual ladder's steps would lose to an NPMLE with needlessly rough tails.
FINE_RUNGS = 10
# The NPMLE can gain about this much for each unit from the roughness of the nodes alone.
ROUGHNESS = 1e-4
# Scores this close are a tie.
TIE = 1.0


class _Candidate(NamedTuple):
    score: float
    family: str
    fit: Fit


@dataclass(frozen=True)
class Auto:
    """The Gaussian, the scale mixture or the smoothed NPMLE, whichever the data support.

    The choice is deterministic. No component is narrower than the data can resolve, and with few
    units the prior's parameters are integrated over, so the result is not falsely certain.

    Parameters
    ----------
    dependence
        Let the centre and scale vary with the standard error, where the data support that.
    """

    dependence: bool = True

    def fit(self, evidence: Evidence, rng: np.random.Generator) -> NormalMixture:
        outliers = _outliers(evidence)
        _, family, best = self._choose(evidence.subset(~outliers))
        fit = integrate_gaussian(best) if family == "gaussian" else integrate_centre(best)
        fit = _with_outliers(_blurred(fit, unexplained_drift(best)), evidence, outliers)
        return fit.prior(family, notes=(f"auto chose {family} by penalised likelihood.",))

    def _choose(self, evidence: Evidence) -> _Candidate:
        floor = resolution(evidence)
        level = heavy_tailed_fit(evidence, floor)
        found = self._extended(level)
        # A dependence found under the wrong shape may be an artefact, so each finer shape starts
        # both with and without it.
        starts = [found, level] if found.varies else [level]
        ladder = scale_ladder(evidence, floor, FINE_RUNGS)
        mixture = max((weigh(evidence, ladder, fit.curves, fit.terms) for fit in starts), key=_net)
        best = _Candidate(_score(mixture), "scale-mixture", mixture)
        if not evidence.cutoff:
            gaussian = fit_gaussian(evidence, mixture.curves, mixture.terms, GAIN)
            # A scale mixture of one component is a Gaussian too, but is not integrated.
            if _score(gaussian) + TIE > best.score:
                best = _Candidate(max(_score(gaussian), best.score), "gaussian", gaussian)

        # The NPMLE's sharpest fit bounds the rest, and shows when to go no further.
        sharp = max((sharpest(evidence, fit.curves, fit.terms) for fit in starts), key=_net)
        bar = best.score + ROUGHNESS * evidence.count
        if sharp.log_likelihood - SLACK - 3 * _cost(evidence) > bar:
            sharp = self._extended(sharp)
            suspect = SUSPECT_DETAIL * evidence.count if unexplained_drift(sharp) else 0.0
            smooth = widen(sharp, suspect)
            if is_safe(smooth) and _score(smooth) > bar:
                best = _Candidate(_score(smooth), "npmle", finished(smooth))
        return best

    def _extended(self, fit: Fit) -> Fit:
        return add_dependence(fit) if self.dependence else fit


def _cost(evidence: Evidence) -> float:
    """The log-likelihood that a parameter of the shape must gain; Akaike's 1 chases noise."""
    return 1.5 + 8 / np.sqrt(evidence.count)


def _net(fit: Fit) -> float:
    """The log-likelihood, less the cost of the dependence."""
    return fit.log_likelihood - term_cost(fit.evidence) * fit.slope_count


def _score(fit: Fit) -> float:
    """That, less the cost of the shape."""
    return _net(fit) - _cost(fit.evidence) * (fit.size - fit.slope_count)


def _outliers(evidence: Evidence) -> Array:
    """Which nodes are cut off from the rest, if they are no more than a few."""
    distance = np.abs(evidence.estimate - evidence.centre) / np.hypot(evidence.spread, evidence.se)
    order = np.argsort(-distance)
    far = distance[order]
    few = np.cumsum(evidence.weight[order]) <= min(max(3, evidence.count / 100), evidence.count / 4)
    edges = far[:-1][few[:-1] & (far[:-1] > np.maximum(GAP * far[1:], OUTLIER))]
    return distance >= edges.min(initial=np.inf)


def _blurred(fit: Fit, sd: float) -> Fit:
    """The fit with independent noise of this sd, at the reference se, added to θ."""
    sds = np.hypot(fit.shape.sds, sd / np.exp(fit.curves.log_scale[..., :1]))
    return replace(fit, shape=fit.shape._replace(sds=sds))


def _with_outliers(fit: Fit, evidence: Evidence, outliers: Array) -> Fit:
    """The fit with a wide component for each order of magnitude of these nodes."""
    if not outliers.any():
        return fit
    distance = np.abs(evidence.estimate[outliers] - evidence.centre) / evidence.spread
    orders, which = np.unique(np.ceil(np.log10(distance)), return_inverse=True)
    shares = np.bincount(which, evidence.weight[outliers]) / evidence.count
    wide = evidence.spread * 10**orders / np.exp(fit.curves.log_scale[..., :1])
    return fit.with_wide(wide, shares)
