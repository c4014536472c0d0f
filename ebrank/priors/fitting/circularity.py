"""Noticing that the standard errors were computed from the estimates that they go with.

Such an se shares its estimate's noise, and a prior that depended on it would fit that noise. The
likelihood cannot tell this from a real dependence, but a real one is never very steep.
"""

from functools import partial

import numpy as np

from ebrank.priors.design.regressors import POLYNOMIAL
from ebrank.priors.evidence import Evidence
from ebrank.priors.fitting.regression import State

# Steepness is how fast the estimates' law changes with log se, in units of its sd. A dependence
# fades out between these two values of it.
STEEP = (2.0, 2.6)

SE_FOLLOWS = (
    "The standard errors seem to be computed from the estimates, so the prior may not follow "
    "them. Give the counts behind the estimates, or estimates on a log scale, for a better answer."
)


def plausibility(evidence: Evidence, state: State) -> float:
    """From 1 for a dependence on se that true effects could have, to 0 for a far steeper one."""
    nodes = state.problem.nodes
    if not state.coefficients[:, 1:POLYNOMIAL].any():
        return 1.0
    if not np.array_equal(nodes.likelihood.design_se(nodes), nodes.se):
        return 1.0
    if evidence.se_follows_estimate:
        return 0.0
    return float(np.interp(steepness(state), STEEP, [1, 0]))


def steepness(state: State) -> float:
    """The root mean square, over the units, of the change in the estimates' centre and log sd."""
    problem, (weights, _, sds, _), (centre, scale, _) = state.problem, state.shape, state.curves
    se, mean = problem.nodes.se, partial(np.average, weights=problem.counts)
    # The centre's bends are left out. Noise that se has absorbed is a straight line in log se.
    centre_slope = problem.spread * state.coefficients[0, 1]
    curves = problem.regressors.dependence(*state.coefficients[:2])
    scale_slope = np.polynomial.Polynomial(curves.log_scale).deriv()(curves.position(se))
    variance = (sds[:, None] * scale) ** 2
    signal_share = weights @ (variance / (variance + se**2))
    # The estimates' variance: that which the centre explains, and a robust measure of the rest.
    total = mean((centre - mean(centre)) ** 2) + se**2 * np.exp(
        weights @ np.log1p(variance / se**2)
    )
    return float(np.sqrt(mean(centre_slope**2 / total + (signal_share * scale_slope) ** 2)))
