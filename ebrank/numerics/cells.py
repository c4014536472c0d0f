"""Compression: any number of units become a few thousand weighted nodes.

Everything ebrank computes of a unit is smooth in its estimate, on the scale of its standard error,
and in log se. So units are binned into cells that are small on those scales, and a cell is replaced
by up to four nodes with the same mean and covariance. Sums over nodes then equal sums over units to
third order, and a unit alone in its cell is kept as it is.

Some likelihoods have a third coordinate, on which results depend more gently. Cells are then
stacked in thick layers, and a cell's four nodes match the covariance of all three coordinates.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ebrank.core.compiled import kernel
from ebrank.core.types import Array

# Cell edges are offset by this, so that round numbers do not fall on them.
OFFSET = 0.4871
# A cell's key is its column, as a float, with the row in the 16 bits that this leaves free.
EXACT_BITS = 35
ROW_ZERO = 1 << 15
# With a third coordinate, the next 8 bits hold the layer. Layers are this thick.
LAYERED_BITS, LAYER_ZERO, LAYER = EXACT_BITS - 8, 1 << 7, 1.0
# A variance within a cell that is smaller than this may be rounding error, and counts as 0.
FLAT = 1e-6
PLANAR_SUMS, LAYERED_SUMS = 6, 10
# This many nodes give a quantile to about 1% in rank.
TYPICAL_NODES = 20_000


class Nodes(NamedTuple):
    """Points that each stand for ``weight`` units."""

    estimate: Array
    se: Array
    weight: Array

    def take(self, rows: Array | slice) -> "Nodes":
        return Nodes(*(part[rows] for part in self))


class Cells(NamedTuple):
    """Occupied cells: their keys, and the sums of 1, x, y, x², xy and y² within each.

    With a third coordinate, the sums of z, xz, yz and z² follow.
    """

    keys: Array
    sums: Array


@dataclass(frozen=True)
class Grid:
    """Rows ``height`` apart in log se, cut into cells ``width`` standard errors wide.

    More than 2^``bits`` cells from ``centre``, cells widen in proportion to the distance.

    Positions within a cell are rounded just enough that sums over ``units`` units are exact. Cells
    then do not depend on the order of the rows, or on how they were split.
    """

    centre: float
    se: float
    width: float
    height: float
    bits: int = EXACT_BITS
    units: int = 0

    def cells(
        self, estimate: Array, se: Array, weight: Array | None = None, third: Array | None = None
    ) -> Cells:
        """Bin one block of units."""
        weight = np.ones(len(estimate)) if weight is None else weight
        level = np.log(se / self.se) / self.height + OFFSET
        row = np.floor(level)
        place = (estimate - self.centre) / self._cell_width(row) + OFFSET
        depth = np.empty(0) if third is None else third / LAYER + OFFSET
        layered = third is not None
        return Cells(*_bin(place, level, depth, weight, layered, self._bits(layered), self._steps))

    def nodes(self, blocks: Iterable[Cells]) -> Nodes:
        """Add the cells of all blocks, and replace each cell by its nodes."""
        return self.layered_nodes(blocks)[0]

    def layered_nodes(self, blocks: Iterable[Cells]) -> tuple[Nodes, Array | None]:
        """``nodes``, and their third coordinates if the cells have one."""
        keys, sums = add_cells(blocks)
        layered = sums.shape[1] > PLANAR_SUMS
        row = (keys & np.uint64(0xFFFF)).astype(float) - ROW_ZERO
        layer = (keys >> np.uint64(16) & np.uint64(0xFF)).astype(float) - LAYER_ZERO
        column = (keys & ~np.uint64(0xFFFFFF if layered else 0xFFFF)).view(float)
        cell, (place, level, depth, weight) = _corners(
            column, sums, self._bits(layered), self._steps
        )
        nodes = Nodes(
            self.centre + (place - OFFSET) * self._cell_width(row)[cell],
            self.se * np.exp((row[cell] + level - OFFSET) * self.height),
            weight,
        )
        return nodes, (layer[cell] + depth - OFFSET) * LAYER if layered else None

    def compress(self, nodes: Nodes) -> Nodes:
        """Weighted points, compressed on this grid."""
        return self.nodes([self.cells(*nodes)])

    @property
    def _steps(self) -> float:
        return 2.0 ** (53 - max(self.units.bit_length(), 10))

    def _bits(self, layered: bool) -> int:
        return min(self.bits, LAYERED_BITS) if layered else self.bits

    def _cell_width(self, row: Array) -> Array:
        return self.width * self.se * np.exp(row * self.height)


def spaced(count: int, most: int = TYPICAL_NODES) -> slice:
    """At most ``most`` of ``count`` nodes, evenly spaced: enough to say what is typical."""
    return slice(None, None, -(-count // most))


def weighted_quantile(
    values: Array, weight: Array, q: float | list[float], *, smooth: bool = False
) -> Any:
    """Quantiles of weighted points. Ties are not merged, so breaking them changes nothing.

    If ``smooth``, they are interpolated between the middles of the weights, as suits points that
    stand for the units around them.
    """
    order = np.argsort(values)
    weight = weight[order]
    reached = np.cumsum(weight)
    # Each point holds all its share but a margin at each end, which joins it to its neighbours.
    margin = (weight if smooth else weight.min()) / 2
    edges = np.empty(2 * len(weight))
    edges[::2], edges[1::2] = reached - weight + margin, reached - margin
    return np.interp(np.multiply(q, reached[-1]), edges, np.repeat(values[order], 2))


def add_cells(blocks: Iterable[Cells]) -> Cells:
    """The sum of the blocks, in order of key. Merging as they come bounds the memory."""
    waiting: list[Cells] = []
    size, merged = 0, 1 << 19
    for block in blocks:
        waiting.append(block)
        size += len(block.keys)
        if size > 2 * merged:
            waiting = [_merge(waiting)]
            size = len(waiting[0].keys)
            merged = max(merged, size)
    return _merge(waiting)


def _merge(blocks: list[Cells]) -> Cells:
    keys = np.concatenate([block.keys for block in blocks])
    sums = np.concatenate([block.sums for block in blocks])
    keys, cell = np.unique(keys, return_inverse=True)
    return Cells(keys, np.stack([np.bincount(cell, m) for m in sums.T], axis=1, dtype=float))


@kernel
def _span(place: float, bits: int) -> float:
    """How many of the smallest cells make up the cell at this place."""
    if -(1 << bits) <= place < (1 << bits):
        return 1.0
    # A cell includes its lower edge, so −2ᵏ belongs with the places just inside it.
    fraction, exponent = math.frexp(place)
    return math.ldexp(1.0, exponent - bits - (fraction == -0.5))


@kernel
def _bin(
    place: Array, level: Array, depth: Array, weight: Array, layered: bool, bits: int, steps: float
) -> tuple[Array, Array]:
    """Sum each point into its cell, found through an open-addressed hash table."""
    size = len(place)
    shift = 62
    while (1 << (64 - shift)) < 2 * size:
        shift -= 1
    last = (1 << (64 - shift)) - 1
    slots = np.zeros(last + 1, np.int32)
    keys = np.empty(size + 1, np.uint64)
    columns = keys.view(np.float64)
    sums = np.empty((size, LAYERED_SUMS if layered else PLANAR_SUMS))
    count, layer = 0, 0.0
    for i in range(size):
        span = _span(place[i], bits)
        row = np.floor(level[i])
        # Adding 0 turns −0 into 0. The spare key reinterprets the column's bits.
        column = columns[size] = np.floor(place[i] / span) * span + 0.0
        key = keys[size] | np.uint64(row + ROW_ZERO)
        if layered:
            layer = min(max(np.floor(depth[i]), -LAYER_ZERO), LAYER_ZERO - 1)
            key |= np.uint64(layer + LAYER_ZERO) << np.uint64(16)
        mixed = (key ^ (key >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(mixed >> np.uint64(shift))
        while slots[slot] and keys[slots[slot] - 1] != key:
            slot = (slot + 1) & last
        if not slots[slot]:
            keys[count] = key
            for moment in range(sums.shape[1]):
                sums[count, moment] = 0.0
            count += 1
            slots[slot] = count
        cell = slots[slot] - 1
        x, y, w = (place[i] - column) / span, level[i] - row, weight[i]
        sums[cell, 0] += w
        sums[cell, 1] += w * np.rint(x * steps)
        sums[cell, 2] += w * np.rint(y * steps)
        sums[cell, 3] += w * np.rint(x * x * steps)
        sums[cell, 4] += w * np.rint(x * y * steps)
        sums[cell, 5] += w * np.rint(y * y * steps)
        if layered:
            z = depth[i] - layer
            sums[cell, 6] += w * np.rint(z * steps)
            sums[cell, 7] += w * np.rint(x * z * steps)
            sums[cell, 8] += w * np.rint(y * z * steps)
            sums[cell, 9] += w * np.rint(z * z * steps)
    return keys[:count].copy(), sums[:count].copy()


@kernel
def _corners(column: Array, sums: Array, bits: int, steps: float) -> tuple[Array, Array]:
    """Nodes at the mean ± each column of the covariance's Cholesky factor, and their cells."""
    cells = np.empty(4 * len(column), np.int64)
    nodes = np.empty((4, len(cells)))
    count = 0
    for cell in range(len(column)):
        total = sums[cell, 0] * steps
        x, y = sums[cell, 1] / total, sums[cell, 2] / total
        var_y = sums[cell, 5] / total - y * y
        sd_y = math.sqrt(var_y) if var_y > FLAT else 0.0
        slant = (sums[cell, 4] / total - x * y) / sd_y if sd_y else 0.0
        var_x = sums[cell, 3] / total - x * x - slant * slant
        sd_x = math.sqrt(var_x) if var_x > FLAT else 0.0
        z = with_y = with_x = sd_z = 0.0
        if sums.shape[1] > PLANAR_SUMS:
            z = sums[cell, 6] / total
            with_y = (sums[cell, 8] / total - y * z) / sd_y if sd_y else 0.0
            with_x = (sums[cell, 7] / total - x * z - slant * with_y) / sd_x if sd_x else 0.0
            var_z = sums[cell, 9] / total - z * z - with_y * with_y - with_x * with_x
            # Alternating its sign cancels the third moment that the four nodes bring in.
            sd_z = math.sqrt(var_z) * (1 - 2 * (cell % 2)) if var_z > FLAT else 0.0
        across, up = 2 if sd_x or sd_z else 1, 2 if sd_y or sd_z else 1
        span = _span(column[cell], bits)
        for corner in range(across * up):
            side, tier = 2 * (corner % across) - 1, 2 * (corner // across) - 1
            cells[count] = cell
            nodes[0, count] = column[cell] + span * (x + tier * slant + side * sd_x)
            nodes[1, count] = y + tier * sd_y
            nodes[2, count] = z + tier * with_y + side * with_x + tier * side * sd_z
            nodes[3, count] = sums[cell, 0] / (across * up)
            count += 1
    return cells[:count], nodes[:, :count]
