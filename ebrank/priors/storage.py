"""A prior as a JSON file. Every release opens the files of every earlier one."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ebrank.core.errors import InputError
from ebrank.io.write.writing import whole_file
from ebrank.priors.dependence import Dependence
from ebrank.priors.mixture import NormalMixture

FORMAT = "ebrank-prior"
VERSION = 1
# Twenty times the largest prior that ebrank fits by default.
LARGEST_FILE = 200_000_000


def save_prior(prior: NormalMixture, path: str | PathLike[str]) -> None:
    """Write the prior, whole or not at all."""
    dependence = prior.dependence
    record = {
        "format": FORMAT,
        "version": VERSION,
        "family": prior.family,
        "parameters": prior.parameters,
        "notes": prior.notes,
        "weights": prior.weights.tolist(),
        "means": prior.means.tolist(),
        "sds": prior.sds.tolist(),
        "dependence": dependence
        and {
            "centre": dependence.centre.tolist(),
            "log_scale": dependence.log_scale.tolist(),
            "reference": dependence.reference,
            "limits": dependence.limits,
        },
    }
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in record.items())
    with whole_file(Path(path)) as temporary:
        temporary.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def load_prior(path: str | PathLike[str]) -> NormalMixture:
    """Read a prior that ``prior.save`` or ``ebrank fit`` wrote."""
    path = Path(path)
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise InputError(f"{path} is over {LARGEST_FILE // 10**6} MB, too large for a prior.")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read the prior {path}: {error.strerror}. Check the path."
        ) from None
    try:
        record = json.loads(content)
        if record["format"] != FORMAT:
            raise ValueError
        if record["version"] > VERSION:
            raise InputError("it was saved by a later ebrank; upgrade to read it.")
        return NormalMixture(
            record["weights"],
            record["means"],
            record["sds"],
            dependence=record["dependence"] and _dependence(**record["dependence"]),
            family=str(record["family"]),
            parameters=record["parameters"],
            notes=tuple(map(str, record["notes"])),
        )
    except InputError as error:
        raise InputError(f"Cannot use the prior {path}: {error}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"{path} is not a whole ebrank prior: make one with `ebrank fit`."
        ) from None


def _dependence(centre: Any, log_scale: Any, reference: Any, limits: Any) -> Dependence:
    curves = [np.array(curve, float, ndmin=1) for curve in (centre, log_scale)]
    low, high = map(float, limits or (0, 0))
    if not (0 < reference < np.inf and -np.inf < low <= high < np.inf and all(map(len, curves))):
        raise ValueError
    return Dependence(curves[0], curves[1], float(reference), (low, high) if limits else None)
