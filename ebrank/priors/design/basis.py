"""Covariates as the columns of a regression, in groups that are shrunk together.

A number gives a straight line and a few smooth bends. Text gives a column for each level. Every
column has mean 0 over the units, so a coefficient of 0 means "like the average unit".
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from ebrank.core.types import Array
from ebrank.data.blocks import MOST_COLUMN_LEVELS

# A number's effect is linear between these quantiles, and level beyond the outer two, so that one
# wild value cannot steer it.
KNOT_QUANTILES = np.array([0.002, 0.03, 0.12, 0.3, 0.5, 0.7, 0.88, 0.97, 0.998])
# Bends are cosines in the number's quantile. The j-th has a prior sd in proportion to 1/j.
BENDS = 4


@dataclass(frozen=True, eq=False)
class Points:
    """The values of one covariate at which an effect is recorded: ``knots``, or text ``levels``.

    A table of effects has an entry for each point, and a last one for a missing value.
    """

    name: str
    knots: Array | None = None
    levels: tuple[str, ...] = ()

    def __len__(self) -> int:
        return 1 + len(self.levels if self.knots is None else self.knots)

    def entries(self, values: Array) -> Array:
        """For text, each unit's place in a table."""
        return np.where(np.isnan(values), len(self) - 1, values).astype(np.intp)

    def places(self, values: Array) -> Array:
        """Each unit's place in a table, which for a number may be between two entries."""
        if self.knots is None:
            return self.entries(values)
        place = np.interp(values, self.knots, np.arange(len(self.knots)))
        place[~np.isfinite(values)] = len(self) - 1
        return place

    def look_up(self, table: Array, values: Array) -> Array:
        """Each row of a table at these values of the covariate: rows × units."""
        if self.knots is None:
            return table[:, self.entries(values)]
        place = self.places(values)
        left = place.astype(np.intp)
        return table.take(left, axis=1) + np.diff(table, append=0).take(left, axis=1) * (
            place - left
        )


class Group(NamedTuple):
    """Columns whose coefficients share a prior variance.

    ``covariate`` is an index, or None for the group that holds every number's straight line.
    """

    covariate: int | None
    kind: Literal["line", "bends", "missing", "levels"]
    columns: Array


@dataclass(frozen=True, eq=False)
class Design:
    """The columns of some covariates.

    Attributes
    ----------
    points
        For each covariate, where its columns are tabulated.
    tables
        For each covariate, its columns × points. Text with many levels has no columns.
    groups
        The groups of columns. A line is in two: its own, and that of all the lines.
    """

    points: tuple[Points, ...]
    tables: tuple[Array, ...]
    groups: tuple[Group, ...]

    @classmethod
    def of(
        cls, levels: Mapping[str, Sequence[str] | None], values: Array, weight: Array | None = None
    ) -> Self:
        """The design of ``values``, which is covariates × units, as ``Units.covariates`` is.

        ``levels`` has each covariate's name, with its levels, or with None if it is a number.
        """
        weight = np.ones(values.shape[1]) if weight is None else weight
        all_points, tables, groups, width = [], [], [], 0
        for index, (name, own_levels) in enumerate(levels.items()):
            if own_levels is None:
                points, parts = _number(name, values[index], weight)
            else:
                points, parts = _text(Points(name, None, tuple(own_levels)), values[index], weight)
            for kind, table in parts.items():
                groups.append(Group(index, kind, width + np.arange(len(table))))
                width += len(table)
            all_points.append(points)
            tables.append(np.concatenate([np.empty((0, len(points))), *parts.values()]))
        lines = [group.columns for group in groups if group.kind == "line"]
        if len(lines) > 2:
            groups.append(Group(None, "line", np.concatenate(lines)))
        return cls(tuple(all_points), tuple(tables), tuple(groups))

    @property
    def width(self) -> int:
        """The number of columns."""
        return sum(map(len, self.tables))

    @cached_property
    def many_levels(self) -> list[int]:
        """The text covariates that have too many levels for columns. Fit these level by level."""
        return [i for i, p in enumerate(self.points) if len(p.levels) > MOST_COLUMN_LEVELS]

    def columns(self, values: Array) -> Array:
        """The design matrix, as columns × units."""
        parts = map(Points.look_up, self.points, self.tables, values)
        return np.concatenate([np.empty((0, values.shape[1])), *parts])

    def effects(self, coefficients: Array) -> list[Array]:
        """From rows of coefficients, each covariate's effect at its points: rows × points."""
        parts = np.split(coefficients, np.cumsum(list(map(len, self.tables)))[:-1], axis=-1)
        return [part @ table for part, table in zip(parts, self.tables, strict=False)]


Parts = dict[Literal["line", "bends", "missing", "levels"], Array]


def _text(points: Points, values: Array, weight: Array) -> tuple[Points, Parts]:
    """An indicator of each level that occurs, less its mean. A missing value is a level too."""
    share = np.bincount(points.entries(values), weight, len(points)) / weight.sum()
    if np.count_nonzero(share) < 2 or len(points.levels) > MOST_COLUMN_LEVELS:
        return points, {}
    return points, {"levels": (np.eye(len(points)) - share[:, None])[share > 0]}


def _number(name: str, values: Array, weight: Array) -> tuple[Points, Parts]:
    """A line of sd 1, bends that are uncorrelated with it, and an indicator of a missing value."""
    known = np.isfinite(values)
    if not known.any():
        return Points(name, np.zeros(1)), {}
    known_share = weight[known].sum() / weight.sum()
    values, weight = values[known], weight[known] / weight[known].sum()
    quantiles = np.quantile(values, KNOT_QUANTILES, weights=weight, method="inverted_cdf")
    if quantiles[0] == quantiles[-1]:  # A rare flag is constant between the outer quantiles.
        quantiles[[0, -1]] = values.min(), values.max()
    knots, which = np.unique(quantiles, return_inverse=True)
    parts: Parts = {}
    if len(knots) > 1:
        place = np.bincount(which, KNOT_QUANTILES) / np.bincount(which)
        frequencies = np.arange(1, min(BENDS, len(knots) - 2) + 1)[:, None]
        line = (knots - knots[0]) / np.ptp(knots)
        table = np.vstack([line, np.cos(np.pi * frequencies * place) / frequencies])
        columns = np.array([np.interp(values, knots, row) for row in table])
        table -= (columns @ weight)[:, None]
        covariance = np.atleast_2d(np.cov(columns, aweights=weight, bias=True))
        table[1:] -= np.outer(covariance[0, 1:] / covariance[0, 0], table[0])
        table[0] /= np.sqrt(covariance[0, 0])
        table = np.pad(table, ((0, 0), (0, 1)))
        parts = {"line": table[:1], "bends": table[1:]} if len(table) > 1 else {"line": table}
    if not known.all():
        parts["missing"] = np.append(np.full(len(knots), known_share - 1), known_share)[None]
    return Points(name, knots), parts
