"""Names beside points, where they cover nothing."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from ebrank.core.types import Array
from ebrank.report import style

# In points: the type's size, the clearance from a point's centre, and the furthest a name may go.
SIZE, CLEARANCE, REACH = style.FONT_SIZE - 2, 4.0, 120
# A letter's width, as a share of the type's size.
LETTER = 0.65
LEADER = {"arrowstyle": "-", "color": style.GREY, "lw": 0.6, "shrinkA": 0, "shrinkB": 2}


def name_points(ax: Axes, names: list[str], points: Array, drawn: Array) -> None:
    """Name points in order, each in the nearest space that is free of names and ``drawn`` points.

    A name that is not just above its point gets a line to it. One with no room is left out.
    """
    size = np.array(ax.get_window_extent().size) * 72 / ax.figure.dpi
    to_axes = ax.transScale + ax.transLimits
    obstacles, places = (to_axes.transform(each) * size for each in (drawn, points))
    taken: list[Bbox] = []
    for label, point, place in zip(style.literals(names, 16), points, places, strict=True):
        for box, moved in _spaces(place, LETTER * SIZE * len(label), size):
            clear = box.padded(0.9 * CLEARANCE)
            middle = (box.p0 + box.p1) / 2
            path = np.linspace(place, middle, REACH // SIZE * 2)
            crosses = any(other.count_contains(path) for other in taken)
            if crosses or box.count_overlaps(taken) or clear.count_contains(obstacles):
                continue
            taken.append(box.padded(1))
            obstacles = np.vstack([obstacles, path])
            line = LEADER if moved else None
            text = ax.annotate(label, point, middle / size, "data", "axes fraction", line)
            text.set(size=SIZE, ha="center", va="center", zorder=8, in_layout=False)
            break


def _spaces(place: Array, length: float, size: Array) -> Iterator[tuple[Bbox, bool]]:
    """Boxes within the axes, nearest first: above the point, beside it, then further up."""
    beside = CLEARANCE + length / 2
    shifts = [(0.0, CLEARANCE), (beside, -SIZE / 2), (-beside, -SIZE / 2)]
    for rise in range(SIZE, REACH, SIZE):
        shifts += [(across, rise) for across in (0, beside, -beside)]
    for number, (across, up) in enumerate(shifts):
        corner = place + np.array([across - length / 2, up])
        box = Bbox([corner, corner + np.array([length, SIZE])])
        if (box.p0 >= 0).all() and (box.p1 <= size).all():
            yield box, number > 0
