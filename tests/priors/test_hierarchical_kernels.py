from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.special import logsumexp
from scipy.stats import norm

from ebrank.likelihoods.normal import NORMAL
from ebrank.likelihoods.selection.rules import Cutoff
from ebrank.priors.bayes.blueprint import Blueprint, Tau, Term
from ebrank.priors.bayes.coordinates import first_frame
from ebrank.priors.bayes.kernels import unfold
from ebrank.priors.bayes.surrogate import Surrogate


def random_blueprint(rng, cutoff=0.0):
    """Twenty weighted nodes; a centre with a pooled term; a sloping log scale; four components."""
    y, se, x, count = rng.uniform([-30, 0.3, -1, 1], [30, 2, 1, 9], (20, 4)).T.copy()
    terms = (
        Term("mu", (), "centre", np.ones((1, 20)), np.zeros(1), 1.0, 5.0),
        Term("curve", ("x", "x²"), "centre", np.array([x, x * x]), np.zeros(2), 0.0, 2.0, True),
        Term("slope", ("x",), "log_scale", x[None], np.zeros(1), 0.0, 1.0),
    )
    nodes = replace(NORMAL.units(y, se), weight=count)
    shape = rng.normal(0, 2, 4), np.append(0, rng.exponential(3, 3)), np.arange(4), np.ones(4)
    selection = Cutoff(cutoff) if cutoff else None
    return Blueprint(nodes, selection, np.zeros((2, 20)), terms, *shape, 0.5, None)


def central_differences(function, point):
    steps = 1e-6 * np.eye(len(point))
    return [(function(point + h) - function(point - h)) / 2e-6 for h in steps]


@given(st.integers(0, 10**6), st.sampled_from([0.0, 2.0]))
def test_log_likelihood_and_its_gradient_against_scipy(seed, cutoff):
    rng = np.random.default_rng(seed)
    blueprint = random_blueprint(rng, cutoff)
    nodes, x = blueprint.nodes, blueprint.terms[2].columns[0]
    parameters, other = np.hstack([rng.normal(0, 0.3, (2, 4)), rng.gamma(3, 1, (2, 5))])

    def direct(p):
        centre, scale = np.polyval(p[2::-1], x)[:, None], np.exp(p[3] * x)[:, None]
        sd = np.hypot(np.sqrt(p[4]) * scale * blueprint.sds, nodes.se[:, None])
        law, weights = norm(centre + scale * blueprint.means, sd), p[5:] / p[5:].sum()
        logs = logsumexp(law.logpdf(nodes.estimate[:, None]), b=weights, axis=1)
        limit = cutoff * nodes.se[:, None]
        return nodes.counts @ (logs - np.log((law.sf(limit) + law.cdf(-limit)) @ weights))

    # Without a selection, an expansion about any other point is exact too.
    exact = Surrogate(blueprint)
    total, gradient, _ = (exact if cutoff else exact.expanded_at(other))(parameters)
    assert total == pytest.approx(direct(parameters), rel=1e-9)
    np.testing.assert_allclose(gradient, central_differences(direct, parameters), 1e-5, 1e-3)


@given(st.integers(0, 10**6), st.booleans())
def test_the_gradient_in_the_samplers_coordinates(seed, gaussian):
    rng = np.random.default_rng(seed)
    blueprint = random_blueprint(rng)
    if gaussian:
        one = {"means": np.zeros(1), "sds": np.ones(1), "portion": np.ones(1)}
        blueprint = replace(blueprint, mass=np.zeros(1, int), tau=Tau(15.0, 20.0, 3.0), **one)
    frame, exact = first_frame(blueprint), Surrogate(blueprint)
    size = len(frame.mode)
    frame = frame._replace(whitening=np.eye(size) + rng.normal(0, 0.1, (size, size)))
    x = rng.standard_normal(size)
    numeric = central_differences(lambda at: exact.log_posterior(frame, at)[0], x)
    np.testing.assert_allclose(exact.log_posterior(frame, x)[1], numeric, 1e-4, 1e-3)


@given(st.integers(0, 10**6), st.floats(0, 3.5), st.sampled_from([1, 5, 30]))
def test_unfold_solves_its_equation_however_stiff(seed, digits, distance):
    rng = np.random.default_rng(seed)
    vectors = np.linalg.qr(rng.standard_normal((12, 12)))[0]
    stiffness = vectors * np.geomspace(0.7, 10**digits, 12) @ vectors.T
    z = distance * rng.standard_normal(12)
    growth, jacobian, log_determinant = unfold(z, stiffness)
    np.testing.assert_allclose(np.log(growth) + stiffness @ (growth - 1), z, atol=1e-8)
    numeric = approx_fprime(z, lambda at: np.log(unfold(at, stiffness)[0]), 1e-5)
    np.testing.assert_allclose(jacobian, numeric, atol=1e-4)
    assert log_determinant == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-5)
