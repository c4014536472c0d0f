"""Cox's plots: Rényi, Schweder–Spjøtvoll, ordered normal, and the scan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from ebrank.core.errors import InputError
from ebrank.core.types import Array
from ebrank.discovery.rates.tail_rates import SchwederSpjotvoll, schweder_spjotvoll
from ebrank.discovery.signal.rails import spread_ranks
from ebrank.discovery.signal.renyi_plot import Renyi, renyi
from ebrank.report import style

if TYPE_CHECKING:
    from ebrank.discovery.signal.scanning import Scan

# Past this many times the top rail's height, the axis turns logarithmic to keep the rails visible.
TALL = 4
# The ordered normal plot draws this many units at each end, and between them ranks 1% apart.
DRAWN = 300
LABELLED = 3
PANEL = (2.5, 2.1)
PANELS_ACROSS = 3
MOST_PANELS = 60


def plot_renyi(p: Any, *, ax: Axes | None = None) -> Axes:
    """Ordered −log p against its expectation under the null, with guide rails.

    Parameters
    ----------
    p
        What :func:`ebrank.discovery.renyi` takes, or its result.
    ax
        Where to draw. By default, a new figure.
    """
    plot = p if isinstance(p, Renyi) else renyi(p)
    ax = style.axes(ax)
    x, cover = plot.rail_expected, f"{100 * (1 - plot.alpha):g}%"
    ax.fill_between(x, *plot.pointwise, color=style.PALE, lw=0, label=f"each point, {cover}")
    rails = ax.plot(x, plot.simultaneous.T, color=style.GREY, lw=1, ls="--")
    rails[0].set_label(f"all points, {cover}")
    ax.plot([0, x[0]], [0, x[0]], color=style.INK, lw=1, label="noise alone")
    _points(ax, plot.expected, plot.observed, plot.count)
    ax.set(xlabel="Expected −ln p", ylabel="Observed −ln p")
    rail = plot.simultaneous.max()
    if plot.observed[0] > TALL * rail:
        linear = 10 * np.ceil(rail / 10)
        decades = np.log10(plot.observed[0] / linear)
        ax.set_yscale("symlog", linthresh=linear, linscale=decades)
        higher = np.geomspace(linear, plot.observed[0], 4)[1:]
        ticks = [0, linear / 2, linear, *(float(f"{tick:.1g}") for tick in higher)]
        ax.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
        ax.set_ylim(0, plot.observed[0] * 10 ** (0.08 * decades))
        ax.axhline(linear, color=style.PALE, lw=0.8, ls=":")
        ax.set_ylabel(f"Observed −ln p (log scale above {linear:g})")
    ax.set(xlim=(0, None), ylim=(0, None))
    style.legend(ax, ncols=3, columnspacing=1)
    return ax


def plot_schweder_spjotvoll(p: Any, *, ax: Axes | None = None) -> Axes:
    """The count of p-values of at least p against 1 − p, with the line that the nulls make.

    Parameters
    ----------
    p
        What :func:`ebrank.discovery.schweder_spjotvoll` takes, or its result.
    ax
        Where to draw. By default, a new figure.
    """
    plot = p if isinstance(p, SchwederSpjotvoll) else schweder_spjotvoll(p)
    ax = style.axes(ax)
    _points(ax, plot.one_minus_p, plot.at_least, plot.count)
    label = f"about {plot.nulls:,.0f} ± {plot.nulls_se:,.0f} nulls, of {plot.count:,} tests"
    ax.plot([0, 1], [0, plot.nulls], color=style.VERMILION, lw=1.2, label=label, zorder=4)
    ax.set(xlabel="1 − p", ylabel="Number of p-values of at least p", ylim=(0, None))
    ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_formatter(EngFormatter(sep=""))
    style.legend(ax)
    return ax


def plot_ordered_ratios(ratios: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Shrunken log ratios against normal scores, with rails at 0.05 and 0.01.

    Parameters
    ----------
    ratios
        The result of :func:`ebrank.discovery.ordered_ratios`.
    ax
        Where to draw. By default, a new figure.
    """
    ax = _ordered(ratios, style.axes(ax))
    ax.set(xlabel="Normal score", ylabel="Shrunken log(observed/expected)")
    style.legend(ax)
    return ax


def plot_two_way(
    ratios: tuple[Mapping[Any, xr.Dataset], Mapping[Any, xr.Dataset]],
    *,
    rows: Sequence[Any] | None = None,
    columns: Sequence[Any] | None = None,
    ax: Sequence[Axes] | Array | None = None,
) -> Array:
    """Each row's ordered normal plot beside each column's. Returns the Axes, rows first.

    Parameters
    ----------
    ratios
        The result of :func:`ebrank.discovery.two_way_ratios`.
    rows, columns
        The labels of those to draw; by default all, if there are at most 60 together.
    ax
        One Axes for each plot. By default, a new figure with rows left and columns right.
    """
    sides = []
    for lines, chosen in zip(ratios, (rows, columns), strict=True):
        names = list(lines if chosen is None else chosen)
        if unknown := [name for name in names if name not in lines]:
            raise InputError(f"The table has no plot labelled {unknown[0]!r}.")
        sides.append([(name, lines[name]) for name in names])
    panels = [panel for side in sides for panel in side]
    if not 0 < len(panels) <= MOST_PANELS:
        raise InputError(f"Choose 1 to {MOST_PANELS} rows and columns to draw, not {len(panels)}.")
    axes = _panels([len(side) for side in sides]) if ax is None else np.ravel(np.asarray(ax))
    if axes.size < len(panels):
        raise InputError(f"There are {len(panels)} plots to draw, but only {axes.size} Axes.")
    for panel, (name, line) in zip(axes, panels, strict=False):
        _ordered(line, style.axes(panel), longest=16)
        title = f"{style.literal(name)}\nspread {line.attrs['spread']:.2f}"
        panel.set_title(title, fontsize=style.FONT_SIZE - 1, loc="left")
    return axes


def plot_scan(scan: Scan, *, score: bool = False, ax: Axes | None = None) -> Axes:
    """The smoothed events against their background, with the significant peaks marked.

    Parameters
    ----------
    scan
        The result of :func:`ebrank.discovery.scan`.
    score
        Draw the score and its threshold instead, which suits a steep background.
    ax
        Where to draw. By default, a new figure.
    """
    ax = style.axes(ax)
    x = scan.curve["position"].values
    y = scan.curve["score" if score else "signal"].values
    ax.plot(x, y, color=style.BLUE, lw=1, label=None if score else "events")
    if score:
        label = f"threshold at {scan.alpha:g}, for the whole scan"
        ax.axhline(scan.threshold, color=style.INK, lw=1, ls="--", label=label)
    else:
        ax.plot(x, scan.curve["background"], color=style.INK, lw=1, ls="--", label="background")
    peaks = scan.peaks["position"].values
    heights = np.interp(peaks, x, y)
    if peaks.size:
        ax.plot(peaks, heights, "v", color=style.VERMILION, label="significant peak")
    digits = 3 + int(np.log10(max(np.abs(x).max() / np.ptp(x), 1))) + 1
    for place, height in zip(peaks[:LABELLED], heights, strict=False):
        _label(ax, f"{place:.{digits}g}", (place, height), (0, 6), "center")
    ax.margins(y=0.1)
    ax.set(xlabel="Position", ylabel="Score" if score else "Events per unit of position")
    style.legend(ax, ncols=3)
    return ax


def _points(ax: Axes, x: Array, y: Array, count: int, colour: str = style.BLUE) -> None:
    ax.plot(x, y, "o", ms=4.5 if count < 100 else 2.5, mew=0, color=colour, zorder=3)


def _label(ax: Axes, text: str, at: Any, offset: tuple[float, float], align: str) -> None:
    size = style.FONT_SIZE - 2
    ax.annotate(text, at, offset, textcoords="offset points", ha=align, fontsize=size)


def _ordered(ratios: xr.Dataset, ax: Axes, longest: int = style.LONGEST_LABEL) -> Axes:
    if "normal_score" not in getattr(ratios, "data_vars", ()):
        raise InputError("Give the result of ebrank.discovery.ordered_ratios.")
    for level, dashes in zip(ratios["level"].values, ("--", ":"), strict=True):
        rails = np.transpose([ratios[side].sel(level=level) for side in ("lower", "upper")])
        lines = ax.plot(ratios["score"], rails, color=style.GREY, lw=1, ls=dashes)
        lines[0].set_label(f"rails at {level:g}")
    x, y = ratios["normal_score"].values, ratios["log_ratio"].values
    count = int(np.count_nonzero(~np.isnan(x)))
    ranks = spread_ranks(count, DRAWN, 1.01)
    order = np.argsort(x)[np.union1d(ranks - 1, count - ranks)]
    outside = ~np.isnan(ratios["outside"].values[order])
    _points(ax, x[order[~outside]], y[order[~outside]], count)
    _points(ax, x[order[outside]], y[order[outside]], 1, style.VERMILION)

    # From each end inwards, passing over a name that would overprint the last.
    room = 0.07 * np.ptp(ax.get_ylim())
    for side in (1, -1):
        ends = [unit for unit in order[outside][::-side] if side * x[unit] > 0][:LABELLED]
        last = np.inf
        for unit in ends:
            if abs(y[unit] - last) > room:
                name = style.literal(ratios["unit"].values[unit], longest)
                _label(
                    ax, name, (x[unit], y[unit]), (-5 * side, -2), "right" if side > 0 else "left"
                )
                last = y[unit]
    return ax


def _panels(counts: list[int]) -> Array:
    """A new figure's Axes: the rows' on the left, and the columns' on the right."""
    from matplotlib import pyplot

    down = -(-max(counts) // min(PANELS_ACROSS, int(np.ceil(max(counts) ** 0.5 / 1.5))))
    across = [-(-count // down) for count in counts if count]
    size = (PANEL[0] * sum(across) + 0.5, PANEL[1] * down + 0.8)
    figure = pyplot.figure(figsize=size, layout="constrained")
    halves = figure.subfigures(1, len(across), width_ratios=across, squeeze=False, wspace=0.05)[0]
    sides = [side for side in zip(("Rows", "Columns"), counts, strict=True) if side[1]]
    axes = []
    for half, wide, (title, count) in zip(halves, across, sides, strict=True):
        half.suptitle(title, fontweight="bold", fontsize=style.FONT_SIZE + 1)
        grid = half.add_gridspec(down, wide)
        axes += [half.add_subplot(grid[place]) for place in range(count)]
    figure.supxlabel("Normal score (rails: dashed 0.05, dotted 0.01)", fontsize=style.FONT_SIZE)
    figure.supylabel("Shrunken log(observed/expected)", fontsize=style.FONT_SIZE)
    return np.array(axes)
