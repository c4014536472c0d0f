"""The methods that a statistician would otherwise use, written without any of ebrank."""

import numpy as np
from scipy import optimize, special, stats

from benchmarks.peers import remembered_r


def fay_herriot(estimate, se, *covariates):
    """Posterior means and variances under a normal prior about a regression, fitted by REML."""
    design = np.column_stack([np.ones(len(estimate)), *covariates])

    def regression(log_variance):
        weight = 1 / (np.exp(log_variance) + se**2)
        information = design.T @ (design * weight[:, None])
        centre = design @ np.linalg.solve(information, design.T @ (weight * estimate))
        misfit = weight @ (estimate - centre) ** 2 - np.log(weight).sum()
        return misfit + np.linalg.slogdet(information)[1], centre

    widest = np.log(estimate.var())
    best = optimize.minimize_scalar(lambda v: regression(v)[0], bounds=(widest - 15, widest + 1)).x
    centre, kept = regression(best)[1], 1 / (1 + se**2 / np.exp(best))
    return centre + kept * (estimate - centre), kept * se**2


def mixed_model(mean, sd, n):
    """The predictions of a random intercept with one residual variance."""
    pooled = np.nansum((n - 1) * sd**2) / np.sum(n - 1)
    return fay_herriot(mean, np.sqrt(pooled / n))[0]


def mixture_weights(density):
    """Maximum likelihood weights by EM, from each unit's density under each component."""
    weights = np.full(density.shape[1], 1 / density.shape[1])
    for _ in range(500):
        weights *= density.T @ (1 / (density @ weights)) / len(density)
    return weights


def close(estimate, se):
    """Chen's CLOSE (2022): a prior of any shape, whose mean and variance are smooth in log se."""
    x = stats.zscore(np.log(se))
    grid = np.linspace(x.min(), x.max(), 50)
    root_kernel = np.exp(-(((x - grid[:, None]) / (1.06 * len(x) ** -0.2)) ** 2) / 4)

    def local_linear(y):
        lines = (np.polyfit(x - at, y, 1, w=w) for at, w in zip(grid, root_kernel, strict=True))
        return np.interp(x, grid, [intercept for _, intercept in lines])

    centre = local_linear(estimate)
    variance = np.maximum(local_linear((estimate - centre) ** 2 - se**2), 0.01 * se**2)
    atoms = centre[:, None] + np.sqrt(variance)[:, None] * np.linspace(-6, 6, 100)
    density = stats.norm.pdf(estimate[:, None], atoms, se[:, None]) + 1e-300
    posterior = density * mixture_weights(density)
    return np.sum(posterior * atoms, axis=1) / posterior.sum(axis=1)


def gamma_poisson(events, exposure):
    """Posterior mean rates under a gamma prior fitted by maximum likelihood."""

    def misfit(logs):
        shape, mean = np.exp(logs)
        return -stats.nbinom.logpmf(events, shape, shape / (shape + mean * exposure)).mean()

    start = np.log([5, events.sum() / exposure.sum()])
    shape, mean = np.exp(optimize.minimize(misfit, start, bounds=[(-5, 12), (None, None)]).x)
    return (shape + events) / (shape / mean + exposure)


def moderated(se, df):
    """limma's moderated standard errors and their degrees of freedom (Smyth 2004)."""
    logs = 2 * np.log(se[se > 0]) - special.digamma(df / 2) + np.log(df / 2)
    excess = logs.var(ddof=1) - special.polygamma(1, df / 2)
    half = optimize.brentq(lambda x: special.polygamma(1, x) - max(excess, 1e-4), 1e-3, 1e5)
    typical = np.exp(logs.mean() + special.digamma(half) - np.log(half))
    return np.sqrt((2 * half * typical + df * se**2) / (2 * half + df)), 2 * half + df


def t_likelihood(estimate, se, df):
    """Posterior means under a t likelihood and a scale mixture of normals, on a grid."""
    grid = np.linspace(-1.1, 1.1, 1501) * np.abs(estimate).max()
    components = stats.norm.pdf(grid[:, None], 0, np.geomspace(grid[1] - grid[0], grid[-1], 20))
    components /= components.sum(axis=0)
    density = (1 + ((estimate[:, None] - grid) / se[:, None]) ** 2 / df) ** (-(df + 1) / 2)
    prior = components @ mixture_weights(density @ components)
    return density @ (prior * grid) / (density @ prior)


def one_normal(estimate, se, steps=200):
    """Posterior means, units × conditions, under one multivariate normal fitted by EM."""
    shown = np.isfinite(estimate)
    precision = np.where(shown, se**-2.0, 0)
    patterns, which, counts = np.unique(precision, axis=0, return_inverse=True, return_counts=True)
    centre, covariance = np.nanmean(estimate, axis=0), np.diag(np.nanvar(estimate, axis=0))
    for _ in range(steps):
        noise = patterns[:, :, None] * np.eye(len(centre))
        spread = np.linalg.inv(np.linalg.inv(covariance) + noise)
        pull = precision * np.where(shown, estimate - centre, 0)
        means = centre + np.einsum("ijk,ik->ij", spread[which], pull)
        centre = means.mean(axis=0)
        covariance = np.cov(means.T, ddof=0) + np.average(spread, axis=0, weights=counts)
    return means


# mashr's own recipe: canonical covariances, and ones refined from the strong units' components.
MASHR = """
suppressMessages(library(mashr)); set.seed(1)
seconds <- system.time(invisible(capture.output({
  data <- mash_set_data(matrix(y, ncol = k, byrow = TRUE), matrix(s, ncol = k, byrow = TRUE))
  strong <- get_significant_results(mash_1by1(data), 0.05)
  patterns <- cov_canonical(data)
  if (length(strong) > k)
    patterns <- c(patterns, cov_ed(data, cov_pca(data, min(5, k), strong), strong))
  fitted <- mash(data, patterns, verbose = FALSE)
})))[["elapsed"]]
cat(seconds, t(get_pm(fitted)))
"""


def mashr(estimate, se, run=remembered_r):
    """mashr's seconds and posterior means, units × conditions; None if it is absent."""
    shown = np.isfinite(estimate)
    # A missing cell is given as mashr's manual advises: zero, with a huge standard error.
    y, s = np.where(shown, estimate, 0), np.where(shown, se, 1e3 * np.nanmax(se))
    printed = run("mashr", MASHR, y=y, s=s, k=estimate.shape[1])
    return printed and (printed[0], np.reshape(printed[1:], estimate.shape))
