import numpy as np
import pytest
from scipy.stats import norm

from ebrank.likelihoods.selection.cutoff_detection import find_cutoff


@pytest.mark.parametrize("p", [0.05, 1e-3, 5e-8])
def test_a_cutoff_is_found_through_rounding(p):
    rng = np.random.default_rng(0)
    z = rng.normal(size=200_000) * np.where(rng.random(200_000) < 0.1, 3, 1)
    kept = z[np.abs(z) > norm.isf(p / 2)]
    assert find_cutoff(kept + rng.uniform(-0.03, 0.03, len(kept))) == p


@pytest.mark.parametrize("n", [30, 300, 30_000])
def test_whole_studies_show_none(n):
    rng = np.random.default_rng(n)
    for _ in range(5):
        for effects in (0, 4, 200, rng.choice([-3, 3], n), rng.choice([-6, 6], n)):
            assert find_cutoff(effects + rng.normal(size=n), signed=False) is None


def test_the_least_count_is_not_a_cutoff():
    assert find_cutoff(np.sqrt(3 + np.random.default_rng(0).geometric(0.15, 500))) is None


def test_the_floor_of_a_scale_is_not_a_cutoff():
    assert find_cutoff(1 + np.random.default_rng(0).exponential(1, 5000)) is None
