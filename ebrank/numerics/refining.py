"""A second, finer table, for functions with corners: a quantile has one where it meets an atom."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ebrank.core.types import Array
from ebrank.numerics.cells import Nodes
from ebrank.numerics.table import Axes, Function, Table, tabulate

# Knots are this many times closer along a row, and rows this many times closer together.
ALONG, BETWEEN = 4, 3


def tabulate_twice(
    function: Function, nodes: Nodes, axes: Axes, tolerance: Callable[[Array, Array], Array]
) -> Table:
    """``tabulate``, with a finer table for the patches that it would evaluate unit by unit."""
    table = tabulate(function, nodes, axes, tolerance)
    if not table.trusted.size:
        return table
    marked = replace(table, function=lambda estimate, se: np.full(len(se), np.nan))
    left = np.isnan(marked(nodes.estimate, nodes.se)[0])
    finer = axes._replace(height=axes.height / BETWEEN, step=axes.step / ALONG)
    rest = Nodes(*(part[left] for part in nodes))
    return replace(table, function=tabulate(function, rest, finer, tolerance))
