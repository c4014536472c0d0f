import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ebrank
from ebrank import EbrankWarning, InputError, NormalMixture, compare
from ebrank.comparison.fission import Fission, mean_effect
from ebrank.io.coercion import as_study
from ebrank.ranking.top_lists import top_list

NARROW, WIDE = NormalMixture(1, 0, 0.3), NormalMixture(1, 0, 2)
QUICK = {"folds": 2, "repeats": 2}


def study(n, seed=0):
    rng = np.random.default_rng(seed)
    se, theta = 10 ** rng.uniform(-0.5, 0.7, n), rng.standard_t(2.5, n)
    return theta + se * rng.standard_normal(n), se, theta


@pytest.mark.parametrize("n", [50, 30_000])
def test_fixed_priors_get_their_exact_likelihood_and_overlap(n):
    y, se, _ = study(n)
    result = compare(y, se, priors={"narrow": NARROW, "wide": WIDE}, top=20, **QUICK)
    narrow, wide = (stats.norm.logpdf(y, 0, np.hypot(se, sd)) for sd in (0.3, 2))
    row = result.to_dataframe().loc["narrow"]
    assert result.best == "wide"
    assert row.log_likelihood == pytest.approx(narrow.sum(), abs=0.05)
    assert row.log_likelihood_se == pytest.approx(n * stats.sem(narrow), rel=1e-4)
    assert row.log_likelihood_difference == pytest.approx((narrow - wide).sum(), abs=0.05)
    assert row.log_likelihood_difference_se == pytest.approx(n * stats.sem(narrow - wide), rel=1e-4)
    lists = [ebrank.rank(y, se, prior=p, top=20).top_rank <= 20 for p in (NARROW, WIDE)]
    assert row.overlap == (lists[0] & lists[1]).sum() / 20


def test_a_unit_never_helps_to_predict_itself():
    y, se, _ = study(9)
    alone = [
        ebrank.fit(np.delete(y, i), np.delete(se, i), prior="gaussian").log_likelihood(
            [y[i]], se[i]
        )
        for i in range(9)
    ]
    result = compare(y, se, priors="gaussian", repeats=1)
    assert result.scores["gaussian"].log_likelihood == pytest.approx(sum(alone))


def test_heavy_tails_favour_the_scale_mixture_and_its_list_is_judged_fairly():
    y, se, theta = study(20_000)
    result = compare(y, se, priors=["gaussian", "scale-mixture"], top=300, folds=2, repeats=8)
    frame = result.to_dataframe(baselines=True)
    assert result.best == "scale-mixture"
    assert frame.log_likelihood_difference["gaussian"] < -100
    assert frame.top_effect_difference["raw estimate"] < -1
    # What is estimated is the mean effect of a list made from 80% of the information.
    noisier = np.random.default_rng(9).normal(y, se / 2), se / np.sqrt(0.8)
    listed = ebrank.rank(*noisier, prior=result.priors[result.best], top=300).top_rank <= 300
    row = frame.loc[result.best]
    assert abs(row.top_effect - theta[listed].mean()) < 3 * row.top_effect_se
    assert "scale-mixture fits best." in str(result) and "80% of the information" in str(result)


@pytest.mark.parametrize("by", ["effect", "magnitude"])
def test_fission_is_unbiased_and_knows_its_error(by):
    rng = np.random.default_rng(0)
    se, theta = 10 ** rng.uniform(-0.3, 0.3, 200), rng.standard_normal(200)
    errors = []
    for _ in range(300):
        verdicts, truths = [], []
        for split in Fission.splits(as_study(rng.normal(theta, se), se).units, 6, rng):
            sign = np.sign(split.part.estimate) if by == "magnitude" else 1
            listed = top_list(sign * split.part.estimate, 20)
            verdicts.append(split.judge(listed, by))
            truths.append((sign * theta)[listed.units].mean())
        effect, error = mean_effect(verdicts)
        errors.append((effect - np.mean(truths)) / error)
    assert abs(np.mean(errors)) < 0.2  # The simulation's own errors are 0.06 and 0.04.
    assert np.std(errors) == pytest.approx(1, abs=0.13)


def test_lists_of_pure_noise_are_hardly_flattered_by_priors_fitted_to_it():
    rng, errors = np.random.default_rng(0), []
    for _ in range(60):
        se = 10 ** rng.uniform(-0.5, 0.5, 60)
        result = compare(rng.normal(0, se), se, priors="scale-mixture", folds=2, repeats=5, rng=rng)
        errors.append(result.scores["scale-mixture"][4:6])
    effect, error = np.transpose(errors)
    # The stated bias is a quarter of a standard error, and the simulation's own error 0.13.
    assert abs(np.mean(effect / error)) < 0.5
    assert np.std(effect / error) == pytest.approx(1, abs=0.25)


def test_order_signs_and_unusable_rows_change_nothing():
    y, se, _ = study(200)
    rng = np.random.default_rng(1)
    rows, signs = rng.permutation(200), rng.choice([-1, 1], 200)
    options = {"priors": ["gaussian", WIDE], "by": "magnitude", **QUICK}
    plain = compare(y, se, **options)
    changed = compare([*y[rows] * signs, np.nan], [*se[rows], 1], **options)
    pd.testing.assert_frame_equal(plain.to_dataframe(), changed.to_dataframe())
    assert str(plain) == str(changed) != str(compare(y, se, rng=1, **options))


def test_lowest_lists_the_lowest_and_few_df_widen_the_errors():
    y, se, _ = study(500)
    assert compare(y, se, priors=[WIDE], by="lowest").scores["fixed"].top_effect < -1
    widened = abs(y) / stats.norm.isf(stats.t.sf(abs(y / se), 4))
    score = compare(y, se, priors=[WIDE], df=4, **QUICK).scores["fixed"]
    assert score.log_likelihood == pytest.approx(WIDE.log_likelihood(y, widened))


def test_selected_rows_are_scored_given_their_selection():
    y = np.random.default_rng(0).normal(0, np.sqrt(5), 8000)
    cut = stats.norm.isf(0.0005)
    y = y[abs(y) > cut]
    with pytest.warns(EbrankWarning, match="p = 0.001") as caught:
        result = compare(y, 1.0, priors=["gaussian", WIDE], by="magnitude", **QUICK)
    exact = stats.norm.logpdf(y, 0, np.sqrt(5)) - np.log(2 * stats.norm.sf(cut / np.sqrt(5)))
    assert len(caught) == 1
    assert result.scores["fixed"].log_likelihood == pytest.approx(exact.sum())
    assert result.scores["gaussian"].log_likelihood == pytest.approx(exact.sum(), abs=6)
    assert result.to_dataframe().top_effect.isna().all() and "winner's curse" in str(result)


def test_a_prior_that_ties_every_unit_gets_a_random_list():
    y, se, _ = study(100)
    result = compare(y, se, priors=[NormalMixture(1, 0, 0), WIDE], top=10)
    assert list(result.priors) == ["fixed", "fixed (2)"]
    assert_allclose(result.overlap["fixed"], [1, 0.1, 0.1, 0.1])
    assert result.scores["fixed"].top_effect == pytest.approx(y.mean(), abs=0.4)
    assert "every unit ties" in str(result)


def test_one_wild_estimate_does_not_decide_or_blur_the_comparison():
    y = np.random.default_rng(0).normal(0, 1.5, 200)
    result = compare([*y, 1e4], 1.0, priors=["gaussian", "scale-mixture"], folds=4, repeats=1)
    assert (result.close, result.outliers) == (("scale-mixture",), 1)
    assert "Left out of these scores: 1 of" in " ".join(str(result).split())
    tailed = NormalMixture([0.999, 0.001], 0, [2, 1e4])
    assert compare([*y, 1e4], 1.0, priors={"a": WIDE, "b": tailed}, **QUICK).close == ("b",)


def test_standard_errors_that_are_too_large_are_named_as_the_cause_of_a_harsh_score():
    z, se = np.random.default_rng(0).normal(size=2000), np.repeat([0.1, 5], [1800, 200])
    options = {"priors": [NARROW], "by": "magnitude", "top": 50, **QUICK}
    assert compare(z * np.hypot(0.3, se), se, **options).overstated is None
    result = compare(z * np.hypot(0.3, se.clip(0, 3)), se, **options)
    assert result.scores["raw estimate"].top_effect < 0
    assert result.overstated == (200, pytest.approx(0.6, abs=0.1))
    assert "judged worse than it is" in " ".join(str(result).split())


def test_with_few_df_the_priors_are_those_that_fit_gives():
    y, se, _ = study(100)
    prior = compare(y, se, priors="gaussian", df=3, **QUICK).priors["gaussian"]
    assert prior.describe() == ebrank.fit(y, se, prior="gaussian", df=3).describe()


def test_the_defaults_work_on_eight_units():
    result = compare([28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18], repeats=2)
    assert list(result.to_dataframe().index) == ["auto", "gaussian", "scale-mixture", "npmle"]
    assert np.isfinite(result.to_dataframe()).all(axis=None)


@pytest.mark.parametrize(
    ("n", "options", "message"),
    [
        (5, {}, "Too few"),
        (20, {"priors": []}, "no priors"),
        (20, {"priors": ["gaussian", "cauchy"]}, "cauchy"),
        (20, {"folds": 1}, "folds"),
        (20, {"repeats": 0}, "repeats"),
    ],
)
def test_bad_requests_are_refused(n, options, message):
    with pytest.raises(InputError, match=message):
        compare(*study(n)[:2], **options)
