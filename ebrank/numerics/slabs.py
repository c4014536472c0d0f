"""Tables for units with a third coordinate, on which a function depends gently.

The coordinate's range is cut into slabs. Within a slab the function is a polynomial in it, through
a few Chebyshev points, and one ``Table`` holds its values at all of those.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from ebrank.core.types import Array
from ebrank.numerics.cells import Nodes
from ebrank.numerics.table import Axes, Table, leading_bar, tabulate

# Estimates, standard errors and third coordinates → quantities × units.
Function = Callable[[Array, Array, Array], Array]

# A slab is at most this thick, with five points. One thinner than THIN needs only three.
THICKEST, THIN = 1.5, 0.15
# Each Chebyshev coefficient is taken to be this share of the one before, for each unit of thickness
# and at least. The first that is left out is the error.
DECAY, LEAST_DECAY = 1 / 6, 0.02


@dataclass(frozen=True, eq=False)
class Slabs:
    """A function, interpolated where that is accurate and called elsewhere.

    The slabs start at ``low``. Each table's quantities are points × the function's quantities.
    """

    function: Function
    low: float
    thickness: float
    points: int
    tables: dict[int, Table]

    def __call__(self, estimate: Array, se: Array, third: Array) -> Array:
        if not self.tables:
            return self.function(estimate, se, third)
        values, direct = self._interpolate(estimate, se, third)
        if direct.size:
            values[:, direct] = self.function(estimate[direct], se[direct], third[direct])
        return values

    def exact_leaders(self, quantity: int, nodes: Nodes, third: Array, count: float) -> Self:
        """The tables, but evaluating directly about ``count`` units that lead in this quantity."""
        if not self.tables:
            return self
        values, direct = self._interpolate(nodes.estimate, nodes.se, third)
        values[quantity, direct] = np.nan
        bar = leading_bar(values[quantity], nodes.weight, count)
        tables = {
            slab: table.distrusting((self._by_point(table)[..., quantity] > bar).any(axis=-1))
            for slab, table in self.tables.items()
        }
        return replace(self, tables=tables)

    def _by_point(self, table: Table) -> Array:
        return table.values.reshape(len(table.values), self.points, -1)

    def _interpolate(self, estimate: Array, se: Array, third: Array) -> tuple[Array, Array]:
        quantities = next(iter(self.tables.values())).values.shape[-1] // self.points
        values, filled = np.empty((quantities, len(se))), np.zeros(len(se), bool)
        place = (third - self.low) / self.thickness
        slabs = np.floor(place)
        for slab, table in self.tables.items():
            rows = np.flatnonzero(slabs == slab)
            found, direct = table.interpolate(estimate[rows], se[rows])
            found[:, direct] = 0.0
            weights = _lagrange(2 * (place[rows] - slab) - 1, self.points)
            found = found.reshape(self.points, quantities, len(rows))
            values[:, rows] = np.einsum("pqu,pu->qu", found, weights)
            filled[rows] = True
            filled[rows[direct]] = False
        return values, np.flatnonzero(~filled)


def tabulate_slabs(
    function: Function,
    nodes: Nodes,
    third: Array,
    limits: tuple[float, float],
    axes: Axes,
    tolerance: Callable[[Array, Array], Array],
) -> Slabs:
    """``tabulate``, for nodes with a ``third`` coordinate, whose units lie within ``limits``."""
    low, width = limits[0], max(limits[1] - limits[0], 1e-9) * (1 + 1e-9)
    count = math.ceil(width / THICKEST)
    slabs = Slabs(function, low, width / count, 3 if width < THIN else 5, {})
    which = np.clip(np.floor((third - low) / slabs.thickness), 0, count - 1).astype(int)
    tables = {}
    for slab in np.unique(which).tolist():
        depths = low + slabs.thickness * (slab + (chebpts1(slabs.points) + 1) / 2)
        estimate, se, weight = nodes.take(which == slab)
        # A knot now costs as much as several units.
        inside = Nodes(estimate, se, weight / slabs.points)
        allowed = partial(_tolerance, tolerance, slabs)
        table = tabulate(partial(_at_depths, function, depths), inside, axes, allowed)
        if table.trusted.size:
            tables[slab] = table
    return replace(slabs, tables=tables)


def _at_depths(function: Function, depths: Array, estimate: Array, se: Array) -> Array:
    return np.concatenate([function(estimate, se, np.full(len(se), depth)) for depth in depths])


def _tolerance(
    tolerance: Callable[[Array, Array], Array], slabs: Slabs, values: Array, se: Array
) -> Array:
    """The error allowed within the table, once the polynomial has taken its share."""
    values = values.reshape(slabs.points, -1, len(se))
    to_coefficients = np.linalg.inv(chebvander(chebpts1(slabs.points), slabs.points - 1))
    before, last = np.abs(np.tensordot(to_coefficients[-2:], values, 1))
    decay = max(DECAY * slabs.thickness, LEAST_DECAY)
    # The last coefficient may vanish by chance, so the one before it counts a little too.
    error = decay * np.maximum(last, decay * before / 4)
    return np.concatenate([tolerance(at_point, se) - error for at_point in values])


def _lagrange(x: Array, points: int) -> Array:
    """Points × units: the weights of the values at the Chebyshev points."""
    knots = chebpts1(points)
    weights, gaps = np.empty((points, len(x))), x - knots[:, None]
    for point in range(points):
        others = np.arange(points) != point
        weights[point] = gaps[others].prod(axis=0) / (knots[point] - knots[others]).prod()
    return weights
