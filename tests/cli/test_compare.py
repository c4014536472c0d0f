import numpy as np
import pandas as pd
import pytest

import ebrank

QUICK = ("--folds", 2, "--repeats", 2)


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"estimate": 3 * rng.standard_t(3, 80), "se": rng.uniform(0.5, 2, 80)})
    frame.loc[3, "se"] = 0
    frame.to_csv(tmp_path / "study.csv", index=False)
    return tmp_path / "study.csv"


def test_the_command_prints_and_writes_what_python_returns(run, table, tmp_path):
    saved, output = tmp_path / "old, narrow.json", tmp_path / "scores.csv"
    ebrank.NormalMixture(1, 0, 1).save(saved)
    priors = ("--prior", "gaussian,scale-mixture", "--prior", saved)
    status, out, _ = run("compare", table, *priors, "--by", "lowest", "-o", output, *QUICK)
    result = ebrank.compare(
        table, priors=["gaussian", "scale-mixture", saved], by="lowest", folds=2, repeats=2
    )
    assert status == 0 and str(result) in out and "se not positive" in out
    written = pd.read_csv(output, index_col="prior")
    pd.testing.assert_frame_equal(written, result.to_dataframe(baselines=True))


@pytest.mark.parametrize(
    ("options", "message"), [(("--prior", "cauchy"), "cauchy"), (("--top", 500), "top list")]
)
def test_a_mistake_is_one_line(run, table, options, message):
    status, out, err = run("compare", table, *options)
    assert status == 1 and not out and message in err and err.count("\n") == 1


def test_the_input_is_never_overwritten(run, table):
    before = table.read_bytes()
    assert run("compare", table, "-o", table)[0] == 1
    assert table.read_bytes() == before
