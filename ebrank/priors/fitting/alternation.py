"""Fitting a prior on a design, by turns: the shape given the curves, and the curves given it."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ebrank.core.types import Array
from ebrank.data.compression import outlier_interest, systematic_sample
from ebrank.numerics.cells import weighted_quantile
from ebrank.priors.design.basis import MOST_COLUMN_LEVELS, Design
from ebrank.priors.design.regressors import CURVE_ROWS, POLYNOMIAL, Regressors
from ebrank.priors.evidence import Evidence, normal_log_likelihoods
from ebrank.priors.fitting.circularity import plausibility
from ebrank.priors.fitting.dictionary import Normals, Residuals, discounted_weights
from ebrank.priors.fitting.levels import Intercepts, refit_intercepts
from ebrank.priors.fitting.marginal import likelihood_columns
from ebrank.priors.fitting.merging import merged
from ebrank.priors.fitting.regression import Laplace, Problem, State, regress

ShapeName: TypeAlias = Literal["gaussian", "scale-mixture", "any"]

# Units that cannot be compressed are sampled down to about this many.
SAMPLE = 25_000
# The curves in log se level off before this many of the most precise units, and of the noisiest,
# whose own data could not correct an extrapolation. That is from 0.2% to 10% of the units.
EDGE_UNITS = np.array([10, 60])
# A stage ends when the curves have less log-likelihood to gain than one amount for each parameter
# plus another for each unit. The first stage only has to find a start for the second.
ROUGHLY, SETTLED = (0.7, 0.01), (0.1, 1e-5)
MOST_TURNS = 4


class DesignFit(NamedTuple):
    """The fit, with its uncertainty.

    ``intercepts`` go with ``Design.many_levels``. ``notes`` are remarks for the user.
    """

    laplace: Laplace
    intercepts: list[Intercepts]
    notes: tuple[str, ...]
    #: The share of an apparent dependence on se that was not believed.
    doubted: float

    @property
    def bias(self) -> float:
        """How far off the centre may be, if the se follows the estimate.

        The fit then leans towards the precise units, and leaves the noise with a mean other than 0.
        """
        state = self.laplace.state
        nodes = state.problem.nodes
        if state.problem.symmetric or not self.doubted:
            return 0.0
        # By Tweedie's formula the noise is se² times the score. The noisiest count for less.
        se = np.minimum(nodes.se, weighted_quantile(nodes.se, nodes.counts, 0.9))
        noise = np.average(state.by_centre[0] * nodes.se * se, weights=nodes.counts)
        return self.doubted * abs(float(noise))


def fit_design(
    evidence: Evidence,
    shape: ShapeName = "any",
    dependence: bool = True,
    *,
    share: bool = True,
    tail: bool = False,
) -> DesignFit:
    """Fit a shape with its centre and scale, and if asked the share and scale of its large effects.

    The curves are first fitted under a scale mixture. No outlier can steer that, and it has one
    peak, so that groups which a covariate explains are not taken for peaks of the shape.
    """
    fitter = _Fitter(evidence, dependence and not evidence.lopsided, share)
    if evidence.covariates and not evidence.symmetric:
        # A group far from the rest would be taken for a heavy tail, so least squares goes first.
        fitter.allow(centre_only=True)
        fitter.alternate("gaussian", final=False)
        fitter.allow(centre_only=False)
    fitter.alternate("scale-mixture", final=False)
    kept, doubt = plausibility(evidence, fitter.state)
    if kept < 1:
        fitter.hold_dependence(kept)
        fitter.alternate("scale-mixture", final=False)
    outcome = "follows them only a little" if kept else "does not depend on them"
    notes: tuple[str, ...] = (doubt.format(outcome),) if kept < 0.5 else ()
    design = fitter.state.problem.regressors.design
    if evidence.symmetric and design.many_levels:
        names = ", ".join(design.points[index].name for index in design.many_levels)
        notes += (
            f"By magnitude, text with over {MOST_COLUMN_LEVELS} levels is not used: {names}.",
        )
    # The far tail comes last, so that it gets only what one scale for all cannot explain.
    fitter.state = replace(fitter.state, free_tail=tail)
    return DesignFit(fitter.alternate(shape, final=True), fitter.intercepts, notes, 1 - kept)


class _Fitter:
    """The fit so far."""

    def __init__(self, evidence: Evidence, dependence: bool, share: bool) -> None:
        self.everyone = evidence.nodes
        self.sample, chance = _sample(evidence)
        nodes = replace(evidence.nodes[self.sample], weight=evidence.weight[self.sample] / chance)
        repeats = evidence.repeats[self.sample] / chance
        design = Design((), (), ())
        if nodes.covariates is not None:
            design = Design.of(dict(evidence.covariates), nodes.covariates, nodes.counts)
        se = nodes.likelihood.design_se(nodes)
        precise, noisy = np.clip(EDGE_UNITS / evidence.count, 0.002, 0.1)
        bounds = weighted_quantile(se, nodes.counts, [precise, 0.5, 1 - noisy])
        regressors = Regressors.of(se, nodes.counts, bounds, design, dependence, share)
        problem = Problem(
            nodes,
            repeats,
            evidence.selection,
            evidence.symmetric,
            evidence.centre,
            evidence.spread,
            regressors,
            evidence.relative_cell,
        )
        coefficients = np.zeros((len(CURVE_ROWS), POLYNOMIAL + design.width))
        # Under a cut-off the median lies in one of the two tails.
        coefficients[0, 0] = 0 if evidence.cutoff else evidence.centre / evidence.spread
        self.state = State(problem, Normals(*np.ones((3, 1))), coefficients)
        self.laplace: Laplace | None = None
        self.intercepts = []
        if self.everyone.covariates is not None and not evidence.symmetric:
            for index in design.many_levels:
                points = design.points[index]
                entries = points.entries(self.everyone.covariates[index])
                self.intercepts.append(Intercepts(entries, *np.zeros((2, len(points)))))

    def alternate(self, shape: ShapeName, *, final: bool) -> Laplace:
        """Take turns until the curves settle. The final stage ends with the shape's turn."""
        per_parameter, per_unit = SETTLED if final else ROUGHLY
        for turn in range(1, MOST_TURNS + 1):
            self.state = _reshaped(self.state, shape, self.laplace)
            self.laplace = laplace = Laplace.at(self.state, last=self.laplace)
            enough = per_parameter * laplace.freedom + per_unit * self.state.problem.count
            settled = laplace.slope_gain < enough
            settled &= not self.intercepts or turn > 2
            if final and (settled or turn == MOST_TURNS):
                break
            self.laplace = regress(laplace)
            self.state = self.laplace.state
            if self.intercepts:
                self._refit_intercepts()
            if settled:
                break
        return laplace

    def allow(self, **terms: Any) -> None:
        """Change which terms are estimated, by the fields of ``Regressors``. The rest are held."""
        problem = self.state.problem
        problem = replace(problem, regressors=replace(problem.regressors, **terms))
        self.state, self.laplace = replace(self.state, problem=problem), None

    def hold_dependence(self, share: float) -> None:
        """Keep this share of the dependence on se, and estimate it no further."""
        coefficients = self.state.coefficients.copy()
        coefficients[:, 1:POLYNOMIAL] *= share
        self.state = replace(self.state, coefficients=coefficients)
        self.allow(precision=False)

    def _refit_intercepts(self) -> None:
        """Refit them on every unit. The other steps see each unit's level without that unit."""
        state, parts = self.state, []
        offset = np.sum([factor.mean[factor.entries] for factor in self.intercepts], axis=0)
        for start in range(0, len(offset), SAMPLE):
            rows = slice(start, start + SAMPLE)
            problem = replace(state.problem, nodes=self.everyone[rows])
            parts.append(replace(state, problem=problem, offset=offset[rows], blur=0.0).by_centre)
        score, information = np.concatenate(parts, axis=1)
        self.intercepts = refit_intercepts(self.intercepts, score, information)
        mean, variance = np.sum(
            [np.array([f.mean, f.variance])[:, f.entries[self.sample]] for f in self.intercepts], 0
        )
        score, information = score[self.sample], information[self.sample]
        score = score - information * (mean - offset[self.sample])
        shift, blur = _left_out(variance, score, information)
        self.state = replace(state, offset=mean + shift, blur=blur)


def _sample(evidence: Evidence) -> tuple[Array, Array]:
    """The nodes to fit to, and their chances of being chosen. Those far out are the likeliest."""
    size, repeats = len(evidence.nodes), evidence.repeats
    if size <= SAMPLE:
        return np.arange(size), np.ones(size)
    z = (evidence.estimate - evidence.centre) / np.hypot(evidence.spread, evidence.se)
    interest = evidence.weight / repeats + outlier_interest(z)
    interest = repeats * np.minimum(interest, 2 * repeats.sum() / SAMPLE)
    chance = np.minimum(SAMPLE * interest / interest.sum(), 1)
    # The nodes are sorted, so a systematic sample is balanced and owes nothing to the rows' order.
    kept = systematic_sample(chance)
    return kept, chance[kept]


def _left_out(variance: Array, score: Array, information: Array) -> tuple[Array, Array]:
    """How far a unit's fitted centre would move without that unit, and its variance then."""
    variance = variance / np.maximum(1 - variance * information, 0.05)
    return -variance * score, variance


def _reshaped(state: State, name: ShapeName, laplace: Laplace | None) -> State:
    """The best shape for these curves.

    Each unit is measured from a centre fitted without it, as in restricted maximum likelihood.
    Otherwise the shape would be too narrow, by as much of the noise as the centre has absorbed.
    """
    problem, nodes = state.problem, state.problem.nodes
    coefficients = state.coefficients.copy()
    coefficients[1, 0] = 0  # The shape takes over the scale's constant.
    fresh = replace(state, coefficients=coefficients)
    curves, blur = fresh.curves, state.blur
    if laplace is not None and not problem.symmetric:
        shift, variance = _left_out(laplace.centre_variance, *state.by_centre)
        curves, blur = curves._replace(centre=curves.centre + shift), blur + variance
    deviation = nodes.estimate - curves.centre
    scale = curves.scales(deviation / curves.scale)
    u, se = deviation / scale, np.sqrt(problem.noise**2 + blur) / scale
    residuals = Residuals(
        u, se, problem.counts, problem.repeats, problem.variance_information, problem.relative_cell
    )
    shape, costs = residuals.dictionary(
        placed=name == "any",
        mirrored=problem.symmetric,
        lean=0.0 if name == "gaussian" else problem.lean,
    )
    means, variance, tilt = curves.components(shape, blur)
    if name == "gaussian":
        heights = normal_log_likelihoods(nodes, problem.selection, curves.centre, variance)
        return replace(fresh, shape=_one_normal(shape, heights))
    columns = likelihood_columns(nodes, problem.selection, means, variance, tilt)
    weights = discounted_weights(columns, costs, problem.counts, problem.repeats)
    shape = shape._replace(weights=weights).take(weights > 0)
    if name == "any":
        shape = merged(shape, residuals, problem.count / problem.counts.sum())
    return replace(fresh, shape=shape)


def _one_normal(ladder: Normals, heights: Array) -> Normals:
    """The likeliest sd, from a parabola through the three likeliest rungs of the ladder."""
    log_sds = np.log(ladder.sds)
    best = int(heights.argmax())
    log_sd = log_sds[best]
    if 0 < best < len(heights) - 1:
        near = slice(best - 1, best + 2)
        bend, slope, _ = np.polyfit(log_sds[near] - log_sd, heights[near] - heights[best], 2)
        log_sd -= slope / bend / 2
    return Normals(np.ones(1), np.zeros(1), np.exp([log_sd]), ladder.mirrored)
