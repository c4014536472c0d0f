import numpy as np
import pytest
import xarray as xr

from ebrank import InputError, NormalMixture
from ebrank.priors.bayes.diagnostics import diagnose


def record(draws, divergences=0):
    axes = ("chain", "draw")
    diverging = np.arange(draws.size).reshape(draws.shape) < divergences
    return xr.DataTree.from_dict(
        {
            "posterior": xr.Dataset({"mu": (axes, draws), "constant": (axes, 0 * draws)}),
            "sample_stats": xr.Dataset({"diverging": (axes, diverging)}),
        }
    )


NOISE = np.random.default_rng(0).standard_normal((4, 500))


def test_independent_draws_pass():
    found = diagnose(record(NOISE))
    assert found.passed and "passed" in str(found)
    assert found.ess == pytest.approx(NOISE.size, rel=0.2)


@pytest.mark.parametrize(
    ("trace", "words"),
    [
        (record(NOISE + np.arange(4)[:, None]), "chains disagree"),
        (record(np.repeat(NOISE[:, :50], 10, axis=1)), "too few"),
        (record(NOISE, divergences=1), "missed part"),
        (record(0 * NOISE), "chains disagree"),
        (record(np.where(NOISE > 3, np.nan, NOISE)), "FAILED"),
    ],
)
def test_each_fault_is_named(trace, words):
    found = diagnose(trace)
    assert not found.passed and words in str(found)


def test_a_prior_without_draws_is_refused():
    with pytest.raises(InputError, match="hierarchical"):
        diagnose(NormalMixture(1, 0, 1))


def test_draws_without_a_samplers_statistics_are_checked_for_mixing_alone():
    theta = xr.DataArray(np.stack([NOISE, -NOISE]), dims=("unit", "chain", "draw"), name="theta")
    stuck = xr.Dataset({"theta": theta, "stuck": theta[0] + theta.chain})
    for draws in (theta, theta.to_dataset(), xr.DataTree.from_dict({"posterior": stuck})):
        found = diagnose(draws, "theta")
        assert found.passed and found.divergences is None and "divergences" not in str(found)
    assert not diagnose(stuck).passed
    with pytest.raises(InputError, match="theta, stuck"):
        diagnose(stuck, "mu")


def test_one_chain_is_compared_with_itself():
    steady = NOISE.reshape(1, -1)[:, 1:]
    assert diagnose(record(steady)).passed
    assert "disagree" in str(diagnose(record(steady + np.linspace(0, 2, steady.size))))
