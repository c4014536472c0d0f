import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import ebrank
from ebrank.io.coercion import as_study

PRIOR = ebrank.NormalMixture([1.0], [0.0], [2.0])
COLUMNS = {"id": list("abcd"), "estimate": [3.0, -4.0, 0.5, 1.0], "se": [1.0, 1.0, 2.0, 0.5]}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "make",
    [
        pl.LazyFrame,
        lambda columns: pl.DataFrame(columns).to_arrow(),
        lambda columns: pl.DataFrame(columns).to_numpy(structured=True),
        lambda columns: xr.Dataset({name: ("row", v) for name, v in columns.items()}),
        lambda columns: xr.Dataset({n: ("row", v) for n, v in columns.items()}).rename(id="unit"),
    ],
)
def test_every_kind_of_table_keeps_its_ids(make):
    ranks = ebrank.rank(make(COLUMNS), prior=PRIOR)
    assert (list(ranks.unit), list(ranks["rank"])) == (list("abcd"), [1, 4, 3, 2])


def test_a_frames_columns_can_be_named():
    frame = pd.DataFrame(COLUMNS).assign(gain=7.0, noise=8.0, nu=9.0)
    assert list(ebrank.read(frame, estimate="gain").estimate) == [7] * 4
    named = as_study(frame, "noise", "nu")
    assert (list(named.columns["se"]), list(named.columns["df"])) == ([8] * 4, [9] * 4)


def test_labelled_degrees_of_freedom_go_with_their_units():
    frame = pd.DataFrame(COLUMNS).set_index("id").assign(df=[3, 4, 5, 6])
    assert list(as_study(frame.estimate, frame.se, frame.df[::-1]).columns["df"]) == [3, 4, 5, 6]


def test_a_list_of_files_is_one_study(save):
    paths = [save(pl.DataFrame(COLUMNS).write_csv(), name) for name in ("a.csv", "b.csv")]
    assert as_study(paths).count == 8


def test_a_dataset_with_alleles_is_genetic():
    data = xr.Dataset({name: ("snp", v) for name, v in (COLUMNS | {"A1": list("ACGT")}).items()})
    assert as_study(data).genetic
    assert not as_study(data.drop_vars("A1")).genetic


def test_an_edited_dataset_is_judged_by_its_numbers():
    data = ebrank.read(COLUMNS | {"se": [0.0, 0.0, 1.0, 1.0]})
    data["se"][0], data["estimate"][3] = 1.0, np.inf
    status = ebrank.rank(data.isel(unit=[3, 2, 1, 0]), prior=PRIOR).status
    assert list(status) == ["infinite estimate", "ok", "se not positive", "ok"]


def test_ranking_again_leaves_nothing_of_the_first_ranking():
    data = ebrank.read(COLUMNS | {"chr": [1] * 4, "pos": [1, 2, 3, 4]})
    first = ebrank.uncertainty(data, prior=PRIOR, above=0, s_values=True, r_values=True)
    again = ebrank.rank(ebrank.genetics.mark_loci(first), prior=PRIOR, by="lowest")
    assert again.identical(ebrank.rank(data, prior=PRIOR, by="lowest"))


def test_a_kept_column_is_not_lost_to_a_result():
    data = ebrank.read(COLUMNS | {"rank": list("wxyz")}, keep="rank")
    assert list(ebrank.rank(data, prior=PRIOR)["rank_input"]) == list("wxyz")


def test_pandas_own_missing_value_among_objects():
    assert as_study(pd.Series([pd.NA, 1.0, 2.0], dtype=object), 1.0).count == 2
