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
