import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

from ebrank.discovery import filter_test, max_test
from ebrank.discovery.signal.filtering import effective_tests


def test_the_filter_squares_its_weight():
    result = filter_test(stats.norm.sf([1, 2, np.nan, -1]), 0.5)
    assert_allclose(result.filtered, np.array([1, 2.5, np.nan, 0.25]) * 0.75**0.5)
    assert result.index == 1


def test_no_memory_is_the_maximum_test():
    p = np.r_[1e-12, np.random.default_rng(0).random(99)]
    result = filter_test(p, 0)
    assert result.effective_tests == pytest.approx(100)
    assert result.pvalue == pytest.approx(max_test(p).pvalue, rel=1e-6, abs=0)


@pytest.mark.parametrize(("a", "count"), [(0.5, 300), (0.9, 300), (0.98, 20)])
def test_the_maximum_holds_its_size(a, count):
    noise = np.random.default_rng(1).normal(size=(10_000, count))
    maxima = signal.lfilter([(1 - a * a) ** 0.5], [1, -a], noise).max(axis=1)
    # The p-value falls as the maximum rises, so the study at the 95th percentile decides the size.
    critical = noise[np.argsort(maxima)[9500]]
    assert filter_test(stats.norm.sf(critical), a).pvalue == pytest.approx(0.05, abs=0.007)


def test_two_tests_against_the_bivariate_normal():
    law = stats.multivariate_normal(cov=0.36 * np.array([[1, 0.8], [0.8, 1.64]]))
    lower = stats.norm.cdf(1) ** effective_tests(1, 2, 0.8)
    assert lower == pytest.approx(law.cdf([1, 1]), abs=1e-5)


def test_a_run_that_the_maximum_misses():
    z = np.random.default_rng(2).normal(size=2000)
    z[700:730] += 1.3
    result = filter_test(stats.norm.sf(z), 0.95)
    assert result.pvalue < 0.001 and 710 < result.index < 740
    assert max_test(stats.norm.sf(z)).pvalue > 0.05
