"""Reads the table of values that a simulation is given, and finds the row of each patient and replicate."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments, limits
from pkpred.engine.binding import columns_and_ids, comparable_ids, echoed_names, rows_of_subjects
from pkpred.errors import PkpredError, hint
from pkpred.model import Model
from pkpred.model.effects import covariance_factor, covariance_matrix
from pkpred.model.equations import bindable_names, term_name
from pkpred.model.residual import BOUNDS, Bound
from pkpred.population.population import Population
from pkpred.simulation.patients import Patients
from pkpred.simulation.value_names import ValueNames, own_effects, psn_estimates
from pkpred.tables import read_table
from pkpred.tables.cells import empty_cells, parse_numbers, where_else_empty
from pkpred.tables.nonmem import read_nonmem

_OF_NONMEM = (".phi", ".ext", ".tab")
_NOT_OF_THE_SD = ("power", "df", "correlation_time")


@dataclass(frozen=True, eq=False)
class ValueTable:
    """The ``columns`` of some values, each with a cell for every row, and what the rows are of."""

    columns: Mapping[str, np.ndarray]
    ids: np.ndarray | None
    replicates: np.ndarray | None
    count: int

    @classmethod
    def read(cls, model: Model, values: Any, subjects: Any = None) -> "ValueTable":
        """Read a dict, a data frame or a file, for the ``subjects`` with these IDs; by default, for its own."""
        if isinstance(values, str | os.PathLike):
            values = _read_file(Path(values).expanduser())
        columns, ids = columns_and_ids(
            dict(values) if isinstance(values, pd.Series) else values, model, subjects
        )
        name = next((name for name in columns if name.lower() == "replicate"), None)
        replicates = None if name is None else _replicate_numbers(columns.pop(name))
        has_rows = isinstance(values, pd.DataFrame) or ids is not None or replicates is not None
        columns = _without_matrices(model, columns, has_rows=has_rows)
        shapes = {
            name: np.shape(column) for name, column in {**columns, "ID": ids, "replicate": replicates}.items()
        }
        count = max((shape[0] for shape in shapes.values() if shape), default=1)
        if not count:
            raise PkpredError("values has no rows")
        for name, shape in shapes.items():
            if shape not in ((), (count,)):
                raise PkpredError(f"values: {name} has shape {shape}; each column must have {count} values")
        cells = {name: np.broadcast_to(column, count) for name, column in columns.items()}
        estimates = psn_estimates(cells, model)
        if replicates is None and ids is None and count > 1:
            if estimates is None and not ValueNames.of(model, cells).are_draws:
                raise PkpredError(
                    f"values has {count} rows; add a column ID if each is of a patient, or replicate if each is of "
                    "all the patients in turn"
                )
            replicates = np.arange(1, count + 1)
        return cls(cells if estimates is None else estimates, ids, replicates, count)

    def place(self, row: int) -> str:
        """Return the words that say where a row is."""
        keys = {"ID": self.ids, "replicate": self.replicates}
        owners = [
            f"{name} {comparable_ids(column[[row]])[0][0]}"
            for name, column in keys.items()
            if column is not None
        ]
        return f"values, row {row + 1} ({', '.join(owners)})" if owners else "values"

    def rows(self, patients: Patients) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the row (patients or 1, replicates or 1) that each patient has, and the replicates' numbers."""
        if self.ids is not None and isinstance(patients.source, Population) and patients.source.table:
            raise PkpredError(
                "values go by ID, but resampled patients are numbered anew, so each would get another's. Leave out "
                + hint("patients")
                + ", and for more draws of the same patients give "
                + hint("replicates")
            )
        if self.replicates is None:
            rows = [0] if self.ids is None else rows_of_subjects(self.ids, patients.ids)
            return np.array(rows)[:, None], None
        numbers, replicate = np.unique(self.replicates, return_inverse=True)
        owner, ids = pd.factorize(np.zeros(self.count) if self.ids is None else comparable_ids(self.ids)[0])
        repeated = pd.Index(owner * len(numbers) + replicate).duplicated()
        if repeated.any():
            raise PkpredError(f"{self.place(int(repeated.argmax()))}: an earlier row has the same; keep one")
        limits.check_values(len(ids) * len(numbers), "values: IDs × replicates")
        grid = np.full((len(ids), len(numbers)), -1)
        grid[owner, replicate] = np.arange(self.count)
        grid = grid if self.ids is None else grid[rows_of_subjects(ids, patients.ids)]
        for patient, missing in np.argwhere(grid < 0)[:1]:
            raise PkpredError(
                f"values has no row for subject {patients.ids[patient]} in replicate {numbers[missing]}"
            )
        return grid, numbers

    def numbers(self, column: str, bound: Bound = Bound.FINITE, *, may_be_empty: bool = False) -> np.ndarray:
        """Return a column whose every cell is a number within a bound."""
        cells = self.columns[column]
        numbers = (
            pd.to_numeric(cells, errors="coerce").astype(float) if cells.dtype.kind in "biufOU" else np.nan
        )
        least, rule = BOUNDS[bound]
        wrong = ~((numbers > least) & (numbers < np.inf)) & ~(may_be_empty & pd.isna(cells))
        if wrong.any():
            row = int(wrong.argmax())
            cell = cells[[row]].tolist()[0]
            shown = f"{cell:g}" if isinstance(cell, float) else repr(cell)
            if pd.isna(cell):
                shown = "empty"
            raise PkpredError(f"{self.place(row)}: {column} is {shown}; {rule}")
        return np.asarray(numbers)


def _read_file(path: Path) -> pd.DataFrame:
    """Read a file's columns as numbers, except for those that hold any other text."""
    if path.suffix.lower() in _OF_NONMEM:
        return read_nonmem(path)
    table = read_table(path)
    columns = []
    for name, cells in zip(table.names, table.columns, strict=True):
        parsed = parse_numbers(np.asarray(cells), table.decimal)
        is_plain = parsed.problems is None and parsed.units is None and parsed.censor is None
        if name or not empty_cells(cells).all():
            values = parsed.values if is_plain else where_else_empty(~empty_cells(cells), cells)
            columns.append(pd.Series(values, name=name))
    return pd.concat(columns, axis=1)


def _replicate_numbers(cells: Any) -> np.ndarray:
    """Return the column of replicates as whole numbers from 1, and refuse any other cell."""
    numbers = arguments.floats(cells, "values: replicate")
    for row in np.flatnonzero((numbers % 1 > 0) | (numbers < 1))[:1]:
        arguments.whole(numbers[row], f"values, row {row + 1}: replicate")
    limits.check(numbers.max(initial=1), 2**31 - 1, "values: replicate")
    return numbers.astype(np.int64)


def _without_matrices(model: Model, columns: dict[str, Any], *, has_rows: bool) -> dict[str, Any]:
    """Return the columns with a whole ``omega`` or ``sigma`` replaced by the values that it stands for."""
    bindable = bindable_names(model)
    stands_for: dict[str, Any] = {}
    for key in [key for key in columns if key.lower() in ("omega", "sigma") and key not in bindable]:
        entry = columns.pop(key)
        matrix = arguments.floats(entry, f"values: {key}")
        if key.lower() == "sigma":
            if matrix.any():
                raise PkpredError(
                    f"values: {key} can only be 0; give other errors by name, as SIGMA(1,1) or additive"
                )
            terms = [(output, term) for output in model.outputs for term in output.error.terms]
            stands_for |= {term_name(model, *pair): 0.0 for pair in terms if pair[1] not in _NOT_OF_THE_SD}
        elif not matrix.any() and np.ndim(entry) <= has_rows and "names" not in columns:  # a plain 0
            stands_for |= dict.fromkeys([*own_effects(model), *model.drift.names], 0.0)
        elif has_rows:
            raise PkpredError(
                f"values: in a table, {key} can only be 0, and no matrix; give each element a column, as OMEGA(1,1)"
            )
        else:
            effects = [name for name in own_effects(model) if name in model.random.names]
            if isinstance(entry, pd.DataFrame | pd.Series):
                effects = list(map(str, entry.keys()))
            effects = arguments.listed(columns.pop("names", effects))  # as in [random], and as R sends labels
            matrix = covariance_matrix(matrix, len(effects), f"values: {key}", error=PkpredError)
            covariance_factor(matrix, f"values: {key}", error=PkpredError)
            stands_for |= {
                f"cov.{effects[i]}.{effects[j]}": matrix[i, j] for i, j in np.argwhere(np.tri(len(effects)))
            }
    # What is given by name goes before a 0 for all.
    named = {*columns, *echoed_names(model, columns).values()}
    return columns | {name: value for name, value in stands_for.items() if name not in named}
