"""Draws of a population model's values, from Stan, brms or a bootstrap, as the uncertainty of any model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.arguments import TableLike
from pkpred.engine.binding import as_columns, undotted
from pkpred.errors import PkpredError, hint, suggest
from pkpred.io import population
from pkpred.library import ModelLike, as_model
from pkpred.model import Model
from pkpred.model.equations import term_name
from pkpred.tables.results import chosen

_DESCRIBING = ("chain", "iteration", "draw")


def model_from_draws(
    model: ModelLike, draws: TableLike, *, columns: Mapping[str, str] | None = None
) -> Model:
    """Return a model whose estimates are the means of some draws, and are as uncertain as those.

    The uncertainty becomes further random effects, which `fit` integrates over. The values have the draws'
    means, SDs and correlations. Each follows the distribution of its own draws, and never leaves their range.

    Parameters
    ----------
    draws
        A DataFrame or a dict of columns, with a row for each draw. A column is named after a parameter or an error
        term that the model gives as a number; ``omega_eta_cl`` is the SD of the random effect ``eta_cl``, and
        ``omega2_eta_cl`` its variance.
    columns
        The model's names mapped to those of the draws, as in ``{"TVCL": "b_cl"}``. Other columns are then unused.
    """
    model = as_model(model)
    table = pd.DataFrame(undotted(_table(draws, columns), model, "draws"))
    for effect in model.occasion.names:
        for name in {f"omega_{effect}", f"omega2_{effect}"}.intersection(table):
            raise PkpredError(
                f"draws: {name} is the spread of an effect between occasions, which stays at its estimate; "
                "leave it out with " + hint("columns")
            )
    spec = population.read_template(model)
    spreads = {effect: _spread(effect, table) for effect in model.random.names}
    table = table.rename(columns=_error_terms_as_parameters(model, spec, table))
    definitions = {**spec["variables"], **spec["parameters"]}
    numeric = [name for name, value in definitions.items() if not isinstance(value, str | Mapping)]
    for name in table:
        if name not in (*numeric, *(spread for spread, _ in spreads.values())):
            nearest = suggest(name, [*numeric, *(f"omega_{effect}" for effect in spreads)])
            cause = f"draws: {name} is no value that the model gives as a number; {nearest}. Choose the columns with "
            raise PkpredError(cause + hint("columns"))
    means = population.means_of(table)
    omega = _rescaled(model, [means[name] ** power if name else None for name, power in spreads.values()])
    estimates = population.Estimates(Path("draws"), means, omega, spreads, draws=table)
    return population.fill(spec, estimates, [name for name in table if name in numeric])


def _spread(effect: str, table: pd.DataFrame) -> tuple[str, float]:
    """Return the column that gives an effect's spread, or "" if none does, and the power that makes it an SD."""
    powers = {f"omega_{effect}": 1.0, f"omega2_{effect}": 0.5}
    names = [name for name in powers if name in table]
    if len(names) > 1 or any((table[name] <= 0).any() for name in names):
        raise PkpredError(f"draws: give either the SD or the variance of {effect}, and only positive values")
    return (names[0], powers[names[0]]) if names else ("", 1.0)


def _table(draws: Any, columns: Any) -> dict[str, np.ndarray]:
    """Return the chosen columns of the draws as numbers, by the model's names. Weighted draws are refused."""
    all_columns = as_columns(draws, "draws")
    if {name.lower().lstrip(".") for name in all_columns} & {"weight", "log_weight"}:
        raise PkpredError("draws: they are weighted; resample them first")
    if len({np.size(column) for column in all_columns.values()}) != 1:
        raise PkpredError("draws: there must be columns, and all of one length")
    table = pd.DataFrame({name: np.ravel(column) for name, column in all_columns.items()})
    if columns is None:
        columns = [name for name in table if name.lower().lstrip(".") not in _DESCRIBING]
    table = chosen(table, columns, "draws")
    if len(table) < 2 or table.empty:
        raise PkpredError("draws: at least two are needed")
    return {name: arguments.floats(table[name], f"draws: {name}") for name in table}


def _error_terms_as_parameters(model: Model, spec: dict[str, Any], table: pd.DataFrame) -> dict[str, str]:
    """Make a parameter in ``spec`` of each error term that has draws, and return its name for each such column."""
    names = {}
    for output in model.outputs:
        error = spec["outputs"][output.name].get("error", {}) if "outputs" in spec else spec.get("error", {})
        for term, value in output.error.terms.items():
            column = term_name(model, output, term)
            is_number = term in error and not isinstance(value, str)
            if is_number and column in table and column not in spec["parameters"]:
                parameter = f"{output.name}_{term}"
                names[column] = parameter
                error[term] = parameter
                spec["parameters"] = {**spec["parameters"], parameter: value}
    return names


def _rescaled(model: Model, sds: list[float | None]) -> pd.DataFrame:
    """Return the model's omega with its own correlations and these SDs. An SD of None stays as it is."""
    old_sds = np.sqrt(np.diag(model.random.omega))
    new_sds = np.array([old if new is None else new for old, new in zip(old_sds, sds, strict=True)])
    ratios = np.divide(new_sds, old_sds, out=np.zeros(len(old_sds)), where=old_sds > 0)
    omega = model.random.omega * np.outer(ratios, ratios)
    np.fill_diagonal(omega, new_sds**2)
    return pd.DataFrame(omega, model.random.names, model.random.names)
