"""The log-likelihood for the sampler: the cheapest approximation that is accurate enough.

NUTS needs some 50,000 gradients, and an exact one integrates θ out of every component at every
node. Two things save time: expanding those integrals once, about the mode; and keeping only a
sample of the nodes. A quadratic then restores the exact gradient and curvature at the mode.
Each approximation is checked against the exact log-likelihood, and the last of them is exact.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np

from ebrank.core.types import Array
from ebrank.data.compression import inclusion_chances, systematic_sample
from ebrank.priors.bayes import kernels
from ebrank.priors.bayes.blueprint import Blueprint
from ebrank.priors.bayes.kernels import Curves, Frame, Remainder, Sites

# Over the posterior, the error may have an sd of this much for each parameter, up to a limit. That
# moves the parameters' means by 0.01 to 0.05 sd, which is about their Monte Carlo error.
TOLERANCE, MOST_ERROR = 0.012, 0.3
# A sample has at least this many nodes, and this many nodes × components. Fewer would save little.
FEWEST_NODES, FEWEST_TERMS = 64, 2500
NO_REMAINDER = Remainder(np.empty(0), 0.0, np.empty(0), np.empty((0, 0)))


@dataclass(frozen=True, eq=False)
class Surrogate:
    """A log-likelihood. Without fixed ``sites`` it expands them at each point, which is exact."""

    blueprint: Blueprint
    sites: Sites | None = None
    remainder: Remainder = field(default=NO_REMAINDER)

    def __call__(self, parameters: Array) -> tuple[float, Array, Array]:
        """The log-likelihood, its gradient, and the log density of each site."""
        sites = self.expand(parameters) if self.sites is None else self.sites
        return kernels.log_likelihood(parameters, self._curves, sites, self.remainder)

    def log_posterior(self, frame: Frame, x: Array) -> tuple[float, Array]:
        """The log density of the sampler's coordinates, and its gradient."""
        sites = self.expand(kernels.locate(x, frame)[1]) if self.sites is None else self.sites
        return kernels.log_posterior(x, frame, self._curves, sites, self.remainder)

    def expanded_at(self, parameters: Array) -> Self:
        """The same, with its sites fixed. It stays exact if the likelihood is normal."""
        return replace(self, sites=self.expand(parameters))

    def expand(self, parameters: Array) -> Sites:
        """The sites about these parameters. A selection adds sites with negative counts."""
        blueprint, nodes = self.blueprint, self.blueprint.nodes
        centre, scale = kernels.centre_and_scale(parameters, self._curves)
        tau_squared, own = parameters[-blueprint.masses - 1], slice(len(nodes))
        mean = centre[own] + blueprint.means[:, None] * scale[own]
        variance = tau_squared * (blueprint.sds[:, None] * scale[own]) ** 2
        value, slope, by_variance = nodes.likelihood.slopes(nodes, mean, variance)
        if blueprint.selection is not None:
            shown = blueprint.selection.slopes(nodes, mean, variance)
            pairs = zip((value, slope, by_variance), shown, strict=True)
            value, slope, by_variance = map(np.hstack, pairs)
        # A normal density's second derivative in its mean is twice its first in its variance.
        precision = slope * slope - 2 * by_variance
        expansion = map(np.ascontiguousarray, (value + self._log_portion, slope, precision))
        return Sites._make((*expansion, centre, scale, tau_squared, *self._constants))

    @cached_property
    def _copies(self) -> int:
        return 1 if self.blueprint.selection is None else 2

    @cached_property
    def _log_portion(self) -> Array:
        return np.log(self.blueprint.portion)[:, None]

    @cached_property
    def _constants(self) -> tuple[Array, ...]:
        blueprint = self.blueprint
        counts = np.outer([1.0, -1.0][: self._copies], blueprint.nodes.counts).ravel()
        return (
            counts,
            np.array(blueprint.means),
            np.array(blueprint.sds),
            blueprint.mass.astype(np.int64),
        )

    @cached_property
    def _curves(self) -> Curves:
        nodes = len(self.blueprint.nodes)
        rows = np.tile(np.arange(nodes), self._copies)
        matrix = self.blueprint.matrix[np.append(rows, nodes + rows)]
        offset = self.blueprint.held[:, rows].ravel()
        return Curves(
            offset, matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), matrix.data
        )


class Probes:
    """Some draws of the parameters, with the exact log-likelihood of each."""

    def __init__(self, exact: Surrogate, parameters: Array) -> None:
        self.parameters = parameters
        self.values = np.array([exact(point)[0] for point in parameters])

    def accept(self, surrogate: Surrogate) -> bool:
        """Whether its error varies by less than the tolerance among these draws."""
        errors = self.values - [surrogate(point)[0] for point in self.parameters]
        return bool(np.std(errors) <= min(TOLERANCE * (self.parameters.shape[1] - 1), MOST_ERROR))


def surrogates(
    exact: Surrogate, whole: Surrogate, mode: Array, probes: Probes
) -> Iterator[Surrogate]:
    """The approximations that the probes accept, from the cheapest; and then ``exact``.

    ``whole`` has every node, expanded at the ``mode``.
    """
    blueprint = exact.blueprint
    steps = np.diag(0.01 * np.maximum(np.std(probes.parameters, axis=0), 1e-9 * np.abs(mode)))
    # Fixed sites are exact in the masses, so only the other steps need new ones.
    sources = [exact] * (len(mode) - blueprint.masses) + [whole] * blueprint.masses
    height, slope, base = whole(mode)
    moved = np.array([source(mode + step)[1] for source, step in zip(sources, steps, strict=True)])

    def corrected(part: Surrogate) -> Surrogate:
        own_height, own_slope, _ = part(mode)
        gap = slope - own_slope
        gaps = moved - [part(mode + step)[1] for step in steps]
        hessian = (gaps - gap) / steps.diagonal()[:, None]
        remainder = Remainder(mode, height - own_height, gap, (hessian + hessian.T) / 2)
        return replace(part, remainder=remainder)

    # What a quadratic misses at a node grows as the cube of the change in its log density.
    cubes = sum(np.abs(whole(point)[2] - base) ** 3 for point in probes.parameters)
    importance = blueprint.nodes.counts * np.reshape(cubes, (-1, len(blueprint.nodes))).sum(axis=0)

    def samples(least: int) -> Iterator[Blueprint]:
        sizes = (least * 1.6 ** np.arange(30)).astype(int)
        return (
            _sampled(blueprint, importance, size) for size in sizes[sizes < len(importance) / 1.5]
        )

    least = max(FEWEST_NODES, FEWEST_TERMS // max(len(blueprint.sds), 10))
    fixed = (Surrogate(part).expanded_at(mode) for part in samples(least))
    for candidates in (fixed, [whole], map(Surrogate, samples(FEWEST_NODES))):
        yield from islice(filter(probes.accept, map(corrected, candidates)), 1)
    yield exact


def _sampled(blueprint: Blueprint, importance: Array, size: int) -> Blueprint:
    """A systematic sample of the nodes, with probability in proportion to their importance."""
    chance = inclusion_chances(importance + 1e-3 * importance.mean() + 1e-300, size)
    rows = systematic_sample(chance)
    return blueprint.subset(rows, blueprint.nodes.counts[rows] / chance[rows])
