"""Large studies with covariates: the fit sees a sample, and the ranking sees every unit."""

import numpy as np
import polars as pl
import pytest

import ebrank
from ebrank.data import compression, scratch, spool
from ebrank.data.covariates import with_covariates
from ebrank.io.coercion import as_study
from ebrank.pipeline.opening import run_files
from ebrank.pipeline.settings import Settings
from ebrank.posterior import ensembles

UNITS, SAMPLED = 12_000, 3000


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, se = rng.normal(size=UNITS), rng.lognormal(0, 0.4, UNITS)
    estimate = rng.normal(0.8 * x + 0.5 * rng.standard_t(4, UNITS), se)
    return pl.DataFrame({"estimate": estimate, "se": se, "x": x}).with_row_index("id")


def sampled_nodes(table, monkeypatch):
    monkeypatch.setattr(compression, "MOST_SAMPLED", SAMPLED)
    return compression.compress(with_covariates(as_study(table, keep="x"), ["x"]), folded=False)


def test_the_sample_stands_for_the_study_in_any_order(table, monkeypatch):
    nodes = sampled_nodes(table, monkeypatch)
    assert len(nodes) <= SAMPLED
    assert nodes.weight.sum() == pytest.approx(UNITS)
    assert np.average(nodes.estimate**2, weights=nodes.weight) == pytest.approx(
        (table["estimate"] ** 2).mean(), rel=0.06
    )
    outliers = table.filter(pl.col("estimate").abs() > 6, pl.col("se") < 1)["estimate"]
    assert set() < set(outliers) <= set(nodes.estimate)
    np.testing.assert_array_equal(sampled_nodes(table.reverse(), monkeypatch).weight, nodes.weight)


def test_identical_rows_are_sampled_in_proportion(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=UNITS)
    counts = pl.DataFrame({"successes": rng.binomial(3, 0.2 + 0.3 * x), "trials": 3, "x": x})
    nodes = sampled_nodes(counts, monkeypatch)
    found = np.bincount(np.unique(nodes.estimate, return_inverse=True)[1], nodes.weight)
    np.testing.assert_allclose(found, np.bincount(counts["successes"]), atol=15)


@pytest.mark.parametrize("by", ["effect", "magnitude"])
def test_working_files_and_sampled_nodes_leave_the_ranking_exact(table, tmp_path, monkeypatch, by):
    prior = ebrank.fit(table, covariates="x", by=by)
    whole = ebrank.rank(table, prior=prior, by=by)
    table.write_parquet(tmp_path / "study.parquet")
    monkeypatch.setattr(compression, "MOST_SAMPLED", SAMPLED)
    monkeypatch.setattr(ensembles, "WAITING_BATCHES", 2)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    monkeypatch.setattr(scratch, "MEMORY_BYTES", 4096)
    with run_files(tmp_path / "study.parquet", Settings(prior, by=by)) as result:
        assert len(result.posterior.nodes) <= SAMPLED
        streamed = result.to_dataset()
    for name in ("posterior_mean", "top_probability", "chance_in_top"):
        np.testing.assert_allclose(streamed[name], whole[name], atol=1e-3)
    np.testing.assert_allclose(streamed["expected_rank"], whole["expected_rank"], rtol=1e-3)


def test_a_fit_to_the_sample_finds_the_covariates_effect(table, monkeypatch):
    whole = ebrank.rank(table, covariates="x")["posterior_mean"]
    monkeypatch.setattr(compression, "MOST_SAMPLED", SAMPLED)
    sampled = ebrank.rank(table, covariates="x")["posterior_mean"]
    # A slope from 3,000 of these units has an se of about 0.02.
    assert float((sampled - whole).std()) < 0.05


def test_two_strong_units_in_a_sampled_study_are_not_shrunk_to_the_rest():
    rng = np.random.default_rng(0)
    x, excess = rng.normal(size=300_000), np.append([15.0, -20.0], rng.normal(0, 0.5, 299_998))
    table = pl.DataFrame({"estimate": rng.normal(x + excess, 0.5), "se": 0.5, "x": x})
    means = ebrank.rank(table[:9], prior=ebrank.fit(table, covariates="x"))["posterior_mean"]
    np.testing.assert_allclose(means[:2], (x + excess)[:2], atol=1.5)
