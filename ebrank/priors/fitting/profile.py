"""Maximum likelihood for every plug-in family: a shape's weights, and its centre and scale.

The weights are solved exactly for each centre and scale. By the envelope theorem the gradient of
that profile likelihood needs only the solved weights, so a few quasi-Newton steps finish the fit.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ebrank.core.errors import FitError
from ebrank.core.mixtures import log_sum
from ebrank.core.solver import GAP, solve_weights
from ebrank.core.types import Array
from ebrank.likelihoods.base import Slopes
from ebrank.priors.dependence import Dependence
from ebrank.priors.evidence import Evidence
from ebrank.priors.mixture import NormalMixture

# One coefficient of a ``Dependence``: its curve, and its power of x.
Term: TypeAlias = tuple[Literal["centre", "log_scale"], int]
CENTRE: Term = ("centre", 0)
SCALE: Term = ("log_scale", 0)
POWER: Term = ("log_scale", 1)
DEGREE = 2

# The fit stops when the next step promises less log-likelihood than this.
GAIN = 5e-3
MAX_STEPS = 200
# Where the variance is near 0, the likelihood hardly limits how fast it may rise with se. So the
# log scale's coefficients are free up to these sizes, and have a normal prior of this sd beyond.
FREE_SCALE, EXCESS_SD = np.array([np.inf, 1.0, 0.25]), 0.5


class Shape(NamedTuple):
    """The components of u, whose weights are free. If ``mirrored``, each stands for a ± pair."""

    means: Array
    sds: Array
    mirrored: bool = False


@dataclass(frozen=True, eq=False)
class Fit:
    """A shape with its best weights, at one centre and scale. ``terms`` are those estimated."""

    evidence: Evidence
    shape: Shape
    curves: Dependence
    terms: tuple[Term, ...]
    weights: Array
    log_likelihood: float

    @property
    def size(self) -> int:
        """The number of parameters. A run of neighbouring components has a place and a weight."""
        runs = np.count_nonzero(np.diff(self.weights > 0, prepend=False, append=False)) // 2
        return len(self.terms) + (2 * int(runs) - 1 if len(self.weights) > 1 else 0)

    @property
    def slope_count(self) -> int:
        """How many of the estimated coefficients make up the dependence."""
        return sum(power > 0 for _, power in self.terms)

    @property
    def centring(self) -> tuple[Term, ...]:
        """The estimated coefficients of the centre."""
        return of_centre(self.terms)

    @property
    def varies(self) -> bool:
        """Whether the centre or the scale depends on the standard error."""
        return bool(self.curves.centre[..., 1:].any() or self.curves.log_scale[..., 1:].any())

    @property
    def noise(self) -> Array:
        """Each node's estimate less its posterior mean, by Tweedie's formula."""
        return self._scores[0]["centre"] * self.evidence.se**2

    def with_wide(self, sds: Array, shares: Array) -> "Fit":
        """The fit with more components at its centre, which take these shares of the weight."""
        shape = self.shape._replace(
            means=np.append(self.shape.means, np.zeros(len(shares))),
            sds=np.concatenate([self.shape.sds, sds], axis=-1),
        )
        weights = np.append(self.weights * (1 - shares.sum()), shares)
        return replace(self, shape=shape, weights=weights)

    def slopes(self, terms: tuple[Term, ...]) -> tuple[Array, Array]:
        """The profile log-likelihood's gradient and information in these coefficients."""
        by_curve, shares = self._scores
        x = self.curves.position(self.evidence.se)
        scores = np.array([by_curve[curve] * x**power for curve, power in terms]).T
        root = np.sqrt(self.evidence.weight)[:, None]
        # What a change of weights could do as well is no information.
        free = root * scores
        free -= root * shares @ np.linalg.lstsq(root * shares, free, rcond=1e-8)[0]
        # A floor of about one unit's worth keeps steps finite along flat directions.
        scale = [self.evidence.spread**-2 if curve == "centre" else 1.0 for curve, _ in terms]
        excess = _excess(self.curves)
        pull = np.array([excess[power] * (curve == "log_scale") for curve, power in terms])
        floor = 0.1 * np.array(scale) + (pull != 0) / EXCESS_SD**2
        return self.evidence.weight @ scores - pull / EXCESS_SD, free.T @ free + np.diag(floor)

    def prior(self, family: str, **details: Any) -> NormalMixture:
        """The fit as a prior, without its unused components. Curves and sds may hold draws."""
        weights, means, sds = self._used
        curves = self.curves
        if self.varies:
            return NormalMixture(weights, means, sds, dependence=curves, family=family, **details)
        centre, scale = curves.centre[..., :1], np.exp(curves.log_scale[..., :1])
        return NormalMixture(weights, centre + scale * means, scale * sds, family=family, **details)

    @property
    def _used(self) -> tuple[Array, Array, Array]:
        used = self.weights > 0
        weights, means, sds = self.weights[used], self.shape.means[used], self.shape.sds[..., used]
        if self.shape.mirrored:
            return np.tile(weights / 2, 2), np.concatenate([means, -means]), np.tile(sds, 2)
        return weights, means, sds

    @cached_property
    def _scores(self) -> tuple[dict[str, Array], Array]:
        """Each node's derivative in its centre and log scale, and in the log of each weight."""
        evidence = self.evidence
        weights, means, sds = self._used
        centre, scale = (curve.T for curve in self.curves(evidence.se))
        shift, variance = (scale * means).T, (scale * sds).T ** 2
        prior = evidence.nodes, centre.T + shift, variance
        shares, by_mean, by_variance = _weighted(evidence.likelihood.slopes(*prior), weights)
        if evidence.selection:
            shown = _weighted(evidence.selection.slopes(*prior), weights)
            shares, by_mean, by_variance = np.subtract((shares, by_mean, by_variance), shown)
        if self.shape.mirrored:
            shares = sum(np.split(shares, 2))
        by_log_scale = by_mean * shift + 2 * by_variance * variance
        return {"centre": by_mean.sum(axis=0), "log_scale": by_log_scale.sum(axis=0)}, shares.T


def _weighted(slopes: Slopes, weights: Array) -> tuple[Array, Array, Array]:
    """Each component's share of each node, and its slopes times that share."""
    joint = np.log(weights)[:, None] + slopes.value
    shares = np.exp(joint - log_sum(joint.T))
    return shares, shares * slopes.by_mean, shares * slopes.by_variance


def flat_curves(evidence: Evidence, limits: tuple[float, float] | None = None) -> Dependence:
    """The data's centre and a scale of 1, for every standard error."""
    centre = np.zeros(DEGREE + 1)
    centre[0] = evidence.centre
    return Dependence(centre, np.zeros(DEGREE + 1), evidence.se_quantile(0.5), limits)


def centre_terms(evidence: Evidence) -> tuple[Term, ...]:
    """The centre is estimated, unless symmetry holds it at 0."""
    return () if evidence.symmetric else (CENTRE,)


def of_centre(terms: tuple[Term, ...]) -> tuple[Term, ...]:
    """Those of the terms that belong to the centre."""
    return tuple(term for term in terms if term[0] == "centre")


def move(curves: Dependence, terms: tuple[Term, ...], step: Array) -> Dependence:
    """The curves with ``step`` added to these coefficients. A 2-D step gives draws."""
    moved = {
        name: np.array(np.broadcast_to(getattr(curves, name), (*step.shape[:-1], DEGREE + 1)))
        for name in ("centre", "log_scale")
    }
    for (curve, power), change in zip(terms, step.T, strict=True):
        moved[curve][..., power] += change
    return replace(curves, centre=moved["centre"], log_scale=moved["log_scale"])


def weigh(
    evidence: Evidence,
    shape: Shape,
    curves: Dependence,
    terms: tuple[Term, ...] = (),
    start: Array | None = None,
) -> Fit:
    """The best weights for a shape at this centre and scale."""
    # Arrays are components × nodes, so that every loop runs along the long axis.
    centre, scale = curves(evidence.se)
    variance = (scale * shape.sds[:, None]) ** 2
    shift = scale * shape.means[:, None]
    means = centre + (np.array([shift, -shift]) if shape.mirrored else shift[None])
    logs = evidence.likelihood.log_marginal(evidence.nodes, means, variance)
    peak = logs.max(axis=(0, 1))
    # The floor, far below any weight that matters, spares the arithmetic from subnormal numbers.
    likelihood = np.exp(np.maximum(logs - peak, -100)).mean(axis=0).T
    if evidence.selection:
        shown = evidence.selection.log_chance(evidence.nodes, means, variance)
        selected = np.exp(shown).mean(axis=0).T
        weights, total = _selected_weights(likelihood, selected + 1e-300, evidence.weight, start)
    else:
        weights = solve_weights(likelihood, evidence.weight, start)
        total = float(evidence.weight @ np.log(likelihood @ weights))
    total += evidence.weight @ peak - (_excess(curves) ** 2).sum() / 2
    return Fit(evidence, shape, curves, terms, weights, float(total))


def optimise(fit: Fit, terms: tuple[Term, ...] | None = None, gain: float = GAIN) -> Fit:
    """Maximise over ``terms`` as well as the weights, by BFGS from the information matrix."""
    terms = fit.terms if terms is None else terms
    fit = replace(fit, terms=terms)
    if not terms:
        return fit
    gradient, information = fit.slopes(terms)
    # At first no step moves the centre by more than the data's spread, or the log scale by over 1.
    reach = np.abs(fit.curves.position(fit.evidence.se)).max()
    of_scale = np.array([curve == "log_scale" for curve, _ in terms])
    unit = np.where(of_scale, 1.0, fit.evidence.spread)
    longest = unit / np.array([max(min(reach, 2), 1) ** power for _, power in terms])
    for _ in range(MAX_STEPS):
        step = longest * np.linalg.solve(
            information * np.outer(longest, longest), gradient * longest
        )
        excess = np.abs(step / longest).max()
        step /= max(excess, 1)
        longest = longest * np.where(of_scale | (excess <= 1), 1, 2)
        while True:
            promised = gradient @ step
            if promised / 2 < gain:
                return fit
            trial = weigh(
                fit.evidence, fit.shape, move(fit.curves, terms, step), terms, fit.weights
            )
            gained = trial.log_likelihood - fit.log_likelihood
            if gained > 0.01 * promised:
                break
            step *= max(promised / (2 * (promised - gained)), 0.1)  # The top of the parabola.
        fit, previous, gradient = trial, gradient, trial.slopes(terms)[0]
        change, expected = previous - gradient, information @ step
        if change @ step > 1e-10 * (expected @ step):  # Less would be lost in rounding.
            information = information + np.outer(change, change) / (change @ step)
            information -= np.outer(expected, expected) / (step @ expected)
        else:
            information = information / 4  # Not concave here: try longer steps.
    raise FitError("The prior's centre and scale did not converge. Try another prior family.")


def without(fit: Fit, term: Term) -> Fit:
    """The best fit with this coefficient at 0."""
    curves = move(fit.curves, (term,), -getattr(fit.curves, term[0])[[term[1]]])
    terms = tuple(other for other in fit.terms if other != term)
    return optimise(weigh(fit.evidence, fit.shape, curves, terms, fit.weights))


def _excess(curves: Dependence) -> Array:
    """How many sds each coefficient of the log scale is beyond what is free."""
    return (curves.log_scale - curves.log_scale.clip(-FREE_SCALE, FREE_SCALE)) / EXCESS_SD


def _selected_weights(
    likelihood: Array, selected: Array, counts: Array, start: Array | None
) -> tuple[Array, float]:
    """Weights that maximise Σ log(likelihood·w / selected·w), for units kept by a cut-off.

    The tangent to −log(selected·w) lies below it, and turns the problem into the usual one with
    each component divided by its chance of selection. So each round gains.
    """
    weights = np.ones(selected.shape[1]) if start is None else start
    reached = -np.inf
    for _ in range(20 * MAX_STEPS):
        chance = (counts / (selected @ weights)) @ selected
        scaled = likelihood / chance
        scaled /= scaled.max(axis=1, keepdims=True)
        weights = solve_weights(scaled, counts, weights * chance) / chance
        weights /= weights.sum()
        density = likelihood @ weights / (selected @ weights)
        previous, reached = reached, float(counts @ np.log(density))
        if reached - previous < max(GAP, 1e-8 * counts.sum()):
            return weights, reached
    raise FitError("The prior's weights did not converge under the cut-off. Try another family.")
