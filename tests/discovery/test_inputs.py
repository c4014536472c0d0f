import numpy as np
import pytest

from ebrank import InputError, discovery

P = np.linspace(0.01, 0.99, 30)
OPTIONS = {
    "fdr": discovery.verdict,
    "alpha": discovery.renyi,
    "pi0": discovery.qvalues,
    "above": discovery.schweder_spjotvoll,
    "omega": discovery.two_groups,
    "mu": discovery.two_groups,
    "m": discovery.spacing_test,
    "a": discovery.filter_test,
    "width": discovery.scan,
    "cutoff": discovery.pvalues,
}


@pytest.mark.parametrize("value", ["0.1", np.nan, [0.1, 0.2]])
@pytest.mark.parametrize("option", OPTIONS)
def test_an_option_must_be_one_number(option, value):
    with pytest.raises(InputError, match="whole number" if option == "m" else "finite number"):
        OPTIONS[option](P, **{option: value})


def test_limits():
    with pytest.raises(InputError, match="at least 1e-06"):
        discovery.renyi(P, alpha=1e-12)
    with pytest.raises(InputError, match="value 2 of 2"):
        discovery.cumulative_fdr([0.5, 2])
