"""Fit the joint prior: centres, the noise's correlation, patterns of sharing and their weights."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ebrank.conditions.baseline import Baseline, best_power, fit_centres
from ebrank.conditions.components import FAINT, JointComponents, standard_components
from ebrank.conditions.joint import JointPrior
from ebrank.conditions.learning import Learnt, learn
from ebrank.conditions.matrices import Noise, Sample
from ebrank.conditions.measurements import Measurements
from ebrank.conditions.patterns import Conditional, Pattern, relative
from ebrank.core.types import Array
from ebrank.data.blocks import batches, join
from ebrank.data.compression import inclusion_chances, systematic_sample
from ebrank.numerics.mixtures import log_sum
from ebrank.numerics.solver import solve_weights

# A prior is fitted to this many units, or to a tenth of a large study, up to these limits.
SAMPLE, MOST_SAMPLE, MOST_SAMPLE_CELLS = 5000, 25_000, 400_000
# The strongest units are all in the sample.
STRONGEST = 100
# A learnt pattern is offered at these multiples of its size.
LEARNT_SIZES = 2 ** np.arange(-2, 2.6, 0.5)
# A few imaginary units are spread over all the components, so that a small study's prior does not
# rule out what it has merely not seen. Components that they alone support need a least weight.
IMAGINARY_UNITS, SMOOTHING_STEPS, LEAST_WEIGHT = 3.0, 20, 5e-4
# Effects with more than this share of the error variance cannot be correlated noise in disguise.
CLEAR = 0.5


class Weighted(NamedTuple):
    """Components with their weights and optimism, and log densities for the sampled units."""

    components: JointComponents
    weights: Array
    optimism: Array
    logs: Array


def fit_joint(
    panel: Measurements, noise: Noise | None, *, symmetric: bool, dependence: bool
) -> JointPrior:
    """The prior for all the conditions. Without ``noise``, its correlation is estimated."""
    placing, conditions = panel.placing(), len(panel.conditions)
    estimate, se = panel.approximated(placing)
    baseline = fit_centres(panel, estimate, se, symmetric=symmetric, dependence=dependence)
    noisiness, independent = baseline.noisiness(panel), Noise.independent(conditions)
    rows, counts = sampled(baseline, estimate, se, noisiness)
    widest = _widest(estimate, se, placing) if panel.counted else np.full(conditions, np.inf)

    def sample() -> Sample:
        cells = baseline.cells(estimate[:, rows], se[:, rows], noisiness[rows], independent)
        return Sample(cells, counts, baseline.scale, widest, symmetric)

    # About any other centre, noisy units that are merely lower would pass for larger effects.
    if not baseline.centre.any():
        baseline = baseline._replace(power=best_power(sample(), noisiness[rows]))
    source = "independent" if noise is None else "given"
    rough = independent if noise is None else Noise.roughly(noise.matrix, len(rows))
    fitted = _mixture(sample(), rough)
    # Small counts are too far from normal for their null units to show a correlation.
    if noise is None and not panel.counted and (noise := _null_correlation(sample(), fitted)):
        source, fitted = "estimated", _mixture(sample(), noise)
    return JointPrior(
        panel.conditions,
        fitted.components,
        fitted.weights,
        noise or independent,
        baseline,
        noise_source=source,
        link=panel.likelihood.scale.link.name,
        placing=placing,
        optimism=fitted.optimism,
        units=panel.count,
    )


def _widest(estimate: Array, se: Array, placing: Array) -> Array:
    """For counts, the largest sd that a component may have in each condition.

    A log-normal's mean is exp(sd²/2) times its median. That factor may reach the ratio of the most
    extreme unit, shrunk by the ``placing`` prior, and no further. A wider component would decide
    the mean of every unit that lacks data, however small its weight.
    """
    furthest = [
        np.max(
            np.abs(values - mean) * variance / (variance + errors**2), where=errors > 0, initial=1
        )
        for values, errors, (mean, variance) in zip(estimate, se, placing, strict=True)
    ]
    return np.sqrt(2 * np.array(furthest))


def sampled(
    baseline: Baseline, estimate: Array, se: Array, noisiness: Array
) -> tuple[Array, Array]:
    """The positions of a sample of the units, and how many of the study's each stands for.

    It is systematic in order of strength, so it does not depend on the order of the rows, and it
    favours strong units, which say most about the patterns.
    """
    conditions, units = se.shape

    def scores(rows: slice) -> Array:
        """Roughly normal scores: for effects in many conditions, and for any effect."""
        noise = Noise.independent(conditions)
        cells = baseline.cells(estimate[:, rows], se[:, rows], noisiness[rows], noise)
        squares, shown = cells.z_scores**2, cells.shown.sum(axis=0)
        together = (squares.sum(axis=0) - shown) / np.sqrt(2 * shown)
        alone = (squares.max(axis=0) - 2 * np.log(shown)) / 3
        return np.array([together, np.maximum(together, alone)])

    together, strength = join(map(scores, batches(units, conditions)), units)
    order = np.lexsort((together, strength))
    size = max(SAMPLE, min(units // 10, MOST_SAMPLE, MOST_SAMPLE_CELLS // conditions))
    if units <= size:
        return order, np.ones(units)
    strength = strength[order]
    chance = inclusion_chances(1 + strength.clip(0, 3) ** 2 + strength.clip(3, 23) - 3, size)
    chance[-STRONGEST:] = 1
    taken = systematic_sample(chance)
    return order[taken], 1 / chance[taken]


def _mixture(sample: Sample, noise: Noise) -> Weighted:
    """The standard components and those learnt beside them, weighted by maximum likelihood."""
    sample = sample._replace(cells=replace(sample.cells, noise=noise))
    cells, counts = sample.cells, sample.counts
    components = standard_components(sample)
    logs = components.log_densities(cells)
    density = relative(logs)
    weights = solve_weights(density.T, counts, gap=counts.mean())
    several = components.sizes(sample.scale) >= FAINT
    several[: components.simple] = False
    active = (weights * several) @ density / (weights @ density)
    found = learn(sample, logs[weights > 0], weights[weights > 0], active)

    patterns = tuple(
        one.pattern.scaled(size).within(sample.widest) for one in found for size in LEARNT_SIZES
    )
    optimism = np.repeat([one.optimism for one in found], len(LEARNT_SIZES))
    optimism = np.append(np.zeros(len(logs)), optimism)
    logs = np.vstack([logs, *(Conditional(pattern, cells).log_density for pattern in patterns)])
    components = components._replace(patterns=components.patterns + patterns)
    density = relative(logs)
    start = np.append(weights, np.full(len(patterns), 0.1 / max(len(patterns), 1)))
    weights, offered = _worthwhile(found, density, counts, start)
    kept, weights = weights > 0, _smoothed(weights, density, counts, offered, components.simple)
    kept |= weights > LEAST_WEIGHT
    kept[0] = True
    weights = weights * kept / weights[kept].sum()
    return Weighted(components.chosen(kept), weights[kept], optimism[kept], logs[kept])


def _worthwhile(
    found: list[Learnt], density: Array, counts: Array, start: Array
) -> tuple[Array, Array]:
    """The best weights, and which components are still offered once every learnt pattern that does
    not pay for its parameters is dropped, smallest first. Their sizes are the last components."""

    def solved(offered: Array, start: Array) -> tuple[Array, Array]:
        weights, rows = np.zeros(len(offered)), density[offered]
        weights[offered] = solve_weights(rows.T, counts, start[offered], gap=0.05 * counts.mean())
        return weights, np.log(weights @ density)

    offered, sizes = np.ones(len(density), bool), len(LEARNT_SIZES)
    weights, logs = solved(offered, start)
    for p in np.argsort([one.units for one in found]):
        first = len(density) - (len(found) - p) * sizes
        theirs, fewer = slice(first, first + sizes), offered.copy()
        fewer[theirs] = False
        if not weights[theirs].any():
            offered = fewer
            continue
        # In a sample, each member stands for several units and its gain is counted as often.
        members = counts * (weights[theirs] @ density[theirs]) / np.exp(logs)
        cost = found[p].optimism * found[p].units * np.average(counts, weights=members)
        without, logs_without = solved(fewer, weights + 1e-9 * (np.arange(len(weights)) == 0))
        if counts @ (logs - logs_without) < cost:
            offered, weights, logs = fewer, without, logs_without
    return weights, offered


def _smoothed(weights: Array, density: Array, counts: Array, offered: Array, simple: int) -> Array:
    """EM steps with imaginary units, a quarter of which have the simple components."""
    imaginary = offered * 0.75 * IMAGINARY_UNITS / offered[simple:].sum()
    imaginary[:simple] = 0.25 * IMAGINARY_UNITS / simple
    for _ in range(SMOOTHING_STEPS):
        weights = weights * (density @ (counts / (weights @ density))) + imaginary
        weights /= weights.sum()
    return weights


def _null_correlation(sample: Sample, fitted: Weighted) -> Noise | None:
    """The correlation of the null units' errors; None if the data do not show one.

    Correlated noise makes some contrasts vary less than independent noise would, which no prior
    can imitate. So null units with correlated errors are mixed, by EM, with the clear effects
    of a fit that took the errors to be independent. They must beat it by twice AIC's penalty.
    """
    cells, conditions = sample.cells, len(sample.scale)
    z, shown = cells.z_scores, cells.shown.astype(float)
    squares = (z * z).sum(axis=0) / shown.sum(axis=0)
    terms = fitted.logs + np.log(fitted.weights)[:, None]
    whole = log_sum(terms.T)
    clear = fitted.components.sizes(sample.scale) >= CLEAR * conditions
    if not clear.any():
        clear[-1] = True
    effects = log_sum(terms[clear].T) - np.log(fitted.weights[clear].sum())
    null = 1.0 * (squares < 1 + 2 * np.sqrt(2 / shown.sum(axis=0)))
    for _ in range(12):
        weight = null * sample.counts
        if null.sum() < 2 * conditions + 20:
            return None
        units = weight.sum() ** 2 / (weight @ sample.counts)
        # Each pair of conditions is standardised over the units that have both.
        variances = np.maximum((z * z * weight) @ shown.T, 1e-9)
        values, vectors = np.linalg.eigh((z * weight) @ z.T / np.sqrt(variances * variances.T))
        matrix = (vectors * values.clip(0.02)) @ vectors.T
        noise = Noise.roughly(matrix / np.sqrt(np.outer(*[matrix.diagonal()] * 2)), units)
        if not noise.loadings.size:
            return None
        logs = Conditional(Pattern.point(conditions), replace(cells, noise=noise)).log_density
        density = relative(pair := np.array([logs, effects]))
        shares = solve_weights(density.T, sample.counts, gap=0.1)
        null, before = shares[0] * density[0] / (shares @ density), null
        if np.abs(null - before).mean() < 0.003:
            break
    gain = sample.counts @ (np.log(shares @ density) + pair.max(axis=0) - whole)
    parameters = min(noise.loadings.size, conditions * (conditions - 1) / 2) + 1
    return noise if gain * units / weight.sum() > 2 * parameters + 2 else None
