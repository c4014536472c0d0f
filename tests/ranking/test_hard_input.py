"""Inputs on which other tools have failed their users."""

import numpy as np
import pytest
from scipy.stats import norm, spearmanr

import ebrank
from benchmarks.studies import TRUTHS, draw, log_uniform
from ebrank import NPMLE, EbrankWarning, NormalMixture

FAMILIES = ["auto", "gaussian", "scale-mixture", "npmle"]
FLEXIBLE = ["auto", "scale-mixture", "npmle"]
RANKS = ["rank", "top_rank"]


def simulate(n, truth="heavy-tailed", seed=0):
    rng = np.random.default_rng(seed)
    se = log_uniform(n, rng)
    return draw(TRUTHS[truth], se, rng)[1], se


def barely_moves(before, after, se):
    moved = np.abs(after.posterior_mean.values[: len(se)] - before.posterior_mean.values) / se
    assert np.sqrt(np.mean(moved**2)) < 0.05  # This adds about 1% to a squared error of se²/4.
    assert spearmanr(before["rank"], after["rank"][: len(se)]).statistic > 0.99


def test_unusable_rows_are_kept_marked_and_change_nothing():
    y, se = simulate(3000)
    bad_y, bad_se = [np.nan, 1, np.inf, 1, 1, 1, 1e200], [1, np.nan, 1, np.inf, 0, -1, 1]
    ranks = ebrank.rank(np.r_[bad_y, y], np.r_[bad_se, se]).to_dataframe()
    assert list(ranks.status[:8]) == [
        *("missing estimate", "missing se", "infinite estimate", "infinite se"),
        *("se not positive", "se not positive", "value out of range", "ok"),
    ]
    assert ranks[:7].drop(columns=["estimate", "se", "status"]).isna().all(axis=None)
    np.testing.assert_array_equal(ranks[7:], ebrank.rank(y, se).to_dataframe())


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("n", [500, 8000])
@pytest.mark.parametrize("odd_se", [1e-17, 1e17])
def test_one_extreme_se(family, n, odd_se):
    y, se = simulate(n)
    ranks = ebrank.rank(np.r_[y, 0.4], np.r_[se, odd_se], prior=family)
    assert np.isfinite(ranks.drop_vars(["status", "verdict"]).to_array()).all()
    assert odd_se > 1 or float(ranks.posterior_mean[-1]) == pytest.approx(0.4)
    barely_moves(ebrank.rank(y, se, prior=family), ranks, se)


@pytest.mark.parametrize("family", FLEXIBLE)
@pytest.mark.parametrize("truth", ["gaussian", "sparse", "precise are better"])
@pytest.mark.parametrize("n", [200, 8000])
def test_one_huge_estimate(family, truth, n):
    y, se = simulate(n, truth)
    ranks = ebrank.rank(np.r_[y, 1e4], np.r_[se, 1], prior=family)
    assert ranks["rank"][-1] == ranks.top_rank[-1] == 1
    assert float(ranks.posterior_mean[-1]) == pytest.approx(1e4, abs=1)
    barely_moves(ebrank.rank(y, se, prior=family), ranks, se)


@pytest.mark.parametrize("n", [100, 20_000])
def test_opposite_signs_have_equal_error_rates(n):
    y, se = simulate(n)
    prior = NormalMixture([0.9, 0.1], 0, [0, 2])
    lfsr = ebrank.rank(np.r_[12, -12, y], np.r_[1, 1, se], prior=prior).lfsr.values
    assert 0 < lfsr[0] < 1e-20 and lfsr[0] == pytest.approx(lfsr[1], rel=1e-9, abs=0)


@pytest.mark.parametrize("prior", [*FAMILIES, NPMLE(bandwidth=0), NormalMixture([9, 1], [0, 3], 0)])
@pytest.mark.parametrize("by", ["effect", "magnitude"])
def test_huge_z_are_distinct_ordered_and_finite(prior, by):
    y, se = simulate(6000, "sparse")
    ranks = ebrank.rank(np.r_[300, 60, 40, y], np.r_[1, 1, 1, se], prior=prior, by=by, top=50)
    assert np.isfinite(ranks.drop_vars(["status", "verdict"]).to_array()).all()
    for column in RANKS:
        assert (np.diff(ranks[column][:3]) > 0).all()
        assert isinstance(prior, NormalMixture) or list(ranks[column][:3]) == [1, 2, 3]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("n", [40, 9000])
def test_row_order_changes_nothing(family, n):
    y, se = simulate(n, "two humps that drift")
    order = np.random.default_rng(0).permutation(n)
    ranks, shuffled = (ebrank.rank(y[o], se[o], prior=family) for o in (slice(None), order))
    for column in (*RANKS, "posterior_mean", "expected_rank"):
        np.testing.assert_array_equal(ranks[column][order], shuffled[column])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("truth", ["sparse", "two humps that drift"])
@pytest.mark.parametrize("n", [40, 6000])
def test_units_and_shifts_change_no_rank(family, truth, n):
    y, se = simulate(n, truth, seed=3)
    ranks = ebrank.rank(y, se, prior=family)
    for unit, shift in ((1e8, 0), (1e-8, 0), (1, 500), (3.7, -1e4)):
        other = ebrank.rank(unit * y + shift, unit * se, prior=family)
        np.testing.assert_allclose(
            (other.posterior_mean - shift) / unit, ranks.posterior_mean, atol=1e-5
        )
        for column in RANKS:
            np.testing.assert_array_equal(other[column], ranks[column])


@pytest.mark.parametrize("family", FAMILIES)
def test_signs_change_no_rank_by_magnitude(family):
    y, se = simulate(6000, "one-sided sparse")
    signs = np.random.default_rng(0).choice([-1, 1], len(y))
    ranks, flipped = (ebrank.rank(v, se, prior=family, by="magnitude") for v in (y, signs * y))
    np.testing.assert_array_equal(ranks.posterior_mean * signs, flipped.posterior_mean)
    for column in RANKS:
        np.testing.assert_array_equal(ranks[column], flipped[column])


@pytest.mark.parametrize("n", [30, 8000])
def test_equal_rows_get_equal_results(n):
    y, se = simulate(n)
    ranks = ebrank.rank(np.tile(y, 2), np.tile(se, 2)).to_dataframe()
    np.testing.assert_array_equal(ranks[:n], ranks[n:])
    assert (ranks["rank"] % 2 == 1.5).all()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("n", [5, 7000])
@pytest.mark.filterwarnings("ignore:The prior is a single point")
def test_identical_rows_all_tie(family, n):
    ranks = ebrank.rank(np.full(n, 2.0), 1.0, prior=family, top=2)
    assert (ranks["rank"] == (n + 1) / 2).all()
    np.testing.assert_allclose(ranks.top_probability, 2 / n)


def test_a_point_prior_ties_everything_and_says_so():
    with pytest.warns(EbrankWarning, match="every unit ties"):
        ranks = ebrank.rank([0.1, -0.2, 0.3, 0], 1.0, prior="gaussian")
    assert (ranks.top_rank == 2.5).all()


@pytest.mark.parametrize("spread", [0, 0.7])
def test_degrees_of_freedom_keep_null_units_from_looking_real(spread):
    rng = np.random.default_rng(0)
    df = rng.integers(3, 7, 5000)
    sd = np.exp(spread * rng.normal(size=5000))
    y, se = sd * rng.normal(size=5000), sd * np.sqrt(rng.chisquare(df) / df)
    assert (ebrank.rank(y, se).lfsr < 0.05).sum() > 20
    honoured = ebrank.rank(y, se, df=df)
    assert (honoured.lfsr < 0.05).sum() <= 2
    np.testing.assert_array_equal(honoured.se, se)


@pytest.mark.parametrize("family", ["auto", "scale-mixture"])
@pytest.mark.parametrize("by", ["effect", "magnitude"])
def test_a_study_cut_at_a_p_value_gives_the_whole_study_s_means(family, by):
    y, se = simulate(100_000, "sparse")
    kept = np.abs(y / se) > norm.isf(0.025)
    whole = ebrank.rank(y, se, prior=family, by=by).posterior_mean.values[kept]

    def error(**options):
        cut = ebrank.rank(y[kept], se[kept], prior=family, by=by, **options).posterior_mean.values
        return np.sqrt(np.mean(((cut - whole) / se[kept]) ** 2))

    assert error(cutoff=0.05) < 0.08
    assert error(cutoff=1) > 0.5
    with pytest.warns(EbrankWarning, match="stop sharply at p = 0.05"):
        assert error() == error(cutoff=0.05)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_study_cut_to_one_side(sign):
    y, se = simulate(200_000, "sparse")
    kept = sign * y / se > norm.isf(0.025)
    with pytest.warns(EbrankWarning, match="stop sharply at p = 0.05"):
        cut = ebrank.rank(y[kept], se[kept]).posterior_mean
    whole = ebrank.rank(y, se).posterior_mean.values[kept]
    assert np.sqrt(np.mean(((cut - whole) / se[kept]) ** 2)) < 0.08


def test_a_cutoff_that_the_rows_contradict_is_refused():
    with pytest.raises(ebrank.InputError, match="above the cut-off"):
        ebrank.fit(*simulate(100), cutoff=0.05)
