"""How sure the best units' effects and ranks are."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy.special import ndtri

from ebrank.core.checks import whole
from ebrank.core.types import Array
from ebrank.report import style
from ebrank.report.analysis import LEVEL, Analysis, analyse
from ebrank.report.plots.axes import AxisScale

SHOWN, MOST_SHOWN = 20, 200
# Inches for each unit, and for the legend and the axis together.
ROW, FRAME = 0.19, 1.5
# Ranks that reach beyond this go on a log scale.
LINEAR_RANKS = 60
EDGE: dict[str, Any] = {"color": style.VERMILION, "ls": "--", "lw": 1.2}


def plot_intervals(
    data: Any,
    se: ArrayLike | None = None,
    *,
    show: int = SHOWN,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """The best units' posterior means with 90% credible intervals, beside their raw estimates.

    Parameters
    ----------
    data, se, **options
        As for ``rank``; or the result of ``analyse``, alone.
    show
        How many units to draw, up to 200. With positions, they are lead variants.
    ax
        Where to draw; by default, a new figure.
    """
    analysis = analyse(data, se, **options)
    ax, units, rows = _rows(analysis, show, ax)
    estimate, se = (column[units] for column in analysis.summaries.estimates)
    raw = estimate + np.outer([-1, 1], se) * ndtri((1 + LEVEL) / 2)
    ends = np.array([analysis.intervals[f"posterior_{end}"][units] for end in ("lower", "upper")])
    mean = analysis.usable("posterior_mean")[units]
    ax.hlines(rows + 0.3, *raw, color=style.PALE, lw=1.5)
    ax.plot(estimate, rows + 0.3, "o", color=style.GREY, ms=3, label="Raw")
    ax.hlines(rows, *ends, color=style.BLUE, lw=1.8)
    ax.plot(mean, rows, "o", color=style.BLUE, ms=4.5, label="Adjusted")
    edges = [analysis.threshold]
    ax.axvline(edges[0], label=f"Edge of the top {analysis.top:,}", **EDGE)
    if analysis.by == "magnitude":
        edges.append(-edges[0])
        ax.axvline(edges[1], **EDGE)
    scale = AxisScale.spanning(np.append(raw, ends), analysis.centre, edges)
    scale.apply(ax, "x", f"Effect, with {LEVEL:.0%} interval")
    _legend(ax)
    return ax


def plot_rank_intervals(
    data: Any,
    se: ArrayLike | None = None,
    *,
    show: int = SHOWN,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """The best units' places in the list, with 90% credible intervals for their true ranks.

    The arguments are those of `plot_intervals`.
    """
    analysis = analyse(data, se, **options)
    ax, units, rows = _rows(analysis, show, ax)
    ends = np.array([analysis.intervals[f"rank_{end}"][units] for end in ("lower", "upper")])
    listed = analysis.standing[units]
    ax.hlines(rows, *ends, color=style.SKY, lw=3, capstyle="round", label="True rank")
    ax.plot(listed, rows, "o", color=style.BLUE, ms=4.5, label="Listed")
    ax.axvline(analysis.top + 0.5, label=f"Edge of the top {analysis.top:,}", **EDGE)
    worst = max(ends.max(), listed.max(), analysis.top + 1)
    scale = AxisScale(1, worst, "linear" if worst <= LINEAR_RANKS else "log")
    scale.apply(ax, "x", f"Rank (1 is best), with {LEVEL:.0%} interval")
    if scale.kind == "linear":
        ticks = MaxNLocator(8, integer=True).tick_values(1, worst)
        ax.set_xticks([1, *(tick for tick in ticks if 1 < tick <= worst)])
    _legend(ax)
    return ax


def size_for(units: int) -> tuple[float, float]:
    """The inches that a plot of so many units needs."""
    return style.SIZE[0], max(FRAME + ROW * units, style.SIZE[1] * 0.85)


def _rows(analysis: Analysis, show: int, ax: Axes | None) -> tuple[Axes, Array, Array]:
    units = analysis.highlights(whole(show, "show", 1, MOST_SHOWN))
    ax, rows = style.axes(ax, size_for(len(units))), np.arange(len(units))
    ax.set_yticks(rows, [style.literal(name, 18) for name in analysis.short_names(units)])
    ax.tick_params("y", length=0)
    ax.set_ylim(len(units) - 0.3, -0.7)
    ax.set_ylabel("Unit, best first" if analysis.loci is None else "Lead variant, best first")
    return ax, units, rows


def _legend(ax: Axes) -> None:
    # Aligned on the right, where long names leave it room.
    place = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0.2}
    style.legend(ax, ncols=3, columnspacing=1, handlelength=1.5, handletextpad=0.4, **place)
