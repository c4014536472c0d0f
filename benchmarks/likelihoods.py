"""Counts, means and small samples: accuracy against known truths, and speed."""

import warnings

import numpy as np
import polars as pl
from scipy import special, stats

import ebrank
from benchmarks.peers import run_r
from benchmarks.ranking import seconds
from benchmarks.studies import SHAPES
from ebrank.core.errors import EbrankWarning

GLMER = """
unit <- factor(seq_along(y))
cat(system.time(lme4::glmer(cbind(y, n - y) ~ (1 | unit), family = binomial))[["elapsed"]])
"""
TOP = 50


def poisson(rate, low, high, rng):
    expected = np.exp(rng.uniform(np.log(low), np.log(high), len(rate)))
    return {"observed": rng.poisson(rate * expected), "expected": expected}


def binomial(proportion, most, rng):
    trials = rng.integers(1, most + 1, len(proportion))
    return {"successes": rng.binomial(trials, proportion), "trials": trials}


def means(truth, sd, rng):
    n = rng.integers(2, 31, len(truth))
    sample_sd = sd * np.sqrt(rng.chisquare(n - 1) / (n - 1))
    return {"mean": rng.normal(truth, sd / np.sqrt(n)), "sd": sample_sd, "n": n}


def student(truth, df, rng):
    sd = 0.3 * np.sqrt(4 / rng.chisquare(4, len(truth)))
    se = sd * np.sqrt(rng.chisquare(df, len(truth)) / df)
    return {"estimate": rng.normal(truth, sd), "se": se, "df": df}


def two_arm(ratio, rng):
    visitors, rate = rng.integers(500, 10_000, len(ratio)), rng.beta(3, 150, len(ratio))
    treated = rng.binomial(visitors, 0.5)
    return {
        "treatment_successes": rng.binomial(treated, np.minimum(rate * ratio, 1)),
        "treatment_trials": treated,
        "control_successes": rng.binomial(visitors - treated, rate),
        "control_trials": visitors - treated,
    }


def gamma_ratios(shape, low, high):
    def simulate(units, rng):
        truth = rng.gamma(shape, 1 / shape, units)
        data = poisson(truth, low, high, rng)
        return data, truth, (shape + data["observed"]) / (shape + data["expected"])

    return simulate


def beta_proportions(a, b, most):
    def simulate(units, rng):
        truth = rng.beta(a, b, units)
        data = binomial(truth, most, rng)
        return data, truth, (a + data["successes"]) / (a + b + data["trials"])

    return simulate


def few_bad(units, rng):
    ratios, shares = np.array([1.0, 3.0]), np.array([0.9, 0.1])
    truth = rng.choice(ratios, units, p=shares) * rng.gamma(50, 1 / 50, units)
    data = poisson(truth, 0.05, 20, rng)
    count, rate = data["observed"][:, None], 50 / ratios + data["expected"][:, None]
    chance = special.softmax(np.log(shares) + stats.nbinom.logpmf(count, 50, 50 / ratios / rate), 1)
    return data, truth, (chance * (50 + count) / rate).sum(axis=1)


def small_counts_removed(units, rng):
    data, truth, oracle = gamma_ratios(20, 2, 100)(units, rng)
    shown = data["observed"] > 10
    return {name: column[shown] for name, column in data.items()}, truth[shown], oracle[shown]


def school_scores(units, rng):
    truth = rng.normal(500, 30, units)
    return means(truth, 90 * np.sqrt(20 / rng.chisquare(20, units)), rng), truth, None


def growing_sd(units, rng):
    truth = rng.lognormal(3, 0.7, units)
    return means(truth, 0.5 * truth, rng), truth, None


def waiting_times(units, rng):
    truth, n = rng.lognormal(3, 0.5, units), rng.integers(2, 31, units)
    times = np.where(
        np.arange(30) < n[:, None], rng.exponential(truth[:, None], (units, 30)), np.nan
    )
    return {"mean": np.nanmean(times, 1), "sd": np.nanstd(times, 1, ddof=1), "n": n}, truth, None


def few_values(draw):
    """Means of one to five values. ``draw`` gives the true means, and five values for each."""

    def simulate(units, rng):
        truth, values = draw(units, rng)
        n = rng.integers(1, 6, units)
        values = np.ma.array(values, float, mask=np.arange(5)[:, None] >= n)
        sd = values.std(axis=0, ddof=1).filled(np.nan)
        return {"mean": values.mean(axis=0).data, "sd": sd, "n": n}, truth, None

    return simulate


def top_ratings(units, rng):
    liking = rng.beta(9, 1, units)
    return 1 + 4 * liking, 1 + rng.binomial(4, liking, (5, units))


def rare_spending(units, rng):
    buying = rng.beta(2, 8, units)
    return 30 * buying, (rng.random((5, units)) < buying) * rng.gamma(3, 10, (5, units))


def waits(units, rng):
    usual = rng.lognormal(3, 0.5, units)
    return usual, rng.exponential(usual, (5, units))


def genes(units, rng):
    truth = np.where(rng.random(units) < 0.2, rng.standard_t(4, units), rng.normal(0, 0.1, units))
    return student(truth, 4, rng), truth, None


def lifts(units, rng):
    truth = rng.lognormal(0, 0.2, units)
    return two_arm(truth, rng), truth, None


def nearly_all_succeed(units, rng):
    trials, usual = rng.integers(50, 300, (2, units)), rng.normal(4, 0.5, units)
    rates = special.expit([usual + rng.normal(0, 0.7, units), usual])
    data = {}
    for arm, n, rate in zip(("treatment", "control"), trials, rates, strict=True):
        data |= {f"{arm}_successes": rng.binomial(n, rate), f"{arm}_trials": n}
    return data, rates[0] / rates[1], None


# Each gives a study's columns, its true values, and the oracle's estimates if they are known.
TRUTHS = {
    "expected counts 0.05–1": gamma_ratios(2, 0.05, 1),
    "expected counts 0.05–50": gamma_ratios(8, 0.05, 50),
    "a few bad units": few_bad,
    "counts under 11 removed": small_counts_removed,
    "1–30 trials": beta_proportions(4, 12, 30),
    "1–5 trials": beta_proportions(2, 2, 5),
    "1–1,000 trials, rare": beta_proportions(2, 200, 1000),
    "means of 2–30": school_scores,
    "means whose sd grows": growing_sd,
    "means of exponential values": waiting_times,
    "1–5 ratings, most at the top": few_values(top_ratings),
    "1–5 amounts, most of them 0": few_values(rare_spending),
    "1–5 waiting times": few_values(waits),
    "4 degrees of freedom": genes,
    "two arms": lifts,
    "two arms, 98% successes": nearly_all_succeed,
}


def scored(simulate, units, rng):
    """A study's squared error, the oracle's, its coverage, and true members promised and found."""
    data, truth, oracle = simulate(units, rng)
    with warnings.catch_warnings(action="ignore", category=EbrankWarning):
        ranks = ebrank.uncertainty(pl.DataFrame(data), top=TOP)
    listed = ranks["top_rank"].values <= TOP
    return (
        np.mean((ranks["posterior_mean"].values - truth) ** 2),
        np.nan if oracle is None else np.mean((oracle - truth) ** 2),
        np.mean(
            (ranks["posterior_lower"].values <= truth) & (truth <= ranks["posterior_upper"].values)
        ),
        ranks["chance_in_top"].values[listed].sum(),
        np.sum(truth[listed] >= np.sort(truth)[-TOP]),
    )


def accuracy(studies, names=TRUTHS):
    for name in names:
        rng = np.random.default_rng(12)
        scores = [scored(TRUTHS[name], 2000, rng) for _ in range(studies)]
        error, oracle, covered, promised, found = np.mean(scores, axis=0)
        if np.isfinite(oracle):
            yield (
                f"{name}: error over the oracle's",
                f"{error / oracle:.3f}",
                "1.03",
                error <= 1.03 * oracle,
            )
        yield f"{name}: 90% intervals cover", f"{covered:.1%}", "87–93%", 0.87 <= covered <= 0.93
        measured, agree = f"{promised:.1f}, {found:.1f}", abs(promised - found) <= 0.1 * promised
        yield f"{name}: promised, found", measured, "within 10%", agree


def strongest_genes(studies):
    rng, errors = np.random.default_rng(13), []
    for _ in range(studies):
        data, truth, _ = genes(5000, rng)
        strongest = np.argsort(-np.abs(data["estimate"] / data["se"]))[:200]
        shrunk = ebrank.rank(pl.DataFrame(data), by="magnitude")["posterior_mean"].values
        errors.append([np.mean((e - truth)[strongest] ** 2) for e in (shrunk, data["estimate"])])
    ratio = np.divide(*np.mean(errors, axis=0))
    yield (
        "4 degrees of freedom: the strongest 200's error over raw",
        f"{ratio:.2f}",
        "1",
        ratio <= 1,
    )


def large_studies(units, rng):
    for name in ("expected counts 0.05–50", "1–30 trials", "1–1,000 trials, rare", "two arms"):
        yield name, TRUTHS[name](units, rng)[0]
    yield "4 degrees of freedom", genes(units, rng)[0]
    yield "means of 2–30", school_scores(units, rng)[0]


def speed(units):
    rng = np.random.default_rng(14)
    estimate, se = SHAPES["sparse"](units, rng)
    plain = seconds(ebrank.rank, pl.DataFrame({"estimate": estimate, "se": se}))
    for name, data in large_studies(units, rng):
        times = seconds(ebrank.rank, pl.DataFrame(data), repeats=2) / plain
        yield f"{units:,} units, {name}", f"{times:.1f} plain rankings", "at most 4", times <= 4
    data = TRUTHS["1–30 trials"](units // 10, rng)[0]
    ours = seconds(ebrank.rank, pl.DataFrame(data))
    if peer := run_r("lme4", GLMER, y=data["successes"], n=data["trials"]):
        measured = f"{ours:.2f} s, {peer[0] / ours:.0f} times faster than glmer"
        yield f"{units // 10:,} proportions", measured, "100 times", peer[0] >= 100 * ours


def measure(quick):
    yield from accuracy(2 if quick else 40)
    yield from strongest_genes(1 if quick else 10)
    yield from speed(10**4 if quick else 10**6)
