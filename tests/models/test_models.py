import runpy
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from ebrank import diagnose

PROVIDERS = runpy.run_path(str(Path(__file__).parents[2] / "models" / "providers.py"))


def test_hospitals_are_judged_by_their_effects_and_not_their_patients(tmp_path, capsys):
    effect, patients = PROVIDERS["simulate"](np.random.default_rng(0))
    page, risks = tmp_path / "page.html", ["severity", "admission"]
    trace, ranks = PROVIDERS["profile"](patients, "hospital", "died", risks, 5, page)
    assert diagnose(trace).passed and "chance_in_top" in capsys.readouterr().out
    effect, draws = effect[[int(name[1:]) for name in ranks.unit.values]], trace.posterior["effect"]
    # Calibrated errors have sd 1, which 40 hospitals estimate to within 0.11.
    errors = (effect - draws.mean(["chain", "draw"])) / draws.std(["chain", "draw"])
    assert float(np.sqrt(np.mean(errors**2))) == pytest.approx(1, abs=0.3)
    crude = patients.groupby("hospital").died.mean()
    assert np.corrcoef(effect, ranks.posterior_mean)[0, 1] > np.corrcoef(effect, crude)[0, 1] + 0.1
    text = page.read_text("utf-8")
    assert "R-hat" in text and str(ranks.top_rank.idxmin().item()) in text


@pytest.mark.parametrize(("option", "words"), [("--risks", "No column"), ("--outcome", "0 or 1")])
def test_a_mistaken_column_is_named(option, words):
    value = "age" if option == "--risks" else "severity"
    result = CliRunner().invoke(PROVIDERS["main"], [option, value])
    assert result.exit_code == 1 and words in result.output
