"""A breast cancer GWAS: the fit, rival priors, lead variants, and P* against the p-value."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ebrank
from case_studies.data import read_rda
from case_studies.pages import Figures, command
from ebrank import genetics, report

FILES = ("michailidou19.rda",)
TOP = 100
# Variants with larger standard errors form a cluster of their own in the funnel plot.
NOISY = 0.2


def study(figures: Figures, path: Path) -> dict[str, Any]:
    gwas = read_rda(path)
    analysis = report.analyse(gwas, top=TOP)
    report.plot_fit(analysis, ax=figures.new("fit"))
    report.plot_manhattan(analysis, ax=figures.new("manhattan"))
    report.plot_funnel(analysis, ax=figures.new("funnel", height=5))

    ranks = genetics.mark_loci(analysis.ranks).to_dataframe()
    ranks["frequency"] = np.minimum(gwas.ALT_FREQ, 1 - gwas.ALT_FREQ).to_numpy()
    ranks["p_rank"] = ranks.z_percentile.rank(ascending=False)
    ranks["z"] = ranks.estimate / ranks.se
    listed, significant = ranks.top_rank <= TOP, ranks.p_rank <= TOP
    groups = {
        "both": ranks[listed & significant],
        "P* only": ranks[listed & ~significant],
        "p-value only": ranks[~listed & significant],
    }
    disagreement = pd.DataFrame({name: describe(group) for name, group in groups.items()}).T

    comparison = ebrank.compare(gwas, top=TOP)
    scores = comparison.to_dataframe(baselines=True)
    columns = {
        "log_likelihood_difference": "held-out log-likelihood",
        "log_likelihood_difference_se": "its se",
        "top_effect": f"mean effect of the top {TOP}",
        "top_effect_difference": "gap",
        "top_effect_difference_se": "se of the gap",
        "overlap": "list shared",
    }
    return {
        "units": len(gwas),
        "top": TOP,
        "prior": analysis.prior,
        "inflation": genetics.inflation_factor(gwas),
        "best": comparison.best,
        "scores": scores,
        "priors": scores[list(columns)].rename(columns=columns).rename_axis("ranked by"),
        "noisiest_sd": ranks.z[ranks.se > NOISY].std(),
        "noisy": NOISY,
        "loci": ranks.locus[listed].nunique(),
        "leads": leads(ranks[ranks.lead].nsmallest(10, "top_rank")),
        "shared": len(groups["both"]),
        "disagreement": disagreement.rename_axis("listed by"),
        "members": ranks.top_probability[listed].sum(),
        "members_by_p": ranks.top_probability[significant].sum(),
        "wrong_signs": ranks.lfsr[listed].sum(),
    }


def describe(variants: pd.DataFrame) -> dict[str, float]:
    return {
        "variants": len(variants),
        "minor allele frequency": variants.frequency.median(),
        "size of Z": variants.z.abs().median(),
        "size of posterior mean": variants.posterior_mean.abs().median(),
        "lfsr": variants.lfsr.median(),
    }


def leads(variants: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "chromosome": variants.chromosome,
            "position": variants.position,
            "odds ratio": np.exp(variants.estimate),
            "shrunk": np.exp(variants.posterior_mean),
            "rank by P*": variants.top_rank,
            "rank by p": variants.p_rank,
        }
    )
    # An id is rsid:position:ref:alt, where the variant has an rsid.
    return table.set_axis(table.index.str.replace(r"^(rs\d+):.*", r"\1", regex=True).rename("lead"))


if __name__ == "__main__":
    command("breast_cancer")()
