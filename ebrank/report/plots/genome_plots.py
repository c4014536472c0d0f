"""The Manhattan plot."""

import re
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.special import log_ndtr

from ebrank.core.errors import InputError
from ebrank.core.types import Array
from ebrank.genetics.places import POSITION_BITS, UNPLACED
from ebrank.report import style
from ebrank.report.analysis import Analysis, analyse
from ebrank.report.plots.axes import AxisScale, tally
from ebrank.report.plots.labels import name_points

WIDE = (10.0, 3.6)
# One point is drawn for each occupied cell, and a cell is smaller than a point.
CELLS = (700, 200)
GENOME_WIDE = 5e-8
GAP = 0.004
# The inches that a two-digit name of a chromosome needs.
NAME_WIDTH = 0.2
NAMED = 8
# Room for a name above the highest point.
HEADROOM = 1.15
SHADES = np.array(["#7C858F", "#B9C0C8"])


def plot_manhattan(
    data: Any, se: ArrayLike | None = None, *, ax: Axes | None = None, **options: Any
) -> Axes:
    """P-values along the genome, with the top list in colour and its best lead variants named.

    Parameters
    ----------
    data, se, **options
        As for ``rank``, with ``chromosome`` and ``position``; or the result of ``analyse``, alone.
    ax
        Where to draw; by default, a new figure.
    """
    analysis = analyse(data, se, **options)
    if analysis.places is None:
        raise InputError("A Manhattan plot needs the columns chromosome and position.")
    ax = style.axes(ax, WIDE)
    placed = np.flatnonzero(analysis.places != UNPLACED)
    x, starts, ends, names = _layout(analysis, placed)
    estimate, se = (column[placed] for column in analysis.summaries.estimates)
    y = -(log_ndtr(-np.abs(estimate / se)) + np.log(2)) / np.log(10)
    line = -np.log10(GENOME_WIDE)
    across = AxisScale(starts[0], max(ends[-1], starts[0] + 1e-6))
    tall = y.max() > 4 * line
    up = AxisScale(0, HEADROOM * max(y.max(), line), "compressed" if tall else "linear", 0, line)

    def draw(units: Array | slice, **look: Any) -> Array:
        row, column = np.nonzero(tally(x[units], y[units], across, up, CELLS))
        left, height = across.middles(CELLS[0])[column], up.middles(CELLS[1])[row]
        # Lines of one colour draw many times faster than a scatter of several.
        shade = np.searchsorted((starts[1:] + ends[:-1]) / 2, left) % 2
        for part in (0, 1):
            points = {"color": SHADES[part], "ms": 3 if len(x) > 1000 else 5, "mew": 0, **look}
            ax.plot(left[shade == part], height[shade == part], "o", rasterized=True, **points)
            look.pop("label", None)
        return np.c_[left, height]

    drawn = draw(slice(None))
    ranks = analysis.usable("top_rank")[placed]
    draw(ranks <= analysis.top, color=style.BLUE, ms=4.5, label=f"The top {analysis.top:,}")
    ax.axhline(line, color=style.VERMILION, ls="--", lw=1, label="p = 5 × 10⁻⁸")
    up.apply(ax, "y", "−log₁₀ p")
    ax.set_ylim(bottom=0)
    if len(names) == 1:
        across.apply(ax, "x", f"Position on chromosome {style.literal(names[0])} (Mb)")
    else:
        ax.set(xlim=across.edges(1, 0.01), xlabel="Chromosome")
        per_inch = (ends[-1] - starts[0]) * ax.figure.dpi / ax.get_window_extent().width
        _name_chromosomes(ax, names, (starts + ends) / 2, NAME_WIDTH * per_inch)
    named = analysis.highlights(NAMED)
    named = np.searchsorted(placed, named[analysis.places[named] != UNPLACED])
    named = named[ranks[named] <= analysis.top]
    name_points(ax, analysis.short_names(placed[named]), np.c_[x[named], y[named]], drawn)
    style.legend(ax)
    return ax


def _layout(analysis: Analysis, placed: Array) -> tuple[Array, Array, Array, list[str]]:
    """Each variant's megabase along the axis, and the chromosomes' starts, ends and names."""
    assert analysis.places is not None
    number, base = np.divmod(analysis.places[placed], 1 << POSITION_BITS)
    megabase = base / 1e6
    low, high = np.full(number.max() + 1, np.inf), np.zeros(number.max() + 1)
    np.minimum.at(low, number, megabase)
    np.maximum.at(high, number, megabase)
    member = np.zeros(len(low), int)
    member[number] = placed
    typed = analysis.ranks["chromosome"].values[analysis.rows[member]]
    names = [re.sub(r"(?i)^\s*(chr)?0*|\.0$", "", str(name)) for name in typed]
    order = sorted(np.flatnonzero(high), key=lambda k: _genome_order(names[k]))
    lengths = (high - low)[order]
    steps = lengths + GAP * (lengths.sum() or 1)
    starts = low[order[0]] + np.cumsum(steps) - steps
    low[order] -= starts
    return megabase - low[number], starts, starts + lengths, [names[k] for k in order]


def _genome_order(name: str) -> tuple[bool, int, str]:
    """2 before 10, and the numbered before X, Y and the rest."""
    return not name[:1].isdigit(), name.upper() not in "XY", re.sub(r"\d+", _padded, name)


def _padded(digits: re.Match[str]) -> str:
    return digits[0].zfill(20)


def _name_chromosomes(ax: Axes, names: list[str], middles: Array, gap: float) -> None:
    ticks: dict[float, str] = {}
    last = -np.inf
    for name, middle in zip(names, middles, strict=True):
        label = style.literal(name, 12)
        if middle - last >= gap * max(len(label), 2) / 2:
            ticks[last := middle] = label
    ax.set_xticks(list(ticks), list(ticks.values()))
    ax.tick_params("x", length=0)
