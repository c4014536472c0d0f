"""Posteriors that some other model has made, and that are looked up by the unit's position."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ebrank.core.types import Array
from ebrank.data.blocks import Held
from ebrank.likelihoods.base import Units
from ebrank.likelihoods.normal import NORMAL
from ebrank.likelihoods.scales import EFFECT, Scale
from ebrank.numerics.mixtures import Mixture
from ebrank.posterior.protocol import Marginals, Posterior


@dataclass(frozen=True, eq=False)
class Lookup(Marginals):
    """``mixtures(positions)`` gives the laws of those units, as units × components."""

    mixtures: Callable[[Array], Mixture]
    components: int = 1
    has_atoms: bool = False

    def __call__(self, units: Units) -> Mixture:
        laws = self.mixtures(positions(units))
        return Mixture(*(np.ascontiguousarray(part, float)[None] for part in laws))


def indexed(
    estimate: Array,
    se: Array,
    mixtures: Callable[[Array], Mixture],
    *,
    components: int,
    has_atoms: bool = False,
    scale: Scale = EFFECT,
) -> Posterior:
    """Independent units whose laws, measured from the scale's origin, come from ``mixtures``.

    ``estimate``, from the same origin, and ``se`` give the Z-scores, which also break ties.
    """
    return Posterior(numbered(estimate, se), Lookup(mixtures, components, has_atoms), scale)


def as_given(mean: Array, sd: Array) -> Posterior:
    """Normal posteriors with these means and sds, which are not shrunk again."""

    def mixtures(rows: Array) -> Mixture:
        return Mixture(np.zeros((len(rows), 1)), mean[rows, None], sd[rows, None])

    return indexed(mean, sd, mixtures, components=1)


def numbered(estimate: Array, se: Array) -> Held:
    """Units that know their own positions."""
    return Held(Units(NORMAL, estimate, se, extra=np.arange(len(se), dtype=float)[None]))


def positions(units: Units) -> Array:
    """The positions of ``numbered`` units."""
    assert units.extra is not None
    return units.extra[0].astype(np.intp)
