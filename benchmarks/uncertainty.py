"""The cost and the calibration of intervals, r-values, draws and ``compare``."""

import time
from functools import partial

import numpy as np

import ebrank
from benchmarks.studies import SHAPES, TRUTHS, draw, log_uniform

PLUG_IN = ("gaussian", "scale-mixture", "npmle")
KINDS = ("gaussian", "heavy-tailed", "multimodal")
# What is timed, from the raw arrays and with its fit, and how many rankings' time it may take.
JOBS = {
    "intervals for θ and ranks": (partial(ebrank.uncertainty, interval=0.9), 5),
    "r-values": (partial(ebrank.uncertainty, interval=None, r_values=True), 5),
    "compare, three plug-in families": (partial(ebrank.compare, priors=PLUG_IN), 10),
}


def seconds(function, study, runs):
    """The quickest of some runs."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        function(*study)
        times.append(time.perf_counter() - start)
    return min(times)


def speed(quick):
    rng = np.random.default_rng(0)
    for job, _ in JOBS.values():  # Compiles the kernels.
        job(*SHAPES["sparse"](20_000, rng))
    for shape in list(SHAPES)[:1] if quick else SHAPES:
        study = SHAPES[shape](10**6, rng)
        ranking = seconds(ebrank.rank, study, 3)
        for name, (job, most) in JOBS.items():
            taken = seconds(job, study, 1 if quick else 2)
            measured = f"{taken:.2f} s, {taken / ranking:.1f} rankings"
            yield f"{name}, 10⁶ units, {shape}", measured, f"≤ {most}", taken <= most * ranking


def true_ranks(theta):
    return np.argsort(np.argsort(-theta, kind="stable")) + 1


def calibration(units, studies, rng):
    """The default's coverage of θ and of ranks, and its true members promised and found."""
    results = []
    for study in range(studies):
        se = log_uniform(units, rng)
        theta, estimate = draw(TRUTHS[KINDS[study % 3]], se, rng)
        sure, ranks = ebrank.uncertainty(estimate, se), true_ranks(theta)
        results.append(
            [
                np.mean(
                    (sure.posterior_lower.values <= theta) & (theta <= sure.posterior_upper.values)
                ),
                np.mean((sure.rank_lower.values <= ranks) & (ranks <= sure.rank_upper.values)),
                sure.expected_true_members,
                np.sum(ranks[sure.top_rank <= sure.top] <= sure.top),
            ]
        )
    return np.mean(results, axis=0)


def draws_against_closed_forms(rng, draws=4000):
    """The root mean square of the differences, in Monte Carlo errors."""
    se = log_uniform(200, rng)
    estimate = draw(TRUTHS["heavy-tailed"], se, rng)[1]
    prior = ebrank.fit(estimate, se)
    exact = ebrank.rank(estimate, se, prior=prior, top=40)
    theta = ebrank.posterior_draws(estimate, se, prior=prior, draws=draws, rng=rng)
    found = ebrank.rank_draws(theta, top=40)
    chance = exact.top_probability.values.clip(1 / draws, 1 - 1 / draws)
    sds = {
        "posterior_mean": exact.posterior_sd.values,
        "expected_rank": true_ranks(theta.values[0]).std(axis=0),
        "top_probability": np.sqrt(chance * (1 - chance)),
    }
    for name, sd in sds.items():
        errors = (found[name] - exact[name]).values * np.sqrt(draws) / np.maximum(sd, 1e-9)
        size = np.sqrt(np.mean(errors**2))
        yield f"draws against closed forms, {name}", f"{size:.2f} errors", "about 1", size < 1.25


def fission_bias(studies, rng):
    """The estimated mean effect of a top 5%, as a share of that of the list from all the data."""
    results = []
    for study in range(studies):
        se = log_uniform(5000, rng)
        theta, estimate = draw(TRUTHS[KINDS[study % 3]], se, rng)
        result = ebrank.compare(estimate, se, priors="auto", top=250, folds=2, repeats=5, rng=rng)
        listed = ebrank.rank(estimate, se, prior=result.priors["auto"], top=250).top_rank <= 250
        results.append([result.scores["auto"].top_effect, theta[listed].mean()])
    return np.divide(*np.sum(results, axis=0))


def measure(quick):
    yield from speed(quick)
    rng = np.random.default_rng(1)
    for units, studies in ((8, 150), (100, 45), (10**4, 12), (10**6, 3)):
        effects, ranks, promised, found = calibration(
            units, max(studies // 5, 1) if quick else studies, rng
        )
        # Whole ranks make an interval among few units wider than asked.
        what = f"{units:,} units"
        yield f"90% intervals for θ cover, {what}", f"{effects:.1%}", "≥ 87%", effects >= 0.87
        yield f"90% intervals for ranks cover, {what}", f"{ranks:.1%}", "≥ 87%", ranks >= 0.87
        yield f"true members promised and found, {what}", f"{promised:.1f}, {found:.1f}", "", None
    yield from draws_against_closed_forms(rng)
    share = fission_bias(3 if quick else 18, rng)
    yield "fission's estimate over the true mean effect of the list", f"{share:.2f}", "", None
