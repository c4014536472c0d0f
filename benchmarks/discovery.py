"""Discovery methods' speed and error rates, and ``ebrank trend`` beside PLINK."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import ndtr

import ebrank
from benchmarks.peers import run_r
from benchmarks.shell import timed, write_study
from ebrank import discovery
from ebrank.discovery.signal.rails import simultaneous_level

Row = tuple[str, str, str, bool | None]

REPEATS = 3
LOCFDR = """
time <- function(type) system.time(locfdr::locfdr(z, nulltype = type, plot = 0))[['elapsed']]
cat(min(replicate({repeats}, time(0))), min(replicate({repeats}, time(1))))
"""


def seconds(job: Callable[[], object]) -> float:
    """The best of a few runs, none of which reuses another's guide rails."""
    times = []
    for _ in range(REPEATS):
        simultaneous_level.cache_clear()
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(quick: bool) -> Iterator[Row]:
    yield from methods(10**5 if quick else 10**6)
    yield from calibration(*((6, 2) if quick else (30, 8)))
    with tempfile.TemporaryDirectory() as folder:
        yield from trend(Path(folder), *((500, 10_000) if quick else (5_000, 100_000)))
        yield large_study(Path(folder), 10**5 if quick else 10**7)


def large_study(folder: Path, count: int) -> Row:
    rng = np.random.default_rng(0)
    # A null that is too narrow calls for the empirical null too, which takes the most memory.
    z = rng.normal(0, 1.1, count) + rng.normal(0, 3, count) * (rng.random(count) < 0.02)
    se = rng.uniform(0.5, 2, count)
    path = write_study(folder / "study.tsv", z * se, se)
    taken, gigabytes = timed("-m", "ebrank", "discover", path, "-o", folder / "findings.parquet")
    return (
        f"ebrank discover, {count:,} rows",
        f"{taken:.1f} s, {gigabytes:.2f} GB",
        "2 GB",
        gigabytes <= 2,
    )


def methods(count: int) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    z = rng.normal(size=count) + rng.normal(0, 3, count) * (rng.random(count) < 0.05)
    p, se = 2 * ndtr(-np.abs(z)), rng.uniform(0.5, 2, count)
    expected = rng.uniform(1, 50, count)
    observed = rng.poisson(expected)
    ranking = seconds(lambda: ebrank.rank(z * se, se))
    jobs = {
        "Three scales from z-scores": lambda: discovery.pvalues(z=z).probit,
        "Exact tests of counts": lambda: discovery.pvalues(observed=observed, expected=expected),
        "Rényi plot with exact rails": partial(discovery.renyi, p),
        "Schweder–Spjøtvoll": partial(discovery.schweder_spjotvoll, p),
        "Maximum test": partial(discovery.max_test, p),
        "Spacing test": partial(discovery.spacing_test, p),
        "Benjamini–Hochberg": partial(discovery.benjamini_hochberg, p),
        "q-values": partial(discovery.qvalues, p),
        "Local rates, theoretical null": partial(discovery.local_fdr, z),
        "Local rates, empirical null": partial(discovery.local_fdr, z, "empirical"),
        "Two groups": partial(discovery.two_groups, z),
    }
    times = {name: seconds(job) for name, job in jobs.items()}
    for name, taken in times.items():
        target = f"under ranking's {ranking:.3f} s"
        yield f"{name}, {count:,} values", f"{taken:.3f} s", target, taken < ranking
    yield (
        f"The verdict, {count:,} values",
        f"{seconds(lambda: discovery.verdict(p)):.3f} s",
        "",
        None,
    )

    peer = run_r("locfdr", LOCFDR.format(repeats=REPEATS), z=z)
    if peer is None:
        yield "Local rates beside locfdr", "skipped: R with locfdr is absent", "", None
        return
    for null, theirs in zip(("theoretical", "empirical"), peer, strict=True):
        ratio = theirs / times[f"Local rates, {null} null"]
        measured = f"{ratio:.1f} times as fast (locfdr {theirs:.2f} s)"
        yield f"Local rates beside locfdr, {null} null", measured, "2 times", ratio >= 2


def calibration(scenarios: int, studies: int, count: int = 20_000) -> Iterator[Row]:
    """The false share of lists that promise 10%, in random scenarios with one z of 300."""
    rng = np.random.default_rng(0)
    for null in ("theoretical", "empirical"):
        realised = np.empty((scenarios, studies))
        for scenario in range(scenarios):
            real, up = int(count * rng.uniform(0.02, 0.2)), rng.choice([0.5, 1])
            size, spread = [(3, 1), (0, 3), (rng.uniform(2.5, 4), 0)][scenario % 3]
            mean, sd = (0, 1) if null == "theoretical" else rng.uniform([0, 1], [0.3, 1.3])
            for study in range(studies):
                z = rng.normal(mean, sd, count)
                z[:real] += rng.normal(size, spread, real) * np.where(rng.random(real) < up, 1, -1)
                z[0] = 300
                listed = discovery.cumulative_fdr(discovery.local_fdr(z, null).local_fdr) <= 0.1
                realised[scenario, study] = listed[real:].sum() / listed.sum()
        rates = realised.mean(axis=1)
        close = np.abs(rates - 0.1) <= 0.02
        measured = f"{close.sum()} of {scenarios} scenarios ({rates.min():.3f}–{rates.max():.3f})"
        what = f"Realised rate for a promised 0.10, {null} null, {count:,} values"
        yield what, measured, "within 0.02", bool(close.all())


def trend(folder: Path, people: int, snps: int) -> Iterator[Row]:
    what = f"ebrank trend, {people:,} people × {snps:,} SNPs"
    if not shutil.which("plink1.9"):
        yield what, "skipped: plink1.9 is absent", "", None
        return
    run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
    run(f"plink1.9 --dummy {people} {snps} 0.01 --seed 1 --make-bed --out study".split())
    theirs = seconds(lambda: run(["plink1.9", "--bfile", "study", "--model", "trend-only"]))
    ours = seconds(lambda: run([sys.executable, "-m", "ebrank", "trend", "study", "-o", "t.tsv"]))
    yield what, f"{ours:.2f} s", f"3 times PLINK 1.9's {theirs:.2f} s", ours < 3 * theirs
