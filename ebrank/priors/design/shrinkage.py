"""Shrinking groups of coefficients, with each group's prior variance chosen by marginal likelihood.

The log-likelihood is taken to be quadratic: score′β − ½ β′ information β. A group whose score is
no larger than chance would give gets a variance of 0, and so drops out. Past that point its
coefficients grow continuously from 0, so no small change in the data can switch an effect on.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ebrank.core.types import Array
from ebrank.numerics.solver import nonnegative_step

# A lone coefficient is 0 until its squared z-score reaches this, and is soon shrunk very little.
# Plain marginal likelihood has 1 here, and lets a third of useless covariates in.
HURDLE = 4.0
# Fisher scoring stops when no variance moves by this share of itself, or after this many steps.
SETTLED, SCORING_STEPS = 0.02, 8
# This share of the information keeps columns that add up to 0 from making it singular.
RIDGE = 1e-11


class Shrunk(NamedTuple):
    """The posterior of the coefficients. ``covariance`` is that of the ``live`` ones."""

    mean: Array
    live: Array
    covariance: Array


def shrink(score: Array, information: Array, variances: Array) -> Shrunk:
    """The posterior under independent normal priors with mean 0 and these variances."""
    live = np.flatnonzero(variances > 0)
    sds = np.sqrt(variances[live])
    products = sds[:, None] * sds
    scaled = products * information[live[:, None], live]
    scaled.flat[:: len(live) + 1] += 1 + RIDGE * scaled.diagonal()
    covariance = products * np.linalg.inv(scaled)
    mean = np.zeros(len(score))
    mean[live] = covariance @ score[live]
    return Shrunk(mean, live, covariance)


def membership(groups: Sequence[Array], width: int) -> Array:
    """From each group's columns, a matrix of groups × columns that is 1 for the members."""
    members = np.zeros((len(groups), width))
    for row, columns in zip(members, groups, strict=True):
        row[columns] = 1
    return members


def group_variances(
    score: Array,
    information: Array,
    members: Array,
    start: Array | None = None,
    *,
    fixed: Array | float = 0.0,
    hurdle: Array | float = HURDLE,
    most: Array | float = np.inf,
) -> tuple[Array, Shrunk]:
    """Each group's prior variance, and the posterior under ``fixed + variances @ members``.

    Give coefficients that are in no group, such as an intercept, a large ``fixed`` variance.
    No group's variance is above ``most``.
    """
    variances = np.zeros(len(members)) if start is None else start
    hurdle = np.full(len(members), hurdle)
    total = fixed + variances @ members
    posterior = shrink(score, information, total)
    for _ in range(SCORING_STEPS if len(members) else 0):
        mean, live, covariance = posterior
        # What is left of the score, and its covariance if the groups' variances are right. For live
        # coefficients these differences nearly cancel, so they come from equivalent products.
        residual, explained = score - information @ mean, covariance @ information[live]
        diagonal = information.diagonal() - (information[live] * explained).sum(axis=0)
        of_live = explained / total[live, None]
        residual[live], diagonal[live] = mean[live] / total[live], of_live[:, live].diagonal()
        squares = members @ residual**2
        trace = np.maximum(members @ diagonal, 1e-100)
        # Most groups are plainly short of their hurdles, and need no more work.
        short = squares <= trace + (hurdle - 1) * np.sqrt(members @ diagonal**2) + 1e-100
        short |= squares < 1e-6 / most  # These could make no difference, as when all se are equal.
        if not (active := ~short | (variances > 0)).any():
            break
        used = np.flatnonzero(members[active].any(axis=0))
        expected = (
            information[used[:, None], used] - information[used[:, None], live] @ explained[:, used]
        )
        alive = total[used] > 0
        expected[alive] = of_live[np.searchsorted(live, used[alive])[:, None], used]
        expected[:, alive] = expected[alive].T
        own = members[active][:, used]
        previous, variances = variances, variances.copy()
        variances[active] = _scoring_step(
            variances[active],
            squares[active],
            trace[active],
            own @ expected**2 @ own.T,
            hurdle[active],
        )
        variances = np.minimum(variances, most)
        total = fixed + variances @ members
        posterior = shrink(score, information, total)
        if (np.abs(variances - previous) <= SETTLED * variances).all():
            break
    return variances, posterior


def _scoring_step(
    variances: Array, squares: Array, trace: Array, curvature: Array, hurdle: Array
) -> Array:
    """Move the variances towards where each group's squared score is as large as is expected."""
    size = np.sqrt(np.maximum(curvature.diagonal(), 1e-200))
    # A sum of many squares varies less by chance, so its hurdle is nearer 1.
    hurdle = 1 + (hurdle - 1) * size / trace
    # The group's squared z-score, as if it had not been fitted. Clear effects are spared.
    evidence = squares / trace / np.maximum(1 - variances * size**2 / trace, 1e-12)
    hurdle = 1 + (hurdle - 1) * (hurdle / np.maximum(evidence, hurdle)) ** 2
    # The ridge settles how a variance is shared between groups that overlap, and offsets rounding.
    curvature = curvature / (size[:, None] * size)
    curvature.flat[:: len(size) + 1] += 0.02 - min(np.linalg.eigvalsh(curvature)[0], 0)
    return nonnegative_step(curvature, (squares / hurdle - trace) / size, variances * size) / size
