"""Joins the records of several tables by subject and time."""

import dataclasses
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from pkpred.errors import RecordsError
from pkpred.reading.ordering import arrange, check_repeats, refuse_restart
from pkpred.reading.parts import TableRecords, in_common_units, with_common_names
from pkpred.reading.sources import about
from pkpred.records import dialects
from pkpred.records.account import Account, UntimedCells, tally
from pkpred.records.clock import Clock
from pkpred.records.hints import A_ZONE, read_as
from pkpred.records.records import Records
from pkpred.records.rows import ROW_FIELDS
from pkpred.tables.cells import (
    empty_cells,
    per_cell,
    subject_ids,
    where_else_empty,
    without_zero_decimals,
    word,
)
from pkpred.tables.dates import HOUR


def join(parts: Sequence[TableRecords]) -> Records:
    """Join the records of several tables by subject and time.

    The subjects are those with a dose or a level. At one time, the rows of a table without doses come first.
    """
    _check_times([part for part in parts if part.timed])
    ids, subjects = _subjects(parts)
    parts = in_common_units(with_common_names(parts))
    starts = np.cumsum([0, *(part.records.position.max() + 1 for part in parts)])
    timed = [i for i, part in enumerate(parts) if part.timed]
    tables = [_arranged(parts[i], alone=len(timed) == 1) for i in timed]
    table = np.repeat(timed, [len(records) for records in tables])
    fields = {name: np.concatenate([getattr(records, name) for records in tables]) for name in ROW_FIELDS}
    fields["position"] += starts[table]
    subject = np.concatenate(
        [subjects[i][records.subject_index] for i, records in zip(timed, tables, strict=True)]
    )
    clock = _common_clock(tables, subject, fields, len(ids))
    has_doses = np.array([part.records.is_dose.any() for part in parts])[table]
    order = np.lexsort((has_doses, fields["time"], fields["period"], subject))
    order = order[subject[order] >= 0]
    names = dict.fromkeys(name for records in tables for name in records.others)
    joined = Records.of(
        ids,
        np.append(0, np.cumsum(np.bincount(subject[order]))),
        others={name: _stacked(tables, name)[order] for name in names},
        units={name: unit for part in parts for name, unit in part.records.units.items()},
        clock=clock,
        convert_levels=any(records.convert_levels for records in tables),
        account=_joint_account(parts, subjects, starts),
        **{name: values[order] for name, values in fields.items()},
    )
    if len(timed) > 1:
        occasions = next((parts[i].occasions for i in timed if parts[i].occasions), None)
        joined = _as_courses(joined, occasions)
    for part, positions in zip(parts, subjects, strict=True):
        if not part.timed:
            joined = _with_untimed_values(joined, part, positions[part.records.subject_index])
    if sum((records.taken < 1).any() for records in tables) > 1:
        raise RecordsError("doses with PTAKEN are known by their rows, so they must stand in one table")
    return joined


def table_index(records: Records) -> np.ndarray:
    """Return the index of each row's table among the tables that were joined."""
    return np.searchsorted([first for _, first in records.account.tables], records.position, "right") - 1


def _arranged(part: TableRecords, alone: bool) -> Records:
    """Return a table's records in order of time, unless that must wait until the tables are joined.

    Whether occasions start the clock again shows only once they are, unless there are resets.
    """
    records = part.records
    if part.occasions and not alone and records.clock is None and not (records.evid >= 3).any():
        return records
    with about(part.name):
        return arrange(records, part.occasions)


def _as_courses(records: Records, occasions: str | None) -> Records:
    """Return joined records with the resets that occasions imply.

    A subject whose tables are not one course of events is refused.
    """
    table = table_index(records)
    in_several_tables = records.any_row(table != table[records.offsets[:-1]][records.subject_index])
    unplaced = (records.period > 0) & in_several_tables[records.subject_index]
    if occasions and records.clock is None and not unplaced.any():
        unlabelled = in_several_tables & records.any_row(empty_cells(records.others[occasions]))
        unlabelled &= ~records.any_row(records.evid >= 3)
        records = arrange(records, occasions)
        unplaced = (records.evid >= 3) & unlabelled[records.subject_index]
    if unplaced.any():
        raise RecordsError(
            records.at(
                unplaced.argmax(),
                "the clock starts again, so rows of other tables cannot be placed "
                "by their times; put them into one table, or give every row its OCC in place of resets",
            )
        )
    table = table_index(records)
    starts = records.evid >= 3
    starts[records.offsets[:-1]] = True
    check_repeats(records, starts, table)
    if len(set(table[records.is_dose].tolist()) & set(table[records.is_level].tolist())) > 1:
        _check_overlaps(records, table)
    return records


def _check_overlaps(records: Records, table: np.ndarray) -> None:
    """Refuse two tables that each have a subject's doses and levels over the same times; they may be two courses."""
    rows = pd.DataFrame({"row": np.arange(len(records)), "dose": records.is_dose, "level": records.is_level})
    runs = rows.groupby([records.subject_index, records.period, table]).agg(["min", "max"])
    whole = runs[runs["dose", "max"] & runs["level", "max"]]["row"].sort_values("min")
    first, last = whole["min"].to_numpy(), whole["max"].to_numpy()
    overlaps = (first[1:] < last[:-1]) & (records.time[first[1:]] < records.time[last[:-1]])
    if overlaps.any():
        refuse_restart(records, first[1:][overlaps][0], first[:-1][overlaps][0])


def _subjects(parts: Sequence[TableRecords]) -> tuple[tuple[Any, ...], list[np.ndarray]]:
    """Return the joint IDs, and for each table its subjects' indices among them: -1 for one with no dose or level."""
    named = [part for part in parts if part.has_ids]
    whole = [part for part in parts if part.records.is_dose.any() and part.records.is_level.any()]
    if len(whole) > 1 and not named:
        raise RecordsError(
            f"{whole[0].name} and {whole[1].name} each hold doses and levels, and have no ID; they may be of "
            "different subjects, so add a column ID"
        )
    ids: list[str] = []
    for part in named:
        has_events = part.records.any_row(part.records.is_dose | part.records.is_level)
        ids += map(str, compress(part.records.ids, has_events))
    if not ids:
        timed = [part for part in named if part.timed] or named
        ids = [str(id) for part in timed for id in part.records.ids] or ["1"]
    ids = list(dict.fromkeys(ids))
    if len(named) < len(parts) and len(ids) > 1:
        name = next(part.name for part in parts if not part.has_ids)
        raise RecordsError(
            f"{name} has no ID column, but the other tables have {len(ids)} subjects; if it has another name, "
            "pass " + read_as("ID")
        )
    ids_by_table = [list(map(str, part.records.ids)) if part.has_ids else ids for part in parts]
    _check_spellings(parts, ids_by_table)
    index = {id: number for number, id in enumerate(ids)}
    return tuple(subject_ids(ids)), [
        np.array([index.get(id, -1) for id in table_ids]) for table_ids in ids_by_table
    ]


def _check_spellings(parts: Sequence[TableRecords], ids_by_table: list[list[str]]) -> None:
    """Refuse an ID that two tables spell differently, and a table that shares no subject with the doses.

    Spellings differ in letter case, or in zeros in front or after a point, which a spreadsheet drops.
    """
    spellings: dict[str, tuple[str, TableRecords]] = {}
    for part, table_ids in zip(parts, ids_by_table, strict=True):
        for id in table_ids:
            bare_id = without_zero_decimals(id).lstrip("0").casefold()
            other_id, other_part = spellings.setdefault(bare_id, (id, part))
            if other_id != id and other_part is not part:
                raise RecordsError(
                    f"{part.name} has the ID {id}, and {other_part.name} has {other_id}; spell them alike"
                )
    dosed: set[str] = set()
    for part, table_ids in zip(parts, ids_by_table, strict=True):
        if part.records.is_dose.any():
            dosed.update(table_ids)
    for part, table_ids in zip(parts, ids_by_table, strict=True):
        if dosed and dosed.isdisjoint(table_ids):
            raise RecordsError(
                f"{part.name} shares no subject with the doses: it has the ID {table_ids[0]}, "
                f"and they have {min(dosed)}. "
                "If they go by different columns, name the common one, as in "
                + read_as("ID", _shared_identifier(parts))
            )


def _shared_identifier(parts: Sequence[TableRecords]) -> str:
    """Return the header of an identifier that every table has and not all read as the ID; or else "its name"."""
    first, *rest = ([column.header for column in part.records.account.columns] for part in parts)
    for header in first:
        is_shared = all(header in headers for headers in rest)
        is_unread = any(header not in part.records.account.headers("ID") for part in parts)
        if is_shared and is_unread and dialects.has_role(dialects.split_name(header)[0], "ID"):
            return header
    return "its name"


def _check_times(timed: Sequence[TableRecords]) -> None:
    """Refuse tables whose times are of different kinds: elapsed, on a clock with no zone, or in a zone."""

    def kind(part: TableRecords) -> str:
        clock = part.records.clock
        if clock is None:
            return "elapsed times"
        return "clock times with no zone" if clock.zone is None else "clock times in a zone"

    for part in timed[1:]:
        if kind(part) != kind(timed[0]):
            dated = part.records.clock and timed[0].records.clock
            remedy = "state a zone, such as " + A_ZONE if dated else "give both in the same way"
            raise RecordsError(
                f"{timed[0].name} has {kind(timed[0])}, but {part.name} has {kind(part)}; " + remedy
            )


def _common_clock(
    tables: list[Records], subject: np.ndarray, fields: dict[str, np.ndarray], subject_count: int
) -> Clock | None:
    """Return one clock for all the tables, or None if they have no dates.

    Each subject's earliest row in any table becomes time 0, and ``fields["time"]`` is replaced to match.
    """
    clocks = [records.clock for records in tables if records.clock]
    if not clocks:
        return None
    table_origins = [
        clock.origins[records.subject_index] for clock, records in zip(clocks, tables, strict=True)
    ]
    moments = np.concatenate(table_origins) + np.round(fields["time"] * HOUR).astype(np.int64)
    origins = np.full(subject_count + 1, moments.max())  # the last is for rows that are left out
    np.minimum.at(origins, subject, moments)
    fields["time"] = (moments - origins[subject]) / HOUR
    orders = {clock.date_order for clock in clocks} - {None}
    offsets_differ = len({clock.zone for clock in clocks if str(clock.zone).startswith("UTC")}) > 1
    return dataclasses.replace(
        clocks[0],
        origins=origins[:-1],
        date_order=orders.pop() if len(orders) == 1 else None,
        shifting=offsets_differ or any(clock.shifting for clock in clocks),
    )


def _as_objects(values: np.ndarray) -> np.ndarray:
    """Return a column as objects, with None in its empty cells."""
    return where_else_empty(~empty_cells(values), values)


def _stacked(tables: list[Records], name: str) -> np.ndarray:
    """Return the column ``name`` of all the tables, end to end. It is empty where a table lacks it."""
    columns = [records.others.get(name, np.full(len(records), np.nan)) for records in tables]
    if any(values.dtype == object for values in columns):
        columns = [_as_objects(values) for values in columns]
    return np.concatenate(columns)


def _with_untimed_values(records: Records, part: TableRecords, subject: np.ndarray) -> Records:
    """Return the records with the covariates of a table that has no times.

    Such a value holds on every row; or on the first only, if the subject has values with times too. ``subject``
    is the position in ``records`` of the subject of each of that table's rows, or -1.
    """
    others = dict(records.others)
    unusable = dict(records.account.unusable)
    untimed = dict(records.account.untimed)
    ids = np.array(records.ids, object)
    for name, values in part.records.others.items():
        rows = np.flatnonzero((subject >= 0) & ~empty_cells(values))
        cells = UntimedCells(part.name, ids[subject[rows]], part.records.row[rows], values[rows])
        untimed[name] = (*untimed.get(name, ()), cells)
        by_subject = np.full(len(records.ids), None if values.dtype == object else np.nan)
        by_subject[subject[rows]] = values[rows]
        differs = per_cell(values[rows], word) != per_cell(by_subject[subject[rows]], word)
        if differs.any():
            unusable[name] = f"{part.name}: " + part.records.at(
                rows[differs.argmax()],
                f"{name} has another value in a later row, and the table has no times; if it has, pass "
                + read_as("TIME"),
            )
        timed = others.get(name, np.full(len(records), np.nan))
        empty = empty_cells(timed)
        to_fill = ~records.any_row(~empty)[records.subject_index]
        to_fill[records.offsets[:-1]] = empty[records.offsets[:-1]]
        merged = np.where(to_fill, by_subject[records.subject_index], timed)
        others[name] = _as_objects(merged) if merged.dtype == object else merged
    return dataclasses.replace(
        records,
        others=others,
        account=dataclasses.replace(records.account, unusable=unusable, untimed=untimed),
    )


def _joint_account(parts: Sequence[TableRecords], subjects: list[np.ndarray], starts: np.ndarray) -> Account:
    """Return one account of all the tables, with the rows of subjects who have no dose or level as left out."""
    accounts = [part.records.account for part in parts]
    rows_of_others = sum(
        int(np.diff(part.records.offsets)[positions < 0].sum())
        for part, positions in zip(parts, subjects, strict=True)
    )
    counts = [("of subjects with no dose or level", "", rows_of_others)]
    for part in parts:
        counts += [
            (reason, id if part.has_ids else "", count) for reason, id, count in part.records.account.counts()
        ]
    examples: dict[str, list[str]] = {}
    for account in accounts:
        for reason, example in account.examples.items():
            examples.setdefault(reason, []).append(example)
    return Account(
        examples={reason: "; ".join(dict.fromkeys(example)) for reason, example in examples.items()},
        columns=tuple(dict.fromkeys(column for account in accounts for column in account.columns)),
        left_out=tally(counts),
        tables=tuple((part.name, int(start)) for part, start in zip(parts, starts, strict=False)),
        unusable={name: why for account in accounts for name, why in account.unusable.items()},
    )
