"""Makes the records of one table, and the account of what became of its columns."""

import numpy as np

from pkpred.errors import RecordsError
from pkpred.reading.columns import Columns
from pkpred.reading.events import read_events
from pkpred.reading.levels import written_outputs
from pkpred.reading.quantities import read_other
from pkpred.reading.timeline import Timeline, has_times
from pkpred.records import dialects
from pkpred.records.account import Account, Reading
from pkpred.records.hints import read_as
from pkpred.records.records import MEASURED, Records

_EVENTS = ("AMT", "EVID", "RATE", "DV")
_READ_ELSEWHERE = ("OCC", "DRUG", "IGNORE", "FREQUENCY")
_PUMP = "a pump's log (each rate holds until the next or a stop; the last runs on)"


def missing_column(name: str, headers: tuple[str, ...]) -> RecordsError:
    """Return the error for records that lack the column ``name``, listing the headers that they have."""
    listed = ", ".join(repr(header[:40]) for header in headers[:30]) or "none"
    return RecordsError(
        f"the records have no {name} column (they have {listed}); "
        "if it has another name, pass " + read_as(name)
    )


def headers_of(columns: Columns) -> tuple[str, ...]:
    """Return the headers, and the tests of a long table, without the columns that were made of those tests."""
    names = columns.table.names
    if columns.tests:
        names = tuple(name for name in names if name != "DV" and not name.endswith("_UNIT"))
    return tuple(dict.fromkeys((*names, *columns.readings)))


def read_one(columns: Columns) -> Records:
    """Return the records of one table. The rows are grouped by subject, and otherwise still in input order."""
    timed = has_times(columns)
    if not timed and (not columns.joined or any(name in columns for name in _EVENTS)):
        raise missing_column("TIME", headers_of(columns))
    columns.read_subjects()
    fields, timeline = read_events(columns) if timed else ({}, Timeline(np.zeros(len(columns))))
    if timed and columns.tests and "DV" in columns:  # a laboratory's other tests are not samples for a level
        fields["evid"][(fields["evid"] == 0) & columns.empty("DV")] = 2
    if columns.joined and timeline.of_day is not None and timeline.clock is None:
        raise RecordsError(
            "its clock times have no full dates, so they cannot be joined with other tables; add them, or if "
            "a column has them, pass " + read_as("DATE")
        )
    return records_of(columns, fields, timeline)


def records_of(columns: Columns, fields: dict[str, np.ndarray], timeline: Timeline) -> Records:
    """Make records, grouped by subject, from the ``fields`` of any events and the columns that are left."""
    others = _read_others(columns)
    if fields:
        others |= written_outputs(columns, fields["evid"] == 0)
    offsets = np.concatenate(([0], np.bincount(columns.subject).cumsum()))
    records = Records.of(
        columns.ids,
        offsets,
        row=columns.rows,
        others=others,
        units={name: unit for name, unit in columns.units.items() if name in others or name in MEASURED},
        clock=timeline.clock,
        convert_levels=columns.stated_unit("DV") is not None,
        account=_account(columns, others),
        **fields,
    )
    if np.count_nonzero(columns.subject[1:] < columns.subject[:-1]):
        records = records.take(np.argsort(columns.subject, kind="stable"))
    return records


def occasions_of(columns: Columns) -> str | None:
    """Return the name of the covariate that holds the occasions, or None."""
    return _covariate_name(columns, "OCC") if "OCC" in columns else None


def _covariate_name(columns: Columns, role: str) -> str:
    """Return the name, as a covariate, of a column that has this role and is a covariate as well."""
    return next(
        (name for name, i in columns.index.items() if i == columns.index[role] and name != role), role
    )


def _read_others(columns: Columns) -> dict[str, np.ndarray]:
    """Read every column that is a covariate, or could be one."""

    def is_other(name: str) -> bool:
        if dialects.stays(name):
            return _covariate_name(columns, name) == name
        return not dialects.is_role(name) or name not in columns.used

    unit_columns = set(columns.beside.values())
    others = {
        name: read_other(columns, name)
        for name in columns.index
        if is_other(name) and name not in unit_columns
    }
    # A model may take its durations from the column itself.
    if "DUR" in columns.options.covariates and "DUR" in columns.used:
        others["DUR_ORIGINAL"] = read_other(columns, "DUR")
    if "LLOQ" in columns and "LLOQ" in columns.options.fill:  # a predictive check needs every level's
        name = _covariate_name(columns, "LLOQ") if "LLOQ" in columns.index else "LLOQ"
        others[name] = read_other(columns, "LLOQ")
    return others


def _account(columns: Columns, others: dict[str, np.ndarray]) -> Account:
    """Return the account of what each column was read as, and of the rows that were left out."""
    roles: dict[int, list[str]] = {}
    names = {i: name for name, i in columns.index.items() if name in others}
    for name, i in columns.index.items():
        if name in columns.used or name in _READ_ELSEWHERE:
            roles.setdefault(i, []).append(_PUMP if name == "RATE" and columns.is_pump_log else name)
    for name, beside in columns.beside.items():
        roles.setdefault(columns.index[beside], []).append(f"the unit of {name}")
    unmerged = set(headers_of(columns)) - columns.readings.keys()
    readings = [
        Reading(header or f"column {i + 1}", " and ".join(roles.get(i, ())), names.get(i, ""))
        for i, header in enumerate(columns.table.names)
        if header in unmerged and (header or i in names)
    ]
    for header, role in columns.readings.items():
        readings.append(Reading(header, "", role) if role in others else Reading(header, role, ""))
    left_out = {reason: {"": count} for reason, count in columns.table.skipped.items()}
    return Account(
        tuple(readings),
        left_out | columns.left_out,
        unusable=columns.unusable,
        examples=columns.table.examples,
    )
