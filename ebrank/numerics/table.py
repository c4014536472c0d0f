"""Tabulate, then gather: a smooth function of (estimate, se) for millions of units."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from ebrank.core.compiled import kernel
from ebrank.core.threads import THREADS, in_threads
from ebrank.core.types import Array
from ebrank.numerics.cells import Nodes, spaced, weighted_quantile

# Estimates and standard errors → quantities × units.
Function = Callable[[Array, Array], Array]

# Below this many units, evaluating each one is about as quick as filling a table.
FEW_UNITS = 5000
# Knots are STEP apart in z near the centre, and spread out in proportion beyond |z| = KNEE.
STEP = 0.1
KNEE = 6.0
# The table stops at this |z|, and at this distance from the median in log se.
FARTHEST_Z = 1e7
FARTHEST_LOG_SE = 20.0
# The error of cubic interpolation, as a share of the fourth difference.
CUBIC_ERROR = 3 / 128
# Where a function is rough between the knots, as ranks are among very precise units, the error is
# instead about this share of the sixth difference.
ROUGH_ERROR = 1 / 20
# A patch's error estimate reaches this many knots away.
MARGIN = 3
# Room about the units for a dense patch beside them, its margin, and the neighbours of that.
BORDER = 1 + 2 * MARGIN


class Axes(NamedTuple):
    """Rows ``height`` apart in log se; columns in (estimate − centre)/√(se² + blur²).

    ``blur`` is the sd of the prior's narrowest feature: nothing changes faster than that.
    """

    centre: float
    blur: float
    height: float
    step: float = STEP
    se: float = 1.0
    first_row: float = 0.0
    first_column: float = 0.0

    def locate(self, estimate: Array, se: Array) -> tuple[Array, Array]:
        z = (estimate - self.centre) / np.sqrt(se * se + self.blur**2)
        row = np.log(se / self.se) / self.height - self.first_row
        return row, np.arcsinh(z / KNEE) * (KNEE / self.step) - self.first_column

    def spacing(self, estimate: Array, se: Array) -> Array:
        """The distance between columns at these points."""
        return self.step * np.sqrt(se * se + self.blur**2 + ((estimate - self.centre) / KNEE) ** 2)

    def knots(self, row: Array, column: Array) -> tuple[Array, Array]:
        se = self.se * np.exp((row + self.first_row) * self.height)
        z = KNEE * np.sinh((column + self.first_column) * (self.step / KNEE))
        return self.centre + z * np.sqrt(se * se + self.blur**2), se


@dataclass(frozen=True, eq=False)
class Table:
    """A function, interpolated on the patches where that is accurate and called elsewhere."""

    function: Function
    axes: Axes
    #: Knots × quantities, row after row. Knots where units are sparse are left out.
    values: Array
    #: Rows × columns: each knot's place in ``values``, or −1.
    places: Array
    #: Rows × columns: whether the patch that starts at each knot is accurate.
    trusted: Array

    def __call__(self, estimate: Array, se: Array) -> Array:
        if not self.trusted.size:
            return self.function(estimate, se)
        values, direct = self.interpolate(estimate, se)
        if direct.size:
            values[:, direct] = self.function(estimate[direct], se[direct])
        return values

    def interpolate(self, estimate: Array, se: Array) -> tuple[Array, Array]:
        """Quantities × units, and the units that were left unfilled: those on no trusted patch."""
        return _gather(self.values, self.places, self.trusted, *self.axes.locate(estimate, se))

    def distrusting(self, knots: Array | np.bool) -> Self:
        """The table, but evaluating directly on every patch that has one of these at a corner."""
        marked = np.take(knots, self.places)
        return replace(self, trusted=self.trusted & (_box_sum(marked, 0, 1) == 0))


def leading_bar(values: Array, weight: Array, count: float) -> float:
    """The value that ``count`` units pass. NaN stands for nodes that are off the table.

    Those are evaluated directly anyway, and counting none of them errs safely.
    """
    inside = ~np.isnan(values)
    if not inside.any():
        return np.inf
    values, weight = values[inside], weight[inside]
    # A node stands for at least a quarter of a unit, so only the highest need be sorted.
    kept = np.argpartition(-values, min(8 * int(count), len(values) - 1))[: 8 * int(count) + 1]
    return weighted_quantile(
        values[kept], weight[kept], 1 - count / weight[kept].sum(), smooth=True
    )


def tabulate(
    function: Function, nodes: Nodes, axes: Axes, tolerance: Callable[[Array, Array], Array]
) -> Table:
    """Fill a table where the units are dense, and check each patch by its differences.

    ``tolerance(values, se)`` is the error allowed in each of the function's values.
    """
    nowhere = Table(function, axes, np.empty((0, 0)), np.empty((0, 0), int), np.empty((0, 0), bool))
    if nodes.weight.sum() < FEW_UNITS:
        return nowhere
    some = nodes.take(spaced(len(nodes.se)))
    axes = axes._replace(se=float(weighted_quantile(some.se, some.weight, 0.5)))
    row, column = axes.locate(nodes.estimate, nodes.se)
    near = np.abs(row) * axes.height <= FARTHEST_LOG_SE
    near &= np.abs(column) <= np.arcsinh(FARTHEST_Z / KNEE) * KNEE / axes.step
    if not near.any():
        return nowhere
    row, column = np.floor(row[near]).astype(int), np.floor(column[near]).astype(int)
    first_row, first_column = row.min() - BORDER, column.min() - BORDER
    axes = axes._replace(first_row=first_row, first_column=first_column)
    row, column = row - first_row, column - first_column
    rows, columns = row.max() + BORDER + 1, column.max() + BORDER + 1
    patch = row * columns + column
    units = np.bincount(patch, nodes.weight[near], rows * columns).reshape(rows, columns)

    # A knot costs as much as a unit, so it pays only where patches hold more than one.
    dense = _box_sum(units, 1, 1) > 9
    row, column = np.nonzero(_box_sum(dense, MARGIN, MARGIN))
    if not row.size:
        return nowhere
    estimate, se = axes.knots(row, column)
    parts = [*in_threads(lambda i: function(estimate[i::THREADS], se[i::THREADS]), range(THREADS))]
    values = np.empty((len(se), len(parts[0])))
    for i, part in enumerate(parts):
        values[i::THREADS] = part.T
    places = np.full(units.shape, -1)
    places[row, column] = np.arange(len(se))
    doubtful = np.ones(units.shape, bool)
    error = _error(values, places, row, column)
    doubtful[row, column] = ~(error <= tolerance(values.T, se).T).all(axis=1)
    trusted = _box_sum(doubtful, 0, 1) + _box_sum(places < 0, 1, 2) == 0
    return Table(function, axes, values, places, trusted)


def _error(values: Array, places: Array, row: Array, column: Array) -> Array:
    """The error of interpolating near each knot; NaN if it lacks the neighbours to tell."""
    values = np.vstack([values, np.full(values.shape[1], np.nan)])

    def difference(order: int, down: int, along: int) -> Array:
        total = np.zeros((len(row), values.shape[1]))
        for k in range(order + 1):
            away = k - order // 2
            neighbours = values.take(places[row + down * away, column + along * away], axis=0)
            total += (-1) ** k * math.comb(order, k) * neighbours
        return np.abs(total)

    smooth = CUBIC_ERROR * (difference(4, 1, 0) + difference(4, 0, 1))
    rough = ROUGH_ERROR * difference(6, 0, 1)
    return np.where(rough > smooth, rough, smooth)


def _box_sum(values: Array, before: int, after: int) -> Array:
    """The sum over each entry's square of neighbours."""
    padded = np.pad(values.astype(np.float32), (before, after), mode="edge")
    shifts, (rows, columns) = range(before + after + 1), values.shape
    down = reduce(np.add, (padded[shift : shift + rows] for shift in shifts))
    return reduce(np.add, (down[:, shift : shift + columns] for shift in shifts))


@kernel
def _cubic(t: float) -> tuple[float, float, float, float]:
    """Lagrange's weights for knots at −1, 0, 1 and 2."""
    outer, inner = t * (t - 1) / 6, (t + 1) * (t - 2) / 2
    return -outer * (t - 2), inner * (t - 1), -inner * t, outer * (t + 1)


@kernel
def _gather(
    values: Array, places: Array, trusted: Array, row: Array, column: Array
) -> tuple[Array, Array]:
    """Bicubic interpolation, and the units that are on no trusted patch."""
    (rows, columns), quantities = places.shape, values.shape[1]
    gathered = np.empty((quantities, len(row)))
    direct = np.empty(len(row), np.int64)
    # Within a row, a patch's four knots lie side by side, so the loop down the rows vectorises.
    flat, line = values.ravel(), np.empty(4 * quantities)
    knot = line.reshape(4, quantities)
    count = 0
    for unit in range(len(row)):
        inside = 1 <= row[unit] < rows - 2 and 1 <= column[unit] < columns - 2
        i, j = (math.floor(row[unit]), math.floor(column[unit])) if inside else (0, 0)
        if not (inside and trusted[i, j]):
            direct[count] = unit
            count += 1
            continue
        a, b, c, d = _cubic(row[unit] - i)
        # Unsigned indices spare the test for counting from the end.
        p = np.uint64(places[i - 1, j - 1] * quantities)
        q = np.uint64(places[i, j - 1] * quantities)
        r = np.uint64(places[i + 1, j - 1] * quantities)
        s = np.uint64(places[i + 2, j - 1] * quantities)
        for k in range(np.uint64(len(line))):
            line[k] = a * flat[p + k] + b * flat[q + k] + c * flat[r + k] + d * flat[s + k]
        a, b, c, d = _cubic(column[unit] - j)
        for m in range(quantities):
            gathered[m, unit] = a * knot[0, m] + b * knot[1, m] + c * knot[2, m] + d * knot[3, m]
    return gathered, direct[:count]
