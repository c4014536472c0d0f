import numpy as np
import pytest
from scipy import stats

from ebrank.discovery import max_test, pvalues, spacing_test


def test_the_maximum_has_its_selection_allowance():
    result = max_test([0.4, np.nan, 0.01, 0.9])
    assert tuple(result) == pytest.approx((-np.log(0.01), 1 - 0.99**3))
    assert (result.index, result.gumbel_pvalue) == (2, pytest.approx(1 - np.exp(-0.03)))
    assert max_test([1e-30, 0.5]).pvalue == pytest.approx(2e-30, rel=1e-12, abs=0)
    assert max_test([1, 1]).pvalue == 1


@pytest.mark.parametrize("m", [1, 4, 20])
def test_the_spacing_test_is_the_variance_ratio(m):
    p = np.random.default_rng(m).random(30)
    z = np.sort(-np.log(p))
    ratio = (z[-1] - z[-2]) / ((z[-2] + z[-m - 1 : -1].sum() - (m + 1) * z[-m - 2]) / m)
    assert tuple(spacing_test(p, m=m)) == pytest.approx((ratio, stats.f.sf(ratio, 2, 2 * m)))


def test_omitting_finds_signals_that_mask_each_other():
    p = np.r_[1e-20, 2e-20, 3e-20, np.random.default_rng(0).random(500)]
    assert spacing_test(p).pvalue > 0.5
    assert spacing_test(p, omit=2).pvalue < 1e-6


@pytest.mark.parametrize(
    ("test", "sd"),
    [
        (max_test, 1),
        (spacing_test, 1),
        (lambda p: spacing_test(p, m=5, omit=2), 1),
        (spacing_test, 1.5),
    ],
)
def test_size(test, sd):
    nulls = np.random.default_rng(1).normal(0, sd, (3000, 300))
    p = np.array([test(pvalues(z=z)).pvalue for z in nulls])
    assert np.mean(p < 0.05) == pytest.approx(0.05, abs=0.012)  # 3 standard errors
