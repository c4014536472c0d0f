"""What covariates do to a prior, as tables that apply to any rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ebrank.core.errors import InputError
from ebrank.core.types import Array
from ebrank.priors.design.basis import Points

CURVES = ("centre", "log_scale", "share")


class Shifts(NamedTuple):
    """What is added to each unit's centre, log scale, log odds of a large effect, and variance."""

    centre: Array
    log_scale: Array
    share: Array
    variance: Array


@dataclass(frozen=True, eq=False)
class Effect:
    """One covariate's part in each curve, as draws × points.

    A level that the fit never saw is like the average, give or take ``level_sd``. ``unseen`` marks
    those levels.
    """

    points: Points
    centre: Array
    log_scale: Array
    share: Array
    level_sd: float = 0.0
    unseen: Array | None = None

    @property
    def tables(self) -> list[Array]:
        return [self.centre, self.log_scale, self.share]

    @cached_property
    def moved(self) -> list[int]:
        """The places in ``CURVES`` of the curves that it changes."""
        return [index for index, table in enumerate(self.tables) if table.any()]

    @cached_property
    def stacked(self) -> Array:
        """Their tables, one above another."""
        return np.concatenate([self.tables[index] for index in self.moved])

    @property
    def matters(self) -> bool:
        return bool(self.moved)

    def for_levels(self, levels: Sequence[str] | None) -> Self:
        """The same effect, for data whose levels are numbered in this order."""
        name, is_text = self.points.name, self.points.knots is None
        if is_text != (levels is not None):
            kind = "text" if is_text else "numbers"
            raise InputError(f"The prior was fitted with {kind} in {name!r}: give {kind} there.")
        if levels is None or tuple(levels) == self.points.levels:
            return self
        known = {level: index for index, level in enumerate(self.points.levels)}
        missing, new = len(known), len(known) + 1
        source = np.array([*(known.get(level, new) for level in levels), missing])
        centre, log_scale, share = (np.pad(t, ((0, 0), (0, 1)))[:, source] for t in self.tables)
        unseen = np.append(np.zeros(new, bool) if self.unseen is None else self.unseen, True)
        points = Points(name, None, tuple(levels))
        return type(self)(points, centre, log_scale, share, self.level_sd, unseen[source])


@dataclass(frozen=True, eq=False)
class CovariateEffects:
    """The effects of all the covariates, in the order of ``Units.covariates``.

    ``intercept`` is added to the centre in each draw. ``largeness`` runs from 0 for a component of
    small effects to 1 for one of large effects, and ``share`` times it is added to its log weight.
    """

    effects: tuple[Effect, ...]
    intercept: Array
    largeness: Array

    @property
    def names(self) -> list[str]:
        return [effect.points.name for effect in self.effects]

    @property
    def text(self) -> list[str]:
        """The names of the covariates that have levels."""
        return [effect.points.name for effect in self.effects if effect.points.knots is None]

    @property
    def moves_centre(self) -> bool:
        return bool(self.intercept.any() or any(effect.centre.any() for effect in self.effects))

    def __call__(self, values: Array | None) -> Shifts:
        """The sums of the effects, each draws × units, for values that are covariates × units.

        Without values, they are those of one average unit.
        """
        units = 1 if values is None else values.shape[1]
        curves = np.zeros((len(Shifts._fields), len(self.intercept), units))
        curves[0] += self.intercept[:, None]
        if values is None:
            return Shifts(*curves)
        for effect, column in zip(self.effects, values, strict=True):
            if used := effect.moved:
                found = effect.points.look_up(effect.stacked, column)
                for index, part in zip(used, np.split(found, len(used)), strict=True):
                    curves[index] += part
            if effect.unseen is not None and effect.unseen.any():
                curves[-1] += effect.level_sd**2 * effect.unseen[effect.points.entries(column)]
        return Shifts(*curves)

    def take(self, draws: Array) -> Self:
        """The same effects, for some of their draws."""
        effects = tuple(
            replace(e, centre=e.centre[draws], log_scale=e.log_scale[draws], share=e.share[draws])
            for e in self.effects
        )
        return replace(self, effects=effects, intercept=self.intercept[draws])

    def for_data(self, levels: Mapping[str, Sequence[str] | None]) -> Self:
        """The effects, for data with these covariates: each one's levels, or None for a number."""
        if set(levels) != set(self.names):
            raise InputError(
                f"The prior was fitted with the covariates {', '.join(self.names)}: give a table "
                "with those columns, and name no others."
            )
        by_name = dict(zip(self.names, self.effects, strict=True))
        return replace(self, effects=tuple(by_name[n].for_levels(levels[n]) for n in levels))
