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
    """``doses`` with regimens in place of every event table; and ``covariates`` joined by those on the tables' rows.

    With ``by_subject``, a table that has IDs gives a dict by ID, and each value of a dict may be a table.
    """
    if doses is None or isinstance(doses, Regimen):
        return doses, covariates
    tables: list[pd.DataFrame] = []

    def read(given: Any, id: Any = None) -> Any:
        if isinstance(given, dict) and by_subject and id is None:
            return {id: read(own, id) for id, own in given.items()}
        if isinstance(given, list | tuple) and any(isinstance(part, pd.DataFrame) for part in given):
            return [regimen for part in given for regimen in arguments.listed(read(part, id))]
        if not isinstance(given, pd.DataFrame):
            return given
        records = _as_records(given, models)
        each = (
            by_subject
            and id is None
            and (len(records.ids) > 1 or "ID" in (str(name).upper() for name in given))
        )
        if len(records.ids) > 1 and not each:
            raise RecordsError(
                f"doses: the event table has {len(records.ids)} subjects; keep the rows of one"
            )
        if (values := _covariates(records, models)) is not None:
            owners = np.array(records.ids, object)[records.subject_index] if each else id
            tables.append(values if owners is None else values.assign(ID=owners))
        return {own.ids[0]: _regimens(own) for own in records.subjects()} if each else _regimens(records)

    doses = read(doses)
    return doses, _joined(pd.concat(tables, ignore_index=True), covariates) if tables else covariates


def read_candidates(regimens: Any, covariates: Any, models: Sequence[Model]) -> tuple[list[Any], Any]:
    """As `read_doses`, for each of several candidates, which must suppose the same covariates."""
    found = [
        read_doses(each, covariates, models)
        for each in (regimens if isinstance(regimens, list | tuple) else [regimens])
    ]
    supposed = [own for _, own in found if own is not covariates]
    if any(not own.equals(supposed[0]) for own in supposed) or 0 < len(supposed) < len(found):
        raise RecordsError(
            "the candidates' tables have different covariates; leave those columns out, and state them once with "
            + hint("supposed")
        )
    return [doses for doses, _ in found], supposed[0] if supposed else covariates


def _as_records(table: pd.DataFrame, models: Sequence[Model]) -> Records:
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
    units = {
        name: covariate.wanted_unit
        for model in reversed(models)
        for name, covariate in model.covariates.items()
    }
    values = {
        name: records.numbers(name, unit=unit) for name, unit in units.items() if records.sources([name])
    }
    if not values:
        return None
    clock = records.clock and records.clock.times(records.time, records.clock.origins[records.subject_index])
    return pd.DataFrame({"TIME": records.time if clock is None else clock, **values})


def _joined(table: pd.DataFrame, covariates: Any) -> pd.DataFrame:
    if covariates is None:
        return table
    given = {name.upper(): column for name, column in as_columns(covariates, "covariates").items()}
    if shared := sorted((given.keys() & set(map(str.upper, table))) | (given.keys() & {"ID"})):
        raise RecordsError(
            f"covariates: {shared[0]} is given beside an event table that has covariates; put them all in one place"
        )
    return table.assign(
        **{name: arguments.number(value, f"covariates: {name}") for name, value in given.items()}
    )


def _has_clock_times(table: pd.DataFrame) -> bool:
    cells = (cell for name, column in table.items() if str(name).upper() == "TIME" for cell in column)
    return any(isinstance(cell, str) and ":" in cell for cell in cells)


def _regimens(records: Records) -> list[Regimen]:
    past = (records.evid > 2) | (records.steady > 1) | (records.taken < 1)
    if past.any():
        raise RecordsError(
            "doses: " + records.at(past.argmax(), "a reset, SS 2 or PTAKEN belongs in the records")
        )
    if not (records.evid == 1).any():
        raise RecordsError(f"doses: the event table has no dose for subject {records.ids[0]}")
    clock, regimens = records.clock_times(records.time), []
    for i in np.flatnonzero(records.evid == 1):
        amount, rate = records.amount[i], records.rate[i]
        options: dict[str, Any] = {
            "start": records.time[i] if clock is None else clock[i],
            "compartment": records.compartment[i] or None,
            "steady_state": bool(records.steady[i]),
        }
        if not amount:
            raise RecordsError(
                "doses: " + records.at(i, "give a constant infusion at steady state as a continuous regimen")
            )
        if rate < 0:
            options["rate" if rate == -1 else "duration"] = "model"
        else:
            options |= {"rate": rate, "duration": records.duration[i]}
        every = records.interval[i] or None
        regimens.append(Regimen(amount, every=every, count=records.addl[i] + 1, **options))
    return regimens
