"""The records of tables that are to be joined, brought to the same names and units."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkpred.errors import PkpredError, RecordsError, hint
from pkpred.records import dialects
from pkpred.records.records import MEASURED, Records
from pkpred.tables.cells import empty_cells, per_cell


@dataclass(frozen=True, eq=False)
class TableRecords:
    """One table's records. A table that is not ``timed`` describes its subjects, and gives no rows."""

    name: str
    records: Records
    timed: bool
    has_ids: bool
    occasions: str | None


def with_common_names(parts: Sequence[TableRecords]) -> list[TableRecords]:
    """Return the tables with each covariate named as in the first that has it, such as Weight for a later WT."""
    seen: list[str] = []
    renamed = []
    occasions = next((part.occasions for part in parts if part.occasions), "")
    for part in parts:
        records = part.records
        account = part.records.account
        new_names = {
            name: next((earlier for earlier in seen if dialects.are_one_covariate(earlier, name)), name)
            for name in records.others
        }
        if part.occasions:
            new_names[part.occasions] = occasions
        new_names = {name: other for name, other in new_names.items() if other not in records.others}
        seen += [new_names.get(name, name) for name in records.others]
        columns = tuple(
            column._replace(covariate=new_names.get(column.covariate, column.covariate))
            for column in account.columns
        )
        unusable = {
            new_names.get(name, name): f"{part.name}: " + why for name, why in account.unusable.items()
        }
        records = dataclasses.replace(
            records,
            others={new_names.get(name, name): values for name, values in records.others.items()},
            units={new_names.get(name, name): unit for name, unit in records.units.items()},
            account=dataclasses.replace(account, columns=columns, unusable=unusable),
        )
        occasion_name = part.occasions and new_names.get(part.occasions, part.occasions)
        renamed.append(dataclasses.replace(part, records=records, occasions=occasion_name))
    return renamed


def _has_values(part: TableRecords, name: str) -> bool:
    """Say whether a table has any value in the covariate or measured column ``name``."""
    records = part.records
    if name in records.others:
        return not empty_cells(records.others[name]).all()
    return name in MEASURED and part.timed and bool((getattr(records, MEASURED[name]) > 0).any())


def in_common_units(parts: list[TableRecords]) -> list[TableRecords]:
    """Return the tables with each column in the unit of the first table that has values of it and states one."""
    for name in dict.fromkeys(name for part in parts for name in part.records.units):
        holders = [i for i, part in enumerate(parts) if _has_values(part, name)]
        unit = next((parts[i].records.units[name] for i in holders if name in parts[i].records.units), None)
        for i, part in enumerate(parts):
            records = part.records
            try:
                if i in holders and unit:
                    records = _converted(records, name, unit)
                else:
                    units = dict(records.units)
                    units.pop(name, None)
                    records = dataclasses.replace(records, units=units)
            except PkpredError as error:
                if name in MEASURED:
                    raise error.within(part.name) from None
                unusable = {**records.account.unusable, name: error.within(part.name).message}
                account = dataclasses.replace(records.account, unusable=unusable)
                records = dataclasses.replace(records, account=account)
            parts[i] = dataclasses.replace(part, records=records)
    return parts


def _converted(records: Records, name: str, unit: str) -> Records:
    """Return the records with the column ``name`` in this unit. A column that states no unit is refused."""
    if name not in records.units:
        raise RecordsError(
            f"{name} has no unit here, but is in {unit} in another table; state it in the header, "
            "or if it is the same, pass " + hint("units", {name: unit})
        )
    if name in MEASURED:
        return records.converted({name: unit})
    stated_unit = records.units[name]
    values = records.others[name]

    def convert(cells: Any) -> Any:
        return (
            dialects.convert_as(name, cells, stated_unit, unit)
            if isinstance(cells, float | np.ndarray)
            else cells
        )

    values = per_cell(values, convert) if values.dtype == object else convert(values)
    return dataclasses.replace(
        records, others=records.others | {name: values}, units=records.units | {name: unit}
    )
