import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from ebrank import read
from ebrank.discovery import cumulative_fdr, local_fdr, pvalues


def study(rng, count=5000):
    z = rng.normal(size=count)
    z[: count // 10] += rng.choice([-3, 3], count // 10)
    return z


def true_rate(z):
    null = 0.9 * stats.norm.pdf(z)
    return null / (null + 0.05 * (stats.norm.pdf(z, 3) + stats.norm.pdf(z, -3)))


@pytest.mark.parametrize("null", ["theoretical", "empirical"])
def test_rates_are_close_to_the_true_ones_with_or_without_signs(null):
    z = study(np.random.default_rng(0), 100_000)
    for given in (z, pvalues(2 * stats.norm.sf(abs(z)))):
        assert_allclose(local_fdr(given, null).local_fdr, true_rate(z), atol=0.04)


def test_rates_from_a_selected_study_are_those_of_the_whole():
    z = study(np.random.default_rng(0), 400_000)
    z = z[abs(z) > 1.96]
    assert_allclose(local_fdr(pvalues(z=z, cutoff=0.05)).local_fdr, true_rate(z), atol=0.06)


@pytest.mark.parametrize("outlier", [None, 300])
@pytest.mark.parametrize(("null", "mean", "sd"), [("theoretical", 0, 1), ("empirical", 0.4, 1.3)])
def test_promised_rates_are_realised(null, mean, sd, outlier):
    rng, realised = np.random.default_rng(1), []
    for _ in range(40):
        z = mean + sd * study(rng)
        z[0] = outlier or z[0]
        listed = cumulative_fdr(local_fdr(z, null).local_fdr) <= 0.1
        realised.append(listed[500:].sum() / listed.sum())
    assert np.mean(realised) == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("null", ["theoretical", "empirical"])
def test_huge_scores_are_ordered_and_leave_the_rest_alone(null):
    z = study(np.random.default_rng(2))
    result = local_fdr(np.r_[40, 60, 300, np.nan, z], null)
    assert np.all(np.diff(result.log_odds[:3]) > 0) and np.isfinite(result.log_odds[:3]).all()
    assert np.isnan(result.local_fdr[3])
    assert_allclose(result.local_fdr[4:], local_fdr(z, null).local_fdr, atol=0.02)


def test_a_one_sided_study_finds_nothing_on_the_other_side():
    z = study(np.random.default_rng(3))
    rates = local_fdr(pvalues(z=z, alternative="greater")).local_fdr.values
    assert rates[z < 0].min() > 0.95 and rates[z > 4].max() < 0.05


def test_allele_coding_changes_nothing():
    z = study(np.random.default_rng(4))
    first, second = (
        local_fdr({"beta": x, "se": np.ones(z.size), "effect_allele": ["A"] * z.size}, "empirical")
        for x in (z, abs(z))
    )
    assert_allclose(first.local_fdr, second.local_fdr, atol=0.002)


def test_cumulative_rates_share_ties():
    rates = np.random.default_rng(0).random(200).round(1)
    assert_allclose(cumulative_fdr(rates), [rates[rates <= rate].mean() for rate in rates])
    assert_allclose(cumulative_fdr([0.4, 0.1, np.nan, 0.4]), [0.3, 0.1, np.nan, 0.3])


@pytest.mark.parametrize(
    ("name", "mean", "sd", "share"),
    [("z_hiv", -0.116, 0.754, 0.934), ("z_prostate", 0.003, 1.087, 0.998)],
)
def test_the_empirical_null_is_close_to_locfdrs(reference_data, name, mean, sd, share):
    fitted = local_fdr(read(reference_data / "real" / f"{name}.csv.gz"), "empirical")
    assert fitted.null_mean == pytest.approx(mean, abs=0.02)
    assert fitted.null_sd == pytest.approx(sd, abs=0.05)
    # locfdr's share counts every unit near the centre as null, and ours leaves out weak signals.
    central = np.mean(abs(fitted.z.values - fitted.null_mean) < 2 * fitted.null_sd) / 0.9545
    assert central == pytest.approx(share, abs=0.04) and fitted.null_share < central


def test_signals_narrower_than_a_widened_null():
    z = np.random.default_rng(5).normal(size=(20, 10_000))
    assert realised_rate(0.3 + 1.3 * z[:, 1000:], 3.5 + z[:, :1000]) == pytest.approx(0.1, abs=0.02)


def realised_rate(nulls, signals):
    z = np.c_[signals, nulls]
    listed = np.array([cumulative_fdr(local_fdr(row, "empirical").local_fdr) <= 0.1 for row in z])
    return listed[:, signals.shape[1] :].sum() / listed.sum()


@pytest.mark.parametrize(("signals", "sd"), [(2000, 3), (4000, 5), (2000, 10)])
def test_effects_spread_through_the_null_and_far_beyond_it(signals, sd):
    z = np.random.default_rng(6).normal(size=(12, 20_000))
    rate = realised_rate(z[:, signals:], np.hypot(sd, 1) * z[:, :signals])
    assert rate == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(("mean", "sd"), [(0, 1), (0.3, 1.3)])
def test_many_weak_effects_do_not_widen_the_null(mean, sd):
    rng = np.random.default_rng(9)
    z = rng.normal(size=(12, 20_000))
    z[:, :4000] += rng.normal(3, 1, (12, 4000)) * rng.choice([-1, 1], 4000)
    z = mean + sd * z
    assert realised_rate(z[:, 4000:], z[:, :4000]) == pytest.approx(0.1, abs=0.02)
    rates = np.array([local_fdr(row, "empirical").local_fdr for row in z])
    null = np.broadcast_to(np.arange(20_000) >= 4000, z.shape)
    for low in (0, 0.2, 0.4, 0.6, 0.8):
        band = (low < rates) & (rates <= low + 0.2)
        assert null[band].mean() == pytest.approx(rates[band].mean(), abs=0.05)


def test_noise_seldom_gives_a_list():
    z = 0.2 + 1.2 * np.random.default_rng(10).normal(size=(60, 1000))
    assert np.mean([local_fdr(row, "empirical").local_fdr.min() <= 0.1 for row in z]) <= 0.1


def test_a_crowd_of_huge_scores_does_not_narrow_the_null():
    z = np.random.default_rng(7).normal(size=20_000)
    z[:2000] += 30
    assert local_fdr(z, "empirical").null_sd == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("null", ["theoretical", "empirical"])
def test_sizes_of_z_scores_are_not_taken_for_a_shift(null):
    z = study(np.random.default_rng(8), 50_000)
    assert_allclose(local_fdr(abs(z), null).local_fdr, true_rate(z), atol=0.05)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_skewed_null_is_not_taken_for_signal(sign):
    """A normal null would list about 330 of these, and a third of the list with signals."""
    rng = np.random.default_rng(11)
    z = sign * (rng.gamma(44, 1, 20_000) - 44) / np.sqrt(44)
    rates = local_fdr(z, "empirical")
    assert rates.null_skewness == pytest.approx(sign * 2 / np.sqrt(44), abs=0.06)
    assert np.sum(cumulative_fdr(rates.local_fdr) <= 0.1) <= 3
    z[:1000] += sign * rng.normal(4, 0.7, 1000)
    listed = cumulative_fdr(local_fdr(z, "empirical").local_fdr) <= 0.1
    assert listed.sum() > 600 and listed[1000:].sum() < 0.16 * listed.sum()
