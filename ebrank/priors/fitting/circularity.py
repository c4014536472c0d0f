"""Noticing standard errors that a prior must not depend on.

An se that was computed from its estimate shares the estimate's noise, and a prior that followed it
would fit that noise. The likelihood cannot tell this from a real dependence, but a real one is
never very steep. An se that is too large makes its unit look null, and a prior that followed it
would rule out large effects among the noisy units.
"""

from functools import partial

import numpy as np

from ebrank.numerics.cells import weighted_quantile
from ebrank.priors.design.regressors import POLYNOMIAL
from ebrank.priors.evidence import Evidence
from ebrank.priors.fitting.count_errors import se_follows_estimate
from ebrank.priors.fitting.regression import State

# Steepness is how fast the estimates' law changes with log se, in units of its sd. A dependence
# fades out between these two values of it.
STEEP = (2.0, 2.6)

# It also fades as the noisiest quarter of the estimates vary less than their noise alone would, by
# between these many standard errors. Those include this much error in the stated variances.
OVERSTATED, VARIANCE_ERROR = (2.5, 4.0), 0.03
# A scale that rises as at least this power of se owes nothing to an se that is too large.
RISING = 0.2

# Each note is completed by how far the prior then follows the standard errors.
SE_FOLLOWS = (
    "The standard errors move with the estimates, as they do when computed from them, so the prior "
    "{}. If there are counts behind the estimates, give the counts."
)
SE_TOO_LARGE = (
    "The noisiest estimates vary less than their standard errors imply, so the prior {}. Those "
    "errors may be overstated; if they come from very low counts, give the counts."
)


def plausibility(evidence: Evidence, state: State) -> tuple[float, str]:
    """How much of the fitted dependence on se to keep, from 0 to 1, and why not all."""
    nodes = state.problem.nodes
    if evidence.lopsided:
        return 0.0, SE_FOLLOWS
    own_se = np.array_equal(nodes.likelihood.design_se(nodes), nodes.se)
    if not (own_se and state.coefficients[:, 1:POLYNOMIAL].any()):
        return 1.0, ""
    if se_follows_estimate(evidence):
        return 0.0, SE_FOLLOWS
    gentle = np.interp(_steepness(state), STEEP, [1, 0])
    noisy_enough = np.interp(_shortfall(state), OVERSTATED, [1, 0])
    rising = np.clip(state.coefficients[1, 1] / RISING, 0, 1)
    return min((float(gentle), SE_FOLLOWS), (float(max(noisy_enough, rising)), SE_TOO_LARGE))


def _shortfall(state: State) -> float:
    """The score test that the noisiest quarter of the units have less noise than is stated."""
    problem = state.problem
    middle, high = np.log(weighted_quantile(problem.nodes.se, problem.counts, [0.5, 0.9]))
    weight = (
        problem.counts
        * np.clip((np.log(problem.nodes.se) - middle) / (high - middle + 0.01), 0, 1) ** 2
    )
    scores = 2 * problem.nodes.se**2 * state.scores.by_variance.sum(axis=0)
    variance = (weight**2 / problem.counts * problem.repeats) @ scores**2
    return float(
        -weight @ scores / np.sqrt(variance + (VARIANCE_ERROR * weight.sum()) ** 2 + 1e-12)
    )


def _steepness(state: State) -> float:
    """The root mean square, over the units, of the change in the estimates' centre and log sd."""
    problem, (weights, _, sds, _), centre = state.problem, state.shape, state.curves.centre
    se, mean = problem.nodes.se, partial(np.average, weights=problem.counts)
    # The centre's bends are left out. Noise that se has absorbed is a straight line in log se.
    centre_slope = problem.spread * state.coefficients[0, 1]
    log_scale = np.polynomial.Polynomial(problem.regressors.in_log_se(state.coefficients[1]))
    scale_slope = log_scale.deriv()(problem.regressors.axis.position(se))
    variance = (sds[:, None] * state.curves.scale) ** 2
    signal_share = weights @ (variance / (variance + se**2))
    # The estimates' variance: that which the centre explains, and a robust measure of the rest.
    total = mean((centre - mean(centre)) ** 2) + se**2 * np.exp(
        weights @ np.log1p(variance / se**2)
    )
    return float(np.sqrt(mean(centre_slope**2 / total + (signal_share * scale_slope) ** 2)))
