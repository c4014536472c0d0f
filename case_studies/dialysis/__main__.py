"""Which dialysis facilities have the fewest hospital admissions for their patients?"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ebrank
from case_studies.data import read_rda
from case_studies.pages import Figures, command
from ebrank import discovery, report

FILES = ("SHR.rda",)
TOP = 100


def study(figures: Figures, path: Path) -> dict[str, Any]:
    source = read_rda(path)
    counts = pd.DataFrame(
        {"facility": source.ID.str.strip('"'), "observed": source.O, "expected": source.E}
    )
    analysis = report.analyse(counts, top=TOP, by="lowest", interval=0.9)
    report.plot_funnel(analysis, ax=figures.new("funnel", height=5))
    report.plot_rank_intervals(analysis, ax=figures.new("ranks", height=5))
    poisson = analysis.ranks.to_dataframe()

    # If true ratios vary alike at every size, a squared deviation averages τ² + φ/expected, where φ
    # is the counts' variance over Poisson's. Its sd is proportional to that, hence the weights.
    squares, variance = (poisson.estimate - poisson.estimate.mean()) ** 2, 1 / poisson.expected
    line = np.polyfit(variance, squares, 1)
    dispersion, _ = np.polyfit(variance, squares, 1, w=1 / np.polyval(line, variance))
    noisier = ebrank.uncertainty(counts, top=TOP, by="lowest", overdispersion=dispersion)

    by_id = counts.set_index("facility")
    ratios = discovery.ordered_ratios(by_id.observed, by_id.expected)
    report.plot_ordered_ratios(ratios, ax=figures.new("ordered"))
    tests = discovery.pvalues(counts)

    raw = poisson.estimate.nsmallest(TOP).index
    listed = poisson.nsmallest(TOP, "top_rank").index
    errors = {"Poisson": poisson, "overdispersed": noisier.to_dataframe()}
    return {
        "units": len(counts),
        "top": TOP,
        "prior": analysis.prior,
        "best": best(poisson.loc[listed].nsmallest(10, "rank")),
        "raw_shared": len(raw.intersection(listed)),
        "raw_size": poisson.expected[raw].median(),
        "listed_size": poisson.expected[listed].median(),
        "size": poisson.expected.median(),
        "dispersion": dispersion,
        "certainty": pd.DataFrame(
            [certainty(ranks, listed) for ranks in errors.values()], pd.Index(errors, name="errors")
        ),
        "flagged": int((discovery.benjamini_hochberg(tests) <= 0.05).sum()),
        "spread": ratios.spread,
        "outside": int(ratios.outside.notnull().sum()),
    }


def best(ranks: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "observed": ranks.observed,
        "expected": ranks.expected,
        "raw ratio": ranks.estimate,
        "adjusted": ranks.posterior_mean,
        f"chance of top {TOP}": ranks.chance_in_top,
        "rank from": ranks.rank_lower,
        "to": ranks.rank_upper,
    }
    return pd.DataFrame(columns).rename_axis("facility")


def certainty(ranks: pd.DataFrame, listed: pd.Index) -> dict[str, float]:
    own = ranks.nsmallest(TOP, "top_rank")
    return {
        "true members": own.chance_in_top.sum(),
        "surely members": (ranks.rank_upper <= TOP).sum(),
        "median interval": (ranks.rank_upper - ranks.rank_lower).median(),
        "verdicts": (ranks.verdict != "unclear").sum(),
        "shared with the Poisson list": len(own.index.intersection(listed)),
    }


if __name__ == "__main__":
    command("dialysis")()
