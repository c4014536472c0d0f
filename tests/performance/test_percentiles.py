"""Finite K, and several spiked units."""

import numpy as np
import pytest
import xarray as xr
from scipy.special import ndtr, ndtri

from ebrank import InputError, Scenario, preposterior


@pytest.mark.parametrize(
    ("z", "units", "top", "exact", "limit"),
    [
        (5, 10**6, 1, 0.5538, 0.5974),
        (5, 10**6, 10, 0.7650, 0.7689),
        (4, 10**6, 100, 0.6101, 0.6106),
        (2.876, 1000, 1, 0.3665, 0.4152),
        (1.567, 1000, 1, 0.0562, 0.0639),
    ],
)
def test_finite_k_is_below_the_limit(z, units, top, exact, limit):
    law = preposterior(Scenario(0, z), "z", units=units)
    assert law.top(top) == pytest.approx(exact, abs=5e-5)
    assert law.limit.tail(1 - top / units) == pytest.approx(limit, abs=5e-5)


@pytest.mark.parametrize("units", [1, 8, 1000, 10**7, 10**11])
def test_equation_4(units):
    law, s = preposterior(Scenario(0, 0), "z", units=units), np.array([0, 0.1, 0.5, 0.73, 0.999])
    assert law.tail(s) == pytest.approx(1 - np.floor(s * (units + 2)) / (units + 1), abs=1e-8)
    assert law.top([1, units + 1, units + 5]) == pytest.approx([1 / (units + 1), 1, 1])
    assert law.mean() == pytest.approx(0.5)
    assert law.quantile([0, 0.3, 1]) * (units + 2) == pytest.approx(
        [1, np.ceil(0.3 * (units + 1)), units + 1]
    )


def test_several_spiked_units_against_simulated_studies():
    units, spikes, top, runs = 30, 4, 3, 100_000
    z = np.random.default_rng(0).normal([1.5] * spikes + [0] * units, size=(runs, spikes + units))
    ranks = 1 + (-z).argsort(axis=1).argsort(axis=1)[:, :spikes]
    law = preposterior(Scenario(0, 1.5), "z", units=units).best_of(spikes)
    counts = np.bincount((ranks <= top).sum(axis=1), minlength=spikes + 1) / runs
    error = 4 * 0.5 / runs**0.5
    assert law.found(top) == pytest.approx(counts, abs=error)
    best = 1 - ranks.min(axis=1) / (units + spikes + 1)
    assert law.mean() == pytest.approx(best.mean(), abs=4 * best.std() / runs**0.5)
    assert law.tail(0.9) == pytest.approx(np.mean(best > 0.9), abs=error)
    assert law.top(1) == pytest.approx(np.mean(ranks.min(axis=1) == 1), abs=error)
    assert law.limit.tail(0.99) == pytest.approx(1 - ndtr(ndtri(0.99) - 1.5) ** spikes)
    assert law.limit.tail(law.limit.quantile(0.2)) == pytest.approx(0.8)


def test_shapes_ends_and_printing():
    law = preposterior(Scenario(0, 1), "z")
    assert isinstance(law.tail(0.5), float)
    assert law.tail(np.full((2, 3), 0.5)).shape == (2, 3)
    assert list(law.tail([0, 1])) == [1, 0]
    assert list(law.quantile([0, 1])) == [0, 1]
    assert "K = ∞" in repr(law)


def test_numpy_and_xarray_scalars_are_numbers():
    exact = preposterior(Scenario(0, 2), "z", units=100)
    for wrap in (np.float32, np.array, xr.DataArray):
        law = preposterior(Scenario(0, wrap(2)), "z", gamma=wrap(0.5), units=wrap(100))
        assert law.top(wrap(3)) == exact.top(3)
    assert exact.top([[3, 1], [1, 3]]).ravel().tolist() == [exact.top(n) for n in (3, 1, 1, 3)]


def test_bad_arguments():
    law = preposterior(Scenario(0, 1), "z", units=10)
    for call, words in [
        (lambda: law.tail(95), "from 0 to 1"),
        (lambda: law.tail(np.nan), "from 0 to 1"),
        (lambda: law.top(0), "whole number"),
        (lambda: law.top(2.5), "whole number"),
        (lambda: law.limit.top(1), "units="),
        (lambda: law.best_of(0), "spikes"),
    ]:
        with pytest.raises(InputError, match=words):
            call()
