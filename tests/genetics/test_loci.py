import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2

from ebrank import InputError
from ebrank.genetics import inflation_factor, mark_loci


def ranked(chromosome, position, top_rank):
    columns = {"chromosome": chromosome, "position": position, "top_rank": top_rank}
    return xr.Dataset({name: ("unit", np.asarray(values)) for name, values in columns.items()})


def clump(chromosome, position, rank, window):
    """The definition, one variant at a time."""
    locus, lead = np.zeros(len(rank)), np.zeros(len(rank), bool)
    for row in np.lexsort([position, chromosome, rank]):
        if not locus[row]:
            lead[row] = True
            near = (chromosome == chromosome[row]) & (np.abs(position - position[row]) <= window)
            locus[near & (locus == 0)] = lead.sum()
    return locus, lead


@given(st.integers(0, 2**32), st.sampled_from([1, 30, 6000]), st.sampled_from([0, 1, 7, 400]))
def test_loci_follow_the_definition(seed, size, window):
    rng = np.random.default_rng(seed)
    columns = rng.integers(1, 4, size), rng.integers(1, 3000, size), rng.integers(1, size + 1, size)
    marked = mark_loci(ranked(*columns), window=window)
    np.testing.assert_array_equal([marked.locus, marked.lead], clump(*columns, window))


def test_loci_span_blocks():
    rng = np.random.default_rng(0)
    size = 150_000
    columns = rng.integers(1, 3, size), rng.integers(1, 10**7, size), rng.permutation(size) + 1
    marked = mark_loci(ranked(*columns), window=100_000)
    np.testing.assert_array_equal([marked.locus, marked.lead], clump(*columns, 100_000))


def test_chromosomes_are_the_same_however_spelt():
    marked = mark_loci(ranked(["chr1", "1", "01", "chrX", "x", "10"], [5] * 6, range(1, 7)))
    assert marked.locus.values.tolist() == [1, 1, 1, 2, 2, 3]


def test_unplaced_variants_stand_alone_and_unranked_rows_have_no_locus():
    chromosome, position = ["0", "0", "1", "1", "1", "1"], [5, 5, np.nan, 0, 9, 9]
    marked = mark_loci(ranked(chromosome, position, [1, 2, 3, 4, 5, np.nan]))
    np.testing.assert_array_equal(marked.locus, [1, 2, 3, 4, 5, np.nan])
    assert marked.lead.values.tolist() == [True] * 5 + [False]


def test_loci_need_positions_and_a_distance():
    with pytest.raises(InputError, match="position"):
        mark_loci(ranked([1], [1], [1]).drop_vars("position"))
    with pytest.raises(InputError, match="window"):
        mark_loci(ranked([1], [1], [1]), window=-1)


@pytest.mark.parametrize("size", [1, 2, 1001, 70_000])
def test_inflation_is_the_median_chi_square_over_its_null_value(size):
    z = np.random.default_rng(0).normal(0, 1.2, size)
    found = inflation_factor(np.append(3 * z, np.nan), 3.0)
    assert found == pytest.approx(np.median(z**2) / chi2.median(1), rel=1e-12)


def test_selected_rows_have_no_inflation_factor():
    z = np.random.default_rng(0).normal(size=5000)
    with pytest.raises(InputError, match="whole study"):
        inflation_factor(z[np.abs(z) > 1.96], 1.0)
