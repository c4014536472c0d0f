"""Reading a gzipped GWAS of 20 columns, against Polars alone on the same columns."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import ndtr
from xopen import xopen

BLOCK_ROWS = 100_000
REPEATS = 3

# Each reader runs in a process of its own, which prints its seconds and its peak memory in kB.
# The peak is Linux's VmHWM, since ru_maxrss would start from that of the parent.
HARNESS = """
import sys, time
import polars as pl
from ebrank.io.reading import open_study
path = sys.argv[1]
start = time.perf_counter()
rows = sum(batch.height for batch in {batches})
seconds = time.perf_counter() - start
try:
    peak = next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line)
except OSError:
    peak = "nan"
print(rows, seconds, peak)
"""
EBRANK = "open_study(path).batches()"
POLARS = """(
    pl.scan_csv(path, separator="\\t", null_values="NA", schema_overrides={"CHR": pl.String})
    .select("SNP", "CHR", "POS", "A1", "A2", "BETA", "SE", "P", "EAF")
    .collect_batches()
)"""


def write_gwas(path: Path, rows: int) -> None:
    """A study of 20 columns: one block of rows, compressed once and repeated as gzip members."""
    rng = np.random.default_rng(0)
    n = min(rows, BLOCK_ROWS)
    se = rng.lognormal(-4, 0.5, n)
    beta = se * rng.normal(0, 1.1, n)

    block = pl.DataFrame(
        {
            "CHR": np.sort(rng.integers(1, 23, n)),
            "POS": rng.integers(1, 250_000_000, n),
            "SNP": "rs" + pl.Series(rng.integers(1, 10**9, n)).cast(pl.String),
            "A1": rng.choice(list("ACGT"), n),
            "A2": rng.choice(list("ACGT"), n),
            **{name: rng.random(n) for name in ("EAF", "EAF_CASES", "EAF_CONTROLS", "INFO")},
            **{name: rng.integers(10_000, 500_000, n) for name in ("N", "N_CASES", "N_CONTROLS")},
            "BETA": np.where(rng.random(n) < 0.001, np.nan, beta),
            "SE": se,
            "Z": beta / se,
            "P": 2 * ndtr(-np.abs(beta / se)),
            **{name: rng.random(n) for name in ("HET_I2", "HET_P", "HWE_P", "CALL_RATE")},
        }
    ).with_columns(pl.col(pl.Float64).fill_nan(None).round_sig_figs(5))
    members = []
    for header in (True, False):
        with xopen(path, "wt", compresslevel=3, threads=0) as file:
            file.write(block.write_csv(separator="\t", null_value="NA", include_header=header))
        members.append(path.read_bytes())
    with path.open("wb") as file:
        file.writelines([members[0], *[members[1]] * (rows // n - 1)])


def _read(batches: str, path: Path, rows: int) -> tuple[float, float]:
    """Seconds and megabytes."""
    script = HARNESS.format(batches=batches)
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, check=True)
    count, seconds, kilobytes = map(float, done.stdout.split())
    assert count == rows
    return seconds, kilobytes / 1000


def measure(quick: bool) -> Iterator[tuple[str, str, str, bool | None]]:
    rows = 1_000_000 if quick else 10_000_000
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "gwas.tsv.gz"
        write_gwas(path, rows)
        runs = [[_read(reader, path, rows) for reader in (EBRANK, POLARS)] for _ in range(REPEATS)]
    (ours, memory), (theirs, _) = np.min(runs, axis=0)
    yield (
        f"Reading {rows:,} gzipped rows of 20 columns",
        f"{ours:.2f} s, {ours / theirs:.2f} times Polars alone ({theirs:.2f} s)",
        "at most 1.5 times",
        bool(ours <= 1.5 * theirs),
    )
    yield "Peak memory while reading them", f"{memory:.0f} MB", "bounded", None
