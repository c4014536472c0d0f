import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import ndtr

from ebrank.numerics.cells import Nodes
from ebrank.numerics.mixtures import Mixture
from ebrank.numerics.rivals import Rivals


def ensemble(seed, size, orders, atoms=False):
    """Equally weighted normals whose sds span this many orders of magnitude."""
    rng = np.random.default_rng(seed)
    mean, sd = rng.standard_t(3, size), 10 ** rng.uniform(-orders, 0, size)
    if atoms:
        mean[::3], sd[::3] = 0, 0
    return Nodes(mean, sd, np.full(size, 1 / size))


def own_laws(components, rows):
    mean, sd = components.estimate[rows, None], components.se[rows, None]
    return Mixture(np.zeros(mean.shape), mean, sd)


def pairwise_ranks(components, rows):
    """Louis and Ruczinski's sum over all rivals, with ties split."""
    mean, sd, _ = components
    with np.errstate(divide="ignore", invalid="ignore"):
        beaten = ndtr((mean - mean[rows, None]) / np.hypot(sd, sd[rows, None]))
    return np.nan_to_num(beaten, nan=0.5).sum(axis=1) + 0.5


SEEDS, SIZES, ORDERS = st.integers(0, 10**6), st.integers(2, 2500), st.floats(0, 6)


@given(SEEDS, SIZES, ORDERS, st.booleans())
def test_expected_ranks_are_the_pairwise_sums(seed, size, orders, atoms):
    components = ensemble(seed, size, orders, atoms)
    rows = np.argsort(components.estimate)[:: -(size // 100 + 1)]
    from_top, from_bottom = Rivals.of(components, size, folded=False).counts(
        own_laws(components, rows)
    )
    assert_allclose(from_top, pairwise_ranks(components, rows), rtol=2e-3, atol=0.01)
    assert_allclose(from_top + from_bottom, size + 1)


@given(SEEDS, SIZES, ORDERS, st.booleans())
def test_ranks_average_to_the_middle(seed, size, orders, folded):
    components = ensemble(seed, size, orders)
    from_top, _ = Rivals.of(components, size, folded=folded).counts(
        own_laws(components, slice(None))
    )
    assert_allclose(from_top.mean(), (size + 1) / 2, rtol=1e-3)


@given(SEEDS, SIZES)
def test_signs_do_not_matter_to_magnitudes(seed, size):
    components = ensemble(seed, size, 2)
    signs = np.random.default_rng(seed).choice([-1, 1], size)
    flipped = components._replace(estimate=signs * components.estimate)
    first, second = (
        Rivals.of(each, size, folded=True).counts(own_laws(each, slice(50)))
        for each in (components, flipped)
    )
    assert_allclose(first, second, rtol=2e-3)


def test_the_table_gives_the_same_ranks():
    components, rows = ensemble(0, 60_000, 1, atoms=True), np.arange(200)
    rivals = Rivals.of(components, 60_000, folded=False, tabulated=True)
    assert rivals.table.trusted.sum() > 500
    from_top, _ = rivals.counts(own_laws(components, rows))
    assert_allclose(from_top, pairwise_ranks(components, rows), rtol=2e-3)
