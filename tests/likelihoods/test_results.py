"""Whole rankings of counts, means and small samples, through the public functions."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import ebrank
from benchmarks.likelihoods import TRUTHS, school_scores, waiting_times
from ebrank.io.coercion import as_study


def test_with_equal_exposures_both_rankings_follow_the_counts():
    rng = np.random.default_rng(0)
    counts = rng.poisson(30 * rng.lognormal(0, 1, 400))
    prior = ebrank.NormalMixture([0.7, 0.3], [0, 0], [0.5, 1.5])
    ranks = ebrank.rank(pl.DataFrame({"observed": counts, "expected": 30.0}), prior=prior)
    for column in ("rank", "top_rank"):
        np.testing.assert_array_equal(ranks[column], stats.rankdata(-counts))


def test_adding_a_constant_to_the_means_changes_no_rank():
    scores = pl.DataFrame(school_scores(150, np.random.default_rng(1))[0])
    here, there = (ebrank.rank(scores.with_columns(pl.col("mean") + c)) for c in (0, -1500))
    np.testing.assert_array_equal(here["rank"], there["rank"])
    np.testing.assert_array_equal(here["top_rank"], there["top_rank"])
    np.testing.assert_allclose(here["posterior_mean"], there["posterior_mean"] + 1500, atol=1e-3)


def test_one_perfect_rating_does_not_beat_many_good_ones():
    rng = np.random.default_rng(2)
    sizes = np.ceil(rng.lognormal(1.5, 1.3, 400)).astype(int)
    films = [1 + rng.binomial(4, rng.beta(8, 4), size) for size in sizes]
    films += [np.array([5]), np.array([5, 5]), np.repeat([4, 5], [80, 160])]
    rows = [(f.mean(), f.std(ddof=1) if len(f) > 1 else None, len(f)) for f in films]
    ranks = ebrank.rank(pl.DataFrame(rows, ["mean", "sd", "n"], orient="row"))
    once, twice, often = ranks["posterior_mean"].values[-3:]
    assert (ranks["status"] == "ok").all()
    assert once < twice < often == pytest.approx(4.67, abs=0.03)


def test_means_whose_sd_grows_with_them_are_not_biased_low():
    data, truth, _ = waiting_times(800, np.random.default_rng(5))
    # Below 0 they keep the t likelihood.
    data["mean"], truth = data["mean"] - 20, truth - 20
    error = ebrank.rank(pl.DataFrame(data), prior="gaussian")["posterior_mean"].values - truth
    assert abs(error.mean()) < 0.1 * truth.std()


def test_equal_films_near_the_top_of_the_scale_stay_equal():
    stars = 5 - np.random.default_rng(6).binomial(4, 0.075, (1000, 4))
    films = pl.DataFrame({"mean": stars.mean(axis=1), "sd": stars.std(axis=1, ddof=1), "n": 4})
    shrunk = ebrank.rank(films)["posterior_mean"]
    np.testing.assert_allclose(shrunk, 4.7, atol=0.1)


@pytest.mark.parametrize(
    ("name", "covered"),
    [("1–5 ratings, most at the top", 0.82), ("1–5 amounts, most of them 0", 0.75)],
)
def test_few_values_piled_at_a_bound_are_not_taken_for_exact(name, covered):
    """With a t likelihood the intervals cover 63-72%, and the second error is 1.8 variances."""
    rng, found = np.random.default_rng(7), []
    for _ in range(4):
        data, truth, _ = TRUTHS[name](400, rng)
        ranks = ebrank.uncertainty(pl.DataFrame(data))
        found.append([truth, *(ranks[f"posterior_{part}"] for part in ("lower", "mean", "upper"))])
    truth, low, mean, high = np.hstack(found)
    assert covered < np.mean((low <= truth) & (truth <= high)) < 0.95
    assert np.mean((mean - truth) ** 2) < 0.95 * truth.var()
    assert abs(np.mean(mean - truth)) < 0.1 * truth.std()


def test_one_pair_among_single_ratings_does_not_settle_their_noise():
    stars = np.random.default_rng(0).integers(1, 6, 39)
    ratings = pl.DataFrame({"film": [*range(39), 39, 39], "stars": [*stars, 3, 4]})
    assert (ebrank.rank(ratings, unit="film", outcome="stars").verdict == "unclear").all()


def test_few_waiting_times_get_the_gamma_posterior():
    data, _, _ = TRUTHS["1–5 waiting times"](1000, np.random.default_rng(9))
    wait = np.exp(3 + 0.5 * np.linspace(-6, 6, 241))[:, None]
    mass = stats.lognorm.pdf(wait, 0.5, scale=np.exp(3)) * wait
    mass = mass * stats.gamma.pdf(data["mean"], data["n"], scale=wait / data["n"])
    oracle = (mass * wait).sum(axis=0) / mass.sum(axis=0)
    found = ebrank.rank(pl.DataFrame(data), prior="gaussian")["posterior_mean"]
    assert np.sqrt(np.mean(np.log(found.values / oracle) ** 2)) < 0.05


def test_a_given_prior_decides_whether_means_are_bounded(tmp_path):
    films = pl.DataFrame(TRUTHS["1–5 ratings, most at the top"](300, np.random.default_rng(8))[0])
    prior = ebrank.fit(films, prior="gaussian")
    prior.save(tmp_path / "prior.json")
    whole = ebrank.rank(films, prior=prior)["posterior_mean"].values
    below = films["mean"].to_numpy() < 5
    part = ebrank.rank(films.filter(below), prior=tmp_path / "prior.json")["posterior_mean"]
    np.testing.assert_allclose(part, whole[below], atol=0.1)
    with pytest.raises(ebrank.InputError, match="The prior is for means from"):
        ebrank.rank(films.with_columns(pl.col("mean") + 1), prior=prior)
    # A prior with no scale of its own is in stars.
    tight = ebrank.rank(films, prior=ebrank.NormalMixture([1], [4.5], [0.001]))
    np.testing.assert_allclose(tight["posterior_mean"], 4.5, atol=0.001)


def test_hidden_counts_do_not_make_small_units_look_bad():
    rng = np.random.default_rng(3)
    expected, truth = rng.lognormal(2.3, 0.8, 800), rng.gamma(25, 1 / 25, 800)
    counts = rng.poisson(expected * truth)
    shown = [str(count) if count > 10 else "<11" for count in counts]
    ranks = ebrank.rank(pl.DataFrame({"observed": shown, "expected": expected}))
    assert set(ranks["status"].values[counts < 11]) == {"count withheld"}
    small = (counts > 10) & (expected < 10)
    assert ranks["posterior_mean"].values[small].mean() == pytest.approx(
        truth[small].mean(), abs=0.1
    )


@pytest.mark.parametrize("name", ["expected counts 0.05–50", "means of 2–30"])
def test_a_large_study_gets_each_units_own_posterior(name):
    data = pl.DataFrame(TRUTHS[name](80_000, np.random.default_rng(4))[0])
    prior = ebrank.fit(data[:2000], prior="gaussian")
    units = as_study(data).units[:2000]
    mean, sd = units.likelihood.scale.link.moments(
        units.likelihood.update(prior.given(units), units).pooled()
    )
    ranks = ebrank.rank(data, prior=prior)
    np.testing.assert_allclose((ranks["posterior_mean"].values[:2000] - mean) / sd, 0, atol=0.005)
    assert ranks["expected_rank"].mean() == pytest.approx(40_000.5, rel=1e-3)
