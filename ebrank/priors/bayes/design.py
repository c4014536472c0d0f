"""Every number that the hierarchical model needs: the study, the hyperpriors, the coordinates.

The model works in standard units, (estimate − origin)/unit, in which the data are of order one.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ebrank.core.cells import Grid, Nodes
from ebrank.core.mixtures import log_normal, log_selected
from ebrank.core.solver import solve_weights
from ebrank.core.types import Array
from ebrank.priors.bayes.shape_choice import best_shape
from ebrank.priors.dependence import Dependence
from ebrank.priors.evidence import Evidence
from ebrank.priors.fitting.precision import allowed_terms, resolution, unexplained_drift
from ebrank.priors.fitting.profile import CENTRE, SCALE, Fit, Term, move
from ebrank.priors.mixture import NormalMixture

if TYPE_CHECKING:
    from ebrank.priors.bayes.hierarchical import Hierarchical

# Default hyperpriors, in standard units: the sd of mu, the scale of tau, and the sd of each
# coefficient of the centre and of the log scale.
MU_SD, TAU_SCALE, SLOPE_SD = 10.0, 2.0, {"centre": 2.5, "log_scale": 1.0}
TAU_DF = 3.0
# Chains amplify the last bit of their input. Rounding it to this many bits gives the same draws in
# any unit of measurement, and moves no estimate by more than 1e-6 of the spread.
BITS = 21
# The sampler's time goes with the nodes. Cells (width, height, bits) coarsen until this few remain.
MOST_NODES = 1200
CELLS = (
    *((0.5, 0.25, bits) for bits in (6, 4)),
    *((0.7, 0.35, bits) for bits in (4, 3)),
    *((1.0, height, 3) for height in (0.5, 0.75)),
    *((1.0, height, 2) for height in (1.0, 2.0)),
)
# The chance of passing a cut-off depends on se alone, and is summed in rows this high in log se.
SELECTION_ROW = 0.1
MAX_ROUNDS = 50


class Structure(NamedTuple):
    """What is compiled. Studies that share it differ only in their data."""

    shape: str
    masses: int
    components: int
    has_centre: bool
    slopes: tuple[Term, ...]
    symmetric: bool


@dataclass(frozen=True, eq=False)
class Design:
    """A model's structure, the values of its ``pm.Data``, and what it holds fixed.

    ``blur`` is an sd added to θ's where the estimates drift with se and the centre may not follow.
    """

    structure: Structure
    data: dict[str, Any]
    curves: Dependence
    cutoff: float
    blur: float

    def prior(self, draws: Mapping[str, Any], **details: Any) -> NormalMixture:
        """The prior, in the data's units, given draws (draw × ...) of the model's variables."""
        structure, data = self.structure, self.data
        unit, (means, sds) = data["unit"], data["components"]
        drawn = {term: draws["slopes"][:, j] for j, term in enumerate(structure.slopes)}
        if structure.has_centre:
            drawn[CENTRE] = (draws["mu"] - data["origin"]) / unit
        if structure.shape == "gaussian":
            drawn[SCALE] = np.log(draws["tau"] / unit)
        curves = self.curves
        if drawn:
            curves = move(curves, tuple(drawn), np.array(list(drawn.values())).T)
        sds = np.hypot(sds, self.blur / np.exp(curves.log_scale[..., :1]))
        centre = unit * curves.centre + data["origin"] * np.eye(3)[0]
        weights = np.array(draws.get("weights", [1.0]))
        if structure.symmetric:  # The two of a pair may have been rounded differently.
            weights[..., means < 0] = weights[..., means > 0]
        if structure.slopes:
            curves = replace(curves, centre=centre, reference=unit * curves.reference)
            return NormalMixture(weights, unit * means, unit * sds, dependence=curves, **details)
        scale = unit * np.exp(curves.log_scale[..., :1])
        return NormalMixture(weights, centre[..., :1] + scale * means, scale * sds, **details)


def lay_out(evidence: Evidence, family: Hierarchical) -> Design:
    """Standardise a study, settle its shape, and centre the sampler's coordinates on its fit."""
    # A cut-off is measured from 0, which must then stay where it is.
    frame = replace(evidence, symmetric=True) if evidence.cutoff else evidence
    origin, unit = frame.centre, frame.spread
    study = _standardised(evidence, origin, unit)
    shapes = family.shapes if family.shape == "auto" else (family.shape,)
    # Some signs that a dependence is unsafe show only in the data's own units.
    name, fit = best_shape(study, shapes, family.dependence and bool(allowed_terms(evidence)))
    slopes = tuple(term for term in fit.terms if term[1])
    start = np.array([getattr(fit.curves, curve)[power] for curve, power in fit.terms])
    held = move(fit.curves, fit.terms, -start)

    means, sds = fit.shape.means, fit.shape.sds
    pairing = np.eye(len(means))
    if fit.shape.mirrored:
        paired = np.flatnonzero(means)
        pairing = np.vstack([pairing, pairing[paired]])
        pairing /= pairing.sum(axis=0)
        means, sds = np.append(means, -means[paired]), np.append(sds, sds[paired])
    nodes, selection = _coarse(study), _selection(study)
    data = {
        "origin": origin,
        "unit": unit,
        "components": np.array([means, sds]),
        "nodes": _placed(nodes, held),
        "selection": _placed(selection, held),
        "curves": np.concatenate([held.centre, held.log_scale]),
    }
    if CENTRE in fit.terms:
        mean = 0.0 if family.mu_mean is None else (family.mu_mean - origin) / unit
        sd = MU_SD if family.mu_sd is None else family.mu_sd / unit
        data["mu_setup"] = _normal_setup(fit, (CENTRE,), *_rounded(np.array([[mean], [sd]])))[:, 0]
    if slopes:
        slope_sds = np.array([SLOPE_SD[curve] for curve, _ in slopes])
        data["slope_setup"] = _normal_setup(fit, slopes, np.zeros(len(slopes)), slope_sds)
    if name == "gaussian":
        scale = TAU_SCALE if family.tau_scale is None else family.tau_scale / unit
        hyperprior = _rounded(np.array([family.tau_df or TAU_DF, scale]))
        data["tau_setup"] = np.append(hyperprior, _tau_frame(fit))
        data["levelled"] = _levelled(nodes, fit.curves)
    else:
        data |= _mass_frame(fit.curves, data, pairing, nodes, selection, family.concentration)
    structure = Structure(
        name, len(pairing.T), len(pairing), CENTRE in fit.terms, slopes, evidence.symmetric
    )
    return Design(structure, data, held, evidence.cutoff, unexplained_drift(fit))


def _rounded(values: Array) -> Array:
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.rint(np.ldexp(fraction, BITS)), exponent - BITS)


def _standardised(evidence: Evidence, origin: float, unit: float) -> Evidence:
    estimate = np.ldexp(np.rint(np.ldexp((evidence.estimate - origin) / unit, BITS)), -BITS)
    # One unit with no noise would pin the centre ever more tightly as the sd nears 0. This floor
    # adds a variance under a hundredth of the least that the study as a whole can detect.
    floor = 0.1 * evidence.se_quantile(0.25) * evidence.count**-0.25
    se = np.maximum(evidence.se, floor) / unit
    return replace(
        evidence, nodes=replace(evidence.nodes, estimate=_rounded(estimate), se=_rounded(se))
    )


def _coarse(study: Evidence) -> Nodes:
    nodes = fine = Nodes(study.estimate, study.se, study.weight)
    for cell in CELLS:
        if len(nodes.weight) > MOST_NODES:
            nodes = Grid(0.0, float(study.se.min()), *cell).compress(fine)
    return nodes


def _selection(study: Evidence) -> Nodes:
    """Nodes of the standard errors alone, with the cut-off's limit in place of the estimate."""
    if not study.cutoff:
        return Nodes(*np.empty((3, 0)))
    grid = Grid(0.0, float(study.se.min()), 1.0, SELECTION_ROW)
    _, se, weight = grid.compress(Nodes(np.zeros(len(study.se)), study.se, study.weight))
    return Nodes(study.cutoff * se, se, weight)


def _placed(nodes: Nodes, curves: Dependence) -> Array:
    return np.array([nodes.estimate, nodes.se, curves.position(nodes.se), nodes.weight])


def _normal_setup(fit: Fit, terms: tuple[Term, ...], mean: Array, sd: Array) -> Array:
    """Rows: these coefficients' prior mean and sd, then roughly their posterior mean and sd."""
    best = np.array([getattr(fit.curves, curve)[power] for curve, power in terms])
    variance = np.linalg.inv(fit.slopes(fit.terms)[1]).diagonal()
    # With few units the information at the maximum can be far too small.
    variance = np.minimum(variance[[fit.terms.index(term) for term in terms]], 1.0)
    gain = sd**2 / (sd**2 + variance)
    return np.array([mean, sd, mean + gain * (best - mean), np.sqrt(gain * variance)])


def _levelled(nodes: Nodes, curves: Dependence) -> Array:
    """The estimates less any slope, and moved so that their weighted mean is the fitted centre."""
    residual = nodes.estimate - curves(nodes.se)[0][0]
    weight = nodes.weight / (nodes.se**2 + np.exp(2 * curves.log_scale[0]))
    return curves.centre[0] + residual - np.average(residual, weights=weight)


def _tau_frame(fit: Fit) -> Array:
    """(noise, step, shift), for log(1 + τ²/noise) = step·softplus(x + shift)."""
    step = np.sqrt(2 / fit.evidence.count)  # The sd of the log of a sample's variance.
    noise = resolution(fit.evidence) ** 2 / step
    steps = max(np.log1p(np.exp(2 * fit.curves.log_scale[0]) / noise) / step, 0.5)
    return np.array([noise, step, steps + np.log(-np.expm1(-steps))])


def _mass_frame(
    curves: Dependence,
    data: dict[str, Any],
    pairing: Array,
    nodes: Nodes,
    selection: Nodes,
    concentration: float,
) -> dict[str, Any]:
    """The masses' typical values, and the square root of their information there."""

    def moments(se: Array) -> tuple[Array, Array]:
        centre, scale = (curve.T for curve in curves(se))
        means, sds = data["components"]
        return centre + scale * means, (scale * sds) ** 2 + se[:, None] ** 2

    count, size = nodes.weight.sum(), pairing.shape[1]
    chance, rows = np.ones((1, size)), np.array([count])
    if len(selection.se):
        chance = np.exp(log_selected(*moments(selection.se), selection.estimate[:, None])) @ pairing
        chance, rows = chance + 1e-100, selection.weight
    # A mass is a component's share of the units that were kept.
    visible = rows @ chance / count
    chance = chance / visible
    mean, variance = moments(nodes.se)
    logs = log_normal(nodes.estimate[:, None] - mean, variance)
    likelihood = (
        np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -100)) @ pairing / visible
    )

    # The mode in log mass: the hyperprior acts as units known to come from each component. Under a
    # cut-off, each round replaces −log(chance·mass) by its tangent.
    terms = np.vstack([likelihood, np.eye(size)])
    counts = np.append(nodes.weight, np.full(size, concentration))
    mass = np.full(size, 1 / size)
    for _ in range(MAX_ROUNDS if len(selection.se) else 1):
        cost = (rows / (chance @ mass)) @ chance + size * concentration
        scaled = terms / cost
        mass = solve_weights(scaled / scaled.max(axis=1, keepdims=True), counts, mass * cost) / cost
        mass /= mass.sum()

    information = count * np.outer(mass, mass) + concentration * np.eye(size)
    for parts, weight in ((likelihood, nodes.weight), (chance, -rows)):
        shares = parts * mass / (parts @ mass)[:, None]
        information += shares.T * weight @ shares
    values, vectors = np.linalg.eigh(information)
    stiffness = vectors * np.sqrt(np.maximum(values, concentration)) @ vectors.T
    return {
        "pairing": pairing / visible,
        "mass_setup": np.vstack([np.full(size, concentration), mass, stiffness]),
    }
