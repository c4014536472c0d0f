import numpy as np
import pytest
from numpy.testing import assert_allclose

import ebrank
from ebrank import NormalMixture

NORMAL = NormalMixture(1, 0, 1)
SPARSE = NormalMixture([0.8, 0.2], 0, [0, 2])
UNCERTAIN = NormalMixture(np.ones((3, 1)), [[-1], [0], [1]], [[0.2], [1], [2]])
DRAWS = 20_000


def simulated_chances(y, se, prior, top, by, contenders):
    """From joint draws of the units with the largest estimates, among which the list must be."""
    rows = np.argsort(-y)[:contenders]
    theta = ebrank.posterior_draws(y[rows], se[rows], prior=prior, draws=DRAWS, rng=1).values[0]
    merit = {"effect": theta, "lowest": -theta, "magnitude": abs(theta)}[by]
    merit = merit + 1e-12 * np.random.default_rng(2).random(merit.shape)
    chances = np.zeros(len(y))
    chances[rows] = (merit >= np.partition(merit, -top)[:, [-top]]).mean(axis=0)
    return chances


@pytest.mark.parametrize(
    ("prior", "n", "top", "se_range", "by"),
    [
        (NORMAL, 2, 1, (0.5, 2), "effect"),
        (NORMAL, 37, 1, (0.05, 0.2), "effect"),
        (NORMAL, 60, 59, (0.01, 3), "lowest"),
        (NORMAL, 300, 100, (1e-4, 10), "effect"),
        (SPARSE, 50, 20, (0.1, 1), "effect"),
        (SPARSE, 200, 14, (0.1, 2), "magnitude"),
        (UNCERTAIN, 20, 3, (0.3, 2), "effect"),
        (NORMAL, 50_000, 1, (0.1, 0.1), "effect"),
        (NORMAL, 50_000, 12, (0.01, 0.15), "effect"),
        (NORMAL, 50_000, 100, (0.001, 0.1), "effect"),
    ],
)
def test_the_chance_of_a_top_rank_is_that_of_simulation(prior, n, top, se_range, by):
    rng = np.random.default_rng(n + top)
    se = np.exp(rng.uniform(*np.log(se_range), n))
    y = rng.normal(0, np.hypot(1, se))
    found = ebrank.rank(y, se, prior=prior, top=top, by=by).chance_in_top
    # The simulation's own standard error is up to 0.0035.
    assert_allclose(found, simulated_chances(y, se, prior, top, by, 400), atol=0.012)
    assert found.sum() == pytest.approx(top, rel=0.01)


def test_a_unit_far_above_the_others_is_surely_in_the_top():
    rng = np.random.default_rng(22)
    se = rng.uniform(0.05, 0.8, 50)
    y = np.r_[6, rng.normal(0, np.hypot(1, se))[1:]]
    assert ebrank.rank(y, se, prior=NORMAL, top=10).chance_in_top[0] > 0.999
