"""Monolix's result files, and models and posteriors from them."""

import re
from collections.abc import Collection, Mapping
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.errors import ModelError, PkpredError, RecordsError, suggest
from pkpred.inference.posterior import Posterior
from pkpred.io import population
from pkpred.library import ModelLike, as_model
from pkpred.model import Model
from pkpred.model.equations import possible_roles
from pkpred.reading import RecordsLike, as_records
from pkpred.tables import Table, read_table
from pkpred.tables.cells import is_empty, subject_ids
from pkpred.tables.results import File, as_path, chosen, labelled_matrix, need, read_lines, subject_rows

_KEYS = {"id": "ID", "rep": "rep", "parameter": "parameter", "value": "value"}
_NOT_FINITE = {"nan": np.nan, "-nan": np.nan, "-nan(ind)": np.nan, "inf": np.inf, "-inf": -np.inf}
_SUBJECT_SPREAD = re.compile(r"omega(2?)_(\w+)")  # with the 2 it is a variance
_OCCASION_SPREAD = re.compile(r"gamma2?_(\w+)")
_CORRELATION = re.compile(r"corr(\d*)_(\w+)")  # the number is 1 for subjects, 2 for occasions
_RESIDUAL_SD = re.compile(r"(?!beta_)[ab]\w*")  # then the output's number or name: a, b1, a1_Cp, bCONC


def read_monolix(path: File) -> pd.DataFrame:
    """Read a table from Monolix's result folder, as it is written.

    Population parameters and covariances are indexed by name. Recent versions write the covariance of a
    typical value on its transformed scale, such as the log.
    """
    file = as_path(path)
    if file.name.lower().startswith(("covarianceestimates", "correlationestimates")):  # they have no header
        return labelled_matrix(file, read_lines(file))
    return _read(file)[0]


def _read(file: Path) -> tuple[pd.DataFrame, Table]:
    """Read a file that has a header, and return its values and its cells as they are written."""
    try:
        table = read_table(file, is_expected=lambda header: header.lower() in _KEYS)
        columns = {_KEYS.get(name.lower(), name): _column(table, name) for name in filter(None, table.names)}
    except RecordsError as error:
        raise PkpredError(f"{file}, " + error.message) from None
    if len(columns) < sum(map(bool, table.names)):
        raise PkpredError(f"{file}: two columns have the same name")
    frame = pd.DataFrame(columns)
    if frame.empty:
        raise PkpredError(f"{file} has no rows")
    if "parameter" not in frame:
        return frame, table
    if frame["parameter"].map(is_empty).any():
        raise PkpredError(f"{file} has a row without a name in the column parameter")
    frame = frame.set_index(frame["parameter"].map(str).rename("name")).drop(columns="parameter")
    if frame.index.has_duplicates:
        raise PkpredError(f"{file} has {frame.index[frame.index.duplicated()][0]} twice")
    return frame, table


def _texts(table: Table, name: str) -> list[str]:
    """Return the cells of a column as text, without the spaces around them."""
    return [str(cell).strip() for cell in table.columns[table.names.index(name)]]


def _column(table: Table, name: str) -> Any:
    """Return a column's values: IDs as records have them, text for words and bounds such as <2.2e-16, or numbers."""
    if name.lower() == "id":
        return subject_ids(table.columns[table.names.index(name)].tolist())
    texts = _texts(table, name)
    values = np.array([_NOT_FINITE.get(text.lower(), 0.0) for text in texts])
    finite = np.isfinite(values)
    try:
        values[finite] = table.keep(finite).numbers(name)
    except RecordsError:
        must_be_numbers = name.lower() == "value" or name.startswith(("eta_", "se_"))
        if must_be_numbers or all(is_empty(text) or re.fullmatch(r"[\d.,eE+-]+", text) for text in texts):
            raise
        return texts
    return values


def model_from_monolix(
    model: Model | Mapping[str, Any] | File, results: File, *, uncertainty: str | None = None
) -> Model:
    """Return a model with the population parameters of a Monolix run.

    Parameters
    ----------
    model
        A dict or a TOML file whose expressions use Monolix's names, such as Cl_pop, eta_Cl, a and b.
        The covariance of the etas comes from omega_Cl, corr_V_Cl and so on.
    results
        The result folder, or its populationParameters.txt.
    uncertainty
        Adds the uncertainty of the estimates as random effects, which `fit` integrates over: from "cov",
        the standard errors with the correlations in the folder FisherInformation; or from "se", the
        standard errors alone.
    """
    if uncertainty is not None:
        arguments.choice(uncertainty, "uncertainty", ("cov", "se"))
    spec = population.read_template(model)
    path = _in_folder(results, "populationParameters.txt")
    table, cells = _read(path)
    values = need(table, ["value"], path)["value"]
    if table.index.name != "name":
        raise PkpredError(f"{path} has no column parameter")
    spreads = _spreads(path, values, spec)
    sds = [
        arguments.between(values[name], f"{path}: {name}", 0, 1e100) ** power
        for name, power in spreads.values()
    ]
    correlation = _correlation(path, values, list(spreads), spec)
    omega = pd.DataFrame(correlation * np.outer(sds, sds), list(spreads), list(spreads))
    covariance = _covariance(path, table, cells, uncertainty) if uncertainty else None
    error_terms = {text.strip() for text in population.texts(spec, ("error", "outputs"))}
    positive = {name for name in values.index if _is_spread(name, values[name], error_terms)}
    return population.fill(spec, population.Estimates(path, values, omega, spreads, covariance, positive))


def _spreads(path: Path, values: pd.Series, spec: Mapping[str, Any]) -> dict[str, tuple[str, float]]:
    """Return, for each of the model's random effects, the name of its omega and the power that makes that an SD."""
    in_file = {}
    for name in values.index:
        if match := _SUBJECT_SPREAD.fullmatch(name):
            in_file[f"eta_{match[2]}"] = (name, 0.5 if match[1] else 1.0)
    defined = {*spec["parameters"], *arguments.listed(spec["occasion"].get("names"))}
    words = population.mentioned(spec) - defined
    listed = population.listed_effects(spec)
    unknown = sorted({*listed, *(word for word in words if word.startswith("eta_"))} - in_file.keys())
    if unknown:
        name = unknown[0]
        raise ModelError(f"{path} has no omega for the random effect {name}; {suggest(name, in_file)}")
    effects = listed or [name for name in in_file if name in words]
    return {name: in_file[name] for name in effects}


def _is_spread(name: str, value: float, error_terms: Collection[str]) -> bool:
    """Return whether an estimate is an SD or a variance, by its use in the model or by Monolix's way of naming."""
    if name in error_terms and value > 0:
        return True
    if name.endswith("_pop"):  # such as gamma_pop, the typical value of a Hill coefficient
        return False
    if _RESIDUAL_SD.fullmatch(name):
        return value > 0  # a name of the modeller's own, such as alpha, may begin in the same way
    return bool(_SUBJECT_SPREAD.fullmatch(name) or _OCCASION_SPREAD.fullmatch(name))


def _correlation(path: Path, values: pd.Series, effects: list[str], spec: Mapping[str, Any]) -> np.ndarray:
    """Return the correlation matrix of the subject's ``effects``.

    A correlation in the file that cannot be placed is refused, so that none is lost.
    """
    omegas = {match[2] for name in values.index if (match := _SUBJECT_SPREAD.fullmatch(name))}
    gammas = {match[1]: name for name in values.index if (match := _OCCASION_SPREAD.fullmatch(name))}
    occasion_words = set(re.findall(r"\w+", " ".join(population.texts(spec, ("occasion",)))))
    correlation = np.eye(len(effects))
    placed: dict[frozenset[str], str] = {}
    for name in values.index:
        match = _CORRELATION.fullmatch(name)
        if not match or name.endswith("_pop"):
            continue
        pair = _pair(path, name, match[2], omegas | gammas.keys())
        if pair <= gammas.keys() and (match[1] not in ("", "1") or not pair <= omegas):
            first, second = sorted(gammas[parameter] for parameter in pair)
            if {first, second} <= occasion_words and name not in occasion_words:
                raise ModelError(
                    f"[occasion] omega leaves out {name} of {path}; write it as a matrix, with the "
                    f'covariance "{name} * {first} * {second}" if those are SDs'
                )
            continue
        etas = [f"eta_{parameter}" for parameter in sorted(pair)]
        if not set(etas) <= set(effects):
            continue
        if pair in placed:
            raise PkpredError(
                f"{path}: {placed[pair]} and {name} both correlate {etas[0]} with {etas[1]}; remove one, "
                "or if it is between occasions, begin its name with corr2_"
            )
        placed[pair] = name
        i, j = map(effects.index, etas)
        correlation[i, j] = correlation[j, i] = arguments.between(values[name], f"{path}: {name}", -1, 1)
    return correlation


def _pair(path: Path, name: str, joined: str, parameters: Collection[str]) -> frozenset[str]:
    """Return the two parameters that a text such as V_Cl joins. Their own names may hold underscores."""
    pairs = {frozenset(pair) for pair in permutations(parameters, 2) if "_".join(pair) == joined}
    if len(pairs) != 1:
        raise PkpredError(
            f"{path}: cannot tell which two random effects {name} correlates; its name must end with "
            f"one pair of {', '.join(sorted(parameters)) or 'parameters that have an omega'}"
        )
    return pairs.pop()


def _in_folder(results: File, name: str) -> Path:
    """Return the file ``name`` within ``results`` if that is a folder, and else ``results`` itself."""
    path = as_path(results)
    return path / name if path.is_dir() else path


def _covariance(path: Path, table: pd.DataFrame, cells: Table, uncertainty: str) -> pd.DataFrame:
    """Return the covariance of the estimates on their natural scale.

    It is that of stochastic approximation if the run has it, and otherwise that of linearisation.
    """
    method = next((method for method in ("SA", "Lin") if f"se_{method.lower()}" in table), None)
    if method is None:
        raise PkpredError(f"{path} has no standard errors; run Monolix's Standard errors task")
    column = f"se_{method.lower()}"
    failed = [text.lower() in _NOT_FINITE for text in _texts(cells, column)]
    errors = table[column].fillna(0).mask(np.array(failed))  # the cell of a fixed value is empty
    if (errors < 0).any():
        raise PkpredError(f"{path}: {column} of {errors.idxmin()} is {errors.min():g}; it cannot be negative")
    if uncertainty == "se":
        return population.independent(errors)
    # The scale of this file depends on the version, the method and each parameter's distribution.
    # Its correlations do not, and the standard errors are always on the natural scale.
    file = path.parent / "FisherInformation" / f"covarianceEstimates{method}.txt"
    names = list(errors.index[errors > 0])
    matrix = need(read_monolix(file), names, file).loc[names].to_numpy()
    correlation = pd.DataFrame(np.eye(len(errors)), errors.index, errors.index)
    with np.errstate(all="ignore"):  # what is not finite is refused later, if the model uses it
        sds = np.sqrt(np.diag(matrix))
        correlation.loc[names, names] = matrix / np.outer(sds, sds)
        return correlation * np.outer(errors, errors)


def posterior_from_monolix(
    model: ModelLike, records: RecordsLike, results: File, *, columns: Mapping[str, str] | None = None
) -> Posterior:
    """Return Monolix's draws from the conditional distribution of the one subject of ``records``, as a posterior.

    Parameters
    ----------
    results
        The result folder, its simulatedRandomEffects.txt, or its simulatedIndividualParameters.txt.
    columns
        The model's name for a column, mapped to the file's: ``{"V": "V1"}``. Other columns bind the random
        effect or parameter of their own name, in any letter case, and are left out if there is none.
    """
    model = as_model(model)
    records = as_records(records, model.needed_columns)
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
    matched = {
        column if column in names else spellings[column.lower()]: column
        for column in rows.columns.difference(["ID", "rep", *stated.values()], sort=False)
        if column.lower() in spellings
    }
    return Posterior.from_draws(model, records, chosen(rows, {**matched, **stated}, path))
