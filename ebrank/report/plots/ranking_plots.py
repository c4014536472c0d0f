"""How far each estimate shrinks, and where each method draws its line."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from numpy.typing import ArrayLike

from ebrank.core.types import Array
from ebrank.likelihoods.base import Units
from ebrank.posterior.ensembles import oriented
from ebrank.ranking.scores import make_scorer
from ebrank.report import style
from ebrank.report.analysis import Analysis, analyse, best_rows
from ebrank.report.plots.axes import (
    CELLS,
    MARGIN,
    MOST_POINTS,
    AxisScale,
    cloud,
    sample,
    tally,
    tick,
)
from ebrank.report.plots.labels import name_points

# Up to this many units each get a line of their own in the shrinkage plot.
FEW_UNITS = 40
NAMED = 5
# A standard error this many times beyond the usual ones is drawn on the funnel's edge.
SE_REACH = 100
# Halvings of the axis that place a boundary to within a thousandth of a pixel.
HALVINGS = 20
LOOKS: dict[str, dict[str, Any]] = {
    "top_rank": {"label": "Chance of the top (P*)", "color": style.BLUE, "lw": 2.2, "zorder": 5},
    "rank": {"label": "Expected rank (P̂)", "color": style.GREEN, "ls": "-.", "zorder": 6},
    "z": {"label": "Z-score or p-value", "color": style.VERMILION, "ls": "--", "zorder": 6},
    "estimate": {"label": "Raw estimate", "color": style.INK, "ls": ":", "zorder": 6},
}


def plot_shrinkage(
    data: Any, se: ArrayLike | None = None, *, ax: Axes | None = None, **options: Any
) -> Axes:
    """Each estimate beside its posterior mean, coloured by its standard error.

    Parameters
    ----------
    data, se, **options
        As for ``rank``; or the result of ``analyse``, alone.
    ax
        Where to draw; by default, a new figure.
    """
    analysis = analyse(data, se, **options)
    ax = style.axes(ax)
    estimate, se = analysis.summaries.estimates
    mean = analysis.usable("posterior_mean")
    noise = AxisScale.logarithmic(np.quantile(sample(se), [0.002, 0.998]))
    colours: dict[str, Any] = {"cmap": style.SEQUENTIAL, "norm": LogNorm(noise.low, noise.high)}
    across = AxisScale.spanning(estimate, analysis.centre, [mean.min(), mean.max()])
    across.apply(ax, "x", "Effect" if len(se) <= FEW_UNITS else "Raw estimate")
    drawn: Any
    if len(se) <= FEW_UNITS:
        ends = np.stack([np.c_[estimate, np.ones(len(se))], np.c_[mean, np.zeros(len(se))]], 1)
        ax.add_collection(LineCollection(list(ends), array=se, **colours))
        drawn = ax.scatter(ends[..., 0], ends[..., 1], 22, np.repeat(se, 2), zorder=3, **colours)
        ax.set_yticks([0, 1], ["Adjusted", "Raw"])
        ax.set(ylim=(-0.08, 1.08), ylabel="Estimate")
    else:
        up = across.part(mean)  # On one scale, no shrinkage is a straight line.
        up.apply(ax, "y", "Adjusted estimate")
        if len(se) <= MOST_POINTS:
            drawn = ax.scatter(estimate, mean, 12, se, linewidths=0, rasterized=True, **colours)
        else:
            counts = np.ma.masked_equal(tally(estimate, mean, across, up), 0)
            typical = np.ma.exp(tally(estimate, mean, across, up, CELLS, np.log(se)) / counts)
            edges = across.edges(CELLS[0]), up.edges(CELLS[1])
            drawn = ax.pcolormesh(*edges, typical, rasterized=True, **colours)
        line = up.edges(100, MARGIN)
        ax.plot(line, line, color=style.INK, ls=":", lw=1, label="No shrinkage")
        style.legend(ax)
    if analysis.equal_se:
        return ax
    bar = ax.figure.colorbar(drawn, ax=ax, label="Standard error", aspect=30, pad=0.02)
    narrow = noise.high < 8 * noise.low
    bar.locator = LogLocator(subs=(1, 1.2, 1.5, 2, 3, 5, 7) if narrow else (1, 3), numticks=8)
    bar.formatter, bar.minorlocator = FuncFormatter(tick), NullLocator()
    bar.ax.tick_params(labelsize=style.FONT_SIZE - 1)
    bar.ax.spines[:].set_visible(False)
    return ax


def plot_funnel(
    data: Any, se: ArrayLike | None = None, *, ax: Axes | None = None, **options: Any
) -> Axes:
    """Estimates against standard errors, with the boundary of each method's top list.

    A method lists the units beyond its line, and the coloured units are those that ``top_rank``
    lists. Where 0 lies outside the estimates, as for ratios or test scores, Z is measured from
    their centre. The arguments are those of `plot_shrinkage`.
    """
    analysis = analyse(data, se, **options)
    ax = style.axes(ax)
    estimate, se = analysis.summaries.estimates
    folded = analysis.posterior.folded
    height = np.abs(estimate) if folded else estimate
    se = np.clip(se, *np.quantile(sample(se), [0.02, 0.98]) * [1 / SE_REACH, SE_REACH])
    across = AxisScale.logarithmic(se)
    up = AxisScale.spanning(height, analysis.centre, [0] if folded else [])
    cloud(ax, se, height, across, up)
    listed = analysis.leaders(analysis.top)
    listed = listed[analysis.standing[listed] <= analysis.top]
    shown = listed[:: 1 + len(listed) // (2 * MOST_POINTS)]
    size = float(np.clip(160 / np.sqrt(len(shown) or 1), 10, 40))
    points: dict[str, Any] = {"linewidths": 0.5, "edgecolors": style.BLUE, "zorder": 3}
    points["rasterized"] = len(shown) > 200
    label = f"The top {analysis.top:,}"
    ax.scatter(se[shown], height[shown], size, style.SKY, label=label, **points)

    grid = across.edges(60, MARGIN)
    lines = boundaries(analysis, grid, up)
    for method, branches in lines.items():
        gaps = [np.append(branch, np.nan) for branch in branches]
        ax.plot(np.tile(np.append(grid, np.nan), len(gaps)), np.ravel(gaps), **LOOKS[method])
    across.apply(ax, "x", "Standard error (noisier to the right)")
    up.apply(ax, "y", "|Estimate|" if folded else "Estimate")
    if analysis.count <= FEW_UNITS:
        named, drawn = listed[:NAMED], np.c_[se, height]
        solid = [np.c_[grid, branch] for branch in lines["top_rank"]]
        name_points(ax, analysis.short_names(named), drawn[named], np.vstack([drawn, *solid]))
    style.legend(ax)
    return ax


def boundaries(analysis: Analysis, se: Array, within: AxisScale) -> dict[str, list[Array]]:
    """For each method, the estimate that just makes its top list at each standard error.

    There are two branches where either sign can make the list. NaN stands for a boundary that
    lies outside ``within``.
    """
    by, top, units = analysis.by, analysis.top, analysis.summaries.estimates
    scorer = make_scorer(analysis.posterior, top, by)
    block = partial(Units, analysis.posterior.blocks.likelihood)
    scores: dict[str, Callable[[Array, Array], Array]] = {
        "top_rank": lambda estimate, se: scorer(block(estimate, se)).top_score,
        "rank": lambda estimate, se: scorer(block(estimate, se)).rank_score,
        "z": lambda estimate, se: oriented((estimate - analysis.baseline) / se, by),
        "estimate": lambda estimate, se: oriented(estimate, by),
    }
    low, high = within.edges(1, 2 * MARGIN)
    routes = {"effect": [(low, high)], "lowest": [(high, low)], "magnitude": [(0, high)]}[by]
    if by == "magnitude" and not analysis.posterior.folded:
        routes.append((0, min(low, 0)))
    found = {}
    for method, score in scores.items():
        order = analysis.usable(method) if method in ("top_rank", "rank") else -score(*units)
        last_in_first_out = best_rows(order, top + 1)[-2:]
        cut = score(*(column[last_in_first_out] for column in units)).mean()
        found[method] = [_crossing(score, cut, se, within, route) for route in routes]
    return found


def _crossing(
    score: Callable[[Array, Array], Array],
    cut: float,
    se: Array,
    scale: AxisScale,
    route: tuple[float, float],
) -> Array:
    """Where a score that rises along the route passes ``cut``, by bisection."""
    worse, better = (np.full(len(se), place) for place in scale.forward(route))
    crosses = (score(scale.inverse(worse), se) < cut) & (score(scale.inverse(better), se) >= cut)
    for _ in range(HALVINGS):
        middle = (worse + better) / 2
        listed = score(scale.inverse(middle), se) >= cut
        worse, better = np.where(listed, worse, middle), np.where(listed, middle, better)
    return np.where(crosses, scale.inverse(better), np.nan)
