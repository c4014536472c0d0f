"""What a wrong prior costs, when the competitors are those of a real GWAS."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ebrank
from case_studies.data import read_rda
from case_studies.pages import Figures, command
from ebrank import performance, report

FILES = ("michailidou19.rda",)
TOP = 100
EFFECTS = [0.02, 0.03, 0.045, 0.07, 0.1, 0.15, 0.2, 0.3]
GAUSSIAN_SDS = [0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2]
# The sd of A, and of the W that aims at it.
SPIKE_SD = 0.02


def study(figures: Figures, path: Path) -> dict[str, Any]:
    gwas = read_rda(path)
    null = ebrank.fit(gwas)
    se = performance.StandardErrors(gwas)
    listed: dict[str, Any] = {"method": "threshold", "top": TOP, "units": len(gwas)}

    def own_prior(working: float, actual: float) -> ebrank.Scenario:
        return ebrank.Scenario(null, spike(actual), spike(working), se=se, by="magnitude")

    def one_prior(sd: float, effect: float) -> ebrank.Scenario:
        working = performance.normal(0, sd)
        return ebrank.Scenario(null, effect, working, working, se=se, by="magnitude")

    own = performance.sweep(own_prior, {"working": EFFECTS, "actual": EFFECTS}, **listed)
    shared = performance.sweep(one_prior, {"sd": GAUSSIAN_SDS, "effect": EFFECTS}, **listed)
    for stem, grid, labels in (
        ("own_prior", own, {"working": "centre of W", "actual": "centre of A"}),
        ("one_prior", shared, {"sd": "sd of the Gaussian W", "effect": "true |log odds ratio|"}),
    ):
        axes = figures.new(stem, 2)
        for ax, variable in zip(axes, ("performance", "loss"), strict=True):
            report.plot_robustness(grid.rename(labels), variable, ax=ax)
            for axis, name in zip((ax.xaxis, ax.yaxis), labels, strict=True):
                ticks = grid[name].values
                axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
            ax.minorticks_off()

    def found(**analysis: Any) -> float:
        return performance.list_loss(gwas, truth=null, top=TOP, **analysis).found

    lists = {
        "H itself": found(working=null),
        "scale mixture, blind to se": found(working=ebrank.ScaleMixture(alpha=0)),
        "NPMLE": found(working="npmle"),
        "Gaussian": found(working="gaussian"),
        "p-value": found(working=null, method="z"),
        "flat": found(working="flat"),
    }
    safest = shared.worst_loss.idxmin().item()
    return {
        "units": len(gwas),
        "top": TOP,
        "null": null,
        "spike_sd": SPIKE_SD,
        "own": own,
        "timid": own.performance.sel(working=0.02, actual=0.1).item(),
        "right": own.performance.sel(working=0.1, actual=0.1).item(),
        "hopeful": own.performance.sel(working=0.1, actual=0.02).item(),
        "deserved": own.performance.sel(working=0.02, actual=0.02).item(),
        "safest": safest,
        "safest_loss": shared.worst_loss.min().item(),
        "worst_loss": shared.worst_loss.max().item(),
        "fitted_sd": np.max(ebrank.fit(gwas, prior="gaussian").sds),
        "found": lists,
        "lists": pd.Series(lists, name=f"true top {TOP} found").rename_axis("W").to_frame(),
    }


def spike(size: float) -> ebrank.NormalMixture:
    """Effects near this size, of either sign."""
    return ebrank.NormalMixture([0.5, 0.5], [-size, size], [SPIKE_SD, SPIKE_SD])


if __name__ == "__main__":
    command("misspecification")()
