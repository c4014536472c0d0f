"""The default prior, at a smaller size than in ``benchmarks/accuracy.py``."""

import numpy as np
import pandas as pd
import pytest

import ebrank
from benchmarks import accuracy
from benchmarks.studies import SHAPES, TRUTHS, draw, log_uniform


@pytest.mark.parametrize("truth", TRUTHS)
def test_ranks_like_the_oracle(truth):
    assert accuracy.share_of_oracle(TRUTHS[truth], np.random.default_rng(7)) >= 0.99


@pytest.mark.parametrize("n", [10, 30, 100])
def test_is_calibrated_with_few_units(n):
    # 60 studies leave a standard error of about 0.015 in coverage and 0.04 in the share found.
    covered, promised, found = accuracy.calibration(n, 60, np.random.default_rng(n))
    assert 0.86 <= covered <= 0.95 and promised <= found + 0.1


def test_the_leaders_are_not_falsely_certain():
    # 300 leaders leave a standard error of about 0.02.
    assert 0.85 <= accuracy.leader_coverage(30, np.random.default_rng(0)) <= 0.95


@pytest.mark.parametrize("n", [8, 200, 20_000])
def test_pure_noise_is_not_certain_or_tied(n):
    rng = np.random.default_rng(0)
    se = log_uniform(n, rng)
    ranks = ebrank.rank(0.7 * se * rng.normal(size=n), se)
    assert (ranks.posterior_sd > 0).all() and len(np.unique(ranks["rank"])) == n


@pytest.mark.parametrize("expected", [(20, 30), (10, 100), (5, 500)])
@pytest.mark.parametrize("sd", [0.15, 0.5])
def test_se_from_observed_counts_gives_no_false_certainty(expected, sd):
    assert accuracy.count_coverage(*expected, sd, np.random.default_rng(0)) >= 0.85


@pytest.mark.parametrize("formula", ["proportion", "ratio"])
def test_rounded_se_from_other_counts_gives_no_dependence(formula):
    rng = np.random.default_rng(0)
    trials, theta = rng.integers(20, 400, 3000), rng.beta(4, 9, 3000)
    if formula == "proportion":
        y = rng.binomial(trials, theta) / trials
        se = np.sqrt(y * (1 - y) / trials)
    else:
        y = rng.poisson(trials * theta) / trials
        se = np.sqrt(y / trials)
    y, se, theta = y[se > 0].round(4), se[se > 0].round(4), theta[se > 0]
    prior = ebrank.fit(y, se)
    assert prior.dependence is None and accuracy.coverage(prior, y, se, theta) >= 0.85


@pytest.mark.parametrize("by", ["effect", "magnitude"])
@pytest.mark.parametrize(("added", "blur"), [(0.5, 0), (0, 0.02)])
def test_corrected_or_inexact_counts_give_no_false_certainty(by, added, blur):
    rng = np.random.default_rng(0)
    expected, theta = rng.uniform(25, 40, 8000), rng.normal(0, 0.7, 8000)
    observed = (rng.poisson(expected * np.exp(theta)) + added).clip(0.5)
    y, se = np.log(observed / expected), observed**-0.5 * rng.lognormal(0, blur, 8000)
    assert accuracy.coverage(ebrank.fit(y, se, by=by), y, se, theta) >= 0.85


@pytest.mark.parametrize("by", ["effect", "magnitude"])
def test_a_power_of_se_is_learnt_from_a_narrow_range(by):
    rng = np.random.default_rng(0)
    se = log_uniform(20_000, rng, ratio=2.5)
    prior = ebrank.fit(rng.normal(0.2 * np.log(se), 1.3 * se), se, by=by)
    assert prior.dependence.log_scale[..., 1] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("seed", [123, 159])
def test_noise_gives_no_steep_scale(seed):
    rng = np.random.default_rng(seed)
    se = rng.uniform(0.5, 2, 500)
    assert ebrank.rank(se * rng.normal(size=500), se).top_probability.max() < 0.3


def test_counts_on_a_square_root_scale_keep_their_dependence():
    rng = np.random.default_rng(0)
    expected = np.exp(rng.uniform(0, 4, 3000))
    observed = rng.poisson(expected * np.exp(rng.normal(-0.1 * np.log(expected), 0.3)))
    assert ebrank.fit(np.sqrt((observed + 0.25) / expected), 0.5 / np.sqrt(expected)).dependence


def test_an_outlier_cannot_create_a_dependence():
    rng = np.random.default_rng(1)
    se = np.sort(log_uniform(2000, rng))
    y = draw(TRUTHS["gaussian"], se, rng)[1]
    y[-1] = 500
    assert ebrank.fit(y, se).dependence is None


def test_a_coarse_ladder_cannot_create_a_dependence():
    estimate, se = SHAPES["se over six orders"](10**6, np.random.default_rng(4))
    assert ebrank.fit(estimate, se).dependence is None


def test_dependence_can_be_switched_off():
    rng = np.random.default_rng(1)
    se = log_uniform(2000, rng)
    y = draw(TRUTHS["precise are better"], se, rng)[1]
    assert ebrank.fit(y, se).dependence and not ebrank.fit(y, se, dependence=False).dependence


def test_baseball(reference_data):
    assert accuracy.baseball(reference_data) <= 0.47
    assert accuracy.efron_morris(reference_data) <= 0.5


def test_the_noisiest_zones_are_not_near_certain_leaders(reference_data):
    zones = pd.read_csv(reference_data / "real" / "econ_place_effects.csv.gz")
    ranks = ebrank.rank(zones.estimate, zones.se).to_dataframe()
    assert ranks.nlargest(5, "se").top_probability.max() < 0.5
