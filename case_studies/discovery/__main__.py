"""Is there any signal? Prostate and HIV z-scores, and asthma from genotypes to ranks."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ebrank
from case_studies.data import read_rda
from case_studies.pages import Figures, command
from ebrank import discovery, report

FILES = ("zscores.rda", "hivdata.rda", "asthma.rda")
# Efron's usual limit for reporting a gene.
LOCAL_FDR = 0.2
TOP = 5


def study(figures: Figures, prostate: Path, hiv: Path, asthma: Path) -> dict[str, Any]:
    genes = {}
    for name, path in {"prostate": prostate, "HIV": hiv}.items():
        z = np.ravel(read_rda(path))
        genes[name] = screen(z, *figures.new(name.lower(), 2))
    return {
        "genes": pd.DataFrame(genes).T.rename_axis("study"),
        "local_fdr": LOCAL_FDR,
        **candidates(read_rda(asthma), figures),
    }


def screen(z: np.ndarray, renyi: Any, histogram: Any) -> dict[str, Any]:
    """The findings among these z-scores, under the stated null and a fitted one."""
    tests = discovery.pvalues(z=z)
    verdict = discovery.verdict(tests)
    stated = discovery.local_fdr(tests)
    fitted = discovery.local_fdr(tests, null="empirical")

    report.plot_renyi(verdict.renyi, ax=renyi)
    histogram.hist(z, 80, density=True, color="#D0D4D9")
    grid = np.linspace(z.min(), z.max(), 300)
    for label, dash, null in ("stated null", "--", stated), ("empirical null", "-", fitted):
        density = np.exp(-(((grid - null.null_mean) / null.null_sd) ** 2) / 2) / np.sqrt(2 * np.pi)
        histogram.plot(grid, null.null_share * density / null.null_sd, dash, label=label)
    histogram.set(xlabel="z", ylabel="density")
    histogram.legend()
    return {
        "genes": len(z),
        "signal?": verdict.answer,
        "maximum test": verdict.maximum.pvalue,
        "q ≤ 0.05": verdict.discovered.sum(),
        "empirical null's sd": fitted.null_sd,
        "found, stated null": int((stated.local_fdr <= LOCAL_FDR).sum()),
        "found, empirical null": int((fitted.local_fdr <= LOCAL_FDR).sum()),
    }


def candidates(people: pd.DataFrame, figures: Figures) -> dict[str, Any]:
    """Asthma: the trend test of each SNP, the verdict on them all, and their ranks."""
    dosages = people.filter(regex="^(rs|hopo)").apply(minor_alleles)
    trend = ebrank.trend_test(dosages, people.casecontrol)
    verdict = discovery.verdict(trend)
    analysis = report.analyse(trend, top=TOP)
    renyi, intervals = figures.new("asthma", 2)
    report.plot_renyi(verdict.renyi, ax=renyi)
    report.plot_intervals(analysis, show=10, ax=intervals)
    intervals.set_xlabel("log odds ratio")

    # Countries differ in their share of cases, so the scores are also summed within countries.
    countries = pd.concat(
        ebrank.trend_test(dosages.loc[group.index], group.casecontrol).to_dataframe()
        for _, group in people.groupby("country", observed=True)
        if group.casecontrol.nunique() == 2
    )
    score = (countries.z / countries.se).groupby("unit").sum()
    within = score / np.sqrt((countries.se**-2).groupby("unit").sum())

    ranks = ebrank.uncertainty(trend, prior=analysis.prior, top=TOP, rng=1).to_dataframe()
    snps = pd.DataFrame(
        {
            "odds ratio": np.exp(ranks.estimate),
            "z": trend.z.to_series(),
            "z within countries": within,
            "shrunk odds ratio": np.exp(ranks.posterior_mean),
            f"pr(top {TOP})": ranks.top_probability,
            "rank from": ranks.rank_lower,
            "to": ranks.rank_upper,
        }
    ).loc[ranks.top_rank.nsmallest(TOP).index]
    return {
        "cases": people.casecontrol.sum(),
        "controls": (people.casecontrol == 0).sum(),
        "tested": dosages.shape[1],
        "top": TOP,
        "answer": verdict.answer,
        "strongest": trend.p.idxmin().item(),
        "smallest_p": trend.p.min().item(),
        "maximum": verdict.maximum.pvalue,
        "maximum_within": discovery.max_test(discovery.pvalues(z=within)).pvalue,
        "snps": snps.rename_axis("SNP"),
        "members": snps[f"pr(top {TOP})"].sum(),
        "by_chance": TOP**2 / dosages.shape[1],
    }


def minor_alleles(genotypes: pd.Series) -> pd.Series:
    """Genotypes such as ``AG``, as counts of the rarer allele."""
    text = genotypes.astype("string")
    counts = pd.DataFrame({allele: text.str.count(allele) for allele in "ACGT"}, dtype=float)
    totals = counts.sum()
    return counts[totals[totals > 0].idxmin()]


if __name__ == "__main__":
    command("discovery")()
