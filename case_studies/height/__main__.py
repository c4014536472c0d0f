"""Height on chromosome 22: what a reference panel adds, and what a follow-up would confirm."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_ndtr

import ebrank
from case_studies.pages import Figures, command
from ebrank import genetics

FILES = (
    "ukb_height_chr22.fastGWA.gz",
    *(f"1000G_eur_chr22.{end}" for end in ("bed", "bim", "fam")),
)
TOP = 10
GENOME_WIDE_Z = 5.45
# The figure shows this far on each side of the strongest signal, in base pairs.
SHOWN = 1_200_000


def study(figures: Figures, path: Path, panel: Path, *rest_of_panel: Path) -> dict[str, Any]:
    gwas = ebrank.read(path)
    choices: dict[str, Any] = {"by distance": {}, "with the panel": {"ld": panel}}
    counts, marked = {}, {}
    for name, options in choices.items():
        variants = genetics.mark_loci(gwas, top=TOP, **options).to_dataframe()
        variants["z"] = (variants.estimate / variants.se).abs()
        strong = variants.locus[variants.lead & (variants.z > GENOME_WIDE_Z)]
        sets = variants[variants.locus.isin(strong)].groupby("locus").in_credible_set.sum()
        counts[name] = [variants.locus.nunique(), len(strong), sets.median()]
        marked[name] = variants
    for ax, (name, variants) in zip(
        figures.new("region", 2, sharey=True), marked.items(), strict=True
    ):
        draw_region(ax, variants, name)

    ranked = genetics.rank_loci(gwas, top=TOP, ld=panel)
    loci = ranked.to_dataframe().set_index("lead")
    standardised = genetics.rank_loci(gwas, top=TOP, ld=panel, scale="standardised")
    explained = standardised.to_dataframe().set_index("lead")
    frequency = gwas.frequency.to_series()[loci.index]
    table = (
        pd.DataFrame(
            {
                "position": loci.position,
                "minor allele frequency": np.minimum(frequency, 1 - frequency),
                "effect": loci.posterior_mean,
                "chance in top": loci.chance_in_top,
                "95% set": loci.credible_set_size,
                "rank by variance": explained["rank"][loci.index],
                "own locus by distance": marked["by distance"]
                .lead[loci.index]
                .map({True: "yes", False: "no"}),
            }
        )
        .loc[loci["rank"][:TOP].sort_values().index]
        .rename_axis("lead")
    )
    columns = ["loci", "leads with p < 5·10⁻⁸", "their median 95% set"]
    return {
        "units": gwas.sizes["unit"],
        "top": TOP,
        "matched": ranked.attrs["matched"],
        "counts": pd.DataFrame(counts, columns).T.rename_axis("loci cut"),
        "members": ranked.attrs["expected_true_members"],
        "leads": table,
        "new": int((table["own locus by distance"] == "no").sum()),
    }


def draw_region(ax: Any, variants: pd.DataFrame, title: str) -> None:
    """The strongest signal's surroundings, with a colour for each significant locus."""
    near = variants[(variants.position - variants.position[variants.z.idxmax()]).abs() < SHOWN]
    near = near.assign(x=near.position / 1e6, y=-(np.log(2) + log_ndtr(-near.z)) / np.log(10))
    ax.scatter(near.x, near.y, s=8, color="0.8")
    for _, lead in near[near.lead & (near.z > GENOME_WIDE_Z)].sort_values("z")[::-1].iterrows():
        own = near[(near.locus == lead.locus) & (near.y > 2)]
        colour = ax.scatter(own.x, own.y, s=12).get_facecolor()
        ax.scatter(lead.x, lead.y, s=70, marker="D", color=colour, edgecolor="black")
    ax.set(title=f"Loci {title}", xlabel="Position on chromosome 22 (Mb)", ylabel="−log₁₀ p")


if __name__ == "__main__":
    command("height")()
