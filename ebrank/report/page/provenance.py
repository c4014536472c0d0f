"""What was read, what could not be used, and how to make the page again."""

import hashlib
import os
import platform
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from numbers import Real
from pathlib import Path

import numpy as np

from ebrank.genetics.inflation import inflation_of
from ebrank.io.write.writing import PathLike
from ebrank.report.analysis import Analysis
from ebrank.report.wording import counted, shortened

EXAMPLES = 5
LONGEST_EXAMPLE = 40
PACKAGES = ("ebrank", "numpy", "scipy", "numba", "polars", "xarray", "matplotlib")
SAMPLING_PACKAGES = ("pymc", "nutpie", "arviz")


def file_names(inputs: Iterable[PathLike]) -> list[str]:
    """The names of those inputs that are files, without their folders."""
    paths = [Path(given) for given in inputs]
    return [p.name if p.is_file() else "standard input" for p in paths if _was_read(p)]


def facts_read(analysis: Analysis, inputs: Iterable[PathLike]) -> dict[str, str]:
    """The files, their columns, and each kind of unusable row with some examples."""
    dataset, total = analysis.summaries.dataset, len(analysis.summaries.codes)
    facts = {
        "Files": "\n".join(_file(Path(given)) for given in inputs if _was_read(Path(given))),
        "Columns": "" if dataset is None else str(dataset.attrs.get("description", "")),
        "Rows": f"{total:,} read, {analysis.count:,} ranked",
        "Unusable": "\n".join(_unusable(analysis)) or "none",
    }
    if analysis.cutoff < 1:
        facts["Selection"] = f"Only rows with p below {analysis.cutoff:.3g} are present."
    if analysis.summaries.genetic and (inflation := inflation_of(analysis.summaries)):
        facts["Inflation"] = (
            f"λ = {inflation:.3f}. Above 1 it shows confounding or many small real effects."
        )
    return {name: fact for name, fact in facts.items() if fact}


def python_call(data: object, path: PathLike, options: Mapping[str, object]) -> str:
    """The call of ``write_report``. A value that is not a name or a number stands as a variable."""

    def shown(name: str, value: object) -> str:
        if isinstance(value, str | os.PathLike):
            return repr(os.fspath(value))
        return str(value) if isinstance(value, Real) else name

    given = [f"{name}={shown(name, value)}" for name, value in options.items() if value is not None]
    arguments = ", ".join([shown("data", data), shown("path", path), *given])
    return f"ebrank.report.write_report({arguments})"


def versions(*, sampled: bool) -> str:
    """Those of Python and of the packages that the results depend on."""
    packages = [f"{name} {version(name)}" for name in PACKAGES + SAMPLING_PACKAGES * sampled]
    return ", ".join([*packages, f"Python {platform.python_version()} on {sys.platform}"])


def _was_read(path: Path) -> bool:
    return str(path) == "-" or path.is_file() or path.is_fifo()


def _file(path: Path) -> str:
    if not path.is_file():
        return "standard input"
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return f"{path.name} ({counted(path.stat().st_size, 'byte')}, SHA-256 {digest})"


def _unusable(analysis: Analysis) -> list[str]:
    rows = np.flatnonzero(analysis.summaries.codes)
    reasons, ids = analysis.ranks["status"].values[rows], analysis.ranks.indexes["unit"]
    lines = []
    for reason, count in Counter(reasons).most_common():
        first = ids[rows[reasons == reason][:EXAMPLES]]
        examples = [shortened(str(id), LONGEST_EXAMPLE) for id in first]
        more = ", …" * (count > EXAMPLES)
        lines.append(f"{counted(count, 'row')} with {reason}: {', '.join(examples)}{more}")
    return lines
