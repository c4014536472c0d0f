"""``ebrank report`` from the shell, start-up included, and the plots of ten million units."""

import io
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.shell import Line, timed, write_study, write_wide_gwas
from benchmarks.studies import SHAPES
from ebrank import report
from ebrank.report import style

SECONDS, MEGABYTES = 15, 5


def page(what: str, study: Path) -> Iterator[Line]:
    output = study.with_name("report.html")
    seconds, _ = timed("-m", "ebrank", "report", study, "-o", output)
    size = output.stat().st_size / 1e6
    yield f"Report of {what}", f"{seconds:.1f} s", f"under {SECONDS} s", seconds < SECONDS
    yield f"Report of {what}, size", f"{size:.2f} MB", f"under {MEGABYTES} MB", size < MEGABYTES


def measure(quick: bool) -> Iterator[Line]:
    rows, rng = 10**5 if quick else 10**6, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # The largest page lists every unit of a small study. It also fills Numba's cache.
        yield from page(
            "10,000 units", write_study(folder / "a.tsv", *SHAPES["sparse"](10**4, rng))
        )
        for shape in list(SHAPES)[:1] if quick else SHAPES:
            study = write_study(folder / "study.tsv", *SHAPES[shape](rows, rng))
            yield from page(f"{rows:,} units, {shape}", study)
        yield from page(
            f"a GWAS of {rows:,} variants", write_wide_gwas(folder / "gwas.tsv.gz", rows)
        )

    analysis = report.analyse(*SHAPES["sparse"](10 * rows, rng))
    start = time.perf_counter()
    for plot in (report.plot_prior, report.plot_fit, report.plot_shrinkage, report.plot_funnel):
        style.save(plot(analysis, ax=Figure().add_subplot()), io.BytesIO(), "png")
    yield f"Four plots of {10 * rows:,} units", f"{time.perf_counter() - start:.1f} s", "", None
