"""Sample a hierarchical model with nutpie: compiled once, checked, and tried again if it fails."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import arviz
import numpy as np
import nutpie
import pytensor
import xarray as xr

from ebrank.core.errors import EbrankWarning, FitError
from ebrank.priors.bayes.design import Design, Structure
from ebrank.priors.bayes.diagnostics import Diagnostics, diagnose
from ebrank.priors.bayes.model import build_model

# The target acceptance rate of each attempt, and how many times longer than asked it runs.
ATTEMPTS = ((0.9, 1), (0.97, 2), (0.995, 3))
# The coordinates start near a standard normal, so little tuning is needed.
TUNE = 300
REPORTED = ("mu", "tau", "weights", "slopes")
# nutpie's statistics, under the names that ArviZ looks for.
STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "energy_error": "energy_error",
    "logp": "lp",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}

_compiled: dict[Structure, Any] = {}


def sample(
    design: Design, draws: int, chains: int, rng: np.random.Generator
) -> tuple[dict[str, xr.Dataset], Diagnostics]:
    """The ``posterior`` and ``sample_stats`` of the first attempt that passes, or of the last."""
    model = _compile(design)
    used = {data.name for f in (model.logp_func, model.expand_func) for data in f.get_shared()}
    model = model.with_data(**{name: design.data[name] for name in used})
    for acceptance, length in ATTEMPTS:
        sampler = nutpie.sample(
            model,
            draws=draws * length,
            tune=TUNE * length,
            chains=chains,
            target_accept=acceptance,
            seed=int(rng.integers(1, 2**62)),
            save_warmup=False,
            progress_bar=False,
            blocking=False,  # A blocking call would turn an interrupt into a shortened run.
        )
        try:
            trace = sampler.wait()
        except RuntimeError as error:
            raise FitError("The sampler could not start. Try another prior family.") from error
        except KeyboardInterrupt:
            sampler.cancel()
            raise
        groups = {
            "posterior": _select(trace.posterior, {name: name for name in REPORTED}),
            "sample_stats": _select(trace.sample_stats, STATISTICS),
        }
        diagnostics = diagnose(to_inference_data(groups))
        if diagnostics.passed:
            return groups, diagnostics
    warnings.warn(
        f"{diagnostics} Safer settings did not help, so do not rely on this fit: take more draws, "
        "another shape, or prior='auto'.",
        EbrankWarning,
        stacklevel=2,
    )
    return groups, diagnostics


def to_inference_data(groups: dict[str, xr.Dataset]) -> Any:
    """The groups as the installed ArviZ takes them: a DataTree from version 1."""
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xr.DataTree.from_dict(groups)


def _compile(design: Design) -> Any:
    if design.structure not in _compiled:
        # nutpie also evaluates shapes and a starting point, which are not worth compiling.
        with pytensor.config.change_flags(mode="FAST_COMPILE"):
            model = build_model(design)
            reported = [name for name in REPORTED if name in model.named_vars]
            compiled = nutpie.compile_pymc_model(model, var_names=reported)
        start = partial(_start, compiled.n_dim)
        _compiled[design.structure] = replace(compiled, initial_point_func=start)
    return _compiled[design.structure]


def _start(size: int, seed: int) -> Any:
    """A point spread more widely than the posterior, whichever study the model now holds."""
    return np.random.default_rng(seed).uniform(-2, 2, size)


def _select(group: Any, names: dict[str, str]) -> xr.Dataset:
    kept = {new: group[old] for old, new in names.items() if old in group.data_vars}
    return xr.Dataset(kept, attrs={"inference_library": "nutpie"})
