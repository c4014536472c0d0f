"""Sweeps, and their losses against the correct analysis."""

import numpy as np
import pytest
from scipy.special import ndtr

from ebrank import InputError, NormalMixture, Scenario, preposterior
from ebrank.performance import normal, sweep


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
        ({"w": [[1, 2], [3]], "a": [1]}, {}, "axis w .* dict from labels"),
        ({"w": "flat", "a": [1]}, {}, "axis w as a list"),
        ({"w": range(300), "a": range(300)}, {}, "90,000 cells"),
        ({"w": [1], "a": [1]}, {"top": 5}, "units"),
        ({"w": [1], "a": [1]}, {"correct": "best"}, "correct"),
    ],
)
def test_bad_sweeps(axes, options, words):
    with pytest.raises(InputError, match=words):
        sweep(own_prior, axes, **options)
