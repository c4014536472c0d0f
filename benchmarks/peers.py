"""The R packages that ebrank is timed against. They need ``Rscript`` on the PATH."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np


def run_r(package, code, **vectors):
    """The numbers that R code prints, given these vectors; None if R or the package is absent."""
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        lines = [f'if (!requireNamespace("{package}", quietly = TRUE)) quit(status = 3)']
        for name, values in vectors.items():
            path = Path(folder, name)
            np.asarray(values, float).tofile(path)
            lines.append(f'{name} <- readBin("{path.as_posix()}", "double", {np.size(values)})')
        script = Path(folder, "peer.R")
        script.write_text("\n".join([*lines, "options(digits = 15)", code]))
        # The peers are fastest with one BLAS thread.
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        done = subprocess.run(["Rscript", script], capture_output=True, text=True, env=environment)
    if done.returncode == 3:
        return None
    if done.returncode:
        raise RuntimeError(done.stderr)
    return [float(word) for word in done.stdout.splitlines()[-1].split()]


def ashr_seconds(estimate, se):
    """The time of ashr's fastest setting, in memory and without R's start-up; None if absent."""
    code = 'cat(system.time(ashr::ash(y, s, mixcompdist = "normal"))[["elapsed"]])'
    printed = run_r("ashr", code, y=estimate, s=se)
    return printed and printed[0]
