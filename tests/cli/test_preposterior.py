"""``ebrank preposterior``, on every scenario file that comes with the project."""

from pathlib import Path

import polars as pl
import pytest
from scipy.special import ndtr, ndtri

MODELS = Path(__file__).parents[2] / "models" / "scenarios"
PRINTED = {
    "table1": "0.8661   0.7660    0.4691    0.2239",
    "figures2_3": "0.5966",
    # Φ(3/2): W = A doubles the spiked unit's lead, and the difference has a variance of 4.
    "section4_2": f"{ndtr(1.5):.4f}",
    # Φ(1.5/√6): a flat posterior's draw has a variance of 3.
    "section4_3": f"{ndtr(1.5 / 6**0.5):.4f}",
    "wrong_prior": "safest first",
    "wrong_spread": "working.sd",
    "gwas": "number in top 100",
}


@pytest.mark.parametrize("path", sorted(MODELS.glob("*.toml")), ids=lambda path: path.stem)
def test_every_scenario_file_runs(run, path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, _ = run("preposterior", path, "-o", "c.tsv", "--plot", "c.png")
    assert status == 0
    assert PRINTED[path.stem] in out
    assert pl.read_csv("c.tsv", separator="\t").height > 100
    assert Path("c.png").read_bytes().startswith(b"\x89PNG")


def test_nothing_is_written_unasked(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("s.toml").write_text('null = 0\nactual = 2\nmethods = "z"')
    assert run("preposterior", "s.toml")[0] == run("preposterior", "s.toml", "-o", "c.tsv")[0] == 0
    assert {path.name for path in tmp_path.iterdir()} == {"s.toml", "c.tsv"}


def test_the_saved_curve_is_the_law(run, tmp_path):
    (tmp_path / "s.toml").write_text('title = "$x^"\nnull = 0\nactual = 2\nmethods = "z"')
    run("preposterior", tmp_path / "s.toml", "-o", tmp_path / "c.csv", "--plot", tmp_path / "c.svg")
    curve = pl.read_csv(tmp_path / "c.csv")
    assert curve["tail"].to_numpy() == pytest.approx(ndtr(2 - ndtri(curve["s"].to_numpy())))
    assert "$x^" in (tmp_path / "c.svg").read_text()


@pytest.mark.parametrize(
    "axes", ["actual = [1]", "se_ratio = [1, 2]", "se = [1, 2]\nactual = [1, 2]\nnull.sd = [1, 2]"]
)
def test_sweeps_of_any_shape(run, tmp_path, axes):
    (tmp_path / "s.toml").write_text(f"null = {{ mean = 0, sd = 1 }}\nactual = 1\n[sweep]\n{axes}")
    status, out, _ = run("preposterior", tmp_path / "s.toml", "-o", tmp_path / "grid.csv")
    assert status == 0
    assert "loss" in out
    assert pl.read_csv(tmp_path / "grid.csv")["loss"].abs().max() < 1e-9


def test_a_sweep_among_null_competitors_has_no_loss(run, tmp_path):
    (tmp_path / "s.toml").write_text(
        'null = 0\nworking = "flat"\nnull_working = "flat"\n[sweep]\nactual = [2, 1]'
    )
    status, out, err = run("preposterior", tmp_path / "s.toml", "-o", tmp_path / "grid.csv")
    assert status == 0
    assert out.split()[-4:] == ["1", f"{ndtr(1 / 2**0.5):.4f}", "2", f"{ndtr(2**0.5):.4f}"]
    assert "no correct analysis" in err


def test_a_failure_is_one_line_and_writes_nothing(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("typo.toml").write_text("nul = 0\nactual = 2")
    Path("study.tsv").write_text("estimate\tse\n1\t1\n2\t3\n")
    Path("s.toml").write_text('null = 0\nactual = 2\nmethods = "z"\nse = { data = "study.tsv" }')
    for arguments, words in [
        (["typo.toml"], "Did you mean null?"),
        (["none.toml"], "No such file"),
        (["s.toml", "-o", "study.tsv"], "is an input"),
        (["s.toml", "--plot", "plot.doc"], "must end in"),
    ]:
        status, out, err = run("preposterior", *arguments)
        assert (status, out, err.count("\n")) == (1, "", 1)
        assert words in err
    assert len(list(tmp_path.iterdir())) == 3
