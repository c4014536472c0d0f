import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import ebrank

PRIOR = ebrank.NormalMixture([0.7, 0.3], 0, [0.3, 2])


def table(sizes):
    rng = np.random.default_rng(0)
    group = rng.permutation(np.repeat(list(sizes), list(sizes.values())))
    se = rng.uniform(0.3, 2, len(group))
    return pl.DataFrame({"estimate": rng.normal(0, np.hypot(1, se)), "se": se, "state": group})


@pytest.mark.parametrize("by", ["highest", "magnitude"])
def test_each_group_is_ranked_as_if_alone(by):
    data = table({"a": 12, "b": 40, "c": 6000})
    options = {"prior": PRIOR, "top": 4, "by": by, "s_values": True}
    together = ebrank.uncertainty(data, within="state", **options)
    for state in "abc":
        rows = (data["state"] == state).to_numpy()
        alone = ebrank.uncertainty(data.filter(rows), **options)
        for name in ("expected_rank", "top_rank", "chance_in_top", "rank_upper", "s_value"):
            assert_allclose(together[name][rows], alone[name], rtol=1e-6, atol=1e-9)


def test_small_groups_and_missing_ones_are_listed_whole():
    data = table({"a": 1, "b": 3, "c": 30, "": 2})
    with pytest.warns(ebrank.EbrankWarning, match=r"listed whole: 'a', 'b', '\(missing\)'"):
        ranks = ebrank.uncertainty(data, within="state", top=3, r_values=True)
    small = (data["state"] != "c").to_numpy()
    assert (ranks.chance_in_top[small] == 1).all()
    assert sorted(ranks["rank"].values[small]) == [1, 1, 1, 2, 2, 3]
    assert ranks.top_probability[~small].sum() == pytest.approx(3)


def test_verdicts_are_against_the_average_or_the_value_given():
    estimate, se, prior = np.array([20, 16.5, 10, 3.5, 0]), 2.0, ebrank.NormalMixture(1, 10, 100)
    ranks = ebrank.rank(estimate, se, prior=prior)
    assert list(ranks.verdict.values) == ["higher", "higher", "unclear", "lower", "lower"]
    assert ranks.verdict_against == pytest.approx(10)
    # 16.5 is 1.6 sds above 13.3, just short of the 1.645 that a 5% error rate takes.
    against = ebrank.rank(estimate, se, prior=prior, above=13.3).verdict.values
    assert list(against) == ["higher", "unclear", "lower", "lower", "lower"]


def test_an_overdispersion_given_twice_counts_once():
    options = {"prior": PRIOR, "overdispersion": 2}
    once = ebrank.rank(table({"a": 9}), **options)
    assert_allclose(ebrank.rank(once, **options).posterior_sd, once.posterior_sd)
