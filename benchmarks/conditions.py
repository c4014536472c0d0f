"""Several conditions: quality and speed beside mashr, no harm, and coverage."""

import subprocess
import sys
import time

import numpy as np
from scipy import special

import ebrank
from benchmarks.league import rivals
from benchmarks.league.across import long_table
from benchmarks.peers import run_r
from benchmarks.studies import TRUTHS as SINGLE_TRUTHS
from benchmarks.studies import draw, log_uniform


def _mixed(kinds, shares):
    """Effects of which these shares come from each kind, and the rest are 0."""

    def effects(units, conditions, rng):
        kind = rng.choice(len(kinds) + 1, units, p=[*shares, 1 - sum(shares)])
        theta = np.zeros((units, conditions))
        for k, one in enumerate(kinds):
            theta[kind == k] = one(np.sum(kind == k), conditions, rng)
        return theta

    return effects


def _equal(units, conditions, rng):
    return rng.normal(0, 2, (units, 1)) * np.ones(conditions)


def _independent(units, conditions, rng):
    return rng.normal(0, 2, (units, conditions))


def _first(units, conditions, rng):
    return _equal(units, conditions, rng) * (np.arange(conditions) == 0)


def _block(units, conditions, rng):
    """Shared within one of three blocks of conditions, with heavy tails."""
    inside = np.arange(conditions) % 3 == rng.integers(3, size=(units, 1))
    return 1.5 * rng.standard_t(4, (units, 1)) * inside * rng.normal(1, 0.2, inside.shape)


def _factors(units, conditions, rng):
    loadings = rng.normal(0.5, 0.7, (3, conditions))
    size = rng.lognormal(0, 0.5, (units, 1))
    return size * (rng.normal(size=(units, 3)) @ loadings + rng.normal(0, 0.3, (units, conditions)))


def _unrelated(units, conditions, rng):
    return _independent(units, conditions, rng) * (rng.random((units, conditions)) < 0.1)


TRUTHS = {
    "mashr's own patterns": _mixed([_equal, _independent, _first], [0.1, 0.1, 0.1]),
    "blocks": _mixed([_block, _equal], [0.15, 0.05]),
    "factors": _mixed([_factors], [0.5]),
    "unrelated": _unrelated,
}


def simulate(truth, units, conditions, seed=0, equal_se=False):
    """True effects, estimates and standard errors, each units × conditions."""
    rng = np.random.default_rng(seed)
    theta = TRUTHS[truth](units, conditions, rng)
    se = np.ones(theta.shape)
    if not equal_se:
        se = rng.uniform(0.7, 1.4, conditions) * rng.lognormal(0, 0.3, theta.shape)
    return theta, rng.normal(theta, se), se


def names(conditions):
    return [f"c{j}" for j in range(conditions)]


def ranked(estimate, se, function=ebrank.rank, **options):
    rows = long_table(estimate, se, names(se.shape[1]))
    return function(rows, across="condition", **{"target": "c0"} | options)


def error_over_mashr(truth, units, conditions, seeds):
    """Squared error over mashr's, for a target and for every condition, a row for each seed."""
    for seed in range(seeds):
        theta, estimate, se = simulate(truth, units, conditions, seed, equal_se=conditions > 5)
        if not (peer := rivals.mashr(estimate, se)):
            return
        ranks = ranked(estimate, se)
        every = np.column_stack([ranks[f"posterior_mean_{name}"] for name in names(conditions)])
        theirs = (peer[1] - theta) ** 2
        target = np.mean((ranks["posterior_mean"].values - theta[:, 0]) ** 2)
        yield target / theirs[:, 0].mean(), np.mean((every - theta) ** 2) / theirs.mean()


def list_kept(truth, units, conditions, seeds):
    """With unrelated conditions, the true members of a top 5%, over those of the target's own."""
    found, top = np.zeros(2), units // 20
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        se = np.column_stack([log_uniform(units, rng) for _ in range(conditions)])
        theta, estimate = np.transpose([draw(truth, column, rng) for column in se.T], (1, 2, 0))
        best = theta[:, 0] >= np.sort(theta[:, 0])[-top]
        both = ranked(estimate, se, top=top), ebrank.rank(estimate[:, 0], se[:, 0], top=top)
        found += [best[ranks["top_rank"].values <= top].sum() for ranks in both]
    return found[0] / found[1]


def correlated(correlation, sd, centre=0.0):
    """Normal effects with one correlation between any two conditions."""

    def effects(units, conditions, rng):
        shared, own = rng.normal(size=(units, 1)), rng.normal(size=(units, conditions))
        return centre + sd * (np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own)

    return effects


def _opposed(units, conditions, rng):
    """Strongly correlated, with signs and sizes that no standard pattern has."""
    return correlated(0.9, 1)(units, conditions, rng) * np.resize([1.5, -3, 1], conditions)


SMALL_TRUTHS = {
    "opposed": _opposed,
    "unrelated normals": correlated(0, 1),
    "correlated, off centre": correlated(0.8, 1, 2),
    "weak": correlated(0.5, 0.5),
    **{name: TRUTHS[name] for name in ("mashr's own patterns", "factors", "unrelated")},
}


def coverage(effects, conditions, seeds, units=50):
    """The share of true values in their 90% intervals, for each seed."""
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        theta, se = effects(units, conditions, rng), rng.uniform(0.5, 1.5, (units, conditions))
        sure = ranked(rng.normal(theta, se), se, ebrank.uncertainty)
        low, high = sure["posterior_lower"].values, sure["posterior_upper"].values
        yield np.mean((low <= theta[:, 0]) & (theta[:, 0] <= high))


def count_error(expected, sd, units=2000):
    """Squared error of a rate under the true prior, over that of exact importance sampling."""
    rng, effects = np.random.default_rng(0), correlated(0.8, sd, -(sd**2) / 2)
    ratio, draws = np.exp(effects(units, 3, rng)), np.exp(effects(20_000, 3, rng))
    observed = rng.poisson(expected * ratio)
    rows = long_table(observed, np.full(ratio.shape, expected), names(3))
    prior = ebrank.JointPrior.of(names(3), 1, -(sd**2) / 2, sd**2 * (0.8 + 0.2 * np.eye(3)))
    rows = rows.rename({"estimate": "observed", "se": "expected"})
    ours = ebrank.rank(rows, across="condition", target="c0", prior=prior)["posterior_mean"].values
    distinct, which = np.unique(observed, axis=0, return_inverse=True)
    chances = special.softmax(distinct @ np.log(draws).T - expected * draws.sum(axis=1), axis=1)
    exact, second = (chances @ np.column_stack([draws[:, 0], draws[:, 0] ** 2]))[which].T
    return 1 + np.mean((ours - exact) ** 2) / np.mean(second - exact**2)


def seconds(units, conditions, equal_se, clock=time.perf_counter):
    """The time from a long table to its ranks, once the code is loaded."""
    _, estimate, se = simulate("blocks", units, conditions, equal_se=equal_se)
    ranked(estimate[:5000], se[:5000])
    rows, start = long_table(estimate, se, names(conditions)), clock()
    ebrank.rank(rows, across="condition", target="c0")
    return clock() - start


def seconds_and_gigabytes(units):
    """Time and peak memory for five conditions, in a process of its own."""
    code = (
        "import resource; from benchmarks.conditions import seconds; "
        f"print(seconds({units}, 5, False), resource.getrusage(0).ru_maxrss / 2**20)"
    )
    return map(float, subprocess.check_output([sys.executable, "-c", code]).split())


def measure(quick):
    units, seeds = (2000, 2) if quick else (5000, 4)
    for conditions in (5,) if quick else (5, 20):
        for truth in TRUTHS:
            if ratios := list(error_over_mashr(truth, units, conditions, seeds)):
                mean, error = np.mean(ratios, 0), np.std(ratios, 0, ddof=1) / np.sqrt(seeds)
                what = f"Squared error over mashr's: {truth}, {units:,} × {conditions}"
                found = "{:.3f} ± {:.3f} for a target; {:.3f} ± {:.3f} in all conditions"
                found = found.format(*np.column_stack([mean, error]).ravel())
                yield what, found, "at most 1, within noise", (mean - 2 * error <= 1).all()
    for name in ("sparse", "gaussian", "multimodal", "precise are better", "noisy are larger"):
        kept = list_kept(SINGLE_TRUTHS[name], 2000, 5, 3 if quick else 30)
        yield f"List kept with 4 unrelated conditions: {name}", f"{kept:.1%}", "99%", kept >= 0.99
    for name, effects in SMALL_TRUTHS.items():
        shares = [np.mean([*coverage(effects, count, 5 if quick else 60)]) for count in (3, 10)]
        found = "{:.1%} in 3 conditions, {:.1%} in 10".format(*shares)
        yield f"Coverage at 90%, 50 units: {name}", found, "87%", min(shares) >= 0.87
    for sd in (0.5, 1.0):
        errors = ", ".join(f"{count_error(expected, sd):.3f}" for expected in (0.1, 1.0, 5.0))
        what = f"Counts: error over the exact posterior's at 0.1, 1 and 5 events, log sd {sd}"
        yield what, errors, "", None
    for conditions, equal_se, target in [(5, False, 20), (44, True, 50)][: 1 if quick else 2]:
        units = 2000 if quick else 20_000
        ours = min(seconds(units, conditions, equal_se) for _ in range(3))
        peer = rivals.mashr(*simulate("blocks", units, conditions, equal_se=equal_se)[1:], run_r)
        what = f"{units:,} × {conditions}, {'equal' if equal_se else 'unequal'} se"
        beside = f", {peer[0] / ours:.0f} times mashr's {peer[0]:.0f} s" if peer else ""
        yield what, f"{ours:.2f} s{beside}", f"{target} times", peer and peer[0] / ours >= target
    if not quick:
        yield "20,000 × 44, unequal se", f"{seconds(20_000, 44, False):.2f} s", "", None
        (small, _), (large, memory) = map(seconds_and_gigabytes, (250_000, 10**6))
        yield "Memory at 10⁶ × 5", f"{memory:.2f} GB", "2 GB", memory <= 2
        found = f"{large:.1f} s, {large / small:.1f} times that of a quarter as many"
        yield "Time at 10⁶ × 5", found, "about 4 times", large / small < 4.6
