import runpy
from pathlib import Path

import numpy as np
import pytest

from ebrank.priors.bayes.diagnostics import diagnose

FOLDER = Path(__file__).parents[2] / "models"
MODELS = sorted(FOLDER.glob("*.py"))


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_model_samples_well_and_recovers_the_effects(path, capsys):
    script = runpy.run_path(str(path))
    trace, ranks = script["main"]()
    theta, _ = script["simulate"](np.random.default_rng(0))
    assert diagnose(trace).passed
    assert "top_probability" in capsys.readouterr().out
    assert float(ranks.top_probability.sum()) == pytest.approx(10)
    # Calibrated errors have sd 1, which 100 units estimate to within 0.07.
    errors = (theta - ranks.posterior_mean.values) / ranks.posterior_sd.values
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(1, abs=0.25)
    assert np.corrcoef(theta, ranks.posterior_mean)[0, 1] > 0.6


def test_readme_lists_every_model():
    text = (FOLDER / "README.md").read_text(encoding="utf-8")
    assert len(MODELS) >= 5 and all(f"({path.name})" in text for path in MODELS)
