"""How well the default prior ranks, and whether it knows how sure it is."""

import numpy as np
import pandas as pd
from scipy.special import ndtr

import ebrank
from benchmarks.peers import run_r
from benchmarks.studies import TRUTHS, draw, log_uniform, real_data


def share_of_oracle(truth, rng, prior="auto", units=20_000):
    """A top 1% list's expected true members, as a share of the oracle list's."""
    se = log_uniform(units, rng)
    estimate = draw(truth, se, rng)[1]
    top = units // 100
    chance = ebrank.rank(estimate, se, prior=truth, top=top).top_probability.values
    if prior == "z":
        listed = np.argsort(-estimate / se)[:top]
    else:
        listed = ebrank.rank(estimate, se, prior=prior, top=top).top_rank.values <= top
    return chance[listed].sum() / np.sort(chance)[-top:].sum()


def coverage(prior, estimate, se, theta):
    """The share of true effects inside their 90% posterior intervals."""
    posterior = prior.posterior(estimate, se).pooled()
    below = (posterior.weight * ndtr((theta[:, None] - posterior.mean) / posterior.sd)).sum(axis=1)
    return np.mean(np.abs(below - 0.5) < 0.45)


def calibration(units, studies, rng):
    """Coverage, and the share of the top fifth promised and found, over three kinds of truth."""
    results, top = [], units // 5
    for study in range(studies):
        se = log_uniform(units, rng)
        theta, estimate = draw(
            TRUTHS[("gaussian", "heavy-tailed", "multimodal")[study % 3]], se, rng
        )
        prior = ebrank.fit(estimate, se)
        ranks = ebrank.rank(estimate, se, prior=prior, top=top)
        listed = ranks.top_rank.values <= top
        promised = ranks.top_probability.values[listed].mean()
        found = np.mean(theta[listed] >= np.sort(theta)[-top])
        results.append((coverage(prior, estimate, se, theta), promised, found))
    return np.mean(results, axis=0)


def leader_coverage(studies, rng, units=2000):
    """Coverage among the ten leaders, when a few one-sided effects trail far out."""
    covered = []
    for _ in range(studies):
        se = 0.3 * log_uniform(units, rng)
        theta = (rng.random(units) < 0.05) * rng.exponential(2, units)
        estimate = rng.normal(theta, se)
        prior = ebrank.fit(estimate, se)
        leads = ebrank.rank(estimate, se, prior=prior)["rank"].values <= 10
        covered.append(coverage(prior, estimate[leads], se[leads], theta[leads]))
    return np.mean(covered)


def count_coverage(low, high, sd, rng, units=3000):
    """Coverage for log(observed/expected) with se = 1/√observed, and expected in this range."""
    expected = np.exp(rng.uniform(np.log(low), np.log(high), units))
    theta = rng.normal(0, sd, units)
    observed = rng.poisson(expected * np.exp(theta))
    seen = observed > 0
    estimate, se = np.log(observed[seen] / expected[seen]), observed[seen] ** -0.5
    return coverage(ebrank.fit(estimate, se), estimate, se, theta[seen])


def baseball(folder):
    """Squared error against the second half, net of its noise, as a share of the raw average's."""
    table = pd.read_csv(folder / "real" / "pair_baseball_2002_2012.csv.gz")
    shrunk = pd.concat(
        ebrank.rank(year.estimate, year.se).posterior_mean.to_series()
        for _, year in table.groupby(table.id.str[-4:])
    )
    ours, raw = (
        ((guess - table.rep_estimate) ** 2 - table.rep_se**2).sum()
        for guess in (shrunk, table.estimate)
    )
    return ours / raw


def efron_morris(folder):
    """The same share for the 18 batters of 1970, with se computed from their averages."""
    table = pd.read_csv(folder / "real" / "pair_efron_morris_1970.csv.gz")
    first, rest = table.successes / table.trials, table.rep_successes / table.rep_trials
    shrunk = ebrank.rank(first, np.sqrt(first * (1 - first) / table.trials)).posterior_mean.values
    return ((shrunk - rest) ** 2).sum() / ((first - rest) ** 2).sum()


def measure(quick):
    rng = np.random.default_rng(2027)
    for name, truth in TRUTHS.items():
        ours, z = (
            np.mean([share_of_oracle(truth, rng, prior) for _ in range(2 if quick else 10)])
            for prior in ("auto", "z")
        )
        yield (
            f"Share of the oracle: {name}",
            f"{ours:.1%} (Z-scores {z:.0%})",
            "≥ 99%",
            ours >= 0.99,
        )
    for units in (10, 30, 100):
        covered, promised, found = calibration(units, 60 if quick else 600, rng)
        what = f"{units} units: coverage of 90% intervals; top list promised and found"
        met = 0.87 <= covered <= 0.95 and promised <= found + 0.03
        yield what, f"{covered:.1%}; {promised:.1%} and {found:.1%}", "87–95%; no overpromise", met
    covered = leader_coverage(20 if quick else 200, rng)
    yield "Coverage among the ten leaders", f"{covered:.1%}", "87–95%", 0.87 <= covered <= 0.95
    for low, high in ((20, 30), (10, 100), (5, 500)):
        worst = min(count_coverage(low, high, sd, rng) for sd in (0.1, 0.3, 0.6))
        yield (
            f"Coverage of log(O/E), se 1/√O, E {low}–{high}",
            f"{worst:.1%}",
            "≥ 85%",
            worst >= 0.85,
        )

    se = log_uniform(200, rng)
    estimate = draw(TRUTHS["gaussian"], se, rng)[1]
    code = 'cat(metafor::rma(y, sei = s, method = "ML", control = list(threshold = 1e-12))$tau2)'
    if theirs := run_r("metafor", code, y=estimate, s=se):
        ours = ebrank.fit(estimate, se, prior="gaussian").sds[0] ** 2
        yield "Gaussian τ²", f"{ours:.6f}", f"metafor {theirs[0]:.6f}", abs(ours - theirs[0]) < 1e-5
    if folder := real_data():
        for build, ashr in (("hg19", 268266.98), ("hg38", 266920.34)):
            data = ebrank.read(folder / "real" / f"gwas_breast_cancer_100k_{build}.csv.gz")
            ours = ebrank.fit(data, prior="scale-mixture").log_likelihood(data)
            yield (
                f"scale-mixture log-likelihood, breast cancer {build}",
                f"{ours:.2f}",
                f"≥ {ashr} (ashr's best)",
                ours >= ashr,
            )
        for name, share, target in (
            ("Baseball 2002–2012", baseball(folder), 0.47),
            ("Efron–Morris", efron_morris(folder), 0.5),
        ):
            yield (
                f"{name}: error as a share of the raw average's",
                f"{share:.3f}",
                f"≤ {target}",
                share <= target,
            )
