"""Sweeps, and the loss of a real study's top list."""

import numpy as np
import pytest
from scipy.special import ndtr

import ebrank
from ebrank import InputError, NormalMixture, Scenario, preposterior
from ebrank.performance import list_loss, normal, sweep


def own_prior(w, a):
    return Scenario(normal(0, 1), normal(a, 1), working=normal(w, 1))


def test_the_loss_against_w_equal_to_a_in_closed_form():
    w, a = np.array([0, 1, 2.0]), np.array([1, 2.0])
    grid = sweep(own_prior, {"w": w, "a": a})
    # Posterior means are (w + Y)/2 against Y/2, and each Y has a variance of 2.
    assert grid.performance.values == pytest.approx(ndtr((w[:, None] + a) / 2))
    assert grid.loss.values == pytest.approx(ndtr(a) - grid.performance.values, abs=1e-9)
    assert grid.worst_loss.dims == ("w",)
    assert grid.worst_loss.values == pytest.approx(grid.loss.max("a").values)
    against_null = sweep(own_prior, {"w": w, "a": a}, correct="null")
    assert against_null.loss.sel(w=0).values == pytest.approx(0, abs=1e-9)


def test_one_prior_for_all_is_held_against_the_null():
    null = NormalMixture([0.9, 0.1], [0, 0], [0, 1])

    def build(prior, ratio, effect):
        return Scenario(null, effect, prior, prior, [0.2, 1], se_ratio=ratio)

    axes = {"prior": {"true": null, "flat": "flat"}, "ratio": [1, 2], "effect": [1, 2]}
    grid = sweep(build, axes, "threshold", top=10, units=999)
    assert grid.worst_loss.dims == ("prior", "ratio")
    assert (grid.loss.sel(prior="true", ratio=1) == 0).all()
    law = preposterior(build("flat", 2, 1), "threshold", gamma=0.99, units=999)
    assert grid.performance.sel(prior="flat", ratio=2, effect=1) == pytest.approx(law.top(10))


@pytest.mark.parametrize(
    ("axes", "options", "words"),
    [
        ({}, {}, "0 cells"),
        ({"w": 1, "a": [1]}, {}, "dict of lists"),
        ({"w": range(300), "a": range(300)}, {}, "90,000 cells"),
        ({"w": [1], "a": [1]}, {"top": 5}, "units"),
        ({"w": [1], "a": [1]}, {"correct": "best"}, "correct"),
    ],
)
def test_bad_sweeps(axes, options, words):
    with pytest.raises(InputError, match=words):
        sweep(own_prior, axes, **options)


@pytest.mark.parametrize("by", ["effect", "lowest", "magnitude"])
def test_list_loss_against_simulated_studies(by):
    truth, working = NormalMixture([0.9, 0.06, 0.04], [0, 0, 1], [0, 2, 1]), normal(0, 0.5)
    rng, units, top = np.random.default_rng(0), 200_000, 4000
    se = np.exp(rng.uniform(-1.5, 1, units))
    component = rng.choice(3, units, p=truth.weights)
    effect = rng.normal(truth.means[component], truth.sds[component])
    estimate = rng.normal(effect, se)
    best = np.argsort({"effect": -effect, "lowest": effect, "magnitude": -abs(effect)}[by])[:top]
    found = [
        np.mean(ebrank.rank(estimate, se, prior=prior, top=top, by=by).top_rank.values[best] <= top)
        for prior in (working, truth)
    ]
    result = list_loss(estimate, se, truth=truth, working=working, top=top, by=by)
    assert [result.found, result.found_correct] == pytest.approx(found, abs=3 * 0.5 / top**0.5)
    assert result.loss > 0
    assert f"{result.loss:.1%} of them are lost" in str(result)


def test_list_loss_fits_a_real_study_in_one_call(reference_data):
    study = ebrank.read(reference_data / "real" / "gwas_breast_cancer_100k_hg19.csv.gz")
    assert 0.01 < list_loss(study, top=100).loss < 0.5
    assert list_loss(study, working="npmle", top=100).loss == 0


def test_list_loss_refuses_a_point():
    with pytest.raises(InputError, match=r"working prior .* single point"):
        list_loss([0, 1, 2], [1, 1, 2], truth=normal(0, 1), working=normal(0, 0))
