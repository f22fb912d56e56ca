"""Reads a table of values whose columns bind names of a model."""

import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments, limits
from pkpred.engine.compiler import compile_model
from pkpred.errors import PkpredError
from pkpred.model import Model
from pkpred.model.residual import TERMS
from pkpred.tables.cells import id_text

_OF_A_FIT = r"^(model|estimate|levels|method|ess|pareto_k|log_evidence|weight\d+|findings|failure|checksum)$"
_OF_OCCASION = re.compile(r"(\w+)\[(\d{1,9})\]")


def occasion_column(name: str, occasion: int) -> str:
    """Return the name of the column for an effect on an occasion. Users count occasions from 1."""
    return f"{name}[{occasion + 1}]"


def occasion_of(model: Model, column: str, what: str = "values") -> tuple[int, str] | None:
    """Return the occasion and the effect that an `occasion_column` is of; or None for any other column."""
    match = _OF_OCCASION.fullmatch(column)
    if not (match and match[1] in model.occasion.names and int(match[2]) > 0):
        return None
    limits.check(int(match[2]), limits.OCCASIONS, f"{what}: the occasion of {column}")
    return int(match[2]) - 1, match[1]


def echoed_names(model: Model, columns: Iterable[str]) -> dict[str, str]:
    """Return the columns that are named after a parameter or an effect of a model, each with the model's name."""
    names = (*model.parameters, *model.support.names, *model.random.names, *model.occasion.names)
    by_stem = {name_stem(name): name for name in names}
    return {column: by_stem[name_stem(column)] for column in columns if name_stem(column) in by_stem}


def name_stem(name: str) -> str:
    """Return what the spellings of a name share, such as eta.cl and ETA_CL, ETA(1) and ETA1, or kappa[2] and kappa."""
    return re.sub(r"\[\d+\]$|[\W_]", "", name).upper()


def as_columns(table: Any, what: str) -> dict[str, Any]:
    """Return the columns of a DataFrame or a dict, by name."""
    if not isinstance(table, pd.DataFrame | Mapping):
        raise PkpredError(f"{what} is {type(table).__name__}; it must be a DataFrame or a dict of columns")
    columns = {str(name): column for name, column in table.items()}
    if len(columns) < len(table.keys()):
        raise PkpredError(f"{what}: two columns have the same name")
    return columns


def columns_and_ids(values: Any, model: Model, subjects: Any) -> tuple[dict[str, Any], np.ndarray | None]:
    """Return the columns of ``values``, and apart from them its IDs, if a column or a named index holds any.

    ``subjects`` are the IDs whose rows will be used; None for all.
    """
    if isinstance(values, pd.DataFrame):
        keys = [name for name in values.index.names if str(name).upper() in ("ID", "REPLICATE")]
        values = values.reset_index([name for name in keys if name not in values]) if keys else values
    columns = as_columns(values, "values")
    name = next((name for name in columns if name.upper() == "ID"), None)
    ids = None if name is None else np.atleast_1d(columns.pop(name))
    if not {"estimate", "failure"} <= columns.keys():
        return columns, ids
    is_used: Any = np.True_
    if ids is not None and subjects is not None:
        table_ids, used_ids = comparable_ids(ids, subjects)
        is_used = pd.Index(table_ids).isin(pd.Index(used_ids))
    return _fitted_effects(columns, model, is_used), ids


def _fitted_effects(columns: dict[str, Any], model: Model, is_used: Any) -> dict[str, Any]:
    """Return the table of `Fits.subjects` without its parameters, and without its account of each fit.

    The parameters follow from the effects. Bound themselves, they would stay as they were at the last level. So
    an edited one would change nothing, and is refused.
    """
    table = pd.DataFrame(columns)
    failed = (table["failure"].notna() & (table["failure"] != "")).to_numpy()
    if len(failures := table["failure"][failed & is_used]):
        raise PkpredError(f"values has a subject whose fit failed, so leave that one out: {failures.iloc[0]}")
    if (table["estimate"] == "sd").any():
        raise PkpredError("values holds the SDs of fitted subjects; give their modes or their means")
    if "model" in table:
        other_models = table["model"][table["model"] != model.name]
        if len(other_models):
            raise PkpredError(
                f"values has effects of the model {other_models.iloc[0]}; keep only the rows of {model.name}"
            )
    parameters = [name for name in _fitted_parameters([model]) if name in table]
    checksums = pd.to_numeric(table.get("checksum", np.nan), errors="coerce")
    if parameters:
        edited = ~failed & ~np.isclose(parameter_checksums(table, [model]), checksums, 0, 1e-3)
        if edited.any():
            raise PkpredError(
                f"values, row {edited.argmax() + 1}: the parameters are not all those of the fit, and of a fit's "
                "whole table only the effects are used. Select the column ID with the effects or parameters that "
                "are to hold"
            )
    dropped = {*parameters, *table.filter(regex=_OF_A_FIT)}
    effects = echoed_names(model, columns) if failed.any() else {}
    # No failed subject is used, but its effects must still be numbers.
    columns = columns | {name: np.where(failed, 0, columns[name]) for name in effects}
    return {name: column for name, column in columns.items() if name not in dropped}


def _fitted_parameters(models: Iterable[Model]) -> set[str]:
    """Return the names of the parameters that the table of a fit of these models reports."""
    compiled = (compile_model(model, (*model.support.names, *model.random.names)) for model in models)
    return {name for program in compiled for name in program.parameter_names}


def parameter_checksums(subjects: pd.DataFrame, models: Iterable[Model]) -> np.ndarray:
    """Return a number for each fitted subject that moves with each parameter, but hardly with its last digits."""
    sums = np.zeros(len(subjects))
    for name in sorted(_fitted_parameters(models).intersection(subjects)):
        values = pd.to_numeric(subjects[name], errors="coerce").to_numpy(float)
        # Unlike a true logarithm, arcsinh keeps the sign and allows 0.
        logs = np.arcsinh(1e12 * np.nan_to_num(values, posinf=0, neginf=0))
        sums += (1 + zlib.crc32(name.encode()) / 2**32) * logs
    return sums


def comparable_ids(*groups: Any) -> list[np.ndarray]:
    """Return some arrays of IDs as whole numbers if they all are, and otherwise as text."""
    arrays = [ids if isinstance(ids, np.ndarray) else np.array(ids, object) for ids in groups]
    if all(ids.dtype.kind in "if" and (np.abs(ids) < 2**53).all() and not (ids % 1).any() for ids in arrays):
        return [ids.astype(np.int64) for ids in arrays]
    return [np.array([id_text(id) for id in ids.tolist()], object) for ids in arrays]


def rows_of_subjects(ids: Any, subjects: Any) -> np.ndarray:
    """Return the position among the ``ids`` of a table of values of each of the ``subjects``."""
    ids, subjects = comparable_ids(ids, subjects)
    index = pd.Index(ids)
    if not index.is_unique:
        raise PkpredError(f"values has more than one row for ID {index[index.duplicated()][0]}")
    rows = index.get_indexer(pd.Index(subjects))
    if (rows < 0).any():
        raise PkpredError(
            f"values has no row for subject {subjects[rows.argmin()]}; its IDs are {', '.join(map(str, ids[:10]))}"
        )
    return rows


def undotted(columns: Mapping[str, Any], model: Model, what: str) -> Mapping[str, Any]:
    """Return the columns under the model's names, in which a dot of R's has become an underscore."""
    if not any("." in name for name in columns):
        return columns
    outputs = tuple(f"{output.name}." for output in model.outputs if len(model.outputs) > 1)
    terms = {output + term for output in outputs for term in TERMS}  # which keep their dot
    renamed = {name if name in terms else name.replace(".", "_"): column for name, column in columns.items()}
    if len(renamed) < len(columns):
        raise PkpredError(f"{what}: two columns have the same name, since a dot becomes an underscore")
    return renamed


@dataclass(frozen=True, eq=False)
class BoundValues:
    """The numbers that a table binds to a model's names.

    ``values`` (names, count) hold throughout; ``occasions`` maps (occasion, effect's name) to (count,).
    """

    names: tuple[str, ...]
    values: np.ndarray
    occasions: Mapping[tuple[int, str], np.ndarray]

    @classmethod
    def read(cls, model: Model, columns: Mapping[str, Any], what: str) -> "BoundValues":
        """Check the columns of a table and return their values. A single number stands for every row."""
        columns = undotted(columns, model, what)
        arrays = {name: arguments.floats(column, f"{what}: {name}") for name, column in columns.items()}
        count = max(map(len, arrays.values()), default=1)
        lasting = {}
        occasions = {}
        for name, array in arrays.items():
            if array.shape != (count,) and np.ndim(columns[name]):
                raise PkpredError(
                    f"{what}: {name} has shape {array.shape}; each column must have {count} values"
                )
            occasion = occasion_of(model, name, what)
            if occasion and occasion[1] not in arrays:
                occasions[occasion] = np.broadcast_to(array, count)
            else:
                lasting[name] = array
        if count == 0:
            raise PkpredError(f"{what}: there are no rows")
        values = np.empty((len(lasting), count))
        for row, array in zip(values, lasting.values(), strict=True):
            row[:] = array
        return cls(tuple(lasting), values, occasions)
