import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata

from ebrank.numerics.order import midranks


@given(st.lists(st.floats(allow_nan=False) | st.sampled_from([0.0, -0.0, 1.0]), min_size=1))
def test_agrees_with_scipy(values):
    values = np.array(values)
    np.testing.assert_array_equal(midranks(values), rankdata(-values))


@pytest.mark.parametrize("spread", [1e-14, 1e-9, 1.0])
def test_keys_that_differ_only_in_their_last_bits(spread):
    values = 1 + spread * np.random.default_rng(0).integers(0, 5000, 20_000) / 5000
    expected = rankdata(-values)
    np.testing.assert_array_equal(midranks(values, out=values), expected)


@pytest.mark.parametrize("size", [12, 3000])
def test_tiebreak(size):
    key, second = np.random.default_rng(0).integers(0, 4, (2, size)) * 1.0
    np.testing.assert_array_equal(midranks(key, second), rankdata(-(10 * key + second)))
