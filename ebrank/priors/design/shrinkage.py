"""Shrinking groups of coefficients, with each group's prior variance chosen by marginal likelihood.

The log-likelihood is taken to be quadratic: score′β − ½ β′ information β. A group whose score is
no larger than chance would give gets a variance of 0, and so drops out. Past that point its
coefficients grow continuously from 0, so no small change in the data can switch an effect on.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ebrank.core.solver import nonnegative_step
from ebrank.core.types import Array

# A lone coefficient with z-score z is multiplied by 1 − HURDLE/z², or by 0 if that is negative.
# Plain marginal likelihood has 1 here, and lets a third of useless covariates in.
HURDLE = 4.0
# Fisher scoring takes this many steps. It is exact in one if the groups are uncorrelated.
SCORING_STEPS = 4


class Shrunk(NamedTuple):
    """The posterior of the coefficients. ``covariance`` is that of the ``live`` ones."""

    mean: Array
    live: Array
    covariance: Array


def shrink(score: Array, information: Array, variances: Array) -> Shrunk:
    """The posterior under independent normal priors with mean 0 and these variances."""
    live = np.flatnonzero(variances > 0)
    sds = np.outer(np.sqrt(variances[live]), np.sqrt(variances[live]))
    covariance = sds * np.linalg.inv(np.eye(len(live)) + sds * information[np.ix_(live, live)])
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
) -> Array:
    """Each group's prior variance. The coefficients' variances are ``fixed + result @ members``.

    Give coefficients that are in no group, such as an intercept, a large ``fixed`` variance.
    """
    variances = np.zeros(len(members)) if start is None else start
    for _ in range(SCORING_STEPS if len(members) else 0):
        mean, live, covariance = shrink(score, information, fixed + variances @ members)
        # What is left of the score, and its covariance if the variances are right.
        residual = score - information @ mean
        expected = information - information[:, live] @ covariance @ information[live]
        trace = np.maximum(members @ expected.diagonal(), 1e-100)
        curvature = members @ expected**2 @ members.T
        size = np.sqrt(np.maximum(curvature.diagonal(), 1e-200))
        # A sum of many squares varies less by chance, so its hurdle is nearer 1.
        lowest = 1 + (hurdle - 1) * size / trace
        # The squared z-score of the group, as if it had not been fitted. Clear effects are spared.
        squares = members @ residual**2
        evidence = squares / trace / np.maximum(1 - variances * size**2 / trace, 1e-12)
        excess = squares / (1 + (lowest - 1) * (lowest / np.maximum(evidence, lowest)) ** 2) - trace
        # The ridge settles how a variance is shared between groups that overlap.
        curvature = curvature / np.outer(size, size) + 0.02 * np.eye(len(size))
        variances = nonnegative_step(curvature, excess / size, variances * size) / size
    return variances
