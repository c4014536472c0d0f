"""The eight schools: a hierarchical prior against a plug-in one, with ArviZ's diagnostics."""

import warnings
from pathlib import Path
from typing import Any

import arviz_stats
import numpy as np
import pandas as pd

import ebrank
from case_studies.pages import Figures, command
from ebrank import report

FILES = ("schools.txt.gz",)


def study(figures: Figures, path: Path) -> dict[str, Any]:
    schools = ebrank.read(path)
    sampled: Any = ebrank.fit(schools, prior="hierarchical", rng=1)
    priors = {
        "plug-in": ebrank.fit(schools, prior="gaussian"),
        "hierarchical": sampled,
        "auto": ebrank.fit(schools),
    }
    with warnings.catch_warnings():
        # The plug-in prior's collapse is the point of this study, and its page says so.
        warnings.filterwarnings("ignore", "The prior is a single point", ebrank.EbrankWarning)
        ranks = {
            name: ebrank.uncertainty(schools, prior=prior, top=1, rng=1).to_dataframe()
            for name, prior in priors.items()
        }
    plot_effects(ranks, figures.new("effects"))
    trace, chains = figures.new("sampler", 2, 3.0)
    report.plot_trace(sampled, "tau", ax=trace)
    report.plot_chain_ranks(sampled, "tau", ax=chains)
    report.plot_predictive(sampled, rng=1, ax=figures.new("predictive"))

    record = sampled.predictive(rng=1)
    summary = arviz_stats.summary(record, round_to="none")
    loo = arviz_stats.loo(record, pointwise=True)
    draws = ebrank.posterior_draws(schools, prior=sampled, draws=20_000, rng=1)
    best = draws.idxmax("unit").to_series().value_counts(normalize=True)
    full = ranks["hierarchical"]
    table = pd.DataFrame(
        {
            "estimate": full.estimate,
            "se": full.se,
            **{f"{name} mean": ranked.posterior_mean for name, ranked in ranks.items()},
            "pr(best)": best,
        }
    )
    return {
        "ranks": ranks,
        "table": table.sort_values("hierarchical mean", ascending=False).rename_axis("school"),
        "plug_in_sd": priors["plug-in"].sds.item(),
        "tau": np.quantile(record.posterior["tau"], [0.05, 0.5, 0.95]),
        "leader": best.index[0],
        "chance": best.iloc[0],
        "narrowest": (full.rank_upper - full.rank_lower + 1).min(),
        "auto_gap": (ranks["auto"].posterior_mean - full.posterior_mean).abs().max(),
        "summary": summary[["mean", "sd", "r_hat", "ess_bulk", "ess_tail"]],
        "divergences": int(record.sample_stats["diverging"].sum()),
        "loo": loo,
        "pareto_k": loo.pareto_k.max().item(),
    }


def plot_effects(ranks: dict[str, pd.DataFrame], ax: Any) -> None:
    schools = ranks["plug-in"].sort_values("estimate", ascending=False)
    places = np.arange(len(schools))
    ax.plot(places - 0.3, schools.estimate, "x", color="black", label="estimate")
    for offset, marker, name in zip((-0.1, 0.1, 0.3), "sod", ranks, strict=True):
        ranked = ranks[name].loc[schools.index]
        (dots,) = ax.plot(places + offset, ranked.posterior_mean, marker, label=name)
        ax.vlines(places + offset, ranked.posterior_lower, ranked.posterior_upper, dots.get_color())
    ax.set_xticks(places, schools.index)
    ax.set(xlabel="school", ylabel="coaching effect, with 90% interval (SAT points)")
    ax.legend(ncols=4)


if __name__ == "__main__":
    command("eight_schools")()
