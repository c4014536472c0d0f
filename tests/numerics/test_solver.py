import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from ebrank import FitError
from ebrank.numerics import solver
from ebrank.numerics.solver import solve_weights


def problem(seed, components=40):
    rng = np.random.default_rng(seed)
    y = rng.standard_t(3, 300) + rng.normal(size=300)
    likelihood = norm.pdf(y[:, None], np.linspace(y.min(), y.max(), components)) + 1e-100
    return likelihood / likelihood.max(axis=1, keepdims=True), rng.integers(1, 1000, 300) * 1.0


@given(st.integers(0, 10**6))
def test_no_em_step_improves_the_answer(seed):
    likelihood, counts = problem(seed)
    weights = polished = solve_weights(likelihood, counts)
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    polished = (1 - 1e-9) * weights + 1e-9 / len(weights)
    for _ in range(200):
        polished = polished * ((counts / (likelihood @ polished)) @ likelihood) / counts.sum()
    assert counts @ np.log(likelihood @ polished / (likelihood @ weights)) < 1e-3


def test_separate_components_get_their_shares():
    weights = solve_weights(np.eye(3), np.array([1e7, 3, 1]), start=np.array([0.0, 1, 0]))
    np.testing.assert_allclose(weights, np.array([1e7, 3, 1]) / (1e7 + 4), rtol=1e-6)


def test_stopping_early_is_an_error(monkeypatch):
    monkeypatch.setattr(solver, "MAX_ITERATIONS", 2)
    with pytest.raises(FitError, match="did not converge"):
        solve_weights(*problem(0))


@given(st.integers(0, 10**6))
def test_the_order_of_the_components_and_copies_of_them_do_not_matter(seed):
    likelihood, counts = problem(seed, 120)
    shuffled = likelihood[:, np.random.default_rng(seed).permutation(240) % 120]
    reached = [counts @ np.log(m @ solve_weights(m, counts)) for m in (likelihood, shuffled)]
    assert reached[0] == pytest.approx(reached[1], abs=1e-3)
