"""Whether, and how, the true effects depend on the precision they are measured with."""

import numpy as np

from ebrank.core.cells import weighted_quantile
from ebrank.core.types import Array
from ebrank.priors.dependence import BEND, Dependence
from ebrank.priors.evidence import Evidence
from ebrank.priors.fitting.profile import (
    POWER,
    Fit,
    Term,
    centre_terms,
    flat_curves,
    optimise,
    weigh,
    without,
)
from ebrank.priors.fitting.shapes import scale_ladder

# The curves level off outside these quantiles of se, where few units could correct them ...
HELD_SHARE = 0.005
# ... and always leave at least this many units, or a tenth of them, at each end.
HELD_UNITS = 60
# A standard error may be computed from its estimate, as √(p(1−p)/n) and 1/√observed are. A curve
# would then fit the noise, and the likelihood cannot tell. So a dependence is used only if se
# varies at least this much from its 5th to its 95th percentile, ...
LEAST_SE_RATIO = 3.0
# ... the centre explains less than this share of the estimates' variance (the second, with enough
# units for the next check to be sharp), ...
MOST_EXPLAINED, MOST_EXPLAINED_OF_MANY, MANY = 0.7, 0.9, 5000
# ... and the residuals are no smaller than the noise, within this many of their standard errors.
RESIDUAL_ERRORS = 2.5
# A narrower range, down to this one, may give only a scale that rises as a modest power of se, and
# only if no drift with se explains more than this share of the estimates' variance.
POWER_SE_RATIO, MOST_POWER, HARMLESS_DRIFT = 1.25, 1.5, 0.005
# Without their signs, such estimates show as a V-shaped log scale, which bends this much and is
# lowest within this distance of the median log se. A variance of a + b·se² bends half as much.
MOST_BEND, SIDE = 0.5, 0.5
# Estimates drift with se if the slope is this many standard errors from 0; fewer, if se is known
# to follow the estimate.
DRIFT_ERRORS, EXPECTED_DRIFT_ERRORS = 4.5, 2.5
# Each coefficient needs this many units.
UNITS_PER_TERM = 15

CANDIDATES: tuple[tuple[Term, ...], ...] = (
    (("centre", 1),),
    (("centre", 1), ("centre", 2)),
    (POWER,),
    (POWER, ("log_scale", 2)),
)


def level_curves(evidence: Evidence) -> Dependence:
    """Flat curves, ready to vary between the central quantiles of the standard error."""
    share = float(np.clip(HELD_UNITS / evidence.count, HELD_SHARE, 0.1))
    low, middle, high = (np.log(evidence.se_quantile(q)) for q in (share, 0.5, 1 - share))
    # With many units the curves are well known up to those quantiles, and need not bend before.
    margin = 2 * BEND * (1 - share / 0.1)
    return flat_curves(evidence, (float(low - middle - margin), float(high - middle + margin)))


def term_cost(evidence: Evidence) -> float:
    """The log-likelihood a coefficient must gain: Schwarz's, and more with few units.

    A false dependence reorders the top list far more than a missed faint one does.
    """
    return float(np.log(evidence.count)) / 2 + 30 / evidence.count


def allowed_terms(evidence: Evidence) -> list[tuple[Term, ...]]:
    """The terms that the standard errors vary enough, and freely enough, to learn."""
    ratio = _se_ratio(evidence)
    if ratio < POWER_SE_RATIO or evidence.count < 2 * UNITS_PER_TERM:
        return []
    if evidence.se_follows_estimate:
        return []
    if ratio < LEAST_SE_RATIO:
        return [(POWER,)]
    return [c for c in CANDIDATES if not (evidence.symmetric and c[0][0] == "centre")]


def add_dependence(fit: Fit) -> Fit:
    """The fit with each term of dependence that earns its cost; unchanged if that is unsafe."""
    evidence = fit.evidence
    cost, best = term_cost(evidence), fit
    candidates = allowed_terms(evidence)
    while True:
        promises = {
            new: _promise(best, new) - cost * len(new)
            for terms in candidates
            if (new := tuple(term for term in terms if term not in best.terms))
            and (len(best.terms) + len(new)) * UNITS_PER_TERM <= evidence.count
        }
        # The score test is only a guide, so a term that comes close is given its chance.
        if not promises or max(promises.values()) < -cost / 4:
            break
        new = max(promises, key=promises.__getitem__)
        trial = optimise(best, best.terms + new)
        if trial.log_likelihood - best.log_likelihood > cost * len(new):
            if not is_safe(trial):
                return fit
            best = trial
        else:
            candidates = [terms for terms in candidates if new[0] not in terms]
    for bend in (term for term in best.terms if term[1] == 2):
        straight = without(best, bend)
        best = straight if best.log_likelihood - straight.log_likelihood < cost else best
    return best


def heavy_tailed_fit(evidence: Evidence, floor: float = 0.0) -> Fit:
    """A scale mixture with no dependence yet. No outlier can steer one that starts from here."""
    curves = level_curves(evidence)
    return optimise(weigh(evidence, scale_ladder(evidence, floor), curves, centre_terms(evidence)))


def dependent_fit(evidence: Evidence) -> Fit | None:
    """A heavy-tailed fit with the dependence that is supported and safe, if there is one."""
    if not allowed_terms(evidence):
        return None
    fit = add_dependence(heavy_tailed_fit(evidence, resolution(evidence)))
    return fit if fit.varies else None


def resolution(evidence: Evidence) -> float:
    """The sd of the narrowest normal that these data could tell from an atom.

    The information about a variance near 0 is Σ 1/(2 se⁴). The few most precise units are counted
    as no better than the next, so that one of them cannot set the answer.
    """
    se = np.maximum(evidence.se, evidence.se_quantile(min(5 / evidence.count + 0.002, 0.25)))
    return float(se.min() * (evidence.weight @ (se.min() / se) ** 4 / 2) ** -0.25)


def is_safe(fit: Fit) -> bool:
    """Whether the fitted curves are free of the signs that se was computed from the estimate."""
    evidence, (_, power, bend) = fit.evidence, fit.curves.log_scale
    if fit.varies and _se_ratio(evidence) < LEAST_SE_RATIO:
        errors = max(EXPECTED_DRIFT_ERRORS, np.sqrt(HARMLESS_DRIFT * evidence.count))
        return 0 < power < MOST_POWER and not _drifts(fit, errors)
    if evidence.symmetric:
        return bend < MOST_BEND or abs(power) > 2 * bend * SIDE
    if not fit.curves.centre[1:].any():
        return True
    residual = evidence.estimate - fit.curves(evidence.se)[0][0]
    noisy = evidence.se >= evidence.se_quantile(0.75)
    excess = min(_excess(residual, evidence, units) for units in (noisy, slice(None)))
    most = MOST_EXPLAINED if evidence.count < MANY else MOST_EXPLAINED_OF_MANY
    return _explained(fit) < most and excess > -RESIDUAL_ERRORS


def unexplained_drift(fit: Fit) -> float:
    """How far a level centre may be off because the estimates rise or fall with the se; else 0.

    The fit leans towards the precise units, and so leaves the noise with a mean other than 0.
    """
    evidence = fit.evidence
    if fit.curves.centre[1:].any() or not np.ptp(evidence.se):
        return 0.0
    errors = EXPECTED_DRIFT_ERRORS if evidence.se_follows_estimate else DRIFT_ERRORS
    if not _drifts(fit, errors):
        return 0.0
    noise = fit.noise * np.minimum(1, evidence.se_quantile(0.9) / evidence.se)
    return abs(float(np.average(noise, weights=evidence.weight)))


def _se_ratio(evidence: Evidence) -> float:
    return evidence.se_quantile(0.95) / evidence.se_quantile(0.05)


def _drifts(fit: Fit, errors: float) -> bool:
    """Whether a slope in the centre would be this many of its standard errors from 0."""
    return not fit.evidence.symmetric and _promise(fit, (("centre", 1),)) >= errors**2 / 2


def _explained(fit: Fit) -> float:
    """The share of the estimates' variance that the centre explains."""
    evidence = fit.evidence
    centre = fit.curves(evidence.se)[0][0]
    explained, left = (_variance(v, evidence.weight) for v in (centre, evidence.estimate - centre))
    return explained / (explained + left) if explained else 0.0


def _promise(fit: Fit, new: tuple[Term, ...]) -> float:
    """The log-likelihood that these terms would gain, by the score test."""
    gradient, information = fit.slopes(fit.terms + new)
    size = np.sqrt(information.diagonal())
    gradient = gradient / size
    return float(gradient @ np.linalg.solve(information / np.outer(size, size), gradient) / 2)


def _variance(values: Array, weight: Array) -> float:
    """The variance, with the farthest values drawn in so that an outlier cannot inflate it."""
    share = max(0.005, 2 / weight.sum())
    values = np.clip(values, *weighted_quantile(values, weight, [share, 1 - share]))
    return float(np.average((values - np.average(values, weights=weight)) ** 2, weights=weight))


def _excess(residual: Array, evidence: Evidence, units: Array | slice) -> float:
    """How many standard errors the mean of (residual/se)² is above 1."""
    weight = evidence.weight[units]
    squares = np.minimum((residual[units] / evidence.se[units]) ** 2, 25)
    # Stated standard errors are seldom right to better than a few percent.
    return float((np.average(squares, weights=weight) - 1) / np.sqrt(2 / weight.sum() + 0.02**2))
