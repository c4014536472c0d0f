import numpy as np
import pytest

from ebrank import InputError
from ebrank.discovery import scan

BACKGROUNDS = {
    "flat": lambda rng: rng.uniform(0, 50, 1000),
    "sparse": lambda rng: rng.uniform(0, 50, 30),
    "falling": lambda rng: rng.exponential(15, 5000) % 50,
    "whole days": lambda rng: rng.integers(0, 50, 20_000),
    "rounded": lambda rng: rng.uniform(0, 50, 20_000).round(1),
}


@pytest.mark.parametrize("name", BACKGROUNDS)
def test_the_maximum_holds_its_size(name):
    rng = np.random.default_rng(0)
    p = [scan(BACKGROUNDS[name](rng), 1, simulations=99, rng=rng).pvalue for _ in range(400)]
    assert np.mean(np.array(p) <= 0.05) == pytest.approx(0.05, abs=0.033)  # 3 standard errors


def test_peaks_are_placed():
    rng = np.random.default_rng(1)
    events = np.r_[rng.exponential(40, 20_000), rng.normal(30, 1, 400), rng.normal(71.3, 1, 200)]
    result = scan(events[events < 100], 1, window=(0, 100), rng=0)
    assert np.sort(result.peaks.position) == pytest.approx([30, 71.3], abs=0.4)
    assert result.pvalue < 1e-4 and result.statistic > result.threshold
    density = 500 * np.exp(-10 / 40)
    assert result.curve.background.interp(position=10) == pytest.approx(density, rel=0.05)


@pytest.mark.parametrize("rounding", [np.floor, np.rint])
@pytest.mark.parametrize("window", [None, (0, 365)])
@pytest.mark.parametrize("width", [1, 4, 10])
def test_whole_days_make_no_peaks_and_hide_none(rounding, window, width):
    rng = np.random.default_rng(3)
    days = rounding(np.r_[rng.uniform(0, 365, 200_000), rng.normal(100, width, 700 * width)])
    peaks = scan(days, width, window=window, alpha=0.001, simulations=99, rng=0).peaks
    assert list(peaks.position) == pytest.approx([100], abs=width)


def test_the_unit_of_position_changes_nothing():
    events = BACKGROUNDS["flat"](np.random.default_rng(2))
    first, second = scan(events, 1, rng=0), scan(1e9 + 1e6 * events, 1e6, rng=0)
    assert tuple(first) == pytest.approx(tuple(second))


@pytest.mark.parametrize(
    ("events", "options", "cause"),
    [
        (range(5), {}, "Too few"),
        ([1] * 30, {}, "width must"),
        ([np.nan] * 30, {}, "missing"),
        (range(30), {"window": (0, 10)}, "outside"),
        ([*range(0, 90, 3)] * 2, {}, "rounded to 3"),
        (range(30), {"window": 30}, "a start and an end"),
        (range(30), {"background_width": 2}, "3 times"),
    ],
)
def test_bad_input(events, options, cause):
    with pytest.raises(InputError, match=cause):
        scan(events, 1, **options)
