"""A breast cancer GWAS: its loci, against the p-value's, and a check on held-out noise."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import ebrank
from case_studies.data import read_rda
from case_studies.pages import Figures, command
from ebrank import genetics, report

FILES = ("michailidou19.rda",)
TOP = 50
GENOME_WIDE_Z = 5.45
# Each split holds out this share of the information in every estimate.
HELD_OUT, SPLITS = 0.2, 20


def study(figures: Figures, path: Path) -> dict[str, Any]:
    gwas = ebrank.read(read_rda(path))
    analysis = report.analyse(gwas, top=TOP)
    report.plot_manhattan(analysis, ax=figures.new("manhattan"))
    report.plot_funnel(analysis, ax=figures.new("funnel", height=5))

    ranked = genetics.rank_loci(gwas, top=TOP)
    loci = ranked.to_dataframe()
    frequency = gwas.frequency.to_series()[loci.lead].to_numpy()
    loci["frequency"] = np.minimum(frequency, 1 - frequency)
    loci["z"] = (loci.estimate / loci.se).abs()
    loci["p_rank"] = loci.z.rank(ascending=False)
    listed, by_p = loci.top_rank <= TOP, loci.p_rank <= TOP
    groups = {
        "both": loci[listed & by_p],
        "ebrank only": loci[listed & ~by_p],
        "p-value only": loci[~listed & by_p],
    }
    disagreement = pd.DataFrame({name: describe(group) for name, group in groups.items()}).T
    return {
        "units": gwas.sizes["unit"],
        "loci": len(loci),
        "top": TOP,
        "prior": ranked.attrs["prior"],
        "inflation": genetics.inflation_factor(gwas),
        "significant": int((loci.z > GENOME_WIDE_Z).sum()),
        "leads": leads(loci[listed].nsmallest(10, "rank")),
        "disagreement": disagreement.rename_axis("listed by"),
        "members": loci.top_probability[listed].sum(),
        "members_by_p": loci.top_probability[by_p].sum(),
        "splits": SPLITS,
        "held_out": HELD_OUT,
        "scores": held_out_scores(gwas, np.random.default_rng(0)),
    }


def describe(loci: pd.DataFrame) -> dict[str, float]:
    return {
        "loci": len(loci),
        "minor allele frequency": loci.frequency.median(),
        "size of Z": loci.z.median(),
        "size of effect": loci.posterior_mean.abs().median(),
    }


def leads(loci: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "chromosome": loci.chromosome,
            "position": loci.position,
            "odds ratio": np.exp(loci.estimate),
            "shrunk": np.exp(loci.posterior_mean),
            "rank by p": loci.p_rank,
            "pip": loci.pip,
        }
    )
    # An id is rsid:position:ref:alt, where the variant has an rsid.
    return table.set_axis(pd.Index(loci.lead.str.replace(r"^(rs\d+):.*", r"\1", regex=True)))


def held_out_scores(gwas: xr.Dataset, rng: np.random.Generator) -> pd.DataFrame:
    """Split each estimate into two independent ones, list by the first and score by the second."""
    ratio, scores = np.sqrt(HELD_OUT / (1 - HELD_OUT)), []
    for _ in range(SPLITS):
        noise = gwas.se * rng.standard_normal(gwas.sizes["unit"])
        first = gwas.assign(estimate=gwas.estimate + ratio * noise, se=gwas.se * np.hypot(1, ratio))
        second = (np.sign(first.estimate) * (gwas.estimate - noise / ratio)).to_series()
        loci = genetics.rank_loci(first, top=TOP).to_dataframe()
        by_p = (loci.estimate / loci.se).abs().nlargest(TOP).index
        ours, theirs = (second[loci.lead[chosen]].mean() for chosen in (loci.index[:TOP], by_p))
        claimed = loci.posterior_mean[:TOP].abs().mean()
        scores.append([claimed, ours, theirs, ours - theirs])
    names = ["ebrank's leads, as claimed", "ebrank's leads", "the p-value's leads", "difference"]
    table = pd.DataFrame(scores, columns=names)
    return pd.DataFrame({"mean log odds ratio": table.mean(), "se over splits": table.sem()})


if __name__ == "__main__":
    command("breast_cancer")()
