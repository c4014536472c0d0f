"""Real tables with no held-out answer, but with one that is plainly wrong.

Each trap returns what it measured, what would be right, and whether ebrank stayed out.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import ebrank
from benchmarks.league.scoring import table
from benchmarks.league.tasks import infections_in
from benchmarks.peers import remembered_r


def no_deaths():
    """Cardiac surgery by published rates and limits"""
    limits = {side: f"{side.title()} Limit of Confidence Interval" for side in ("lower", "upper")}
    rows = table("published/ny_cardiac").drop_nulls(limits["lower"])
    tables = rows.partition_by("Procedure", "Year of Hospital Discharge")
    blamed = 0
    for hospitals in tables:
        rate = "Risk-Adjusted Mortality Rate"
        given = hospitals.select("Hospital Name", rate, *limits.values())
        ranks = ebrank.rank(ebrank.read(given, estimate=rate, id="Hospital Name", **limits), top=5)
        worst = ranks["top_rank"].values <= 5
        blamed += (hospitals["Number of Deaths"].to_numpy()[worst] == 0).any()
    measured = f"a hospital with no deaths is among the worst five in {blamed} of {len(tables)}"
    return measured, "none", blamed == 0


def hidden_counts():
    """Readmissions with counts under 11 hidden"""
    rows = table("published/hrrp_fy2025").filter(pl.col("Measure Name") == "READM-30-HF-HRRP")
    discharges, rate, published = (
        rows[name].cast(float, strict=False)
        for name in (
            "Number of Discharges",
            "Expected Readmission Rate",
            "Excess Readmission Ratio",
        )
    )
    given = rows.select(
        id="Facility ID", observed="Number of Readmissions", expected=discharges * rate / 100
    )
    worst = ebrank.rank(given, top=50)["top_rank"].values <= 50
    shared = np.sum(
        worst & (published.fill_null(0).rank("ordinal", descending=True) <= 50).to_numpy()
    )
    return f"{shared} of the worst 50 are the publisher's", "at least 40", shared >= 40


def no_infections():
    """Aneurysm repair, with no infections anywhere"""
    rows = infections_in(2022).filter(procedure="Abdominal aortic aneurysm repair")
    ratio = ebrank.rank(rows.select("observed", "expected"))["posterior_mean"].values.max()
    return f"the highest ratio is {ratio:.2f}", "at most 1", ratio <= 1


def shuffled_patients():
    """Bed-days with the patients shuffled among hospitals"""
    patients, chances = table("people/medpar").select(pl.col("provnum").cast(str), "los"), []
    for seed in range(10):
        shuffled = patients.with_columns(pl.col("los").shuffle(seed))
        ranks = ebrank.rank(ebrank.read(shuffled, unit="provnum", outcome="los"), top=1)
        chances.append(float(ranks["chance_in_top"].max()))
    measured = f"the leader's chance is {np.median(chances):.2f}, and at most {max(chances):.2f}"
    return measured, "under 0.5 in 9 shuffles of 10", np.sort(chances)[-2] < 0.5


def relative_lift():
    """Headlines as relative lift, with arms labelled at random"""
    n, b, m, a = table("real/ab_upworthy").drop("test").to_numpy().T
    a, m, b, n = (column[(a > 0) & (b > 0)] for column in (a, m, b, n))
    ratio = a / m * n / b
    ranks = ebrank.rank(ratio - 1, ratio * np.sqrt(1 / a - 1 / m + 1 / b - 1 / n))
    sure = ranks["posterior_mean"].values[ranks["lfsr"].values < 0.05]
    losers, winners = np.sum(sure < 0), np.sum(sure > 0)
    even = max(losers, winners) <= 1.5 * min(losers, winners)
    return f"{losers} sure losers and {winners} sure winners", "within a factor of 1.5", even


DESEQ2 = """
suppressMessages(library(DESeq2))
groups <- data.frame(group = factor(rep(1:2, each = 3)))
data <- DESeqDataSetFromMatrix(matrix(as.integer(reads), ncol = 6, byrow = TRUE), groups, ~group)
found <- as.matrix(results(DESeq(data, quiet = TRUE)))
cat(ifelse(is.na(found), NaN, found))
"""


def deseq2_study(seed, genes=10_000):
    """DESeq2's table for simulated counts, and the true log fold changes; None without DESeq2."""
    rng = np.random.default_rng(seed)
    level = np.exp(rng.normal(3.5, 2.2, (genes, 1)))
    truth = rng.normal(0, 1, genes) * (rng.random(genes) < 0.2)
    mean = level * 2 ** (truth[:, None] * np.repeat([-0.5, 0.5], 3))
    size = 1 / ((0.04 + 1 / level) * rng.lognormal(0, 0.4, level.shape))
    printed = remembered_r(
        "DESeq2", DESEQ2, reads=rng.negative_binomial(size, size / (size + mean))
    )
    names = ["baseMean", "log2FoldChange", "lfcSE", "stat", "pvalue", "padj"]
    return printed and (pl.DataFrame(np.reshape(printed, (6, -1)).T, names).fill_nan(None), truth)


def low_counts():
    """DESeq2 on 3 against 3, with low counts left in"""
    promised, found = [], []
    for seed in range(3):
        if not (study := deseq2_study(seed)):
            return "DESeq2 is absent", "", None
        genes, truth = study
        with tempfile.TemporaryDirectory() as folder:
            genes.with_row_index("gene").write_csv(
                path := Path(folder, "genes.csv"), null_value="NA"
            )
            ranks = ebrank.rank(path, top=100, by="magnitude")
        listed = ranks["top_rank"].values <= 100
        promised.append(ranks["top_probability"].values[listed].sum())
        found.append(np.sum(np.abs(truth[listed]) >= np.sort(np.abs(truth))[-100]))
    measured = f"promises {np.mean(promised):.0f} of the top 100, and finds {np.mean(found):.0f}"
    # The mean of three counts has a standard error of about 2.3.
    return measured, "within 5", abs(np.mean(promised) - np.mean(found)) <= 5
