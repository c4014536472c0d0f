"""The R packages that ebrank is measured against. Each needs an ``Rscript`` on the PATH."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np


def run_r(package, code, **vectors):
    """The numbers that R code prints, given these vectors; None if R or the package is absent."""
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
        # Peers that cannot share an installation of R may each have their own.
        for rscript in filter(None, (shutil.which("Rscript", path=p) for p in os.get_exec_path())):
            done = subprocess.run(
                [rscript, script], capture_output=True, text=True, env=environment
            )
            if done.returncode == 0:
                return [float(word) for word in done.stdout.splitlines()[-1].split()]
            if done.returncode != 3:
                raise RuntimeError(done.stderr)
    return None


def remembered_r(package, code, **vectors):
    """As ``run_r``, but a slow peer's answer to the same code and data is computed only once."""
    given = code.encode() + b"".join(np.asarray(v, float).tobytes() for v in vectors.values())
    path = Path(tempfile.gettempdir(), "ebrank-peers", f"{hashlib.sha256(given).hexdigest()}.npy")
    if path.exists():
        return np.load(path).tolist()
    if printed := run_r(package, code, **vectors):
        path.parent.mkdir(exist_ok=True)
        np.save(path, printed)
    return printed


def ashr_seconds(estimate, se):
    """The time of ashr's fastest setting, in memory and without R's start-up; None if absent."""
    code = 'cat(system.time(ashr::ash(y, s, mixcompdist = "normal"))[["elapsed"]])'
    printed = run_r("ashr", code, y=estimate, s=se)
    return printed and printed[0]
