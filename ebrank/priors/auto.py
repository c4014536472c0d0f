"""The default: choose the prior's shape and its dependence on precision, by penalised likelihood."""

from dataclasses import dataclass, replace

import numpy as np

from ebrank.priors.evidence import Evidence
from ebrank.priors.gaussian import fit_gaussian
from ebrank.priors.integration import integrate_curves, integrate_gaussian
from ebrank.priors.mixture import NormalMixture
from ebrank.priors.npmle import SLACK, sharpest, widen
from ebrank.priors.precision import (
    add_dependence,
    heavy_tailed_fit,
    is_safe,
    resolution,
    term_cost,
)
from ebrank.priors.profile import GAIN, Fit

# A unit this many robust sds from the centre is set aside when the Gaussian is fitted.
OUTLIER = 10.0


@dataclass(frozen=True)
class Auto:
    """The Gaussian, the scale mixture or the smoothed NPMLE, whichever the data support.

    The choice is deterministic. No component is narrower than the data can resolve, and with few
    units the prior's parameters are integrated over, so the result is never falsely certain.

    Parameters
    ----------
    dependence
        Let the centre and scale vary with the standard error, where the data support that.
    """

    dependence: bool = True

    def fit(self, evidence: Evidence, rng: np.random.Generator) -> NormalMixture:
        level = heavy_tailed_fit(evidence, resolution(evidence))
        mixture = self._extended(level)
        scores = {"scale-mixture": _score(mixture)}
        if not evidence.cutoff:
            gaussian, scores["gaussian"] = _gaussian(mixture)
        # A dependence found under the wrong shape may be an artefact, so the NPMLE starts from
        # both. Its sharpest fit bounds its likelihood, and so shows when to go no further.
        starts = [mixture, level] if mixture.varies else [level]
        sharp = max((sharpest(evidence, fit.curves, fit.terms) for fit in starts), key=_score)
        if sharp.log_likelihood - SLACK - 3 * _cost(evidence) > max(scores.values()):
            smooth = widen(self._extended(sharp))
            if is_safe(smooth):
                scores["npmle"] = _score(smooth)
        family = max(scores, key=scores.__getitem__)
        if family == "gaussian":
            prior = gaussian
        elif family == "npmle":
            bandwidth = {"bandwidth": smooth.shape.sds.min()}
            prior = integrate_curves(smooth).prior(family, parameters=bandwidth)
        else:
            prior = integrate_curves(mixture).prior(family)
        return replace(prior, notes=(f"auto chose {family}, by penalised likelihood.",))

    def _extended(self, fit: Fit) -> Fit:
        return add_dependence(fit) if self.dependence else fit


def _cost(evidence: Evidence) -> float:
    """The log-likelihood that a parameter of the shape must gain: Akaike's, more with few units."""
    return 1 + 10 / np.sqrt(evidence.count)


def _score(fit: Fit) -> float:
    slopes = sum(power > 0 for _, power in fit.terms)
    cost = _cost(fit.evidence) * (fit.size - slopes) + term_cost(fit.evidence) * slopes
    return fit.log_likelihood - cost


def _gaussian(mixture: Fit) -> tuple[NormalMixture, float]:
    """The integrated Gaussian and its score. Outliers get wide components of their own."""
    evidence = mixture.evidence
    centre, scale = (curve[0] for curve in mixture.curves(evidence.se))
    distance = np.abs(evidence.estimate - centre)
    far = distance > OUTLIER * np.hypot(evidence.spread * np.maximum(scale, 1), evidence.se)
    bulk = evidence.subset(~far) if far.any() else evidence
    fit = fit_gaussian(bulk, mixture.curves, mixture.terms, GAIN)
    # A tie with a scale mixture of one component goes to the Gaussian, which is integrated.
    prior, score = integrate_gaussian(fit).prior("gaussian"), _score(fit) + 1
    if not far.any():
        return prior, score
    octaves, which = np.unique(
        np.ceil(np.log2(distance[far] / evidence.spread) / 3), return_inverse=True
    )
    shares = np.bincount(which, evidence.weight[far]) / evidence.count
    sds = (
        evidence.spread
        * 8**octaves
        / (np.exp(prior.dependence.log_scale[..., :1]) if prior.dependence else 1)
    )
    rows = np.ones((*prior.weights.shape[:-1], len(shares)))
    prior = replace(
        prior,
        weights=np.concatenate([prior.weights * (1 - shares.sum()), rows * shares], axis=-1),
        means=np.concatenate([prior.means, rows * prior.means], axis=-1),
        sds=np.concatenate([prior.sds, rows * sds], axis=-1),
    )
    outliers = evidence.weight[far] @ prior.log_density(evidence.estimate[far], evidence.se[far])
    score += outliers + bulk.weight.sum() * np.log1p(-shares.sum())
    return prior, score - 2 * len(shares) * _cost(evidence)
