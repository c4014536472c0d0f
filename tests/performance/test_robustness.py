"""The loss of a real study's top list."""

import numpy as np
import pytest

import ebrank
from ebrank import InputError, NormalMixture
from ebrank.performance import list_loss, normal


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
