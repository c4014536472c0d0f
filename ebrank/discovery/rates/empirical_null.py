"""The mean and sd of an empirical null, averaged over the shapes that the signals may have.

Weak signals look like a wider null, so the centre of the z-scores alone overstates its sd. What
the signals add to the centre must be judged from their shape in the tails. Each shape here is a
near and a far normal group on each side of the null, under a bell-shaped prior. All are fitted, and
weighed by Laplace's approximation to their marginal likelihoods.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from ebrank.core.errors import FitError
from ebrank.core.types import Array
from ebrank.discovery.rates.histogram import histogram

# The grid spans 7 robust sds, since values further out say nothing of the null. Binning at this
# step adds 0.1% to the fitted sd.
STEP = 0.125
GRID = STEP * np.arange(-56, 57)
# No shape is exactly right, so a larger study counts as this many tests. Otherwise the groups
# would move to the centre, to mend the least departure from a normal null.
MOST_TESTS = 100_000
# Scoring stops when no shape that matters can gain this much log-likelihood. One that is
# HOPELESS behind the best after the first few steps does not matter.
SETTLED, HOPELESS, FIRST_STEPS, MOST_STEPS = 1e-3, 20.0, 10, 50

# A group's log size relative to the null's, and its distance and sd in null sds.
COMMON, RARE, ABSENT = -3.25, -4.25, (-12.0, 5.0, 1.5)
SHAPES: list[list[tuple]] = [
    *([(COMMON, far, sd), ABSENT] for far in (2.5, 3.25, 4, 5) for sd in (0.75, 1, 1.4)),
    *([(COMMON, far, sd), ABSENT] for far, sd in [(0, 2.8), (0, 3.6), (0, 5), (2.5, 2)]),
    [(COMMON, 2.1, 1), ABSENT],
    [(COMMON, 4, 2.2), ABSENT],
    [(COMMON, 2.8, 1), (RARE, 4, 1.4)],
    [(COMMON, 2.8, 1), (RARE, 6, 1.2)],
    [(COMMON, 3, 1.2), (RARE, 5, 1.4)],
    [(COMMON, 3.25, 1), (RARE, 5, 1.4)],
    [(COMMON, 0, 2.2), (RARE, 0, 5)],
    *2 * [[(-8, 4, 1.5), ABSENT]],  # Hardly any signal, at twice the prior odds.
]


def _placements(shape: list[tuple]) -> list[list[tuple]]:
    """The null and the groups: on both sides, and unless they are centred, on either alone."""
    other = 2 * [ABSENT] if shape[0][1] else shape
    return [
        [(0, 0, 0)]
        + [(size, -far, np.log(sd)) for size, far, sd in left]
        + [(size, far, np.log(sd)) for size, far, sd in right]
        for left, right in [(shape, shape), (other, shape), (shape, other)]
    ]


# The priors' centres: shapes × (log size, mean, log sd) × (the null, then the four groups).
CENTRES = np.concatenate([_placements(shape) for shape in SHAPES]).transpose(0, 2, 1)
PRIOR_SDS = np.array([[1, *4 * [2]], [1, *4 * [0.25]], [0.5, *4 * [0.15]]])


def fit_empirical_null(z: Array, *, symmetric: bool) -> tuple[float, float]:
    """The mean and sd of the null among z-scores, of which most are null."""
    if symmetric:
        centre, scale = 0.0, float(np.median(np.abs(z), overwrite_input=True)) / special.ndtri(0.75)
    else:
        low, centre, high = np.quantile(z, [0.25, 0.5, 0.75])
        scale = (high - low) / 2 / special.ndtri(0.75)
    if not scale > 0:
        raise FitError("Half the z-scores are equal, so no empirical null fits them.")
    points, counts = histogram(z, centre, scale, symmetric=symmetric)
    # Sharing each point between its two neighbours makes rounded z-scores harmless.
    counts = np.maximum(1 - np.abs(GRID[:, None] - points) / STEP, 0) @ counts
    counts *= min(MOST_TESTS / z.size, 1)

    modes, log_evidence = _laplace(partial(_log_posterior, counts))
    _, mean, log_sd = special.softmax(log_evidence) @ modes[..., 0]
    return 0.0 if symmetric else float(centre + scale * mean), float(scale * np.exp(log_sd))


def _log_posterior(counts: Array, parameters: Array) -> tuple[Array, Array, Array]:
    """Each shape's log posterior for Poisson counts, with its gradient and its information."""
    a, mu, log_tau = np.moveaxis(parameters, 1, 0)[..., None].copy()
    a0, mean, log_sd = a[:, 0].copy(), mu[:, 0].copy(), log_tau[:, 0].copy()
    a[:, 0] = mu[:, 0] = log_tau[:, 0] = 0  # The groups are measured against the null.
    u = (GRID - mean) / np.exp(log_sd)
    r = (u[:, None] - mu) / np.exp(log_tau)
    parts = np.exp(a - log_tau - r**2 / 2 + (a0 - log_sd)[:, None])
    parts *= counts.sum() * STEP / np.sqrt(2 * np.pi)
    # The derivatives of the expected counts.
    slopes = np.stack([parts, parts * r / np.exp(log_tau), parts * (r**2 - 1)], axis=1)
    expected, shift = slopes[:, :2].sum(axis=2).swapaxes(0, 1)
    slopes[:, :, 0] = np.stack([expected, shift / np.exp(log_sd), shift * u - expected], axis=1)
    slopes = slopes.reshape(len(CENTRES), -1, GRID.size)
    expected = expected + 1e-3  # A lone stray value must not decide the shape.

    # A penalty on the groups' sizes says that most units are null. It grows with the study, as
    # does the likelihood that a slightly wrong shape could gain by enlarging them.
    pull = counts.sum() ** (1 / 3) / 2 * np.exp(parameters)
    pull[:, 1:] = pull[:, 0, 0] = 0
    # The prior is normal near its centre, but steeper beyond, so that each shape keeps its own.
    away = 2 * (parameters - CENTRES) / PRIOR_SDS
    value = np.log(expected) @ counts - expected.sum(axis=1)
    value -= (np.cosh(away) / 4 + pull).sum(axis=(1, 2))
    gradient = np.einsum("spg,sg->sp", slopes, counts / expected - 1)
    gradient -= (np.sinh(away) / 2 / PRIOR_SDS + pull).reshape(gradient.shape)
    information = slopes / expected[:, None] @ slopes.swapaxes(1, 2)
    curvature = np.cosh(away) / PRIOR_SDS**2 + pull
    information += curvature.reshape(*gradient.shape, 1) * np.eye(PRIOR_SDS.size)
    return value, gradient, information


def _laplace(log_posterior: Callable[[Array], tuple[Array, Array, Array]]) -> tuple[Array, Array]:
    """Each shape's posterior mode, by Fisher scoring, and its log marginal likelihood."""
    modes, damping = CENTRES.copy(), np.ones(len(CENTRES))
    value, gradient, information = state = log_posterior(modes)
    for taken in range(MOST_STEPS):
        step = np.linalg.solve(information, gradient[..., None])[..., 0]
        gains = (step * gradient).sum(axis=1)[value > value.max() - HOPELESS]
        if taken >= FIRST_STEPS and gains.max() < SETTLED:
            break
        # No step is longer than a prior sd.
        step *= (damping / np.abs(step / PRIOR_SDS.ravel()).max(axis=1, initial=1))[:, None]
        tried = modes + step.reshape(modes.shape)
        found = log_posterior(tried)
        better = found[0] > value
        for kept, new in zip((modes, *state), (tried, *found), strict=True):
            kept[better] = new[better]
        damping = np.where(better, np.minimum(2 * damping, 1), damping / 3)
    return modes, value - np.linalg.slogdet(information)[1] / 2
