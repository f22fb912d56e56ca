"""The distributions from which a population's covariates are drawn."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pkpred import arguments
from pkpred.errors import PkpredError
from pkpred.model.effects import normalised_weights

_DISTRIBUTIONS = {
    "normal": ("mean", "sd"),
    "lognormal": ("median", "log_sd"),
    "uniform": ("min", "max"),
    "categorical": ("values",),
}


def read_covariate(name: str, stated: Any) -> Any:
    """Check one entry of [population.covariates], and return it as a number, an expression or a distribution."""
    place = f"[population.covariates] {name}"
    if not name.isidentifier() or name.upper() in ("ID", "TIME", "AMT", "DV", "DUR", "EVID", "CMT", "CENS"):
        raise PkpredError(f"{place}: this cannot be the name of a covariate")
    if not isinstance(stated, Mapping):
        return stated if isinstance(stated, str) else arguments.number(stated, place)
    default = "categorical" if "values" in stated else None
    kind = arguments.choice(stated.get("distribution", default), f"{place} distribution", _DISTRIBUTIONS)
    optional = ("weights",) if kind == "categorical" else ("min", "max")
    keys = dict.fromkeys((*_DISTRIBUTIONS[kind], *optional))
    arguments.table(stated, place, ("distribution", *keys))
    for key in _DISTRIBUTIONS[kind]:
        if key not in stated:
            raise PkpredError(f"{place}: a {kind} distribution needs {key}")
    if kind == "categorical":
        return _read_categorical(stated, place)
    entry: dict[str, Any] = {
        key: arguments.number(stated[key], f"{place} {key}") for key in keys if key in stated
    }
    for key in ("sd", "log_sd", "median"):
        if entry.get(key, 1) <= 0:
            raise PkpredError(f"{place} {key} is {entry[key]:g}; it must be positive")
    entry = {"distribution": kind, **entry}
    low, high = (entry["min"], entry["max"]) if kind == "uniform" else _truncation(entry)
    if not high - low > 1e-9 * (kind != "uniform"):
        raise PkpredError(f"{place}: none of the distribution lies between min and max")
    return entry


def _read_categorical(stated: Mapping[str, Any], place: str) -> dict[str, Any]:
    """Check a categorical distribution, and return it with a weight for each value."""
    values = arguments.floats(stated["values"], f"{place} values").ravel()
    if not values.size:
        raise PkpredError(f"{place} values is empty; give at least one")
    weights = stated.get("weights", np.ones(len(values)))
    normalised_weights(weights, len(values), f"{place} weights")
    return {
        "distribution": "categorical",
        "values": values.tolist(),
        "weights": arguments.floats(weights, place).tolist(),
    }


def _truncation(entry: Mapping[str, Any]) -> np.ndarray:
    """Return the shares of a normal or lognormal distribution that lie below its min and below its max."""
    from scipy import special

    ends = np.array([entry.get("min", -np.inf), entry.get("max", np.inf)])
    if entry["distribution"] == "normal":
        return special.ndtr((ends - entry["mean"]) / entry["sd"])
    return special.ndtr(np.log(ends.clip(min=1e-300) / entry["median"]) / entry["log_sd"])


def pick_by_weight(weights: Any, shares: np.ndarray) -> np.ndarray:
    """Return the position among weighted choices that each uniform share falls on."""
    return np.searchsorted(np.cumsum(weights) / np.sum(weights), shares, "right").clip(max=len(weights) - 1)


def covariate_values(entry: Mapping[str, Any], shares: np.ndarray) -> np.ndarray:
    """Return the quantiles of a covariate's distribution at these shares."""
    from scipy import special

    if entry["distribution"] == "categorical":
        return np.array(entry["values"])[pick_by_weight(entry["weights"], shares)]
    if entry["distribution"] == "uniform":
        return entry["min"] + shares * (entry["max"] - entry["min"])
    low, high = _truncation(entry)
    z = special.ndtri((low + shares * (high - low)).clip(1e-16, 1 - 1e-16))
    if entry["distribution"] == "normal":
        return entry["mean"] + entry["sd"] * z
    return entry["median"] * np.exp(entry["log_sd"] * z)


def correlate(factor: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Return normals @ factor.T, without BLAS, whose rounding depends on how many rows there are."""
    return (normals[:, None, :] * factor).sum(axis=2)
