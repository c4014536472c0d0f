"""Tail curves and robustness maps."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.special import ndtr, ndtri

from ebrank import InputError, Scenario, preposterior
from ebrank.performance import normal, sweep
from ebrank.report.performance_plots import plot_robustness, plot_tails


@pytest.mark.parametrize("view", ["tail", "difference", "log"])
def test_tail_curves_show_the_law(view):
    ax = Figure().add_subplot()
    laws = {"_$5": preposterior(Scenario(0, 2), "z")}
    assert plot_tails(laws, view=view, start=0.5, ax=ax) is ax
    x, y = ax.lines[0].get_data()
    s = 1 - x if view == "log" else x
    assert s.min() == 0.5
    assert y + (1 - s) * (view == "difference") == pytest.approx(ndtr(2 - ndtri(s)))
    assert ax.get_legend().get_texts()[0].get_text() == r"_\$5"


def test_the_log_view_puts_a_list_at_its_share_of_the_units():
    law = preposterior(Scenario(0, 2), "z", units=999)
    x, y = plot_tails(law, view="log", ax=Figure().add_subplot()).lines[0].get_data()
    assert (x[-1], y[-1]) == pytest.approx((0.001, law.top(1)))


@pytest.mark.parametrize("ends", [(0.02, 0.3), (0.3, 0.9), (0.003, 1), (1e-4, 1e4)])
def test_a_log_axis_has_a_few_labels(ends):
    grid = sweep(lambda se: Scenario(0, 1, se=se), {"se": np.geomspace(*ends, 5)}, "z")
    ax = plot_robustness(grid, "performance", ax=Figure().add_subplot())
    low, high = ax.get_xlim()
    assert ax.get_xscale() == "log"
    assert 3 <= sum(low <= tick <= high for tick in ax.get_xticks()) <= 10


def test_a_map_has_a_cell_for_each_scenario():
    def build(sd, mean):
        return Scenario(normal(0, 1), normal(mean, 1), normal(0, sd))

    grid = sweep(build, {"sd": [10, 1, 0.1], "mean": {"near": 1, "far": 2}})
    ax = Figure().add_subplot()
    assert plot_robustness(grid, ax=ax) is ax
    assert np.array_equal(ax.collections[0].get_array(), grid.loss.values[::-1].T)
    assert (ax.get_xscale(), ax.get_xlabel(), ax.get_ylabel()) == ("log", "sd", "mean")
    curve = plot_robustness(grid, "worst_loss", ax=Figure().add_subplot()).lines[0]
    assert np.array_equal(curve.get_ydata(), grid.worst_loss.values[::-1])
    with pytest.raises(InputError, match="one or two"):
        plot_robustness(grid.expand_dims(third=[1, 2]))
