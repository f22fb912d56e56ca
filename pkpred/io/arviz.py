"""The conversion of draws from and to ArviZ's data."""

import os
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from pkpred.errors import PkpredError, require, suggest
from pkpred.forecasting.forecast import Forecast
from pkpred.inference.posterior import Posterior
from pkpred.tables.results import as_path, chosen


def from_arviz(
    data: Any, *, columns: Mapping[str, str] | Sequence[str] | None = None, group: str = "posterior"
) -> pd.DataFrame:
    """Return the draws of one group of ArviZ data as a table for `Posterior.from_draws`.

    Parameters
    ----------
    data
        An InferenceData, a DataTree, a Dataset, or the path of a netCDF file.
    columns
        The variables to keep: a list, or the model's names mapped to ArviZ's. An element of an array is
        named by its coordinates, as in ``{"eta_cl": "eta[12,cl]"}``.

    Returns
    -------
    ``chain``, ``draw`` and a column for each variable. ArviZ keeps warm-up in groups of its own.
    """
    if isinstance(data, str | os.PathLike):
        path = as_path(data)
        try:
            data = require("arviz", "arviz").from_netcdf(str(path))
        except (OSError, ValueError) as error:
            raise PkpredError(f"cannot read {path} as netCDF: {error}") from None
    if not isinstance(data, Mapping):
        raise PkpredError(
            f"data is {type(data).__name__}; it must be ArviZ data or the path of a netCDF file"
        )
    if "chain" not in getattr(data, "dims", ()):
        if group not in data:
            raise PkpredError(f"the data have no group {group!r}; {suggest(group, map(str, data))}")
        data = data[group]
    if not {"chain", "draw"} <= set(getattr(data, "dims", ())):
        raise PkpredError(f"the group {group} needs the dimensions chain and draw")
    table = _flattened(data)
    index = pd.MultiIndex.from_product([data["chain"].values, data["draw"].values], names=["chain", "draw"])
    table = table if columns is None else chosen(table, columns, f"the group {group}")
    return pd.concat([index.to_frame(index=False), table], axis=1)


def _flattened(dataset: Any) -> pd.DataFrame:
    """Return a Dataset's draws, chain after chain, with a column for each element of each variable."""
    columns = {}
    for name, variable in dataset.data_vars.items():
        if {"chain", "draw"} <= set(variable.dims):
            variable = variable.transpose("chain", "draw", ...)
            labels = product(*(map(str, variable[dim].values) for dim in variable.dims[2:]))
            values = variable.values.reshape(variable.shape[0] * variable.shape[1], -1)
            for label, column in zip(labels, values.T, strict=True):
                columns[f"{name}[{','.join(label)}]" if label else str(name)] = column
    return pd.DataFrame(columns)


def to_arviz(result: Posterior | Forecast) -> Any:
    """Return a posterior or a forecast as ArviZ data. Weighted draws are resampled, since ArviZ ignores weights.

    A posterior gives the group ``posterior``, with its draws and parameters. A forecast gives ``latent``
    in that group and ``measured`` in ``posterior_predictive``, both along ``time``.
    """
    arviz = require("arviz", "arviz")
    options: dict[str, Any] = {}
    if isinstance(result, Posterior):
        weighting = result.sample.weighting
        groups = {
            "posterior": {name: draws.to_numpy() for name, draws in result.draws(parameters=True).items()}
        }
    elif isinstance(result, Forecast):
        weighting = result.latent.weighting
        groups = {"posterior": {"latent": result.latent.draws()}}
        if result.source.measurable:
            groups["posterior_predictive"] = {"measured": result.measured.draws()}
        options = {"coords": {"time": result.times}, "dims": {"latent": ["time"], "measured": ["time"]}}
    else:
        raise PkpredError(f"to_arviz takes a Posterior or a Forecast, not {type(result).__name__}")
    chains = weighting.chains if weighting.equal else 1  # resampling mixes them
    for variables in groups.values():
        variables.update(
            {name: np.array(draws).reshape(chains, -1, *draws.shape[1:]) for name, draws in variables.items()}
        )
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups, **options)
    return arviz.from_dict(groups, **options)
