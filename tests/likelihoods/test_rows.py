"""Which rows a likelihood can use, and what it learns from a whole study."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.status import STATUS
from ebrank.likelihoods.base import configured
from ebrank.likelihoods.binomial import Binomial
from ebrank.likelihoods.means import Means
from ebrank.likelihoods.poisson import Poisson, Rates
from ebrank.likelihoods.selection.hidden_counts import HiddenCounts, find_hidden_counts
from ebrank.likelihoods.selection.rules import Cutoff
from ebrank.likelihoods.student import Student


def calibrated(likelihood, *columns, blocks=1):
    parts = [np.array_split(np.asarray(column, float), blocks) for column in columns]
    return likelihood.calibrated(lambda function: map(function, *parts))


def samples(rng, count, prior_df, mean=0.0):
    n = rng.integers(2, 8, count).astype(float)
    variance = 9 * prior_df / rng.chisquare(prior_df, count) * np.exp(mean)
    return (
        rng.normal(mean, np.sqrt(variance / n)),
        np.sqrt(variance * rng.chisquare(n - 1) / (n - 1)),
        n,
    )


@pytest.mark.parametrize(
    ("name", "row", "reason"),
    [
        ("binomial", (-1, 5), "negative count"),
        ("binomial", (1.5, 5), "fractional count"),
        ("binomial", (6, 5), "more successes than trials"),
        ("binomial", (0, 0), "no trials"),
        ("binomial", (np.nan, 5), "missing count"),
        ("binomial", (1, np.inf), "value out of range"),
        ("poisson", (2, 0), "exposure not positive"),
        ("poisson", (2.5, 1), "fractional count"),
        ("rates", (2, np.nan), "missing count"),
        ("two-arm", (1, 5, 6, 5), "more successes than trials"),
        ("two-arm", (0, 5, 0, 5), "ok"),
        ("means", (4, np.nan, 1), "ok"),
        ("means", (4, 0, 3), "ok"),
        ("means", (4, -1, 3), "negative sd"),
        ("means", (4, 1, np.nan), "missing sample size"),
    ],
)
def test_a_row_is_marked_with_its_reason(name, row, reason):
    assert STATUS[configured(name, {}).status(*np.array(row, float)[:, None])[0]] == reason


def test_origins_are_the_overall_average():
    for likelihood, average in ((Binomial(), 0.2), (Rates(), 0.2), (Poisson(), 1.0)):
        scale = calibrated(likelihood, [1, 5], [10, 20]).scale
        assert scale.natural(np.zeros(1)) == pytest.approx(average)
    assert calibrated(Means(), [1, 5], [1, 1], [3, 1]).scale.origin == 2


def test_pooling_recovers_the_law_of_the_variances_in_any_order():
    mean, sd, n = samples(np.random.default_rng(0), 20_000, prior_df=6)
    pooled = calibrated(Student(), mean, sd, n - 1)
    assert pooled.variances.df == pytest.approx(6, rel=0.1)
    np.testing.assert_allclose(np.exp(pooled.variances.log_variance), 9, rtol=0.07)
    assert calibrated(Student(), mean[::-1], sd[::-1], n[::-1] - 1, blocks=7) == pooled


def test_a_pooled_variance_gives_a_t_statistic():
    mean, sd, n = samples(np.random.default_rng(1), 5000, prior_df=4)
    likelihood = calibrated(Student(), mean, sd / np.sqrt(n), n - 1)
    z = likelihood.z_scores(likelihood.units(mean, sd / np.sqrt(n), n - 1))
    assert stats.kstest(z, "norm").pvalue > 0.01


def test_moderated_standard_errors_are_kept():
    columns = np.array([[1.0, 2, 3], [0.1, 1, 5], [7, 7, 7]])
    likelihood = calibrated(configured("student", {"moderated": 1}), *columns)
    units = likelihood.units(*columns)
    assert units.extra is None and units.se.tolist() == [0.1, 1, 5]
    np.testing.assert_allclose(likelihood.df(units), 7)


def test_a_single_value_gets_the_variance_of_units_like_it():
    rng = np.random.default_rng(2)
    truth, n = rng.uniform(10, 100, 2000), np.full(2000, 5.0)
    mean = rng.normal(truth, truth / 10 / np.sqrt(n))
    likelihood = calibrated(Means(), mean, truth / 10 * np.sqrt(rng.chisquare(4, 2000) / 4), n)
    single = likelihood.units(np.array([20.0, 90.0]), np.full(2, np.nan), np.ones(2))
    np.testing.assert_allclose(single.se, [2, 9], rtol=0.15)


def test_many_sds_of_0_do_not_make_their_means_look_exact():
    stars = 5 - np.random.default_rng(5).binomial(4, 0.06, (2000, 2))
    columns = stars.mean(axis=1), stars.std(axis=1, ddof=1), np.full(2000, 2.0)
    se = calibrated(Means(), *columns).units(*columns).se
    assert np.mean(columns[1] == 0) > 0.6 and se.min() > 0.1


def test_means_with_no_spread_at_all_are_refused():
    with pytest.raises(InputError, match="No unit has two values that differ"):
        calibrated(Means(), [1, 2, 3], [np.nan, 0, np.nan], [1, 2, 1])


@pytest.mark.parametrize("zeros_shown", [False, True])
@pytest.mark.parametrize("likelihood", [Poisson(), Binomial()])
def test_the_chance_of_being_shown(likelihood, zeros_shown):
    size, z = np.array([11.0, 40, 3000]), np.linspace(-14, 14, 2801)[:, None]

    def exact(mean, sd):
        theta = mean + sd * z
        is_poisson = likelihood.name == "poisson"
        law = stats.poisson(size * np.exp(theta)) if is_poisson else stats.binom(size, expit(theta))
        shown = law.sf(10) + zeros_shown * law.pmf(0)
        return np.log((stats.norm.pdf(z) * shown).sum(axis=0) * (z[1] - z[0]))

    units = likelihood.units(np.full(3, 11.0), size)
    for mean, sd in ((-3, 0.2), (-1, 1.5)):
        found = HiddenCounts(11, zeros_shown).slopes(units, mean, sd**2)
        np.testing.assert_allclose(found.value, exact(mean, sd), atol=4e-4)
        by_mean = (exact(mean + 1e-4, sd) - exact(mean - 1e-4, sd)) / 2e-4
        by_variance = (exact(mean, sd + 1e-4) - exact(mean, sd - 1e-4)) / 4e-4 / sd
        np.testing.assert_allclose(found[1:], [by_mean, by_variance], rtol=1e-3, atol=1e-4)


def hidden_in(likelihood, counts, size, **options):
    likelihood = replace(likelihood, **options)
    units = likelihood.units(np.asarray(counts, float), np.asarray(size, float))
    return find_hidden_counts(likelihood, lambda function: iter([function(units)]))


def test_removed_rows_show_as_an_edge_and_whole_tables_do_not():
    rng = np.random.default_rng(3)
    expected = np.exp(rng.normal(2.5, 0.8, 1000))
    counts = rng.poisson(expected)
    with pytest.warns(EbrankWarning, match="no counts of up to 10"):
        found = hidden_in(Poisson(), counts[counts > 10], expected[counts > 10])
    assert found == HiddenCounts(11)
    for mean in (3, 10, 30, 80):
        for size in (8, 100, 5000):
            assert not hidden_in(Poisson(), rng.poisson(mean, size), [mean] * size)
    assert not hidden_in(Binomial(), rng.binomial(12, 0.97, 5000), [12] * 5000)


def test_markers_give_the_least_count_shown():
    assert hidden_in(Poisson(), [14, 30], [9, 9], withheld_below=11).least == 11
    assert hidden_in(Poisson(), [0, 14, 30], [9, 9, 9], withheld_below=20) == HiddenCounts(14, True)
    assert not hidden_in(Poisson(), [0, 1, 30], [9, 9, 9], withheld_below=20)


def test_a_cutoff_acts_on_the_t_tests_from_before_pooling():
    mean, sd, n = samples(np.random.default_rng(4), 300, prior_df=4)
    likelihood = calibrated(Student(), mean, sd, n - 1)
    units = likelihood.units(mean, sd, n - 1)
    np.testing.assert_allclose(
        stats.norm.cdf(likelihood.tested_z(units)), stats.t.cdf(mean / sd, n - 1), atol=1e-5
    )
    limit = sd * stats.t.isf(stats.norm.sf(2.5), n - 1)
    noise = stats.t(likelihood.df(units), scale=units.se)
    found = Cutoff(2.5).log_chance(units, np.array(3.0), np.array(0.0))
    np.testing.assert_allclose(found, np.log(noise.sf(limit - 3) + noise.sf(limit + 3)), atol=0.02)
