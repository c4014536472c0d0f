"""Up to three tables of one function, each for the units that those before it could not serve."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from ebrank.core.types import Array
from ebrank.numerics.cells import Nodes, spaced, weighted_quantile
from ebrank.numerics.table import FEW_UNITS, MARGIN, Axes, Function, leading_bar, tabulate

# A straight table has a knot for every so many units, up to a limit.
UNITS_PER_KNOT, MOST_KNOTS = 40, 60_000
# In a finer table, knots are this many times closer along a row, and rows this many times closer.
ALONG, BETWEEN = 4, 3


def tabulate_in_layers(
    function: Function,
    nodes: Nodes,
    axes: Axes,
    tolerance: Callable[[Array, Array], Array],
    leaders: Mapping[int, float],
) -> Function:
    """``tabulate``, with further tables for the patches that it would evaluate unit by unit.

    ``leaders`` gives, for some quantities, how many of the units with the largest values are still
    to be evaluated directly.
    """
    tables, found, weights, leading = [], [], [], list(leaders)
    for layout in (_as_given, _straight, _finer):
        if nodes.weight.sum() < FEW_UNITS:
            break
        table = tabulate(function, *layout(nodes, axes), tolerance)
        if not table.trusted.size:
            continue
        narrowed = replace(table, values=table.values.take(leading, axis=-1))
        values, left = narrowed.interpolate(nodes.estimate, nodes.se)
        values[:, left] = np.nan
        tables.append(table)
        found.append(values)
        weights.append(nodes.weight)
        nodes = nodes.take(left)
    if not tables:
        return function
    values, weight = np.hstack(found), np.concatenate(weights)
    bars = [leading_bar(row, weight, leaders[q]) for row, q in zip(values, leading, strict=True)]
    for table in reversed(tables):
        trusted = table.distrusting((table.values[..., leading] > bars).any(axis=-1))
        function = replace(trusted, function=function)
    return function


def _as_given(nodes: Nodes, axes: Axes) -> tuple[Nodes, Axes]:
    return nodes, axes


def _straight(nodes: Nodes, axes: Axes) -> tuple[Nodes, Axes]:
    """Columns evenly spaced in the estimate itself, and the nodes that they are to cover.

    Columns of equal z cross a mode or an edge that is far from the centre at a slant.
    """
    some = nodes.take(spaced(len(nodes.se)))
    low, high = weighted_quantile(some.estimate, some.weight, [0.02, 0.98])
    precise, noisy = weighted_quantile(some.se, some.weight, [0.01, 0.99])
    rows = np.log(noisy / precise) / axes.height + 2 * MARGIN
    spacing = (high - low) * rows / min(nodes.weight.sum() / UNITS_PER_KNOT, MOST_KNOTS)
    centre, blur = (low + high) / 2, 100 * max(high - low, noisy)
    near = (np.abs(nodes.estimate - centre) < high - low) & (precise / 1.2 < nodes.se)
    near &= nodes.se < 1.2 * noisy
    # Knots further apart than those that failed could step over what made them fail.
    near &= spacing < 2 * axes.spacing(nodes.estimate, nodes.se)
    return nodes.take(near), Axes(centre, blur, axes.height, spacing / blur)


def _finer(nodes: Nodes, axes: Axes) -> tuple[Nodes, Axes]:
    """For corners, such as a quantile has where it meets an atom."""
    return nodes, axes._replace(height=axes.height / BETWEEN, step=axes.step / ALONG)
