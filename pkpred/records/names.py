"""Which column of a table is which."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from pkpred.errors import RecordsError, suggest
from pkpred.records.cells import distinct, is_empty
from pkpred.records.columns import DATE_COLUMNS, EVENT_COLUMNS, Columns
from pkpred.records.table import Table
from pkpred.units import is_unit

_RESERVED = {"ID", "TIME", *EVENT_COLUMNS, *DATE_COLUMNS}
# Used only when the column's own name is absent. Leaving these unread would merge subjects or drop levels.
_SYNONYMS = {
    "ID": ("SUBJECT", "SUBJECTID", "SUBJ", "SUBJID", "USUBJID", "PATIENT", "PATIENTID", "CID"),
    "TIME": ("DATETIME", "TIMESTAMP"),
    "AMT": ("AMOUNT", "DOSE"),
    "DUR": ("TINF", "DURATION", "INFUSIONDURATION", "INFDUR"),
    "RATE": ("INFUSIONRATE",),
    "CMT": ("COMPARTMENT",),
    "DV": ("CONC", "CONCENTRATION", "LEVEL", "OBSERVATION"),
}
_KNOWN = _RESERVED.union(*_SYNONYMS.values())
_WITH_UNIT = re.compile(r"(.+?) ?[(\[]([^()\[\]]*)[)\]]")


@lru_cache(maxsize=1024)
def split_name(header: str) -> tuple[str, str]:
    """A header such as "Dv (ug/L)" as its upper-case name and what stands in its brackets."""
    text = " ".join(header.split())
    if text.upper() == "DATE=DROP":  # only a NONMEM user writes this, and there it means month first
        return "DATE", "m/d/y"
    match = _WITH_UNIT.fullmatch(text) if len(text) < 200 else None
    if match and not match[2].replace(",", "").isdecimal():  # ETA(1) and ETA(2) are different columns
        return match[1].upper(), match[2].strip()
    return text.upper(), ""


@lru_cache(maxsize=1024)
def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name)


def is_known(header: str) -> bool:
    """Whether a header cell names a column with a meaning of its own."""
    return _letters(split_name(header)[0]) in _KNOWN


def name_columns(table: Table, mapping: Mapping[str, str | None]) -> Columns:
    """Give each column its upper-case name: by ``mapping``, by its header, or as a synonym."""
    split = [split_name(header) for header in table.names]
    names = [name for name, _ in split]
    chosen: dict[int, str] = {}
    unused = set()
    for key, header in mapping.items():
        if header is None:
            unused.add(key)
            continue
        wanted = split_name(str(header))
        matches = (
            [i for i, name in enumerate(table.names) if name == header]
            or [i for i, parts in enumerate(split) if parts == wanted]
            or [i for i, name in enumerate(names) if name == wanted[0]]
        )
        if not matches:
            hint = "put pkpred's name first and the file's second" if key in names else suggest(header, names)
            raise RecordsError(f"columns maps {key} to {header!r}, but there is no such column; {hint}")
        if matches[0] in chosen:
            raise RecordsError(f"columns maps both {chosen[matches[0]]} and {key} to {header!r}")
        chosen.update(dict.fromkeys(matches, key))
    for i, name in enumerate(names):
        names[i] = chosen.get(i) or (name + "_ORIGINAL" if name in chosen.values() else name)
    for key, synonyms in _SYNONYMS.items():
        if key not in names and key not in unused:
            matches = [i for i, name in enumerate(names) if _letters(name) in synonyms and i not in chosen]
            if len(matches) > 1:
                options = " or ".join(f'columns={{"{key}": "{table.names[i]}"}}' for i in matches)
                raise RecordsError(f"there is no column {key}, and several could be it; pass {options}")
            for i in matches:
                names[i] = key
    columns = Columns({}, {}, table.rows, table.decimal, unused)
    for i, (name, cells) in enumerate(zip(names, table.columns, strict=True)):
        if not name and all(map(is_empty, cells)):
            continue
        name = name or f"COLUMN_{i + 1}"
        if name in columns.cells:
            if _same(columns.cells[name], cells):
                continue
            first = table.names[names.index(name)]
            raise RecordsError(f"the columns {first!r} and {table.names[i]!r} are both {name}; rename one")
        columns.cells[name] = cells
        if split[i][1]:
            columns.units[name] = split[i][1]
    _follow_renaming(columns, {old: new for (old, _), new in zip(split, names, strict=True) if old != new})
    return columns


def _same(first: Any, second: Any) -> bool:
    return [str(cell) for cell in first] == [str(cell) for cell in second]


def _follow_renaming(columns: Columns, renamed: dict[str, str]) -> None:
    """CONC_UNIT still holds the units of CONC once that is called DV."""
    for old, new in renamed.items():
        beside = old and (columns.unit_column(old) or (old + "U" if old + "U" in columns else None))
        if beside and beside.startswith(old) and not new.endswith("_ORIGINAL"):
            columns.cells[new + "_UNIT"] = columns.cells.pop(beside)


def _empty_cells(cells: Any) -> np.ndarray:
    if cells.dtype != object:
        return pd.isna(cells)
    codes, uniques = distinct(cells)
    return np.array([is_empty(cell) for cell in uniques])[codes]


def without_remarks(table: Table) -> Table:
    """Drop empty rows, and rows marked in a first column C. Move a row of units into the header."""
    if not table.columns or not len(table.rows):
        return table
    first = table.columns[0]
    if table.names[0].upper() == "C" and first.dtype == object:
        table = table.keep(np.array([str(cell).strip()[:1] not in ("C", "c") for cell in first]))
    if not any(cells.dtype.kind in "iub" for cells in table.columns):
        empty = np.arange(len(table.rows))
        for cells in table.columns:
            if len(empty):
                empty = empty[_empty_cells(cells[empty])]
        if len(empty):
            table = table.keep(~np.isin(np.arange(len(table.rows)), empty))
    if len(table.rows) > 1 and all(cells.dtype.kind in "Of" for cells in table.columns):
        top = ["" if is_empty(cells[0]) else str(cells[0]).strip(" ()[]") for cells in table.columns]
        if not any(text[:1].isdigit() for text in top) and any(map(is_unit, top)):
            names = [
                f"{name} ({unit})" if unit else name for name, unit in zip(table.names, top, strict=True)
            ]
            return Table(
                tuple(names), tuple(cells[1:] for cells in table.columns), table.rows[1:], table.decimal
            )
    return table
