"""The hierarchical family: start-up time, diagnostics, and agreement with plain PyMC."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from arviz_stats.base import array_stats
from scipy import stats

import ebrank
from benchmarks.studies import TRUTHS, draw, log_uniform, real_data
from benchmarks.tables import KINDS, simulate_table
from ebrank.io.coercion import as_study
from ebrank.priors.bayes.sampler import DefaultRun

Row = tuple[str, str, str, bool | None]

# Rubin (1981): the effects of coaching in eight schools, and their standard errors.
SCHOOLS = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
SCHOOLS_FAMILY = ebrank.Hierarchical(mu_mean=0, mu_sd=5, tau_scale=5, tau_df=1)
# Hyperpriors that owe nothing to the data, on the link's scale.
FIXED = ebrank.Hierarchical(mu_mean=0, mu_sd=1, tau_scale=0.4, tau_df=10, dependence=False)
FILES = ("eight_schools", "counts_nba", "genes_deseq2", "genes_limma")


def measure(quick: bool) -> Iterator[Row]:
    yield from start_up(quick)
    error = schools_error(ebrank.fit(*SCHOOLS, prior=SCHOOLS_FAMILY, rng=0))
    what = "eight schools: worst error in the means of μ, τ and each θ, against direct integration"
    yield what, f"{error:.1f} Monte Carlo se", "under 4", error < 4
    yield from sampling(quick)
    for kind in KINDS[::3] if quick else KINDS:
        error = plain_model_error(kind)
        what = f"{kind}, with a covariate: worst gap from one θ a unit, in means of μ, τ, β and θ"
        yield what, f"{error:.1f} Monte Carlo se", "under 4", error < 4
    for kind, shape in [("poisson", "gaussian")] if quick else CALIBRATED:
        p = calibration(kind, shape, 30 if quick else 200)
        what = f"{kind}, {shape}: simulation-based calibration, least adjusted p-value"
        yield what, f"{p:.3f}", "over 0.001", p > 0.001


CALIBRATED = (
    *((kind, "gaussian") for kind in ("normal", "student", "binomial", "poisson")),
    ("normal", "scale-mixture"),
)


def start_up(quick: bool) -> Iterator[Row]:
    """``ebrank rank --prior hierarchical``, beside importing the libraries."""
    if not (folder := real_data()):
        return
    imports = min(wall_time("-c", "import pymc, arviz, nutpie") for _ in range(3))
    with tempfile.TemporaryDirectory() as cache:

        def rank(name: str, *options: str) -> float:
            path = Path(folder) / "real" / f"{name}.csv.gz"
            return wall_time("-m", "ebrank", "rank", str(path), *options, NUMBA_CACHE_DIR=cache)

        for name in FILES[:1] if quick else FILES:
            rank(name)  # The plug-in route compiles its own kernels.
            first, *later = (rank(name, "--prior", "hierarchical") for _ in range(3))
            ratio, extra = min(later) / imports, first - min(later)
            measured = f"{min(later):.1f} s: {ratio:.1f} times {imports:.1f} s"
            yield f"{name} from the shell", measured, "2.5 times the imports", ratio <= 2.5
            yield f"{name}: the first run", f"{extra:.1f} s more", "at most 20 s more", extra <= 20


def sampling(quick: bool) -> Iterator[Row]:
    sizes = (8, 1000) if quick else (8, 1000, 10**6)
    studies = [(f"{k}, {n:,} units", [simulate_table(k, n)[1]]) for k in KINDS for n in sizes]
    for truth in ("sparse", "multimodal", "precise are better"):
        studies += [(f"{truth}, {n:,} units", simulate(truth, n)) for n in sizes[1:]]
    for what, study in studies:
        start = time.perf_counter()
        prior = ebrank.fit(*study, prior="hierarchical", rng=1)
        seconds, found = time.perf_counter() - start, ebrank.diagnose(prior)
        values = ", ".join(f"{check.name} {check.value}" for check in found.checks)
        target = "R-hat ≤ 1.01, ESS ≥ 400, no divergences"
        yield what, f"{values}; {prior.draws:,} draws in {seconds:.1f} s", target, found.passed


def plain_model_error(kind: str, units: int = 40) -> float:
    """The largest gap from the usual non-centred model's posterior means, in Monte Carlo errors."""
    import pymc as pm

    table = simulate_table(kind, units, slope=0.3)[1]
    prior = ebrank.fit(table, prior=FIXED, covariates=["x"], rng=0)
    given, ours = as_study(table).units, prior.inference_data.posterior
    term = next(t for t in prior.specification.blueprint.terms if t.name == "centre_lines")
    x = prior.specification.fit.laplace.state.problem.regressors.design.columns(
        table.x.values[None]
    )
    with pm.Model():
        mu, tau = pm.Normal("mu", 0, 1), pm.HalfStudentT("tau", nu=10, sigma=0.4)
        centre = mu + pm.Normal("centre_lines", 0, term.sd) * x[0]
        theta = pm.Deterministic("theta", centre + tau * pm.Normal("z", shape=units))
        if kind == "normal":
            pm.Normal("y", theta, table.se.values, observed=table.estimate.values)
        elif kind in ("student", "means"):  # The variances are pooled before either model.
            df = given.likelihood.df(given)
            pm.StudentT("y", nu=df, mu=theta, sigma=given.se, observed=given.estimate)
        elif kind == "binomial":
            pm.Binomial("y", table.trials.values, logit_p=theta, observed=table.successes.values)
        elif kind == "two-arm":  # Successes are rare, so given their total these are binomial.
            total = (table.treatment_successes + table.control_successes).values
            pm.Binomial("y", total, logit_p=theta, observed=table.treatment_successes.values)
        else:
            count, exposure = table.values.T[:2]
            pm.Poisson("y", exposure * pm.math.exp(theta), observed=count)
        options = {"chains": 4, "target_accept": 0.95, "random_seed": 1, "progressbar": False}
        theirs = pm.sample(nuts_sampler="nutpie", **options).posterior
    given = replace(given, covariates=table.x.values[None])
    means = given.likelihood.update(prior.given(given), given).moments()[0]
    pairs = [(np.squeeze(ours[n].values), theirs[n].values) for n in ("mu", "tau", "centre_lines")]
    pairs += zip(means.T.reshape(units, 4, -1), np.moveaxis(theirs["theta"].values, -1, 0))  # noqa: B905
    return max(
        float(abs(a.mean() - b.mean()) / np.hypot(array_stats.mcse(a), array_stats.mcse(b)))
        for a, b in pairs
    )


def calibration(kind: str, shape: str, studies: int) -> float:
    """Parameters drawn from the hyperprior must rank uniformly among their posterior draws."""
    rng, table = np.random.default_rng(0), simulate_table(kind, 30)[1]
    family = (
        FIXED if shape == "gaussian" else replace(FIXED, shape=shape, tau_scale=None, tau_df=None)
    )
    blueprint = family.model(table)["count"].tag.specification.blueprint
    nodes, places = blueprint.nodes, []
    for seed in range(1, studies + 1):
        truth = {"mu": rng.normal(0, 1)}
        if shape == "gaussian":
            sds = truth["tau"] = abs(0.4 * rng.standard_t(10))
        else:
            truth["weights"] = rng.dirichlet(np.full(blueprint.masses, blueprint.concentration))
            sds = rng.choice(blueprint.sds, len(nodes), p=truth["weights"])
        data = nodes.likelihood.simulate(nodes, rng.normal(truth["mu"], sds, len(nodes)), rng)
        run = DefaultRun(replace(blueprint, nodes=data), 0.0, 1.0)
        draws = run(1, draws=250, chains=2, target_accept=0.9, seed=seed).posterior
        below = [(draws[n].values[:, ::5] < value).sum(axis=(0, 1)) for n, value in truth.items()]
        places.append(np.hstack(below))
    uniform = (np.array(places) + rng.random(np.shape(places))) / 101
    return min(1.0, uniform.shape[1] * stats.kstest(uniform, "uniform").pvalue.min())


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


def wall_time(*arguments: str, **variables: str) -> float:
    start = time.perf_counter()
    command = [sys.executable, *arguments]
    subprocess.run(command, env=os.environ | variables, check=True, capture_output=True)
    return time.perf_counter() - start
