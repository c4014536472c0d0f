"""A study of any size as a few thousand weighted nodes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ebrank.core.types import Array
from ebrank.data.blocks import Blocks, collect
from ebrank.likelihoods.base import Likelihood, Units
from ebrank.numerics.cells import Cells, Grid, Nodes

# Up to this many units or nodes are used as they are.
FEW_NODES = 2000
# Cells for the ensemble, in se and in log se. Its tails are then right to about 1e-4 of themselves.
FINE_CELL = (0.2, 0.1)


@dataclass(frozen=True, eq=False)
class Compressed:
    """Units that are compressed once, for any number of priors: with their signs, or without."""

    blocks: Blocks

    @cached_property
    def signed(self) -> Units:
        return compress(self.blocks, folded=False)

    @cached_property
    def folded(self) -> Units:
        return compress(self.blocks, folded=True)

    def nodes(self, *, folded: bool) -> Units:
        return self.folded if folded else self.signed


def compress(blocks: Blocks, *, folded: bool) -> Units:
    """The study's nodes, in one order whatever that of its rows; of |estimate| if ``folded``."""
    if blocks.count <= FEW_NODES or not next(blocks.map_units(_compressible)):
        units = blocks.held().units
        units = units.unsigned() if folded else units
        return replace(units[canonical_order(units)], weight=np.ones(blocks.count))
    centre = 0.0
    if not folded:
        estimates = collect(blocks, _estimate)
        estimates.partition(blocks.count // 2)
        centre = float(estimates[blocks.count // 2])
        del estimates
    grid = Grid(centre, min(blocks.map(_smallest_se)), *FINE_CELL, units=blocks.count)
    return _nodes(blocks.likelihood, grid, blocks.map_units(partial(_cells, grid, folded)))


def regridded(nodes: Units, grid: Grid) -> Units:
    """Nodes that are ``compressible``, compressed again on a coarser grid."""
    return _nodes(nodes.likelihood, grid, [_cells(grid, False, nodes)])


def as_points(nodes: Units) -> Nodes:
    """The nodes' two coordinates and weights, as cells and tables take them."""
    return Nodes(nodes.estimate, nodes.se, nodes.counts)


def canonical_order(units: Units) -> Array:
    """An order of the units that does not depend on that of the rows: by se, then estimate."""
    order = np.lexsort([units.estimate, units.se])
    others = [row for rows in (units.covariates, units.extra) if rows is not None for row in rows]
    if others:
        # Sorting on every column is slow, so it is done only for the units that still tie.
        same = (np.diff(units.se[order]) == 0) & (np.diff(units.estimate[order]) == 0)
        tied = np.append(same, False) | np.append(False, same)
        rows = order[tied]
        order[tied] = rows[np.lexsort([key[rows] for key in (*others, units.estimate, units.se)])]
    return order


def _compressible(units: Units) -> bool:
    return units.compressible


def _estimate(estimate: Array, se: Array) -> Array:
    return estimate


def _smallest_se(estimate: Array, se: Array) -> float:
    return float(se.min(initial=np.inf))


def _cells(grid: Grid, folded: bool, units: Units) -> Cells:
    estimate = np.abs(units.estimate) if folded else units.estimate
    third = None if units.extra is None else units.extra[0]
    return grid.cells(estimate, units.se, units.weight, third)


def _nodes(likelihood: Likelihood, grid: Grid, cells: Iterable[Cells]) -> Units:
    (estimate, se, weight), third = grid.layered_nodes(cells)
    return Units(likelihood, estimate, se, None if third is None else third[None], weight=weight)
