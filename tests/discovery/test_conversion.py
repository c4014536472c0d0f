import math

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from ebrank import EbrankWarning, InputError, discovery
from ebrank.discovery import pvalues


@given(st.lists(st.floats(-7, 7), min_size=1, max_size=10))
def test_every_input_gives_the_same_three_scales(z):
    z = np.array(z)
    tails = {"greater": stats.norm.sf(z), "less": stats.norm.cdf(z)}
    tails["two-sided"] = 2 * stats.norm.sf(abs(z))
    for side, p in tails.items():
        for inputs in ({"z": z}, {"p": p}, {"log_p": np.log(p)}, {"estimate": 3 * z, "se": 3}):
            tests = pvalues(**inputs, alternative=side)
            assert_allclose(tests.p, p)
            assert_allclose(tests.exponential, -np.log(p), atol=1e-12)
            assert_allclose(stats.norm.sf(tests.probit), p)


def test_a_p_value_of_ten_to_the_minus_500_survives():
    log_p = -500 * math.log(10)
    tests = pvalues(log_p=[log_p, -1, -0.1])
    assert float(mpmath.log(mpmath.ncdf(-tests.probit[0]))) == pytest.approx(log_p)
    assert pvalues(z=tests.z).log_p[0] == pytest.approx(log_p)
    assert discovery.max_test(tests).log_pvalue == pytest.approx(log_p + math.log(3))


def test_degrees_of_freedom_and_a_null_value_are_honoured():
    tests = pvalues(estimate=[13, 9], se=1, df=4, against=10)
    assert_allclose(tests.p, 2 * stats.t.sf([3, 1], 4))


def test_counts_get_exact_poisson_tests():
    observed, expected = np.array([0, 0, 3, 12, 5, 2]), np.array([0.01, 6, 3, 4.5, 9, 1.9])
    above, below = stats.poisson.sf(observed - 1, expected), stats.poisson.cdf(observed, expected)
    both = np.minimum(2 * np.minimum(above, below), 1)
    for side, p in {"greater": above, "less": below, "two-sided": both}.items():
        tests = pvalues(observed=observed, expected=expected, alternative=side)
        assert_allclose(tests.p, p)
        assert_allclose(stats.norm.sf(tests.z), above - stats.poisson.pmf(observed, expected) / 2)


def test_counts_far_in_the_tails():
    tests = pvalues(observed=[2000, 100, 1], expected=[100, 2000, 0])
    tails = [mpmath.gammainc(2000, 0, 100, True), mpmath.gammainc(101, 2000, mpmath.inf, True)]
    assert_allclose(tests.log_p[:2], [float(mpmath.log(2 * tail)) for tail in tails], atol=1e-3)
    assert tests.count == 2


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_table_keeps_its_p_values_and_fills_their_gaps(frame):
    table = {"id": list("abc"), "beta": [-2.0, 50, 1], "se": [1.0] * 3, "p": [0.05, 0, np.nan]}
    tests = pvalues(frame(table))
    assert_allclose(tests.z, [-1.96, 50, 1], atol=1e-3)
    assert_allclose(pvalues(frame(table), alternative="less").p[0], stats.norm.cdf(-2))


def test_counts_in_a_table_are_tested_against_a_ratio_of_one():
    tests = pvalues({"observed": [10, 30, 2], "expected": [10.0, 10, 10]})
    assert tests.p[0] == 1 and tests.z[1] > 5 and tests.z[2] < -2


def test_a_p_value_of_zero_is_named_and_stays_finite():
    with pytest.warns(EbrankWarning, match="exactly 0"):
        assert np.isfinite(pvalues([0, 0.5, 1]).probit).all()


def test_a_cut_off_is_noticed_and_allowed_for():
    p = np.random.default_rng(0).uniform(0, 0.05, 20_000)
    with pytest.warns(EbrankWarning, match="stop sharply at p = 0.05"):
        tests = pvalues(p)
    assert discovery.verdict(tests).answer == "no"
    assert discovery.local_fdr(tests).null_share > 0.95
    assert discovery.two_groups(tests).omega < 1000
    assert discovery.benjamini_hochberg(pvalues(p, cutoff=1)).max() < 0.05
    with pytest.raises(InputError, match="whole study"):
        discovery.local_fdr(tests, "empirical")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: discovery.max_test([0.2, 1.5]), r"\[0, 1\].*value 2"),
        (lambda: discovery.qvalues([-0.1, 0.5]), r"\[0, 1\].*value 1"),
        (lambda: discovery.max_test([]), "Too few"),
        (lambda: discovery.max_test([np.nan]), "Too few"),
        (lambda: discovery.max_test(["a"]), "numbers"),
        (lambda: discovery.max_test([[0.1, 0.2]]), "shape"),
        (lambda: discovery.spacing_test([0.1, 0.2, 0.3], m=2), "Too few.*at least 4"),
        (lambda: discovery.spacing_test([0.5] * 15), "tied"),
        (lambda: discovery.spacing_test([0.5] * 15, m=0), "whole number"),
        (lambda: discovery.local_fdr(np.linspace(-2, 2, 50)), "Too few.*100"),
        (lambda: discovery.local_fdr(np.linspace(-2, 2, 150), "empirical"), "Too few.*200"),
        (lambda: discovery.local_fdr([0, 1], "wide"), "theoretical or empirical"),
        (lambda: discovery.two_groups([0, 5]), "Too few"),
        (lambda: discovery.renyi([0.5]), "Too few"),
        (lambda: discovery.verdict([0.1, 0.2, 0.3], fdr=5), "between 0 and 1"),
        (lambda: pvalues(log_p=[3]), "natural log"),
        (lambda: pvalues([0.1], z=[1]), "Give one of"),
        (lambda: pvalues([0.1], against=2), "estimates or counts"),
        (lambda: pvalues(observed=[-1], expected=[1]), "negative"),
        (lambda: pvalues([0.01, 0.9], cutoff=0.05), "cannot be right"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_a_zero_from_rounding_is_no_discovery():
    with pytest.warns(EbrankWarning, match="0.0005"):
        tests = pvalues(np.random.default_rng(0).random(5000).round(3))
    assert discovery.verdict(tests).answer == "no"


@pytest.mark.filterwarnings("ignore:P-values of exactly 0")
def test_a_bare_array_with_zeros_gives_the_textbook_results():
    p = np.random.default_rng(0).random(5000).round(3)
    assert_allclose(discovery.benjamini_hochberg(p), stats.false_discovery_control(p))
    assert discovery.max_test(p).pvalue == 0
    assert discovery.verdict(p).answer == "no"


def test_an_infinite_z_is_not_dropped_silently():
    with pytest.warns(EbrankWarning, match="Infinite"):
        assert pvalues(z=[1, np.inf]).count == 1


def test_series_are_matched_and_named_by_their_labels():
    observed, expected = pd.Series([30, 2, 9], list("abc")), pd.Series([9, 2, 10], list("cba"))
    table = discovery.verdict(pvalues(observed=observed, expected=expected)).table
    assert table.finding.to_series().to_dict() == {"a": "yes", "b": "no", "c": "no"}
    with pytest.raises(InputError, match="different labels"):
        pvalues(observed=observed, expected=expected.reset_index(drop=True))
