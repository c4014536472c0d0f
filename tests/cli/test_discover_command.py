import numpy as np
import pandas as pd
import pytest
from scipy import stats


@pytest.fixture
def discover(run, tmp_path):
    def discover(table, *options):
        pd.DataFrame(table).to_csv(tmp_path / "in.csv", index=False)
        status, out, err = run("discover", tmp_path / "in.csv", "-o", tmp_path / "o.csv", *options)
        assert status == 0, err
        return " ".join(out.split()), err, pd.read_csv(tmp_path / "o.csv")

    return discover


def test_p_values_alone(discover):
    p = ["1e-500", "NA", *np.random.default_rng(0).random(300)]
    out, _, table = discover({"gene": [f"g{i}" for i in range(302)], "p": p})
    assert out.startswith("Yes, there is a signal") and "g0, with p = 1.0e-500" in out
    assert table.neg_log10_p[0] == pytest.approx(500) and table.status[1] == "no test"
    assert len(table) == 302 and "estimate" not in table


def test_a_value_and_a_direction_to_test(discover):
    scores = {"estimate": [530, 470, 501, 499, 502, 497], "se": 3, "region": list("nnssww")}
    assert "Most results differ" in discover(scores)[0]
    table = discover(scores, "--against", 500, "--alternative", "less", "--keep", "region")[2]
    assert list(table.finding == "yes") == [False, True, False, False, False, False]
    assert list(table.region) == scores["region"]


def test_rates_are_tested_against_a_rate(discover):
    events = [100, *stats.binom.ppf(np.arange(1, 40) / 40, 400, 0.1)]
    rates = {"events": events, "trials": 400}
    for options in ([], ["--against", 0.1]):
        _, err, table = discover(rates, *options)
        assert list(np.flatnonzero(table.finding == "yes")) == [0]
        assert ("overall proportion of 0.10" in err) == (not options)


def test_ratios_are_tested_against_a_ratio(discover):
    ratios = {"OR": [1.0, 1.1, 2.0, 0.9], "SE": 0.1}
    for against in (1, 2):
        z = discover(ratios, "--against", against)[2].z
        assert list(z) == pytest.approx(np.log(np.divide(ratios["OR"], against)) / 0.1)


def test_p_values_alone_are_not_silently_given_a_direction(discover):
    assert (
        "one-sided (less) already" in discover({"p": [0.1, 0.5, 0.9]}, "--alternative", "less")[1]
    )


def test_a_study_that_is_all_signal_is_not_its_own_null(discover):
    assert discover({"z": np.random.default_rng(0).normal(8, 1, 300)})[0].startswith("Yes")


def test_counts(discover):
    out, err, _ = discover({"observed": [0, 3, 11, 5], "expected": [0.5, 4, 10, 5]})
    assert out.startswith("No clear signal") and "observed and expected counts" in err


def test_a_selected_study_of_noise_shows_no_signal(discover):
    z = np.random.default_rng(1).normal(size=50_000)
    out, err, _ = discover({"z": z[abs(z) > 1.96]})
    assert (
        out.startswith("No clear signal")
        and "below 0.05" in out
        and "stop sharply at p = 0.05" in err
    )


def test_body_fat(run, reference_data):
    status, out, err = run("discover", reference_data / "real" / "pvalues_body_fat_159k.csv.gz")
    assert status == 0 and "stop sharply at p = 0.05" in err and "rs8050136" in out
    assert int(out.partition("signal: ")[2].split()[0]) < 500


@pytest.mark.parametrize(
    ("text", "cause"), [("p\n0.1\n1.2\n0.3\n", "Row 2 has '1.2'"), ("id,p\na,0.1\n", "Too few")]
)
def test_bad_input(run, tmp_path, text, cause):
    (tmp_path / "in.csv").write_text(text)
    status, _, err = run("discover", tmp_path / "in.csv")
    assert status == 1 and cause in err and len(err.splitlines()) == 1


def test_a_p_of_one_beside_a_huge_z_is_not_believed(discover):
    z = np.r_[45, -60, np.random.default_rng(0).normal(size=30)]
    p = np.where(abs(z) > 40, 1, 2 * stats.norm.sf(abs(z)))
    _, err, table = discover({"beta": z / 10, "se": 0.1, "p": p})
    assert list(np.flatnonzero(table.finding == "yes")) == [0, 1] and "written as 1" in err


def test_nothing_but_tiny_p_values_look_selected(discover):
    p = {"p": 10 ** -np.random.default_rng(0).uniform(8, 80, 200)}
    assert "look selected" in discover(p)[0]
    assert "look selected" not in discover(p, "--cutoff", 1)[0]
