"""Reading a model's draws: ArviZ's netCDF record, or CmdStan's CSV files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import xarray as xr

from ebrank.core.errors import InputError
from ebrank.io.files.paths import PathLike

# ArviZ's names for CmdStan's record of the sampler.
SAMPLER_COLUMNS = {"divergent__": "diverging", "energy__": "energy"}


def open_draws(paths: Sequence[PathLike], variable: str) -> xr.DataTree:
    """The record in one netCDF file, which is read on demand, or in a CSV file for each chain."""
    if all(str(path).lower().endswith(".csv") for path in paths):
        return _from_cmdstan(paths, variable)
    if len(paths) > 1:
        raise InputError("Give one netCDF file of draws, or CmdStan's .csv file for each chain.")
    try:
        return xr.open_datatree(paths[0], engine="h5netcdf", decode_timedelta=False)
    except (OSError, ValueError):
        raise InputError(
            f"{paths[0]} is not a netCDF file of draws. Save ArviZ's record with to_netcdf, or "
            "leave out --variable if this is a table."
        ) from None


def _from_cmdstan(paths: Sequence[PathLike], variable: str) -> xr.DataTree:
    chains = [_chain(path) for path in paths]
    if any(chain.columns != chains[0].columns or len(chain) != len(chains[0]) for chain in chains):
        raise InputError("These chains differ in their columns or their number of draws.")
    columns = [name for name in chains[0].columns if name.startswith(f"{variable}.")]
    if not columns:
        names = dict.fromkeys(name.split(".")[0] for name in chains[0].columns if "." in name)
        choice = f"variable may be {', '.join(names)}" if names else "these are not CmdStan's draws"
        raise InputError(f"There is no {variable!r}: {choice}.")

    def stacked(names: Any) -> np.ndarray:
        return np.stack([chain[names].to_numpy() for chain in chains])

    labels = [name.removeprefix(f"{variable}.").replace(".", ", ") for name in columns]
    draws = {variable: (("chain", "draw", "unit"), stacked(columns))}
    statistics = {
        new: (("chain", "draw"), stacked(old))
        for old, new in SAMPLER_COLUMNS.items()
        if old in chains[0]
    }
    groups = {
        "posterior": xr.Dataset(draws, {"unit": labels}),
        "sample_stats": xr.Dataset(statistics),
    }
    return xr.DataTree.from_dict(groups)


def _chain(path: PathLike) -> pl.DataFrame:
    """One chain's draws, after any warm-up that was saved."""
    before, _, after = Path(path).read_bytes().partition(b"# Adaptation terminated")
    early, late = (
        [line for line in part.splitlines() if line[:1] != b"#"] for part in (before, after)
    )
    lines = early[:1] + late[1:] if after else early
    try:
        return pl.read_csv(b"\n".join(filter(None, lines)), infer_schema=False).cast(pl.Float64)
    except pl.exceptions.PolarsError:
        raise InputError(
            f"{path} is not a file of CmdStan's draws: leave out --variable."
        ) from None
