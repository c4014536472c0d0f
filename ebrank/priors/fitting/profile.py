"""Maximum likelihood for the named families: a shape's weights, its centre and its scale.

The weights are solved exactly for each centre and scale. By the envelope theorem the gradient of
that profile likelihood needs only the solved weights, so a few quasi-Newton steps finish the fit.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ebrank.core.errors import FitError
from ebrank.core.types import Array
from ebrank.numerics.cells import weighted_quantile
from ebrank.priors.dependence import Dependence
from ebrank.priors.evidence import Evidence
from ebrank.priors.fitting.dictionary import Normals
from ebrank.priors.fitting.marginal import MixtureScores, likelihood_columns, mixture_scores
from ebrank.priors.mixture import NormalMixture

# One coefficient of a ``Dependence``: its curve, and its power of x.
Term: TypeAlias = tuple[Literal["centre", "log_scale"], int]
CENTRE: Term = ("centre", 0)
SCALE: Term = ("log_scale", 0)
POWER: Term = ("log_scale", 1)

# The fit stops when the next step promises less log-likelihood than this.
GAIN = 5e-3
MAX_STEPS = 200
# Where the variance is near 0, the likelihood hardly limits the power of se in the scale. So an
# estimated power has a normal prior of this sd beyond ±1.
EXCESS_SD = 0.5


class Shape(NamedTuple):
    """The components of u, whose weights are free. If ``mirrored``, each stands for a ± pair."""

    means: Array
    sds: Array
    mirrored: bool = False

    def weighted(self, weights: Array) -> Normals:
        return Normals(weights, *self)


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
    def varies(self) -> bool:
        """Whether the centre or the scale depends on the standard error."""
        return bool(self.curves.centre[..., 1:].any() or self.curves.log_scale[..., 1:].any())

    @property
    def components(self) -> Normals:
        """Those that have any weight."""
        return self.shape.weighted(self.weights).take(self.weights > 0)

    @cached_property
    def scores(self) -> MixtureScores:
        """Those of ``components``."""
        evidence, used = self.evidence, self.components
        centre, scale = (curve[0] for curve in self.curves(evidence.design_se))
        log_weight, variance = np.log(used.weights)[:, None], (used.sds[:, None] * scale) ** 2
        means = used.at(centre, scale)
        return mixture_scores(evidence.nodes, evidence.selection, log_weight, means, variance)

    def slopes(self) -> tuple[Array, Array]:
        """The profile log-likelihood's gradient and information in the estimated coefficients."""
        evidence, scores = self.evidence, self.scores
        scale = self.curves(evidence.design_se)[1][0]
        by_scale = self.components.by_log_scale(scores, scale).sum(axis=0)
        by_term = {
            CENTRE: scores.by_mean.sum(axis=0),
            SCALE: by_scale,
            POWER: by_scale * self.curves.position(evidence.design_se),
        }
        root = np.sqrt(evidence.weight)[:, None]
        own, by_weight = (
            root * np.array([by_term[t] for t in self.terms]).T,
            root * scores.by_log_weight.T,
        )
        # What a change of weights could do as well is no information.
        free = own - by_weight @ np.linalg.lstsq(by_weight, own, rcond=1e-8)[0]
        # A floor of about one unit's worth keeps steps finite along flat directions.
        floor = np.array([0.1 / evidence.spread**2 if t == CENTRE else 0.1 for t in self.terms])
        pull = _excess(self.curves, self.terms) * np.array([t == POWER for t in self.terms])
        floor += (pull != 0) / EXCESS_SD**2
        return root[:, 0] @ own - pull / EXCESS_SD, free.T @ free + np.diag(floor)

    def prior(self, family: str, **details: Any) -> NormalMixture:
        """The fit as a prior, without its unused components."""
        (weights, means, sds, _), curves = self.components.written_out()[0], self.curves
        if self.varies:
            return NormalMixture(weights, means, sds, dependence=curves, family=family, **details)
        centre, scale = curves.centre[0], np.exp(curves.log_scale[0])
        return NormalMixture(weights, centre + scale * means, scale * sds, family=family, **details)


def flat_curves(evidence: Evidence) -> Dependence:
    """The data's centre and a scale of 1, for every standard error."""
    reference = float(weighted_quantile(evidence.design_se, evidence.weight, 0.5))
    return Dependence(np.array([evidence.centre]), np.zeros(2), reference)


def centre_terms(evidence: Evidence) -> tuple[Term, ...]:
    """The centre is estimated, unless symmetry holds it at 0."""
    return () if evidence.symmetric else (CENTRE,)


def move(curves: Dependence, terms: tuple[Term, ...], step: Array) -> Dependence:
    """The curves with ``step`` added to these coefficients."""
    moved = {"centre": curves.centre.copy(), "log_scale": curves.log_scale.copy()}
    for (curve, power), change in zip(terms, step, strict=True):
        moved[curve][power] += change
    return replace(curves, centre=moved["centre"], log_scale=moved["log_scale"])


def weigh(
    evidence: Evidence,
    shape: Shape,
    curves: Dependence,
    terms: tuple[Term, ...] = (),
    start: Array | None = None,
) -> Fit:
    """The best weights for a shape at this centre and scale."""
    centre, scale = (curve[0] for curve in curves(evidence.design_se))
    means, variance = (
        shape.weighted(np.ones(len(shape.sds))).at(centre, scale),
        (shape.sds[:, None] * scale) ** 2,
    )
    columns = likelihood_columns(evidence.nodes, evidence.selection, means, variance)
    weights = columns.best_weights(evidence.weight, start)
    total = evidence.weight @ columns.log_likelihood(weights) - _excess(curves, terms) ** 2 / 2
    return Fit(evidence, shape, curves, terms, weights, float(total))


def optimise(fit: Fit, terms: tuple[Term, ...] | None = None, gain: float = GAIN) -> Fit:
    """Maximise over ``terms`` as well as the weights, by BFGS from the information matrix."""
    terms = fit.terms if terms is None else terms
    fit = replace(fit, terms=terms)
    if not terms:
        return fit
    gradient, information = fit.slopes()
    # At first no step moves the centre by more than the data's spread, or the log scale by over 1.
    reach = np.abs(fit.curves.position(fit.evidence.design_se)).max()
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
        fit, previous, gradient = trial, gradient, trial.slopes()[0]
        change, expected = previous - gradient, information @ step
        if change @ step > 1e-10 * (expected @ step):  # Less would be lost in rounding.
            information = information + np.outer(change, change) / (change @ step)
            information -= np.outer(expected, expected) / (step @ expected)
        else:
            information = information / 4  # Not concave here: try longer steps.
    raise FitError("The prior's centre and scale did not converge. Try another prior family.")


def _excess(curves: Dependence, terms: tuple[Term, ...]) -> float:
    """How many of its prior's sds an estimated power is beyond ±1."""
    power = curves.log_scale[1] if POWER in terms else 0.0
    return float(power - np.clip(power, -1, 1)) / EXCESS_SD
