"""From a file, a DataFrame or a dict of columns to checked `Records`."""

import datetime as dt
import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from pkpred.errors import RecordsError, suggest
from pkpred.records.clock import zone_info, zone_name
from pkpred.records.columns import DATE_COLUMNS, EVENT_COLUMNS, Columns
from pkpred.records.dates import ORDERS
from pkpred.records.events import read_events
from pkpred.records.names import is_known, name_columns, split_name, without_remarks
from pkpred.records.records import MEASURED, Records
from pkpred.records.table import frame_table, read_table
from pkpred.records.timeline import arrange, read_times

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Mapping[str, Any]


def read_records(
    source: Source,
    *,
    columns: Mapping[str, str | None] | None = None,
    units: Mapping[str, str] | None = None,
    date_order: str | None = None,
    timezone: str | dt.tzinfo | None = None,
    decimal: str | None = None,
    sheet: str | int | None = None,
    encoding: str = "utf-8-sig",
) -> Records:
    """Read and check the doses, levels and covariates of one subject or many.

    Parameters
    ----------
    source
        The path of a delimited text file or a workbook, a DataFrame, or a dict of columns.
    columns
        pkpred's name for a column, mapped to the source's: ``{"DV": "CP", "WT": "Weight"}``. None in
        place of the source's name says that no column has that meaning.
    units
        The units of columns, such as ``{"DV": "ng/mL"}``. They are converted to the model's.
    date_order
        "dmy", "mdy", "ymd" or "ydm", for dates such as 03/04/2026. NONMEM's DATE is "mdy".
    timezone
        Where clock times were read, such as "Europe/Paris", so that clock changes are counted.
    decimal
        "." or ",", for numbers such as 1,250 when no other cell shows which it is.
    sheet
        A workbook's sheet, by name or counted from 1.
    encoding
        That of a text file.

    Raises
    ------
    RecordsError
        With the subject, row, column and value of the first cell that breaks a rule.
    """
    mapping, stated = _by_name("columns", columns), _by_name("units", units)
    if date_order is not None and str(date_order).lower() not in ORDERS:
        raise RecordsError(f"date_order is {date_order!r}; choose from {', '.join(ORDERS)}")
    if decimal not in (None, ".", ","):
        raise RecordsError(f'decimal is {decimal!r}; it must be "." or ","')
    zone = None if timezone is None else zone_name(timezone) or str(timezone)
    if zone is not None:
        zone_info(zone)

    if isinstance(source, pd.DataFrame | Mapping):
        table = frame_table(source, decimal=decimal)
    elif isinstance(source, str | os.PathLike):
        mapped = {split_name(header)[0] for header in mapping.values() if header}
        table = read_table(
            source,
            known=lambda header: is_known(header) or split_name(header)[0] in mapped,
            sheet=sheet,
            decimal=decimal,
            encoding=encoding,
        )
    else:
        raise RecordsError(
            f"records must be a path, a DataFrame or a dict of columns, not {type(source).__name__}"
        )
    cells = name_columns(without_remarks(table), mapping)
    cells.stated = stated
    _check_presence(cells, table.names)
    return _assemble(cells, date_order and date_order.lower(), zone)


def as_records(source: Records | Source) -> Records:
    """``source`` itself if it is already `Records`, otherwise `read_records` of it."""
    return source if isinstance(source, Records) else read_records(source)


def _by_name(option: str, given: Any) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(
        isinstance(value, str) or (value is None and option == "columns") for value in given.values()
    ):
        example = "CP" if option == "columns" else "ng/mL"
        raise RecordsError(f'{option} must map names to text, as in {{"DV": "{example}"}}; got {given!r}')
    return {str(name).strip().upper(): value for name, value in given.items()}


def _check_presence(columns: Columns, headers: tuple[str, ...]) -> None:
    for name, alternatives in (("TIME", DATE_COLUMNS), ("AMT", ("EVID",))):
        if name not in columns and not any(other in columns for other in alternatives):
            found = ", ".join(repr(header[:40]) for header in headers[:30]) or "none"
            raise RecordsError(
                f"the records have no {name} column (they have {found}); "
                f'if it has another name, pass columns={{"{name}": "its name"}}'
            )
    for name in columns.stated:
        if name not in columns:
            raise RecordsError(f"units names {name}, which is not a column; {suggest(name, columns.cells)}")
    if not len(columns.rows):
        raise RecordsError("the records have a header but no rows")


def _assemble(columns: Columns, date_order: str | None, zone: str | None) -> Records:
    subject = columns.read_subjects()
    fields = read_events(columns, subject)
    reset = fields["evid"] >= 3
    time, clock, used = read_times(columns, subject, reset, date_order=date_order, timezone=zone)
    order, offsets, period = arrange(columns, subject, time, reset)
    used.update(name for name in ("ID", *EVENT_COLUMNS) if name in columns)
    if any("UNIT" in name or name[-1] == "U" for name in columns.cells):
        used.update(filter(None, map(columns.unit_column, columns.cells)))
    others = {name: columns.other(name) for name in columns.cells if name not in used}
    units = {name: unit for name, unit in columns.units.items() if name in others or name in MEASURED}
    for name in columns.unused & others.keys():  # so that `to_frame` does not give the meaning back
        others[name + "_ORIGINAL"] = others.pop(name)
        units.pop(name, None)
    fields.update(time=time, row=columns.rows, position=np.arange(len(time)))
    if order is not None:
        fields = {name: values[order] for name, values in fields.items()}
        others = {name: values[order] for name, values in others.items()}
    return Records(
        ids=columns.ids,
        offsets=offsets,
        period=period,
        others=others,
        units=units,
        clock=clock,
        convert_levels="DV" in columns.stated,
        **fields,
    )
