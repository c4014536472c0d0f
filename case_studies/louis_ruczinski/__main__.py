"""Table 1 and Figures 1–3 of Louis and Ruczinski (2009), beside the printed values."""

from typing import Any

import numpy as np
import pandas as pd

import ebrank
from case_studies.pages import Figures, command
from ebrank import performance, report

FILES = ()
# As printed: Table 1, and the mean percentiles in Figure 1's caption, which skips one.
TABLE_1 = pd.DataFrame(
    {
        "θ": [0, 0.095, 0.223, 0.405, 0.560, 0.693],
        "1/σ": [5.44, 4.28, 2.11, 3.87, 2.32, 4.15],
        "mean Z, printed": [0, 0.41, 0.47, 1.57, 1.30, 2.88],
        "mean percentile, printed": [0.50, 0.61, 0.63, np.nan, 0.82, 0.98],
    },
    pd.Index(["1.00", "1.10", "1.25", "1.50", "1.75", "2.00"], name="odds ratio"),
)
# Section 4.4, and the mean percentiles in the captions of Figures 2 and 3.
VARIANCES = {"constant": [0.449], "mixed": [0.224, 0.449, 0.897]}
METHODS = {"Z-score": "z", "flat prior": "general"}
CAPTION = {
    ("Z-score", "constant"): 0.59,
    ("flat prior", "constant"): 0.59,
    ("Z-score", "mixed"): 0.60,
    ("flat prior", "mixed"): 0.59,
}


def study(figures: Figures) -> dict[str, Any]:
    return z_scores(figures) | flat_prior(figures)


def z_scores(figures: Figures) -> dict[str, Any]:
    """Table 1 and Figure 1: one real effect among null SNPs."""
    scenarios = {
        f"OR {ratio}": ebrank.Scenario(null=0, actual=row["θ"], se=1 / row["1/σ"])
        for ratio, row in TABLE_1.iterrows()
    }
    laws = {name: ebrank.preposterior(scenario, "z") for name, scenario in scenarios.items()}
    report.plot_tails(laws, start=0.8, ax=figures.new("figure1"))

    table = TABLE_1.copy()
    table.insert(3, "computed Z", table["θ"] * table["1/σ"])
    table["computed percentile"] = [law.mean() for law in laws.values()]
    for s in 0.8, 0.95, 0.99:
        table[f"pr(> {s})"] = [law.tail(s) for law in laws.values()]

    finite = ebrank.preposterior(scenarios["OR 2.00"], "z", units=1000)
    simulated = performance.simulate(scenarios["OR 2.00"], "z", units=1000, runs=20_000, rng=0)
    return {
        "table1": table,
        "skipped": laws["OR 1.50"].mean(),
        "first_limit": laws["OR 2.00"].tail(0.999),
        "first_exact": finite.top(1),
        "first_simulated": simulated.top("z", 1),
    }


def flat_prior(figures: Figures) -> dict[str, Any]:
    """Figures 2 and 3: Z-scores against Bayes with a flat prior."""
    scenarios = {
        name: ebrank.Scenario(0, np.log(1.25), "flat", "flat", se=np.sqrt(variances))
        for name, variances in VARIANCES.items()
    }
    laws = {
        f"{method}, {variance} σ": ebrank.preposterior(scenarios[variance], METHODS[method])
        for method, variance in CAPTION
    }
    report.plot_tails(laws, ax=figures.new("figure2"))
    report.plot_tails(laws, view="difference", ax=figures.new("figure3"))

    table = pd.DataFrame(
        {
            "mean percentile, printed": CAPTION.values(),
            "computed percentile": [law.mean() for law in laws.values()],
            **{f"pr(> {s})": [law.tail(s) for law in laws.values()] for s in (0.2, 0.55, 0.95)},
        },
        pd.Index(laws, name="ranked by"),
    )
    return {"captions": table, "draw": ebrank.preposterior(scenarios["constant"], "draw").mean()}


if __name__ == "__main__":
    command("louis_ruczinski")()
