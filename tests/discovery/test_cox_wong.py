import numpy as np
import pytest
from scipy import optimize, stats

from ebrank.discovery import pvalues, two_groups


def study(mu, signals=200, count=10_000):
    return np.random.default_rng(0).normal(size=count) + mu * (np.arange(count) < signals)


@pytest.mark.parametrize(("mu", "gain"), [(2, 8), (5, 12.5), (8, 8)])
def test_coxs_log_odds(mu, gain):
    result = two_groups(np.r_[5, np.zeros(9999)], omega=np.log(2), mu=mu)
    assert result.log_odds[0] == pytest.approx(np.log(np.log(2) / 10_000) + gain, abs=1e-3)


@pytest.mark.parametrize("mu", [2, 3.5, -3, 15])
def test_estimates_maximise_the_likelihood(mu):
    z = study(mu)

    def loss(x):
        share = x[0] / z.size
        return -np.log((1 - share) * stats.norm.pdf(z) + share * stats.norm.pdf(z, x[1])).sum()

    best = optimize.minimize(loss, [200, mu], method="Nelder-Mead").x
    result = two_groups(z)
    assert [result.omega, result.mu] == pytest.approx(best, rel=0.01)
    assert result.probability.sum() == pytest.approx(result.omega, rel=0.01)
    assert two_groups(z, mu=best[1]).omega == pytest.approx(best[0], rel=0.01)
    assert two_groups(z, omega=best[0]).mu == pytest.approx(best[1], rel=0.01)


def test_one_huge_score_does_not_decide_mu():
    assert two_groups(np.r_[300, study(3)]).mu == pytest.approx(two_groups(study(3)).mu, abs=0.01)
    assert two_groups(np.r_[300, study(0)]).mu == pytest.approx(300)


def test_two_sided_signals():
    z = study(4) * np.resize([1, -1], 10_000)
    result = two_groups(pvalues(z=z))
    assert [result.omega, result.mu] == pytest.approx([200, 4], rel=0.1)


def test_noise_gives_no_likely_site():
    assert two_groups(study(0)).probability.max() < 0.9
