"""The hierarchical family: its diagnostics and time, and its speed beside a plain PyMC model."""

import time
from collections.abc import Iterator

import numpy as np
import nutpie
import pymc as pm
from arviz_stats.base import array_stats
from scipy import stats

import ebrank
from benchmarks.studies import TRUTHS, draw, log_uniform
from ebrank.priors.bayes.diagnostics import diagnose

# Rubin (1981): the effects of coaching in eight schools, and their standard errors.
SCHOOLS = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
SCHOOLS_FAMILY = ebrank.Hierarchical(mu_mean=0, mu_sd=5, tau_scale=5, tau_df=1)


def measure(quick: bool) -> Iterator[tuple[str, str, str, bool | None]]:
    error = schools_error(ebrank.fit(*SCHOOLS, prior=SCHOOLS_FAMILY, rng=0))
    what = "eight schools: worst error in the means of μ, τ and each θ, against direct integration"
    yield what, f"{error:.1f} Monte Carlo se", "under 4", error < 4

    cases = [("gaussian", 8), ("gaussian", 10**3), ("sparse", 10**3), ("sparse", 10**6)]
    if not quick:
        cases += [("sparse", 10**7), ("multimodal", 10**7), ("precise are better", 10**7)]
    for truth, units in cases:
        study = simulate(truth, units)
        ebrank.fit(*study, prior="hierarchical", rng=0)  # Compiles.
        seconds, prior = timed(ebrank.fit, *study, prior="hierarchical", rng=1)
        found, what = diagnose(prior), f"hierarchical, {truth}, {units:,} units"
        values = ", ".join(f"{check.name} {check.value}" for check in found.checks)
        yield what, values, "R-hat ≤ 1.01, ESS ≥ 400, no divergences", found.passed
        yield f"{what}: time once compiled", f"{seconds:.1f} s", "under 15 s", seconds < 15

    units = 10**3 if quick else 10**4
    study = simulate("gaussian", units)
    family = ebrank.Hierarchical(shape="gaussian")
    ebrank.fit(*study, prior=family, rng=0)
    seconds, prior = timed(ebrank.fit, *study, prior=family, rng=1)
    ours, theirs = least_ess(prior.inference_data) / seconds, one_theta_per_unit(*study)
    yield (
        f"effective samples of μ and τ a second, {units:,} units, beside one θ for each unit",
        f"{ours:,.0f} against {theirs:,.0f}: {ours / theirs:.0f} times",
        "at least 20 times, at 10,000 units",
        None if quick else ours >= 20 * theirs,
    )


def one_theta_per_unit(estimate, se):
    """ESS a second of the usual non-centred model: the same sampler, not counting compilation."""
    with pm.Model() as model:
        mu = pm.Normal("mu", np.median(estimate), 10 * np.std(estimate))
        tau = pm.HalfStudentT("tau", nu=3, sigma=2 * np.std(estimate))
        theta = mu + tau * pm.Normal("z", shape=len(se))
        pm.Normal("estimate", theta, se, observed=estimate)
    compiled = nutpie.compile_pymc_model(model, var_names=["mu", "tau"])
    options = {"draws": 1000, "chains": 4, "save_warmup": False, "progress_bar": False}
    seconds, trace = timed(nutpie.sample, compiled, seed=1, **options)
    return least_ess(trace) / seconds


def schools_error(prior):
    """The largest gap between sampled and integrated posterior means, in Monte Carlo errors."""
    estimate, se = SCHOOLS
    # Midpoints in the quantiles of τ's half-Cauchy reach all of its long tail.
    mu, tau = np.meshgrid(
        np.linspace(-25, 30, 221), stats.halfcauchy.ppf((np.arange(500) + 0.5) / 500, scale=5)
    )
    mu, tau = mu.reshape(-1, 1), tau.reshape(-1, 1)
    weight = stats.norm.pdf(estimate, mu, np.hypot(tau, se)).prod(axis=1)
    weight *= stats.norm.pdf(mu[:, 0], 0, 5)
    theta = mu + tau**2 / (tau**2 + se**2) * (estimate - mu)
    exact = np.average(np.hstack([mu, tau, theta]), axis=0, weights=weight)

    posterior = prior.inference_data.posterior
    thetas = prior.posterior(estimate, se).moments()[0].T.reshape(len(se), *posterior["mu"].shape)
    draws = np.array([posterior["mu"].values, posterior["tau"].values, *thetas])
    return float(np.max(np.abs(draws.mean(axis=(1, 2)) - exact) / array_stats.mcse(draws)))


def simulate(truth, units):
    rng = np.random.default_rng(0)
    se = log_uniform(units, rng)
    return draw(TRUTHS[truth], se, rng)[1], se


def least_ess(trace):
    return min(float(array_stats.ess(trace.posterior[name].values)) for name in ("mu", "tau"))


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result
