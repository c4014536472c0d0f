from collections import Counter

import numpy as np
import pytest

from ebrank.discovery import pvalues, qvalues, verdict
from ebrank.discovery.verdict_wording import format_p


def answers(size, sd=1.0, signal=0, studies=40):
    z = np.random.default_rng(0).normal(0, sd, (studies, size))
    z[:, :2] += signal
    return Counter(verdict(pvalues(z=row)).answer for row in z)


@pytest.mark.parametrize("size", [8, 150, 3000])
def test_noise_is_seldom_a_signal_and_a_signal_is_seen(size):
    assert answers(size, studies=200)["no"] >= 180
    assert answers(size, signal=8)["yes"] >= 38


@pytest.mark.parametrize("size", [150, 3000])
def test_a_wide_null_is_not_called_a_signal_and_does_not_hide_one(size):
    assert answers(size, sd=1.5)["unclear"] >= 32
    assert answers(size, sd=1.5, signal=15)["yes"] >= 38


def test_the_table_agrees_with_the_words():
    z = np.r_[9, -8, np.nan, np.random.default_rng(1).normal(size=500)]
    result = verdict(pvalues(z=z))
    np.testing.assert_allclose(result.table.q_value, qvalues(pvalues(z=z)))
    assert list(result.table.finding == "yes") == list(result.table.q_value <= 0.05)
    assert result.text.startswith(f"Yes, there is a signal: {result.discovered.sum()} of 502")
    assert result.table.status[2] == "no test" and "left out" in result.text


def test_any_probability_can_be_printed():
    logs = np.log(10) * np.array([-1, -500.5, -2134.000001])
    assert [format_p(x) for x in logs] == ["0.1", "3.2e-501", "1.0e-2134"]
