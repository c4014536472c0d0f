"""Rank batters on the first half of each season, and score the ranking on the second."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ebrank
from benchmarks.peers import run_r
from case_studies.data import read_rda
from case_studies.pages import Figures, command
from ebrank import report

FILES = ("bball.rda",)
TOP = 25
# About half of the at-bats that it takes to qualify for a batting title.
QUALIFYING = 225
ASHR = """
fit <- function(shape) unsplit(lapply(split(data.frame(y, s), year), function(d)
    ashr::get_pm(ashr::ash(d$y, d$s, mixcompdist = shape, mode = "estimate"))), year)
means <- c(fit("normal"), fit("halfuniform"))
cat("\\n", means)
"""


def study(figures: Figures, path: Path) -> dict[str, Any]:
    halves = read_rda(path)
    players = halves[halves.season == 1].merge(
        halves[halves.season == 2], on=["id", "year"], suffixes=("", "_later")
    )
    players = players.rename(columns={"H": "successes", "AB": "trials"})
    groups = {"everyone": players, "batters": players[players.pitcher == 0]}
    scores = {name: score_seasons(group) for name, group in groups.items()}

    last = players[players.year == players.year.max()]
    report.plot_funnel(last[["successes", "trials"]], top=TOP, ax=figures.new("funnel", 1, 5))
    axes = figures.new("gaps", 2, 3.4, sharex=True, sharey=True)
    for ax, title, seasons in zip(axes, ("Everyone", "No pitchers"), scores.values(), strict=True):
        plot_gaps(gaps(seasons), ax)
        ax.set_title(title)
    axes[0].invert_yaxis()

    compared = "ashr, normal" in scores["everyone"].index.get_level_values("ranked by")
    return {
        "players": len(players),
        "first": players.year.min(),
        "last": players.year.max(),
        "top": TOP,
        "qualifying": QUALIFYING,
        "compared": compared,
        "ashr": "ashr estimates its mode, and its lists go by posterior mean."
        if compared
        else "**ashr is left out of this run**: it needs `Rscript` with ashr on the PATH. "
        "What this page concludes about ashr is from a run with it.",
        **{name: summary(seasons) for name, seasons in scores.items()},
    }


def score_seasons(players: pd.DataFrame) -> pd.DataFrame:
    """Each method's scores in each season. No method sees a second half, or another season."""

    def rank(**options: Any) -> pd.DataFrame:
        return pd.concat(
            ebrank.rank(season[["successes", "trials"]], top=TOP, **options)
            .to_dataframe()
            .set_axis(season.index)
            for _, season in players.groupby("year")
        ).loc[players.index]

    ranks, blind = rank(), rank(dependence=False)
    # For each method: the order of its top list, and its forecast for every player.
    methods = {
        "ebrank": (-ranks.top_rank, np.arcsin(np.sqrt(ranks.posterior_mean))),
        "ebrank, no dependence": (-blind.top_rank, np.arcsin(np.sqrt(blind.posterior_mean))),
    }
    arcsine = np.arcsin(np.sqrt((players.successes + 0.25) / (players.trials + 0.5)))
    if means := run_r("ashr", ASHR, y=arcsine, s=0.5 / np.sqrt(players.trials), year=players.year):
        for shape, mean in zip(("normal", "half-uniform"), np.reshape(means, (2, -1)), strict=True):
            methods[f"ashr, {shape}"] = (pd.Series(mean, players.index),) * 2
    average = players.successes / players.trials
    methods["raw average"] = average, arcsine
    methods["raw average, regulars"] = average.where(players.trials >= QUALIFYING), None
    scores = {
        (method, year): score(season, *given)
        for method, given in methods.items()
        for year, season in players.groupby("year")
    }
    return pd.DataFrame(scores).T.rename_axis(["ranked by", "year"])


def score(season: pd.DataFrame, order: pd.Series, forecast: pd.Series | None) -> dict[str, float]:
    later = season.H_later / season.AB_later
    scores = {"top": later[order[season.index].nlargest(TOP).index].mean()}
    if forecast is not None:
        forecast = forecast[season.index]
        scores["correlation"] = forecast.corr(later, method="spearman")
        # HA is the arcsine of the average. Its own noise is no fault of the forecast (Brown 2008).
        scores["error"] = ((forecast - season.HA_later) ** 2 - 0.25 / season.AB_later).mean()
    return scores


def gaps(seasons: pd.DataFrame) -> pd.Series:
    """How far each list's second-half average is from ebrank's, in points (thousandths)."""
    return 1000 * (seasons.top - seasons.top["ebrank"].reindex(seasons.index, level="year"))


def summary(seasons: pd.DataFrame) -> pd.DataFrame:
    means = seasons.groupby("ranked by", sort=False).mean()
    gap = gaps(seasons).drop("ebrank", level=0).groupby("ranked by")
    columns = {
        "average of the list": means.top,
        "gap": gap.mean(),
        "its se": gap.sem(),
        "rank correlation": means.correlation,
        "squared error": means.error / means.error["raw average"],
    }
    return pd.DataFrame(columns, means.index)


def plot_gaps(points: pd.Series, ax: Any) -> None:
    ax.axvline(0, color="grey", linewidth=1)
    for method, gap in points.drop("ebrank", level=0).groupby("ranked by", sort=False):
        ax.plot(gap, [method] * len(gap), "o", color="C0", alpha=0.4)
        ax.plot(gap.mean(), [method], "|", color="C1", markersize=20, markeredgewidth=3)
    ax.margins(y=0.15)
    ax.set_xlabel("second-half average of the list, less ebrank's (points)")


if __name__ == "__main__":
    command("baseball")()
