"""Models that take a population fit's estimates, which they name as the fit's result file does.

Uncertainty becomes further random effects, so that `fit` integrates over it like any other. A value X
gets the effect X_uncertainty. The effect E whose variance is uncertain becomes E_unscaled, and the
parameter E rescales that.
"""

import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments, limits
from pkpred.errors import ModelError, PkpredError, suggest
from pkpred.io.copula import normal_copula
from pkpred.library import load_model
from pkpred.model import Model
from pkpred.model.effects import UNCERTAINTY, covariance_factor
from pkpred.model.expressions import Reader
from pkpred.model.graph import Graph, Node
from pkpred.model.variables import names_in
from pkpred.tables.results import as_path
from pkpred.text import read_text
from pkpred.translate import READERS

_UNSCALED = "_unscaled"
_EXPRESSIONS = ("concentration", "parameters", "states", "equations", "outputs", "error", "variables")


@dataclass(frozen=True, eq=False)
class Estimates:
    """The results of a population fit, by the names of its file.

    Attributes
    ----------
    omega : the covariance of the model's random effects, labelled with the model's names.
    spreads : for each of those, the value that gives its spread, and the power that makes that an SD.
    covariance : of the estimates on their natural scale, or None to take them as known. A variance is 0
        for a fixed value, and NaN where the program could not compute it.
    positive : the values that are variances or SDs.
    draws : of the values, if those and not a covariance say how uncertain they are.
    """

    path: Path
    values: pd.Series
    omega: pd.DataFrame
    spreads: Mapping[str, tuple[str, float]]
    covariance: pd.DataFrame | None = None
    positive: Collection[str] = ()
    draws: pd.DataFrame | None = None


def read_template(model: Any, rename: Callable[[str], str] = str) -> dict[str, Any]:
    """Return the tables of a Model, a dict or a TOML file, not yet checked. ``rename`` acts on each expression."""
    if isinstance(model, str | PathLike) and Path(model).suffix.lower() in READERS:
        model = load_model(model)
    if isinstance(model, Model):
        model = model.to_dict()
    elif not isinstance(model, Mapping):
        path = as_path(model)
        try:
            model = {"name": path.stem, **tomllib.loads(read_text(path))}
        except (OSError, ValueError, RecursionError) as error:
            raise ModelError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    spec = {key: value for key, value in model.items() if value is not None}
    for key in ("parameters", "random", "occasion", "variables"):
        spec[key] = arguments.table(spec.get(key, {}), f"[{key}]", error=ModelError)
    renamed = (*_EXPRESSIONS, "random", "occasion")
    return {key: _each_text(value, rename) if key in renamed else value for key, value in spec.items()}


def _each_text(value: Any, change: Callable[[str], Any], depth: int = 0) -> Any:
    """Return some nested tables and lists with ``change`` applied to every text in them."""
    limits.check(depth, 10, "depth of the model's tables")
    if isinstance(value, Mapping):
        return {key: _each_text(item, change, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_each_text(item, change, depth + 1) for item in value]
    return change(value) if isinstance(value, str) else value


def texts(spec: Mapping[str, Any], tables: Collection[str] = _EXPRESSIONS) -> list[str]:
    """Return every text in the named ``tables`` of a model."""
    collected: list[str] = []
    _each_text([spec.get(key) for key in tables], collected.append)
    return collected


def mentioned(spec: Mapping[str, Any]) -> set[str]:
    """Return the names that a model's expressions use, apart from those of its refused variables."""
    variables = [
        entry
        for entry in spec["variables"].values()
        if not (isinstance(entry, Mapping) and "refused" in entry)
    ]
    return names_in(texts({**spec, "variables": variables}))


def listed_effects(spec: Mapping[str, Any]) -> list[str]:
    """Return the names under [random], which may be left out."""
    return [str(name) for name in arguments.listed(spec["random"].get("names", []))]


def subject_effects(model: Model) -> list[str]:
    """Return the random effects as the model was written, before any uncertainty was added."""
    return [name.removesuffix(_UNSCALED) for name in model.random.names if not name.endswith(UNCERTAINTY)]


def check_conditional(model: Model, path: Path) -> None:
    """Refuse a model with effects that a file of individual results does not cover."""
    if len(subject_effects(model)) < len(model.random.names):
        raise PkpredError(
            f"{path} holds only at the final estimates; make the model without uncertainty=, or use fit"
        )
    check_no_occasions(model, path)


def check_no_occasions(model: Model, path: Path) -> None:
    """Refuse a model with occasions, whose effects a file of individual results cannot be matched to."""
    if model.occasion.names:
        raise PkpredError(f"{path}: its effects cannot be matched to the model's occasions; use fit")


def means_of(draws: pd.DataFrame) -> pd.Series:
    """Return the mean of each column, which for a fixed value is exactly that value."""
    return draws.iloc[0] + (draws - draws.iloc[0]).mean()


def independent(errors: pd.Series) -> pd.DataFrame:
    """Return the covariance of uncorrelated estimates with these standard errors."""
    return pd.DataFrame(np.diag(errors.clip(-1e150, 1e150) ** 2), errors.index, errors.index)


def fill(spec: Mapping[str, Any], estimates: Estimates, used: list[str] | None = None) -> Model:
    """Return the model with the estimates' random effects, and with the values ``used`` as parameters.

    By default those are the values that the model mentions.
    """
    path = estimates.path
    values = estimates.values
    words = mentioned(spec)
    if used is None:
        used = [name for name in values.index if name in words]
        if not used:
            raise ModelError(f"the model uses no value of {path}; write its names, such as {values.index[0]}")
    for name in used:
        if isinstance(spec["parameters"].get(name), str):
            raise ModelError(f"[parameters] {name} is also a value of {path}; remove or rename it")
    estimated: dict[str, Any] = {
        name: arguments.number(float(values[name]), f"{path}: {name}") for name in used
    }
    names = list(estimates.omega.index)
    omega = estimates.omega.to_numpy()
    if estimates.covariance is not None or estimates.draws is not None:
        estimated, names, omega = _with_uncertainty(estimated, estimates)
    other_parameters = {name: value for name, value in spec["parameters"].items() if name not in used}
    filled = {**spec, "parameters": estimated | other_parameters}
    filled["variables"] = {
        name: variable for name, variable in spec["variables"].items() if name not in used
    } or None
    filled["random"] = {**spec["random"], "names": names, "omega": omega} if names else {}
    if "omega" in spec["occasion"]:
        variances = _each_text(spec["occasion"]["omega"], lambda text: _evaluate(text, estimates))
        filled["occasion"] = {**spec["occasion"], "omega": variances}
    return Model.from_dict(filled)


def _evaluate(expression: str, estimates: Estimates) -> float | None:
    """Return the number that an expression of the estimates gives."""
    graph = Graph()
    place = "[occasion] omega"

    def look_up(name: str) -> Node:
        if name not in estimates.values:
            raise ModelError(
                f"{place}: {estimates.path} has no {name}; {suggest(name, estimates.values.index)}"
            )
        return graph.constant(float(estimates.values[name]))

    return Reader(graph, look_up, place).read(expression).constant


def _with_uncertainty(
    estimated: dict[str, Any], estimates: Estimates
) -> tuple[dict[str, Any], list[str], np.ndarray]:
    """Return the parameters, the random effects' names and their omega, with the estimates' uncertainty added."""
    from scipy.linalg import block_diag

    used = list(dict.fromkeys([*estimated, *(name for name, _ in estimates.spreads.values())]))
    if estimates.draws is not None:
        uncertain, covariance = _as_drawn(estimates.draws, used)
    else:
        uncertain, covariance = _as_estimated(estimates, used)
    if not uncertain:
        raise PkpredError(f"{estimates.path}: no value that the model uses has a standard error")
    parameters = {name: uncertain.get(name, value) for name, value in estimated.items()}
    names = []
    for effect, (spread, power) in estimates.spreads.items():
        if spread in uncertain:
            estimate = arguments.between(
                float(estimates.values[spread]), f"{estimates.path}: {spread}", 1e-100
            )
            names.append(effect + _UNSCALED)
            parameters[effect] = f"{effect}{_UNSCALED} * (({uncertain[spread]}) / {estimate!r})**{power}"
        else:
            names.append(effect)
    omega = block_diag(estimates.omega.to_numpy(), covariance)
    return parameters, names + [name + UNCERTAINTY for name in uncertain], omega


def _as_drawn(draws: pd.DataFrame, used: list[str]) -> tuple[dict[str, str], np.ndarray]:
    """Return an expression for each value ``used`` whose draws differ, and the covariance of their effects."""
    names = [name for name in used if name in draws and np.ptp(draws[name].to_numpy())]
    if not names:
        return {}, np.empty((0, 0))
    curves, correlation = normal_copula(draws[names])
    sds = draws[names].std()  # so that where the draws are normal, an effect is the value less its mean
    expressions = {
        name: curve.expression(name + UNCERTAINTY, sds[name])
        for name, curve in zip(names, curves, strict=True)
    }
    return expressions, correlation * np.outer(sds, sds)


def _as_estimated(estimates: Estimates, used: list[str]) -> tuple[dict[str, str], np.ndarray]:
    """Return an expression for each value ``used`` that has a standard error, and the covariance of their effects.

    Variances and SDs are log-normal with the estimate as mean and the standard error as SD; other values
    are normal. Their effects have the correlations of the estimates.
    """
    covariance = estimates.covariance
    assert covariance is not None
    place = f"the covariance of the estimates in {estimates.path}"
    uncertain = [name for name in used if name in covariance and covariance.at[name, name] != 0]
    if not uncertain:
        return {}, np.empty((0, 0))
    failed = [name for name in uncertain if np.isnan(covariance.at[name, name])]
    if failed:
        raise PkpredError(
            f"{estimates.path}: the run could not compute the standard error of {', '.join(failed)}; "
            "compute it again, leave out uncertainty=, or write 0 for it to take the value as known"
        )
    for name in uncertain:
        arguments.between(float(covariance.at[name, name]), f"{place}: the variance of {name}", 0, 1e100)
    matrix = arguments.floats(covariance.loc[uncertain, uncertain], place)
    errors = np.sqrt(np.diag(matrix))
    correlation = _rounded_correlation(matrix / np.outer(errors, errors), place)
    expressions = {}
    sds = []
    for name, error in zip(uncertain, errors.tolist(), strict=True):
        value = float(estimates.values[name])
        if name in estimates.positive:
            arguments.between(value, f"{estimates.path}: {name}", 1e-100)
            variance = float(np.log1p((error / value) ** 2))
            expressions[name] = f"{value!r} * exp({name}{UNCERTAINTY} - {variance / 2!r})"
            sds.append(variance**0.5)
        else:
            expressions[name] = f"{value!r} + {name}{UNCERTAINTY}"
            sds.append(error)
    return expressions, correlation * np.outer(sds, sds)


def _rounded_correlation(correlation: np.ndarray, place: str) -> np.ndarray:
    """Return a correlation matrix that was printed to five digits, checked and with the harm of rounding undone.

    Rounding can make a nearly singular matrix slightly indefinite. One that is worse than that is refused.
    """
    least = np.linalg.eigvalsh(correlation).min()
    if -1e-4 < least < 0:
        correlation = (correlation - least * np.eye(len(correlation))) / (1 - least)
    covariance_factor(correlation, place, error=PkpredError)
    return correlation
