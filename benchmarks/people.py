"""One row a person: the time to sum the rows, and whether shuffled people show any signal."""

import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import ebrank
from benchmarks.studies import real_data


def speed(rows, units, path):
    rng = np.random.default_rng(0)
    people = pl.DataFrame({"unit": rng.integers(units, size=rows), "y": rng.normal(size=rows)})
    people.select(pl.format("H{}", "unit"), pl.col("y").round(3)).write_csv(path)
    jobs = partial(pl.read_csv, path), partial(ebrank.read, path, unit="unit", outcome="y")
    reading, summing = (min(timeit.repeat(job, number=1, repeat=3)) for job in jobs)
    what = f"{rows:,} people in {units:,} units, over Polars' time to read them"
    return what, f"{summing / reading:.1f} ({summing:.2f} s)", "2", summing <= 2 * reading


def shuffled(folder, shuffles):
    """Medicare patients' days in hospital, with the hospitals shuffled."""
    people = pl.read_csv(folder / "people" / "medpar.csv.gz")
    people = people.with_columns(usual=pl.col("los").mean().over("type"))
    for kind, more in {"means": {}, "ratios": {"expected": "usual"}}.items():
        called = 0
        for seed in range(shuffles):
            table = people.with_columns(pl.col("provnum").shuffle(seed))
            ranks = ebrank.rank(ebrank.read(table, unit="provnum", outcome="los", **more))
            called += bool((ranks["verdict"] != "unclear").any())
        what = f"Shuffled bed-days as {kind}: studies with any verdict"
        yield what, f"{called} of {shuffles}", "a tenth", called <= shuffles / 10


def measure(quick):
    rows = 10**5 if quick else 10**7
    with tempfile.TemporaryDirectory() as folder:
        for units in (rows // 2000, rows // 100):
            yield speed(rows, units, Path(folder, "people.csv"))
    if folder := real_data():
        yield from shuffled(folder, 3 if quick else 30)
