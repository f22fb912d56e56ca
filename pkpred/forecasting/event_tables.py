"""Future doses given as an event table, whose rows may also carry future covariates."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.engine.binding import as_columns
from pkpred.engine.model_units import in_model_units
from pkpred.errors import RecordsError, hint
from pkpred.model import Model
from pkpred.reading import as_records
from pkpred.records import Records, Regimen
from pkpred.records.hints import taking_no_options

Doses: TypeAlias = Regimen | Sequence[Regimen] | pd.DataFrame
"""One course of treatment: a regimen, a list of them or an event table."""


def read_doses(
    doses: Any, covariates: Any, models: Sequence[Model], *, by_subject: bool = False
) -> tuple[Any, Any]:
    """Return ``doses`` with regimens in place of event tables, and ``covariates`` with the tables' added.

    With ``by_subject``, a table that has IDs gives a dict by ID, and each value of a dict may be a table.
    """
    if doses is None or isinstance(doses, Regimen):
        return doses, covariates
    tables: list[pd.DataFrame] = []

    def read(stated: Any, id: Any = None) -> Any:
        """Return some doses as regimens, and add any covariates on their rows to ``tables``."""
        if isinstance(stated, dict) and by_subject and id is None:
            return {id: read(course, id) for id, course in stated.items()}
        if isinstance(stated, list | tuple) and any(isinstance(part, pd.DataFrame) for part in stated):
            return [regimen for part in stated for regimen in arguments.listed(read(part, id))]
        if not isinstance(stated, pd.DataFrame):
            return stated
        records = _as_records(stated, models)
        has_ids = len(records.ids) > 1 or "ID" in (str(name).upper() for name in stated)
        splits_by_id = by_subject and id is None and has_ids
        if len(records.ids) > 1 and not splits_by_id:
            raise RecordsError(
                f"doses: the event table has {len(records.ids)} subjects; keep the rows of one"
            )
        if (values := _covariates(records, models)) is not None:
            owners = np.array(records.ids, object)[records.subject_index] if splits_by_id else id
            tables.append(values if owners is None else values.assign(ID=owners))
        if splits_by_id:
            return {subject.ids[0]: _regimens(subject) for subject in records.subjects()}
        return _regimens(records)

    doses = read(doses)
    if tables:
        covariates = _joined(pd.concat(tables, ignore_index=True), covariates)
    return doses, covariates


def read_candidates(regimens: Any, covariates: Any, models: Sequence[Model]) -> tuple[list[Any], Any]:
    """Return each candidate's doses as `read_doses` reads them, and the covariates, which all must suppose alike."""
    stated = regimens if isinstance(regimens, list | tuple) else [regimens]
    candidates = [read_doses(candidate, covariates, models) for candidate in stated]
    supposed = [table for _, table in candidates if table is not covariates]
    if any(not table.equals(supposed[0]) for table in supposed) or 0 < len(supposed) < len(candidates):
        raise RecordsError(
            "the candidates' tables have different covariates; leave those columns out, and state them once with "
            + hint("supposed")
        )
    return [doses for doses, _ in candidates], supposed[0] if supposed else covariates


def _as_records(table: pd.DataFrame, models: Sequence[Model]) -> Records:
    """Read an event table as records in the first model's units."""
    columns = [name for model in models for name in model.columns]
    with taking_no_options("An event table"):
        records = in_model_units(
            models[0], as_records(table, columns, levels_matter=False), levels_matter=False
        )
    if records.clock is None and _has_clock_times(table):  # which would be counted from the first of them
        raise RecordsError(
            "doses: TIME holds clock times without a full date; add the dates, or give elapsed time as numbers"
        )
    return records


def _covariates(records: Records, models: Sequence[Model]) -> pd.DataFrame | None:
    """Return the models' covariates on the rows of an event table, with their TIME; None if it has none."""
    units: dict[str, str] = {}
    for model in reversed(models):  # so that the first model's unit holds
        units |= {name: covariate.wanted_unit for name, covariate in model.covariates.items()}
    values = {
        name: records.numbers(name, unit=unit) for name, unit in units.items() if records.sources([name])
    }
    if not values:
        return None
    clock = records.clock and records.clock.times(records.time, records.clock.origins[records.subject_index])
    return pd.DataFrame({"TIME": records.time if clock is None else clock, **values})


def _joined(table: pd.DataFrame, covariates: Any) -> pd.DataFrame:
    """Return the covariates of event tables, with a constant column for each that is supposed beside them."""
    if covariates is None:
        return table
    supposed = {name.upper(): column for name, column in as_columns(covariates, "covariates").items()}
    if shared := sorted((supposed.keys() & set(map(str.upper, table))) | (supposed.keys() & {"ID"})):
        raise RecordsError(
            f"covariates: {shared[0]} is given beside an event table that has covariates; put them all in one place"
        )
    return table.assign(
        **{name: arguments.number(value, f"covariates: {name}") for name, value in supposed.items()}
    )


def _has_clock_times(table: pd.DataFrame) -> bool:
    """Say whether the TIME column holds text such as "08:00"."""
    cells = (cell for name, column in table.items() if str(name).upper() == "TIME" for cell in column)
    return any(isinstance(cell, str) and ":" in cell for cell in cells)


def _regimens(records: Records) -> list[Regimen]:
    """Return a regimen for each dose row of one subject's event table."""
    past = (records.evid > 2) | (records.steady > 1) | (records.taken < 1)
    if past.any():
        raise RecordsError(
            "doses: " + records.at(past.argmax(), "a reset, SS 2 or PTAKEN belongs in the records")
        )
    if not (records.evid == 1).any():
        raise RecordsError(f"doses: the event table has no dose for subject {records.ids[0]}")
    clock = records.clock_times(records.time)
    regimens = []
    for row in np.flatnonzero(records.evid == 1):
        amount = records.amount[row]
        rate = records.rate[row]
        options: dict[str, Any] = {
            "start": records.time[row] if clock is None else clock[row],
            "compartment": records.compartment[row] or None,
            "steady_state": bool(records.steady[row]),
        }
        if not amount:
            raise RecordsError(
                "doses: "
                + records.at(row, "give a constant infusion at steady state as a continuous regimen")
            )
        if rate < 0:
            options["rate" if rate == -1 else "duration"] = "model"
        else:
            options |= {"rate": rate, "duration": records.duration[row]}
        every = records.interval[row] or None
        regimens.append(Regimen(amount, every=every, count=records.addl[row] + 1, **options))
    return regimens
