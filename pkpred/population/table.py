"""The table whose patients a population resamples."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pkpred.engine.model_units import check_units_are_known
from pkpred.errors import PkpredError, RecordsError
from pkpred.population.visits import Visits
from pkpred.reading import read_patients
from pkpred.records import Records, dialects
from pkpred.tables.cells import id_text, per_cell, where_else_empty


def _first_filled_rows(records: Records, cells: np.ndarray) -> np.ndarray:
    """Return each subject's first row in which a column is not empty; ``len(cells)`` for one who has none."""
    rows = np.where(pd.isna(cells), len(cells), np.arange(len(cells)))
    return np.minimum.reduceat(rows, records.offsets[:-1])


def first_cells(records: Records, cells: np.ndarray) -> np.ndarray:
    """Return each subject's first cell of a column that is not empty; NaN for one who has none."""
    return np.append(cells, np.nan)[_first_filled_rows(records, cells)]


def text_columns(records: Records) -> dict[str, np.ndarray]:
    """Return the labels of each subject by their headers: the columns of text that say one thing of every subject."""
    headers = {column.covariate: column.header for column in records.account.columns}
    labels = {}
    for name, cells in records.others.items():
        if cells.dtype != object or name == "DOB":
            continue
        if name in records.account.unusable and dialects.covariate(name):
            continue
        first = first_cells(records, cells)
        if ((cells == first[records.subject_index]) | pd.isna(cells)).all():
            header = headers.get(name, name)
            label = header if header.upper() == name else name
            labels[label] = where_else_empty(~pd.isna(first), per_cell(first, id_text))
    return labels


def _numeric_columns(records: Records) -> list[str]:
    """Return the names of the columns of numbers that could serve as covariates."""
    return [
        name
        for name, values in records.others.items()
        if values.dtype != object
        and name.isidentifier()
        and not name.endswith("_ORIGINAL")
        and name not in records.account.unusable
    ]


def read_population_table(
    source: Any, units: Mapping[str, str], replaced: Mapping[str, Any], base: Path, time_unit: str | None
) -> tuple[dict[str, np.ndarray], Visits | None, Records]:
    """Return each patient's first value of the covariates in ``units``, and of other full columns of numbers.

    With a ``time_unit`` the table is longitudinal, and the values that change come too. Last come the table's
    own records.
    """
    try:
        source = base / source if isinstance(source, str | os.PathLike) else source
        records = read_patients(source, units, doses_matter=False, longitudinal=time_unit is not None).records
        wanted = [name for name in units if records.sources([name])]
        columns = {}
        by_row = {}
        visits = None
        for name in sorted({*wanted, *_numeric_columns(records)} - {*replaced}):
            values = records.numbers(name, unit=units.get(name))
            first = _first_filled_rows(records, values)
            if (first < len(values)).all():
                columns[name] = values[first]
                by_row[name] = values
            elif name in wanted:
                raise RecordsError(records.at(records.offsets[first.argmax()], f"{name} is empty"))
        if time_unit is not None:
            amount_unit = records.units.get("AMT", "mg")
            level_unit = records.units.get("DV", "mg/L")
            check_units_are_known(records, time_unit, amount_unit, level_unit)
            visits = Visits.of(
                records.in_units(time=time_unit, amount=amount_unit, concentration=level_unit), by_row
            )
            columns = {name: values[visits.offsets[:-1]] for name, values in visits.columns.items()}
    except PkpredError as error:
        raise error.within("[population] table") from None
    if not columns:
        raise PkpredError("[population] table: it has no column of numbers to resample")
    return columns, visits and visits.changing(columns), records
