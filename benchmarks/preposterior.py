"""The pre-posterior laws: their speed, and their agreement with the simulator."""

import time
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import stats

import ebrank
from benchmarks.scenarios import discrepancies, random_scenario
from ebrank.performance import Scenario, list_loss, normal, preposterior, simulate, sweep
from ebrank.performance.laws import METHODS

SPARSE = ebrank.NormalMixture([0.99, 0.01], [0, 0], [0, 0.1])
SE = stats.lognorm(0.6, scale=0.04)
UNITS, TOP = 10**6, 100


def seconds(work, repeats=3):
    """The least of a few times, once everything is compiled."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def one_law(scenario, method):
    # A fresh copy has nothing cached.
    law = preposterior(replace(scenario), method, gamma=1 - TOP / UNITS, units=UNITS)
    return law.top(TOP), law.mean()


def law_times(what, scenarios):
    times = 1e3 * np.array([seconds(partial(one_law, s, m)) for s in scenarios for m in METHODS])
    measured = f"median {np.median(times):.1f} ms, slowest {times.max():.0f} ms"
    return f"one law, {what}", measured, "under 50 ms", bool(times.max() < 50)


def agreement(what, errors, limit):
    """Many comparisons are made, so the largest is expected to be about three errors."""
    typical, largest = np.sqrt(np.mean(np.square(errors))), np.abs(errors).max()
    measured = (
        f"{np.size(errors)} values: typically {typical:.2f} errors apart, at most {largest:.1f}"
    )
    return what, measured, f"about 1, and under {limit}", bool(typical < 1.25 and largest < limit)


def measure(quick):
    scenarios = [random_scenario(seed) for seed in range(3 if quick else 20)]
    yield law_times(f"{len(scenarios)} random mixtures × 5 methods", scenarios)

    rng, size = np.random.default_rng(0), 10**4 if quick else UNITS
    se = SE.rvs(size, random_state=rng)
    estimate = rng.normal(0.1 * rng.standard_t(3, size) * (rng.random(size) < 0.05), se)
    truth, working = (
        ebrank.fit(estimate, se, prior=name, by="magnitude") for name in ("npmle", "gaussian")
    )
    fitted = [Scenario(truth, 0.3, w, w, se, by="magnitude") for w in (truth, working)]
    yield law_times(f"fitted NPMLE of {truth.weights.size} components, and a study's se", fitted)
    mixture = ebrank.fit(estimate, se, prior="scale-mixture", by="magnitude")
    mistaken = Scenario(truth, 0.3, mixture, mixture, se, by="magnitude")
    yield law_times("the same, analysed with a fitted scale mixture", [mistaken])
    few = se[:100]
    uncertain = ebrank.fit(rng.normal(0, np.hypot(0.05, few)), few)
    what = f"auto prior of 100 units, with {uncertain.draws} draws"
    yield law_times(what, [Scenario(uncertain, 0.15, se=few)])
    loss = seconds(lambda: list_loss(estimate, se, truth=truth, working=working, by="magnitude"))
    yield f"list_loss of {size:,} units, priors fitted", f"{loss:.2f} s", "", None

    def build(sd, effect):
        return Scenario(SPARSE, effect, *[normal(0, sd)] * 2, [0.02, 0.04, 0.08], by="magnitude")

    side = 5 if quick else 20
    axes = {"sd": np.geomspace(0.003, 1, side), "effect": np.linspace(0.1, 0.5, side)}
    swept = seconds(lambda: sweep(build, axes, top=TOP, units=UNITS), 1)
    yield f"a {side} × {side} sweep, with its losses", f"{swept:.2f} s", "under 5 s", swept < 5

    scenario, runs = build(0.05, 0.3), 2 if quick else 8
    law = seconds(partial(one_law, scenario, "general"))
    run = seconds(lambda: simulate(scenario, units=size, runs=runs, rng=0), 1) / runs
    ratio = 10_000 * run / law
    what = f"K = {size:,}: against 10,000 runs, timed on {runs}"
    yield what, f"{ratio:,.0f} times faster", "1,000 times", ratio >= 1000

    whole = [
        discrepancies(scenario, 1000, runs=40 if quick else 400, rng=seed)
        for seed, scenario in enumerate(scenarios)
    ]
    yield agreement("laws against the real rank, K = 1,000", whole, 4)
    runs = 2000 if quick else 20_000
    pooled = [
        discrepancies(scenario, UNITS, runs=runs, competitors=4 * runs, rng=seed)
        for seed, scenario in enumerate(scenarios)
    ]
    # Errors estimated from 16 pools follow Student's t, whose tails are longer.
    yield agreement(f"laws against {runs:,} runs, competitors drawn once", pooled, 5.2)
