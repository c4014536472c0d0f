import numpy as np
import pytest
from scipy.stats import norm

from ebrank.numerics.cells import Grid, Nodes, weighted_quantile

GRID = Grid(centre=0.3, se=0.5, width=0.2, height=0.1)


def study(n):
    rng = np.random.default_rng(1)
    se = np.exp(rng.uniform(-1, 1, n))
    return rng.standard_t(4, n) + se * rng.normal(size=n), se


def test_nodes_keep_the_log_likelihood():
    y, se = study(200_000)
    nodes = GRID.nodes([GRID.cells(y, se)])
    exact = norm.logpdf(y, 0, np.hypot(se, 1.2)).sum()
    assert nodes.weight.sum() == len(y) and len(nodes.weight) < 20_000
    assert nodes.weight @ norm.logpdf(nodes.estimate, 0, np.hypot(nodes.se, 1.2)) == pytest.approx(
        exact, abs=0.05
    )


def test_cells_add_to_the_bit_in_any_order():
    y, se = study(30_000)
    order = np.random.default_rng(2).permutation(len(y))
    parts = [GRID.cells(y[rows], se[rows]) for rows in np.array_split(order, 7)]
    np.testing.assert_array_equal(GRID.nodes(parts), GRID.nodes([GRID.cells(y, se)]))


@pytest.mark.parametrize(("y", "se"), [(1e4, 1.0), (-0.5, 1e-17), (-1e30, 2.0), (3.0, 1e40)])
def test_a_lone_unit_is_its_own_node(y, se):
    nodes = GRID.nodes([GRID.cells(np.array([y]), np.array([se]))])
    assert nodes.estimate == pytest.approx([y], rel=1e-14, abs=1e-7 * se)
    assert nodes.se == pytest.approx([se], rel=1e-7, abs=0)


def test_widened_cells_keep_the_mean_and_variance():
    y = np.random.default_rng(3).normal(0, 300, 50_000)
    ones = np.ones(len(y))
    nodes = Grid(0.0, 1.0, 0.5, 0.25, bits=3).compress(Nodes(y, ones, ones))
    assert len(nodes.weight) < 200
    assert np.average(nodes.estimate, weights=nodes.weight) == pytest.approx(y.mean(), abs=1e-4)
    assert np.average(nodes.estimate**2, weights=nodes.weight) == pytest.approx((y**2).mean())


def test_weighted_median():
    assert weighted_quantile(np.array([3.0, 1, 2, 2]), np.array([2.0, 2, 1, 1]), 0.5) == 2


def test_a_third_coordinate_keeps_the_log_likelihood_in_any_order():
    y, se = study(100_000)
    third = 2 * np.log(se) + np.random.default_rng(4).normal(0, 0.4, len(y))
    nodes, depth = GRID.layered_nodes([GRID.cells(y, se, third=third)])

    def log_density(y, se, third):
        return norm.logpdf(y, 0.3 * third, np.hypot(se, np.exp(third / 4)))

    exact = log_density(y, se, third).sum()
    assert nodes.weight @ log_density(*nodes[:2], depth) == pytest.approx(exact, abs=0.5)
    parts = [GRID.cells(y[i::3], se[i::3], third=third[i::3]) for i in (2, 0, 1)]
    np.testing.assert_array_equal(GRID.layered_nodes(parts)[1], depth)
