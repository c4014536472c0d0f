"""The scale that results are quoted on, and its link to the scale of the prior."""

from dataclasses import dataclass
from typing import Protocol

from ebrank.core.mixtures import Mixture
from ebrank.core.types import Array


class Link(Protocol):
    """An increasing map from a natural scale to the whole real line."""

    @property
    def name(self) -> str: ...

    def __call__(self, natural: Array) -> Array: ...

    def inverse(self, theta: Array) -> Array: ...

    def moments(self, law: Mixture) -> tuple[Array, Array]:
        """The mean and sd on the natural scale, of mixtures on the link's scale."""


@dataclass(frozen=True)
class Identity:
    """The link of effects and means."""

    name: str = "identity"

    def __call__(self, natural: Array) -> Array:
        return natural

    def inverse(self, theta: Array) -> Array:
        return theta

    def moments(self, law: Mixture) -> tuple[Array, Array]:
        return law.moments()


@dataclass(frozen=True)
class Scale:
    """What a result measures: ``effect``, ``mean``, ``proportion``, ``ratio`` or ``rate``.

    A prior is on the link's scale. Signs and magnitudes are measured from ``origin``, a point on
    that scale, so posteriors are laws of link(value) − origin.
    """

    name: str
    link: Link = Identity()
    origin: float = 0.0

    def natural(self, theta: Array) -> Array:
        """The values to quote, for these points of a posterior."""
        return self.link.inverse(theta + self.origin)

    def working(self, natural: Array) -> Array:
        """The inverse of ``natural``."""
        return self.link(natural) - self.origin

    def moments(self, posterior: Mixture) -> tuple[Array, Array]:
        """The mean and sd to quote."""
        return self.link.moments(posterior._replace(mean=posterior.mean + self.origin))


EFFECT = Scale("effect")
