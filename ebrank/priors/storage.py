"""A prior as a JSON file. Every release opens the files of every earlier one."""

import json
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ebrank.core.errors import InputError
from ebrank.core.types import Array
from ebrank.io.write.writing import whole_file
from ebrank.likelihoods.scales import EFFECT, LINKS, Logit, Scale
from ebrank.priors.dependence import Dependence
from ebrank.priors.design.basis import Points
from ebrank.priors.design.effects import CURVES, CovariateEffects, Effect
from ebrank.priors.law import PriorLaw

Prior = TypeVar("Prior", bound=PriorLaw)
Parsed = TypeVar("Parsed")

FORMAT, JOINT_FORMAT = "ebrank-prior", "ebrank-joint-prior"
VERSION = 3
# Twenty times the largest prior that ebrank fits by default.
LARGEST_FILE = 200_000_000


def save_prior(prior: PriorLaw, path: str | PathLike[str]) -> None:
    """Write the prior, whole or not at all."""
    write_record(prior_record(prior), path)


def prior_record(prior: PriorLaw) -> dict[str, Any]:
    """The prior, as its file holds it."""
    dependence, scale = prior.dependence, prior.scale
    return {
        "format": FORMAT,
        "version": VERSION,
        "likelihood": prior.likelihood,
        "scale": scale and _scale_record(scale),
        "by": prior.by,
        "family": prior.family,
        "parameters": prior.parameters,
        "notes": prior.notes,
        "weights": prior.weights.tolist(),
        "means": prior.means.tolist(),
        "sds": prior.sds.tolist(),
        "outlying": prior.outlying,
        "covariates": prior.covariates and _covariates_record(prior.covariates),
        "dependence": dependence
        and {
            "centre": dependence.centre.tolist(),
            "log_scale": dependence.log_scale.tolist(),
            "reference": dependence.reference,
            "limits": dependence.limits,
            "tail": dependence.tail.tolist(),
            "spread": dependence.spread,
        },
    }


def _scale_record(scale: Scale) -> dict[str, Any]:
    link = scale.link
    record = {"name": scale.name, "link": link.name, "origin": scale.origin}
    if isinstance(link, Logit) and link != Logit():
        record["bounds"] = [link.low, link.high]
    return record


def _scale_from(record: dict[str, Any]) -> Scale:
    low, high = _numbers(record.get("bounds", [0, 1]), (2,)).tolist()
    if not low < high:
        raise ValueError
    link = Logit(low, high) if "bounds" in record else LINKS[record["link"]]
    return Scale(str(record["name"]), link, _numbers(record["origin"], ()).item())


def write_record(record: dict[str, Any], path: str | PathLike[str]) -> None:
    """Write JSON with a line for each key, whole or not at all."""
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in record.items())
    with whole_file(Path(path)) as temporary:
        temporary.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def read_prior(path: str | PathLike[str], kind: type[Prior]) -> Prior:
    """The prior in a file of any version."""
    return read_record(path, lambda record: prior_from(record, kind))


def read_record(path: str | PathLike[str], parse: Callable[[dict[str, Any]], Parsed]) -> Parsed:
    """What ``parse`` makes of a prior's file, with any failure put in one line."""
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
        return parse(json.loads(content))
    except InputError as error:
        raise InputError(f"Cannot use the prior {path}: {error}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
        raise InputError(
            f"{path} is not a whole ebrank prior: make one with `ebrank fit`."
        ) from None


def prior_from(record: dict[str, Any], kind: type[Prior]) -> Prior:
    """The prior in a record of any version. A damaged one raises a ValueError or the like."""
    if record["format"] == JOINT_FORMAT:
        raise InputError("it is for several conditions, so give their column as across.")
    if record["format"] != FORMAT:
        raise ValueError
    if record["version"] > VERSION:
        raise InputError("it was saved by a later ebrank; upgrade to read it.")
    return kind(
        record["weights"],
        record["means"],
        record["sds"],
        dependence=record["dependence"] and _dependence(**record["dependence"]),
        family=str(record["family"]),
        parameters=record["parameters"],
        notes=tuple(map(str, record["notes"])),
        # Version 1 knew only estimates.
        **({"scale": EFFECT} if record["version"] == 1 else _since_version_2(record)),
    )


def _dependence(
    centre: Any, log_scale: Any, reference: Any, limits: Any, tail: Any = 0, spread: Any = 1
) -> Dependence:
    centre, log_scale, tail = curves = [
        np.array(c, float, ndmin=1) for c in (centre, log_scale, tail)
    ]
    low, high = map(float, limits or (0, 0))
    positive = 0 < reference < np.inf and 0 < spread < np.inf
    if not (positive and -np.inf < low <= high < np.inf and all(map(len, curves))):
        raise ValueError
    limits = (low, high) if limits else None
    return Dependence(centre, log_scale, float(reference), limits, tail, float(spread))


def _since_version_2(record: dict[str, Any]) -> dict[str, Any]:
    scale, covariates = record["scale"], record["covariates"]
    components = np.shape(record["weights"])[-1]
    if record["by"] not in (None, "effect", "lowest", "magnitude"):
        raise ValueError
    if not 0 <= record["outlying"] < components:
        raise ValueError
    if scale:
        scale = _scale_from(scale)
    return {
        "likelihood": record["likelihood"] and str(record["likelihood"]),
        "scale": scale,
        "by": record["by"],
        "outlying": int(record["outlying"]),
        "covariates": covariates and _covariates(components, **covariates),
    }


def _covariates_record(covariates: CovariateEffects) -> dict[str, Any]:
    effects = []
    for effect in covariates.effects:
        points = effect.points
        effects.append(
            {
                "name": points.name,
                "knots": None if points.knots is None else points.knots.tolist(),
                "levels": points.levels,
                "level_sd": effect.level_sd,
                "unseen": [] if effect.unseen is None else np.flatnonzero(effect.unseen).tolist(),
            }
            | {
                curve: table.tolist() if table.any() else None
                for curve, table in zip(CURVES, effect.tables, strict=True)
            }
        )
    return {
        "intercept": covariates.intercept.tolist(),
        "largeness": covariates.largeness.tolist(),
        "effects": effects,
    }


def _covariates(components: int, intercept: Any, largeness: Any, effects: Any) -> CovariateEffects:
    draws = len(intercept)
    return CovariateEffects(
        tuple(_effect(effect, draws) for effect in effects),
        _numbers(intercept, (draws,)),
        _numbers(largeness, (components,)),
    )


def _effect(record: dict[str, Any], draws: int) -> Effect:
    knots = record["knots"]
    if knots is not None:
        knots = _numbers(knots, (len(knots),))
        if not len(knots) or (np.diff(knots) <= 0).any():
            raise ValueError
    points = Points(str(record["name"]), knots, tuple(map(str, record["levels"])))
    centre, log_scale, share = (_numbers(record[c] or 0, (draws, len(points))) for c in CURVES)
    unseen = np.isin(np.arange(len(points)), record["unseen"])
    return Effect(points, centre, log_scale, share, _numbers(record["level_sd"], ()).item(), unseen)


def _numbers(values: Any, shape: tuple[int, ...]) -> Array:
    """Finite numbers of this shape, or a ValueError."""
    return np.broadcast_to(np.asarray_chkfinite(values, float), shape)
