"""Monolix's result files, and models and posteriors from them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.errors import ModelError, PkpredError, RecordsError, suggest
from pkpred.inference.posterior import Posterior
from pkpred.io import population
from pkpred.io.tables import File, as_path, chosen, labelled_matrix, need, read_lines, subject_rows
from pkpred.model import Model
from pkpred.model.equations import possible_roles
from pkpred.records import Table, as_records, read_table
from pkpred.records.cells import is_empty, parse_numbers
from pkpred.records.columns import subject_ids

_KEYS = {"id": "ID", "rep": "rep", "parameter": "parameter", "value": "value"}
_SPREAD = re.compile(r"(?:omega|gamma)2?_\w+|[ab]\d*_?")  # a and b are the residual SDs


def read_monolix(path: File) -> pd.DataFrame:
    """A table from Monolix's result folder. Population parameters and covariances are indexed by name."""
    file = as_path(path)
    if file.name.lower().startswith(("covarianceestimates", "correlationestimates")):  # they have no header
        return labelled_matrix(file, read_lines(file))
    try:
        table = read_table(file, known=lambda header: header.lower() in _KEYS)
        columns = {_KEYS.get(name.lower(), name): _column(table, name) for name in filter(None, table.names)}
    except RecordsError as error:
        raise PkpredError(str(error) if file.name in str(error) else f"{file}, {error}") from None
    if len(columns) < sum(map(bool, table.names)):
        raise PkpredError(f"{file}: two columns have the same name")
    frame = pd.DataFrame(columns)
    if frame.empty:
        raise PkpredError(f"{file} has no rows")
    if "parameter" not in frame:
        return frame
    if frame["parameter"].map(is_empty).any():
        raise PkpredError(f"{file} has a row without a name in the column parameter")
    frame = frame.set_index(frame["parameter"].map(str).rename("name")).drop(columns="parameter")
    for name in frame.index[frame.index.duplicated()]:
        raise PkpredError(f"{file} has {name} twice")
    return frame


def _column(table: Table, name: str) -> Any:
    """IDs as records have them, text if most cells are, and otherwise numbers."""
    cells = table.columns[table.names.index(name)]
    if name.lower() == "id":
        return subject_ids(cells.tolist())
    problems = parse_numbers(cells).problems
    if name.lower() != "value" and problems is not None and not name.startswith(("eta_", "se_")):
        text = [str(cell).strip() for cell in cells]
        if any(not is_empty(cell) and not re.fullmatch(r"[\d.,eE+-]+", cell) for cell in text):
            return text
    return table.numbers(name)


def model_from_monolix(
    model: Model | Mapping[str, Any] | File, results: File, *, uncertainty: str | None = None
) -> Model:
    """A model with the population parameters of a Monolix run.

    Parameters
    ----------
    model
        A dict or a TOML file whose expressions use Monolix's names, such as Cl_pop, eta_Cl, a and b.
        The covariance of the etas comes from omega_Cl, corr_V_Cl and so on.
    results
        The result folder, or its populationParameters.txt.
    uncertainty
        Adds the uncertainty of the estimates as random effects, which `fit` integrates over: from "cov",
        the covariance in the folder FisherInformation; or from "se", the standard errors alone.
    """
    if uncertainty is not None:
        arguments.choice(uncertainty, "uncertainty", ("cov", "se"))
    spec, path = population.read_template(model), _in_folder(results, "populationParameters.txt")
    table = read_monolix(path)
    values = need(table, ["value"], path)["value"]
    if table.index.name != "name":
        raise PkpredError(f"{path} has no column parameter")
    known = {
        f"eta_{match[2]}": (match[0], 0.5 if match[1] else 1.0)
        for name in values.index
        if (match := re.fullmatch(r"omega(2?)_(\w+)", name))
    }
    words = population.mentioned(spec) - {
        *spec["parameters"],
        *arguments.listed(spec["occasion"].get("names")),
    }
    listed = population.listed_effects(spec)
    for name in sorted({*listed, *(word for word in words if word.startswith("eta_"))} - known.keys()):
        raise ModelError(f"{path} has no omega for the random effect {name}; {suggest(name, known)}")
    spreads = {name: known[name] for name in listed or filter(words.__contains__, known)}
    sds = [arguments.between(values[s], f"{path}: {s}", 0, 1e100) ** power for s, power in spreads.values()]
    correlation = np.eye(len(sds))
    for i, first in enumerate(spreads):
        for j, second in enumerate(spreads):
            if (name := f"corr_{first[4:]}_{second[4:]}") in values:
                correlation[i, j] = correlation[j, i] = arguments.between(
                    values[name], f"{path}: {name}", -1, 1
                )
    omega = pd.DataFrame(correlation * np.outer(sds, sds), list(spreads), list(spreads))
    covariance = _covariance(path, table, uncertainty) if uncertainty else None
    positive = set(filter(_SPREAD.fullmatch, values.index))
    return population.fill(spec, population.Estimates(path, values, omega, spreads, covariance, positive))


def _in_folder(results: File, name: str) -> Path:
    path = as_path(results)
    return path / name if path.is_dir() else path


def _covariance(path: Path, table: pd.DataFrame, uncertainty: str) -> pd.DataFrame:
    """By stochastic approximation if the run has that, otherwise by linearisation."""
    method = next((method for method in ("SA", "Lin") if f"se_{method.lower()}" in table), None)
    if method is None:
        raise PkpredError(f"{path} has no standard errors; run Monolix's Standard errors task")
    errors = table[f"se_{method.lower()}"]
    if uncertainty == "se":
        return population.independent(errors.fillna(0))  # a fixed value has none
    file = path.parent / "FisherInformation" / f"covarianceEstimates{method}.txt"
    covariance = read_monolix(file)
    need(covariance, errors.index[errors > 0], file)
    return covariance


def posterior_from_monolix(
    model: Model, records: Any, results: File, *, columns: Mapping[str, str] | None = None
) -> Posterior:
    """Monolix's draws from the conditional distribution of the one subject of ``records``.

    Parameters
    ----------
    results
        The result folder, its simulatedRandomEffects.txt, or its simulatedIndividualParameters.txt.
    columns
        The model's name for a column, mapped to the file's: ``{"V": "V1"}``. Other columns bind the random
        effect or parameter of their own name, in any letter case, and are left out if there is none.
    """
    records = as_records(records)
    path = _in_folder(results, "IndividualParameters/simulatedRandomEffects.txt")
    population.check_conditional(model, path)
    rows = subject_rows(read_monolix(path), records.ids, path)
    if "rep" not in rows:
        raise PkpredError(f"{path} holds no draws (it has no column rep); use simulatedRandomEffects.txt")
    if rows["rep"].duplicated().any():
        raise PkpredError(f"{path} has several rows for each draw, as with occasions; use fit")
    stated = arguments.table({} if columns is None else columns, "columns")
    names = [*possible_roles(model), *model.parameters, *model.random.names]
    spellings = {name.lower(): name for name in names}
    found = {
        column if column in names else spellings[column.lower()]: column
        for column in rows.columns.difference(["ID", "rep", *stated.values()], sort=False)
        if column.lower() in spellings
    }
    return Posterior.from_draws(model, records, chosen(rows, {**found, **stated}, path))
