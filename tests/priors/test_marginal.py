import numpy as np
import pytest
from scipy.stats import norm

from ebrank.likelihoods.normal import NORMAL
from ebrank.likelihoods.selection.rules import Cutoff
from ebrank.priors.fitting.marginal import likelihood_columns, mixture_scores

NODES = NORMAL.units(np.array([2.1, -3.0, 5.5]), np.array([1.0, 0.7, 2.0]))
# The log weights, means and variances of two components.
PARAMETERS = np.array([[0.3, -1.0], [0.2, 1.5], [0.5, 4.0]])[..., None]


def direct(parameters, cutoff, signs):
    log_weight, mean, variance = parameters
    laws = [norm(sign * mean, np.sqrt(variance + NODES.se**2)) for sign in signs]
    seen = sum(law.pdf(NODES.estimate) for law in laws)
    shown = sum(law.sf(cutoff * NODES.se) + law.cdf(-cutoff * NODES.se) for law in laws)
    return np.log((np.exp(log_weight) * seen).sum(0) / (np.exp(log_weight) * shown).sum(0))


@pytest.mark.parametrize("cutoff", [0, 2])
@pytest.mark.parametrize("signs", [(1,), (1, -1)])
def test_values_and_scores_against_the_definition(cutoff, signs):
    log_weight, mean, variance = PARAMETERS
    selection, means = Cutoff(cutoff) if cutoff else None, [sign * mean for sign in signs]
    scores = mixture_scores(NODES, selection, log_weight, means, variance)
    expected = direct(PARAMETERS, cutoff, signs)
    np.testing.assert_allclose(scores.value, expected)
    columns = likelihood_columns(NODES, selection, means, variance, tilt=log_weight * np.ones(3))
    np.testing.assert_allclose(columns.log_likelihood(np.full(2, 0.5)), expected)
    found = np.concatenate([scores.by_log_weight, scores.by_mean, scores.by_variance])
    for score, step in zip(found, 1e-6 * np.eye(6).reshape(6, 3, 2, 1), strict=True):
        slope = (direct(PARAMETERS + step, cutoff, signs) - expected) / 1e-6
        np.testing.assert_allclose(score, slope, atol=1e-5)
