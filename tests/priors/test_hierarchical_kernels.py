import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.special import logsumexp
from scipy.stats import norm

from ebrank.priors.bayes.kernels import log_likelihood, unfold


@given(st.integers(0, 10**6), st.sampled_from([0.0, 2.0]))
def test_log_likelihood_and_its_gradient_against_scipy(seed, cutoff):
    rng = np.random.default_rng(seed)
    means, sds = rng.normal(0, 2, 4), np.append(0, rng.exponential(1, 3))
    y, se, x, count = nodes = rng.uniform([-30, 0.3, -1, 1], [30, 2, 1, 9], (20, 4)).T.copy()
    parameters = np.append(rng.dirichlet([3] * 4), rng.normal(0, 0.3, 6))

    def direct(p):
        centre, log_scale = (np.polyval(c[::-1], x)[:, None] for c in (p[4:7], p[7:]))
        law = norm(
            centre + np.exp(log_scale) * means, np.hypot(np.exp(log_scale) * sds, se[:, None])
        )
        logs = logsumexp(law.logpdf(y[:, None]), b=p[:4], axis=1)
        limit = cutoff * se[:, None]
        return count @ (logs - (np.log((law.sf(limit) + law.cdf(-limit)) @ p[:4]) if cutoff else 0))

    selection = np.array([cutoff * se, se, x, count]) if cutoff else np.empty((4, 0))
    total, gradient = log_likelihood(parameters, np.array([means, sds]), nodes, selection)
    assert total[0] == pytest.approx(direct(parameters), rel=1e-11)
    central = [(direct(parameters + h) - direct(parameters - h)) / 2e-6 for h in 1e-6 * np.eye(10)]
    np.testing.assert_allclose(gradient[0], central, rtol=1e-5, atol=1e-4)


@given(st.integers(0, 10**6), st.floats(0, 3.5), st.sampled_from([1, 5, 30]))
def test_unfold_solves_its_equation_however_stiff(seed, digits, distance):
    rng = np.random.default_rng(seed)
    vectors = np.linalg.qr(rng.standard_normal((12, 12)))[0]
    stiffness = vectors * np.geomspace(0.7, 10**digits, 12) @ vectors.T
    x = distance * rng.standard_normal(12)
    values, jacobian = unfold(x, stiffness)
    u = values[:-1]
    np.testing.assert_allclose(u + stiffness @ np.expm1(u), x, atol=1e-8)
    numeric = approx_fprime(x, lambda at: unfold(at, stiffness)[0], 1e-5)
    np.testing.assert_allclose(jacobian, numeric, atol=1e-4)
    assert values[-1] == pytest.approx(np.linalg.slogdet(jacobian[:-1])[1], abs=1e-5)
