import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from ebrank.discovery import pvalues, renyi
from ebrank.discovery.signal.rails import crossing_probability


def test_expectations_and_pointwise_rails():
    plot = renyi([0.5, 0.1, 0.9, 0.3])
    assert_allclose(plot.expected, np.cumsum([1 / 4, 1 / 3, 1 / 2, 1])[::-1])
    assert_allclose(plot.observed, -np.log([0.1, 0.3, 0.5, 0.9]))
    assert_allclose((1 - np.exp(-plot.pointwise[:, 0])) ** 4, [0.025, 0.975])


@pytest.mark.parametrize("count", [5, 140])
def test_crossing_probability_gives_kolmogorovs_law(count):
    ranks, distance = np.arange(1, count + 1), 1.2 / count**0.5
    limits = np.clip([ranks / count - distance, (ranks - 1) / count + distance], 0, 1)
    exact = stats.kstwo.sf(distance, count)
    assert crossing_probability(ranks, count, *limits) == pytest.approx(exact, abs=1e-7)


@pytest.mark.parametrize("count", [8, 1000, 10**6])
def test_simultaneous_rails_hold_their_level(count):
    rng = np.random.default_rng(0)
    plot = renyi(rng.random(count))
    # Ordered uniforms are ratios of sums of exponentials, so only the rails' ranks are drawn.
    shapes = np.diff(np.r_[0, plot.rail_rank, count + 1])
    sums = rng.gamma(shapes, size=(20_000, shapes.size)).cumsum(axis=1)
    z = -np.log(sums[:, :-1] / sums[:, -1:])
    crossed = ((z < plot.simultaneous[0]) | (z > plot.simultaneous[1])).any(axis=1)
    assert crossed.mean() == pytest.approx(0.05, abs=0.005)  # 3 standard errors


STUDIES = {
    "noise": ("line", lambda z: pvalues(z=z)),
    "one signal": ("outliers", lambda z: pvalues(z=np.r_[7, z])),
    "many signals": ("outliers", lambda z: pvalues(z=np.r_[z[:600] + 4, z[600:]])),
    "wide null": ("curve", lambda z: pvalues(z=1.5 * z, alternative="greater")),
    "narrow null": ("curve", lambda z: pvalues(z=0.7 * z)),
    "steeper": ("slope", lambda z: pvalues(log_p=1.4 * pvalues(z=z).log_p)),
}


@pytest.mark.parametrize("study", STUDIES)
def test_reading(study):
    shape, make = STUDIES[study]
    noise = np.random.default_rng(2).normal(size=(20, 20_000))
    assert sum(renyi(make(z)).shape == shape for z in noise) >= 17
