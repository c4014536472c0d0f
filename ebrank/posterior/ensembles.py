"""The posterior ensemble H̄: the mean of the units' posteriors (Louis & Ruczinski, equation 5)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ebrank.core.cells import Grid, Nodes
from ebrank.core.compiled import in_threads
from ebrank.core.errors import InputError
from ebrank.core.mixtures import Mixture, mass_above, upper_quantile
from ebrank.core.types import Array, By, Seed
from ebrank.data.summaries import resolve_by, summarise
from ebrank.priors.mixture import NormalMixture
from ebrank.priors.registry import PriorLike, Study, prepare

# More posterior components than this are compressed as units are, in cells of this size.
FEW_COMPONENTS = 2000
COMPONENT_CELL = (0.15, 0.1)
# A component that holds less than this much of one unit is dropped.
NEGLIGIBLE = 1e-13
# Draws × units × components that a ranking may evaluate. With more units the hyperparameters are
# better known, so fewer draws serve.
TERMS = 600_000
FEWEST_DRAWS, MOST_DRAWS = 16, 1000


@dataclass(frozen=True, eq=False, repr=False)
class Ensemble:
    """The estimated distribution of these units' true effects; of their sizes if ``folded``."""

    weight: Array
    mean: Array
    sd: Array
    folded: bool

    def sf(self, t: ArrayLike) -> Any:
        """The share of true effects above t."""
        return _each(lambda at: min(self._above(at)[0], 1.0), t)

    def cdf(self, t: ArrayLike) -> Any:
        """The share of true effects at or below t."""
        return _each(lambda at: max(1 - self._above(at)[0], 0.0) if at > -np.inf else 0.0, t)

    def ppf(self, q: ArrayLike) -> Any:
        """The smallest t with ``cdf(t) >= q``."""
        if np.any(np.less(q, 0) | np.greater(q, 1)):
            raise InputError("A quantile's q must be between 0 and 1.")
        return _each(self._quantile, q)

    def sample(self, n: int | tuple[int, ...], rng: Seed = None) -> Array:
        """``n`` independent draws."""
        rng = np.random.default_rng(rng)
        component = rng.choice(len(self.weight), n, p=self.weight / self.weight.sum())
        draws = self.mean[component] + self.sd[component] * rng.standard_normal(n)
        return np.abs(draws) if self.folded else draws

    def threshold(self, tail: float) -> tuple[float, float]:
        """The t with a share ``tail`` beyond it, and how much of an atom at t that takes in."""
        # The excess puts t at the lower edge of a gap between units, where rounding cannot move it.
        t = upper_quantile(self.weight, self.mean, self.sd, tail * (1 + 1e-10), self.folded)
        above, at = self._above(t)
        return t, float(np.clip((tail - above) / at, 0, 1)) if at else 0.0

    def mirrored(self) -> Self:
        """The ensemble of −θ."""
        return type(self)(self.weight, -self.mean, self.sd, self.folded)

    @classmethod
    def average(cls, parts: list[Self]) -> Self:
        """The mean of equally likely ensembles."""
        weight, mean, sd = map(
            np.concatenate, zip(*((p.weight, p.mean, p.sd) for p in parts), strict=True)
        )
        return cls(weight / len(parts), mean, sd, parts[0].folded)

    def __repr__(self) -> str:
        low, middle, high = self.ppf([0.05, 0.5, 0.95])
        of = "|θ|" if self.folded else "θ"
        return f"<Ensemble of {of}: median {middle:.4g}, 90% from {low:.4g} to {high:.4g}>"

    def _above(self, t: float) -> tuple[float, float]:
        return mass_above(self.weight, self.mean, self.sd, float(t), self.folded)

    def _quantile(self, q: float) -> float:
        if 0 < q < 1:
            return upper_quantile(self.weight, self.mean, self.sd, 1 - q, self.folded)
        place = np.abs(self.mean) if self.folded else self.mean
        ends = np.where(self.sd > 0, np.inf if q else (0 if self.folded else -np.inf), place)
        return float(ends.max() if q else ends.min())


def ensemble(
    data: Any,
    se: ArrayLike | None = None,
    *,
    prior: PriorLike = "auto",
    by: By | None = None,
    df: ArrayLike | None = None,
    **options: Any,
) -> Ensemble:
    """H̄, the estimated distribution of these units' true effects.

    With ``by="magnitude"`` it is the distribution of |θ|. The arguments are those of ``fit``.

    Examples
    --------
    >>> H = ensemble([-2.0, 2.0], [1.0, 1.0], prior=NormalMixture([1], [0], [1]))
    >>> round(H.cdf(0.0), 3)
    0.5
    """
    summaries = summarise(data, se, df)
    study = prepare(summaries, prior, resolve_by(by, genetic=summaries.genetic), **options)
    return Ensemble.average(ensembles_by_draw(study))


def working_prior(study: Study) -> NormalMixture:
    """The study's prior, with as many of its draws as a ranking averages over."""
    terms = study.count * study.prior.weights.shape[-1]
    return study.prior.thinned(int(np.clip(TERMS / terms, FEWEST_DRAWS, MOST_DRAWS)))


def ensembles_by_draw(study: Study) -> list[Ensemble]:
    """H̄ given each draw of ``working_prior``."""
    prior, nodes = working_prior(study), study.nodes
    # Cells are measured from a fixed place, so that those of different batches add.
    grid = Grid(float(np.median(nodes.estimate)), float(np.median(nodes.se)), *COMPONENT_CELL)
    many = len(nodes.weight) * prior.weights.shape[-1] > FEW_COMPONENTS

    def components(batch: slice) -> list[tuple[Any, Nodes]]:
        """For each draw, the batch's normal components (as cells, if many) and its atoms."""
        posterior = prior.posterior(nodes.estimate[batch], nodes.se[batch])
        units = posterior.weight * nodes.weight[batch, None]
        found = []
        for draw in zip(posterior.mean, posterior.sd, units, strict=True):
            kept, atom = draw[2] > NEGLIGIBLE, draw[1] == 0
            normals, atoms = (Nodes(*(a[kept & kind] for a in draw)) for kind in (~atom, atom))
            found.append((grid.cells(*normals) if many else normals, atoms))
        return found

    ensembles = []
    for found in zip(*in_threads(components, prior.batches(len(nodes.weight))), strict=True):
        normals, atoms = zip(*found, strict=True)
        places, _, units = map(np.concatenate, zip(*atoms, strict=True))
        places, which = np.unique(places, return_inverse=True)
        points = Nodes(places, np.zeros(len(places)), np.bincount(which, units))
        parts = [*([grid.nodes(normals)] if many else normals), points]
        mean, sd, units = map(np.concatenate, zip(*parts, strict=True))
        ensembles.append(Ensemble(units / study.count, mean, sd, study.by == "magnitude"))
    return ensembles


def oriented(theta: Array, by: By) -> Array:
    """θ, −θ or |θ|: whichever is larger for a better unit."""
    return np.abs(theta) if by == "magnitude" else -theta if by == "lowest" else theta


def oriented_posterior(posterior: Mixture, by: By) -> Mixture:
    """That of −θ, if lowest is best. Magnitudes are left to the functions that take ``folded``."""
    return posterior._replace(mean=-posterior.mean) if by == "lowest" else posterior


def oriented_ensembles(study: Study) -> list[Ensemble]:
    """H̄ given each draw of the prior; that of −θ if lowest is best."""
    return [h.mirrored() if study.by == "lowest" else h for h in ensembles_by_draw(study)]


def _each(function: Any, values: ArrayLike) -> Any:
    points = np.asarray(values, float)
    results = np.array([np.nan if x != x else function(x) for x in points.ravel().tolist()])
    return results.reshape(points.shape) if points.ndim else float(results[0])
