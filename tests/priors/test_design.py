import numpy as np
import pytest
from scipy.optimize import minimize

from ebrank.priors.design.basis import Design
from ebrank.priors.design.shrinkage import HURDLE, group_variances, membership


def test_columns_are_centred_and_ignore_the_unit_of_measurement():
    rng = np.random.default_rng(0)
    values = np.array([rng.lognormal(size=500), rng.integers(0, 3, 500), rng.integers(0, 2, 500)])
    values[:2, :20] = np.nan
    levels = {"size": None, "kind": ("a", "b", "c", "unused"), "flag": None}
    design = Design.of(levels, values)
    columns = design.columns(values)
    assert [g.kind for g in design.groups] == ["line", "bends", "missing", "levels", "line"]
    np.testing.assert_allclose(columns.mean(axis=1), 0, atol=1e-12)
    np.testing.assert_allclose(columns[1:5] @ columns[0], 0, atol=1e-9)
    values[0] = 1e8 * values[0] - 3e9
    np.testing.assert_allclose(Design.of(levels, values).columns(values), columns, atol=1e-9)


@pytest.mark.parametrize("z", [0.0, 1.9, 2.1, 6.0])
def test_a_lone_coefficient_grows_continuously_from_zero(z):
    score, information = np.array([3 * z]), np.array([[9.0]])
    _, posterior = group_variances(score, information, np.ones((1, 1)))
    expected = (
        z / 3 * (1 - (1 + (HURDLE - 1) * (HURDLE / z**2) ** 2) / z**2) if z**2 > HURDLE else 0
    )
    assert posterior.mean[0] == pytest.approx(expected, abs=1e-3)


def test_without_a_hurdle_the_variances_maximise_the_marginal_likelihood():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 12)) + 0.5 * rng.normal(size=(80, 1))
    y = x @ (rng.normal(size=12) * np.repeat([1, 0.3], 6)) + rng.normal(size=80)
    members = membership([np.arange(6), np.arange(6, 12)], 12)

    def loss(logs):
        covariance = np.eye(80) + x * (np.exp(logs) @ members) @ x.T
        return np.linalg.slogdet(covariance)[1] + y @ np.linalg.solve(covariance, y)

    found, _ = group_variances(x.T @ y, x.T @ x, members, hurdle=1)
    np.testing.assert_allclose(found, np.exp(minimize(loss, [0, 0]).x), rtol=0.02)
