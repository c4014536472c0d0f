"""A reparameterisation in which the posterior is near a standard normal, at any number of units.

It changes no probability, so rough normal approximations to the data are enough to set it up.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.optimize import minimize

from ebrank.core.types import Array
from ebrank.priors.bayes.blueprint import HALF_T_DF, Blueprint
from ebrank.priors.bayes.kernels import Frame
from ebrank.priors.fitting.marginal import Columns, likelihood_columns

# Nodes are pooled in bins of this width in log se.
SE_BIN = 0.5
# Finite differences take steps of this many posterior sds.
STEP = 0.01
# The curvature at the mode is held above this. That of the variances and masses, whose posteriors
# are skewed, is also raised by this much.
LEAST_CURVATURE, ADDED_CURVATURE = 0.005, 0.1

LogDensity = Callable[[Frame, Array], tuple[float, Array]]


def rotated(blueprint: Blueprint) -> tuple[Blueprint, Array]:
    """The model with each term's columns uncorrelated, and the matrix that restores coefficients.

    Each coefficient then has its own precision, which says how far to centre it.
    """
    weight = blueprint.nodes.counts / (_noise(blueprint) + _typical_variance(blueprint))
    terms, rotations = [], [np.empty((0, 0))]
    for term in blueprint.terms:
        rotation = np.eye(len(term.fitted))
        if term.pooled and not sparse.issparse(term.columns):
            rotation = np.linalg.eigh(term.columns * weight @ term.columns.T)[1]
            term = term._replace(columns=rotation.T @ term.columns, fitted=term.fitted @ rotation)
        terms.append(term)
        rotations.append(rotation)
    return replace(blueprint, terms=tuple(terms)), block_diag(*rotations)


def first_frame(blueprint: Blueprint) -> Frame:
    """Coordinates that are centred on the plug-in fit, and scaled one parameter at a time."""
    sizes = [len(term.fitted) for term in blueprint.terms]
    pooled = np.array([term.pooled for term in blueprint.terms], bool)
    group = np.repeat(np.where(pooled, np.cumsum(pooled) - 1, -1), sizes).astype(np.int64)
    noise, information, score = _coefficient_evidence(blueprint)

    # Each sampled sd, as (df, scale, resolution, step, shift).
    sds = []
    precision = information @ (1 / (noise + (_typical_variance(blueprint) if blueprint.tau else 1)))
    for index, term in enumerate(term for term in blueprint.terms if term.pooled):
        own = precision[group == index] + term.sd**-2
        variance = np.mean(term.fitted**2)
        sds.append((HALF_T_DF, term.sd, *_sd_coordinate(1 / own, np.ones(len(own)), variance)))
    if blueprint.tau is not None:
        relative = _noise(blueprint) / blueprint.moments()[1][0]
        coordinate = _sd_coordinate(relative, blueprint.nodes.counts, blueprint.tau.fitted**2)
        sds.append((blueprint.tau.df, blueprint.tau.scale, *coordinate))
    typical, stiffness = (
        (np.empty(0), np.empty((0, 0))) if blueprint.tau else _mass_frame(blueprint)
    )
    size = sum(sizes) + len(sds) + len(typical)
    df, scale, resolution, step, shift = np.reshape(sds, (-1, 5)).T.copy()
    return Frame(
        np.zeros(size),
        np.eye(size),
        np.repeat([float(term.mean) for term in blueprint.terms], sizes),
        np.repeat([float(term.sd) ** 2 for term in blueprint.terms], sizes),
        group,
        noise,
        information,
        score,
        df,
        scale,
        resolution,
        step,
        shift,
        float(blueprint.concentration),
        typical,
        stiffness,
        float(blueprint.nodes.counts.sum()),
    )


def at_mode(frame: Frame, density: LogDensity) -> Frame:
    """The frame with its origin moved to the mode of this density."""

    def depth(x: Array) -> tuple[float, Array]:
        value, gradient = density(frame, x)
        return (height - value, -gradient) if np.isfinite(value) else (1e10, 0 * x)

    start = np.zeros(len(frame.mode))
    height = density(frame, start)[0]
    options = {"maxiter": 60, "gtol": 0.05, "maxcor": 30}
    mode = minimize(depth, start, jac=True, method="L-BFGS-B", options=options).x
    return frame._replace(mode=frame.mode + frame.whitening @ mode)


def whitened(frame: Frame, density: LogDensity) -> Frame:
    """The frame with the curvature of this density at its origin made the identity."""
    frame = frame._replace(whitening=np.eye(len(frame.mode)))
    steps = STEP * np.eye(len(frame.mode))
    base = density(frame, 0 * frame.mode)[1]
    curvature = np.array([base - density(frame, step)[1] for step in steps]) / STEP
    curvature += np.diag(ADDED_CURVATURE * (np.arange(len(steps)) >= len(frame.mean)))
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    # The symmetric root leaves each coordinate as near as it can to what it was.
    root = vectors / np.sqrt(np.maximum(np.abs(values), LEAST_CURVATURE)) @ vectors.T
    return frame._replace(whitening=root)


def _noise(blueprint: Blueprint) -> Array:
    return blueprint.nodes.likelihood.design_se(blueprint.nodes) ** 2


def _typical_variance(blueprint: Blueprint) -> float:
    """Roughly the variance of u, and no less than the study could tell from 0."""
    noise, counts = _noise(blueprint), blueprint.nodes.counts
    least = float(np.median(noise) / np.sqrt(counts.sum()))
    if blueprint.tau is not None:
        return max(blueprint.tau.fitted**2, least)
    squares = (blueprint.nodes.estimate - blueprint.moments()[0].mean(axis=0)) ** 2
    return max(float(np.quantile(squares, 0.5, weights=counts, method="inverted_cdf")), least)


def _coefficient_evidence(blueprint: Blueprint) -> tuple[Array, Array, Array]:
    """A frame's ``noise``, ``information`` and ``score``.

    Given τ, a coefficient of the centre is near normal. Its coordinate follows that normal, or else
    one precise unit would make a funnel as τ nears 0.
    """
    nodes, fitted, variance = blueprint.nodes, blueprint.coefficients, _typical_variance(blueprint)
    of_centre, of_scale = blueprint.matrix[: len(nodes)].T, blueprint.matrix[len(nodes) :].T
    squared_scale = np.exp(2 * blueprint.curves[1])
    noise, counts = _noise(blueprint) / squared_scale, nodes.counts
    by_scale = of_scale.power(2) @ (2 * counts * (variance / (variance + noise)) ** 2)
    if blueprint.tau is None:  # τ² stays at 1, so one bin with no noise gives constant precisions.
        precision = by_scale + of_centre.power(2) @ (counts / squared_scale / (variance + noise))
        return np.zeros(1), precision[:, None], (precision * fitted)[:, None]

    _, which = np.unique(np.floor(np.log(noise / noise.min()) / 2 / SE_BIN), return_inverse=True)
    bins = sparse.csr_array((counts / squared_scale, (np.arange(len(nodes)), which)))
    binned = np.bincount(which, counts * noise) / np.bincount(which, counts)
    information = (of_centre.power(2) @ bins).toarray()
    residual = nodes.estimate - blueprint.curves[0]
    score = (of_centre.multiply(residual) @ bins).toarray()
    # The estimates are only an approximation, so they are levelled to agree with the plug-in fit.
    weight = 1 / (binned + variance)
    excess = score @ weight / np.maximum(information @ weight, 1e-300)
    score += information * (fitted - excess)[:, None]
    # What the data say of the log scale is kept constant, by a bin whose noise dwarfs any τ².
    vast = 1e12 * binned.max()
    information = np.column_stack([information, vast * by_scale])
    return np.append(binned, vast), information, np.column_stack([score, vast * by_scale * fitted])


def _sd_coordinate(noise: Array, counts: Array, fitted: float) -> tuple[float, float, float]:
    """A frame's ``resolution``, ``step`` and ``shift``, for a variance seen through this noise.

    The data measure variance + noise, so the log of that is near normal.
    """
    count = counts.sum()
    step = np.sqrt(2 / count)  # The sd of the log of a sample's variance.
    # The few most precise values count as no better than the next, so that none sets the answer.
    share = min(5 / count + 0.002, 0.25)
    noise = np.maximum(noise, np.quantile(noise, share, weights=counts, method="inverted_cdf"))
    resolution = noise.min() / np.sqrt(counts @ (noise.min() / noise) ** 2 / count)
    steps = max(np.log1p(fitted / resolution) / step, 0.5)
    return resolution, step, steps + np.log(-np.expm1(-steps))


def _mass_frame(blueprint: Blueprint) -> tuple[Array, Array]:
    """The masses' typical values, and the square root of their information there."""
    mean, variance = blueprint.moments()
    size, counts, concentration = blueprint.masses, blueprint.nodes.counts, blueprint.concentration
    joint, shown, _ = likelihood_columns(blueprint.nodes, blueprint.selection, [mean], variance)
    pairing = (blueprint.mass == np.arange(size)[:, None]) * blueprint.portion
    joint = pairing @ joint
    # At the mode in log mass, the hyperprior acts as units known to come from each component.
    known = np.hstack([joint / joint.max(axis=0), np.eye(size)])
    if shown is not None:
        shown = pairing @ shown
    total = None if shown is None else np.hstack([shown, np.ones((size, size))])
    columns = Columns(known, total, np.zeros(known.shape[1]))
    mass = columns.best_weights(np.append(counts, np.full(size, concentration)))

    def squared_shares(parts: Array) -> Array:
        shares = parts * mass[:, None] / (mass @ parts)
        return shares * counts @ shares.T

    information = squared_shares(joint) + concentration * np.eye(size)
    if shown is not None:
        information += counts.sum() * np.outer(mass, mass) - squared_shares(shown)
    values, vectors = np.linalg.eigh(information)
    return mass, vectors * np.sqrt(np.maximum(values, concentration)) @ vectors.T
