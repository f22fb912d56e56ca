"""Which rows of a table count, and what the user's codes in it stand for."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pkpred.errors import Place, RecordsError, at, hint
from pkpred.reading.names import find_columns, role_columns
from pkpred.reading.options import Options
from pkpred.records import dialects
from pkpred.records.hints import read_as, set_aside
from pkpred.tables import Table
from pkpred.tables.cells import (
    distinct,
    empty_cells,
    is_empty,
    parse_cell,
    parse_numbers,
    per_cell,
    shown,
    truth,
    where_else_empty,
    word,
)
from pkpred.tables.layout import COMMENTS

_OF_LEVELS = ("DVID", "CMT", "TEST", "CENS", "BLQ", "LLOQ", "MDV")
_OF_DOSES = (
    "ID",
    "TIME",
    "DAY",
    *dialects.DATE_COLUMNS,
    "OCC",
    "EVID",
    "AMT",
    "RATE",
    "DUR",
    "CMT",
    "ROUTE",
    "DRUG",
)


def select(table: Table, options: Options, *, has_footers: bool = True) -> Table:
    """Return the table with ``codes`` put in, and without comments, empty rows and what ``keep`` rules out.

    Only a table of events can be told to have footers, which are the last rows if those have no time.
    """
    if not table.columns or not len(table.rows):
        return table
    table = table.without_empty_rows()
    if has_footers:
        table = _without_footers(table)
    table = _without_comments(table).with_units_in_header()
    for key, values in options.keep.items():
        for i in find_columns(table, key, options):
            table = _with_only(table, i, [word(value) for value in values], options)
    for key, codes in options.codes.items():
        for i in find_columns(table, key, options):
            table = _decoded(table, i, codes, is_id=i in role_columns(table, "ID", options))
    for i in role_columns(table, "IGNORE", options):
        table = _without_marked(table, i, "IGNORE" in options.columns)
    for i in role_columns(table, "STATUS", options):
        statuses = per_cell(table.columns[i], lambda cell: dialects.meaning("STATUS", cell))
        table = table.keep(statuses != "void", "void")
    return table


def _without_footers(table: Table) -> Table:
    """Return the table without the totals, notes and the like at its foot."""
    first = table.columns[0]
    if first.dtype != object:
        return table

    def is_footer(row: int) -> bool:
        text = word(first[row])
        is_sentence = len(re.findall(r"[^\W\d]{2,}", text)) > 1
        is_note = is_sentence and all(is_empty(cells[row]) for cells in table.columns[1:])
        return is_note or bool(re.fullmatch(dialects.dialects()["footers"], text))

    end = len(first)
    while end > 1 and is_footer(end - 1):
        end -= 1
    times = (
        i for i, name in enumerate(table.names) if dialects.has_role(dialects.split_name(name)[0], "TIME")
    )
    if all(i == 0 or empty_cells(table.columns[i][end:]).all() for i in times):  # else the word begins a note
        table = table.keep(np.arange(len(first)) < end, "at the foot, such as totals")
    return table


def _without_comments(table: Table) -> Table:
    """Return the table without the rows that NONMEM's column C marks."""
    if table.names[0].upper() == "C" and table.columns[0].dtype == object:
        marked = per_cell(table.columns[0], lambda cell: str(cell).strip()[:1] in ("C", "c"), bool)
        table = table.keep(~marked, COMMENTS)
    return table


def mark(cell: Any) -> bool | None:
    """Say whether a cell of flags is set; None if its word is not known."""
    if not word(cell):
        return False
    number = truth(cell)
    if number is None:
        number = parse_cell(dialects.meaning("IGNORE", cell) or cell, ".")[0]
    return None if np.isnan(number) else bool(number)


def _without_marked(table: Table, i: int, any_word: bool) -> Table:
    """Return the table without the rows that its column ``i`` of flags marks.

    A word that is neither yes nor no marks its row if ``any_word`` is true, and is refused otherwise.
    """
    marks = per_cell(table.columns[i], mark)
    header = table.names[i]
    unknown = np.equal(marks, np.array(None))
    if unknown.any() and not any_word:
        cell = table.columns[i][unknown.argmax()]
        cause = "it must say yes or no. If any such word leaves its row out, pass "
        cause += read_as("IGNORE", header)
        cause += "; if this one does not, " + hint("codes", {header: {word(cell): "no"}})
        raise RecordsError(
            at(Place(row=int(table.rows[unknown.argmax()])), f"{header} is {shown(cell)}; " + cause)
        )
    return table.keep(~(unknown | marks.astype(bool)), f"marked in {header}")


def _decoded(table: Table, i: int, codes: Mapping[Any, Any], *, is_id: bool) -> Table:
    """Return the table with the cells of column ``i`` replaced by what the user's ``codes`` say they stand for."""

    def key(cell: Any) -> Any:
        """Return what a cell is looked up by.

        A number is the same code however it is written, except in an ID: 1.1 and 1.10 are two subjects.
        """
        number, *marks = parse_cell(cell, table.decimal)
        return word(cell) if is_id or any(marks) or np.isnan(number) else number

    meanings = {key(code): value for code, value in codes.items()}
    cells = per_cell(table.columns[i], lambda cell: meanings.get(key(cell), cell))
    emptied = empty_cells(cells) & per_cell(table.columns[i], key).astype(bool)
    return table.with_column(i, cells).counting(emptied, f"with {table.names[i]} coded as empty")


def _nonzero_rows(table: Table, role: str, options: Options) -> np.ndarray:
    """Mark the rows that have anything but 0 in a column with this role."""
    rows = np.zeros(len(table.rows), bool)
    for i in role_columns(table, role, options):
        cells = np.asarray(table.columns[i])
        rows |= ~empty_cells(cells) & (parse_numbers(cells).values != 0)
    return rows


def _events(table: Table, doses: np.ndarray, options: Options) -> np.ndarray:
    """Mark the ``doses``, the rows whose EVID is not 0, and the settings of a pump's log."""
    events = doses | _nonzero_rows(table, "EVID", options)
    for i in role_columns(table, "RATE", options):
        events |= ~empty_cells(table.columns[i]) & ~_nonzero_rows(table, "DV", options) & ~doses.any()
    return events


def _with_only(table: Table, column: int, values: list[str], options: Options) -> Table:
    """Return the table without the rows whose cell in ``column`` is neither empty nor among the ``values``.

    A column that tells levels apart leaves out no dose.
    """
    header = table.names[column]
    words = per_cell(table.columns[column], word)
    is_drug = column in role_columns(table, "DRUG", options)
    chosen = per_cell(words, lambda text: _is_drug(text, values) if is_drug else text in values, bool)
    if not chosen.any():
        listed = ", ".join(shown(cell) for cell in distinct(words[words != ""])[1][:10])
        raise RecordsError(f"keep: no row has {header} {' or '.join(values)}; it holds {listed}")
    other = ~chosen & (words != "")
    doses = _nonzero_rows(table, "AMT", options)
    events = _events(table, doses, options)
    spared = np.zeros(len(words), bool)  # events of another value that stay, though without their levels
    if any(column in role_columns(table, role, options) for role in _OF_LEVELS):
        spared = other & events
    elif not dialects.is_known(header) and not is_drug and not (chosen & doses).any():
        ids = [distinct(np.asarray(table.columns[i]))[0] for i in role_columns(table, "ID", options)]
        spared = other & events & (np.isin(ids[0], ids[0][chosen]) if ids else True)
    if spared.any():
        spared &= ~_repeated_for_each(table, column, events & (chosen | spared), chosen, options)
    for i in role_columns(table, "DV", options):
        levels = spared & _nonzero_rows(table, "DV", options)
        if levels.any():
            table = table.with_column(i, where_else_empty(~levels, table.columns[i]))
    other &= ~spared
    reasons = {f"with a dose of another {header}": other & doses, f"of another {header}": other & ~doses}
    for reason, rows in reasons.items():
        table = table.counting(rows, reason)
        if is_drug and rows.any():
            drugs = list(dict.fromkeys(text.split()[0] for text in words[rows]))
            table = dataclasses.replace(table, examples={**table.examples, reason: "; ".join(drugs[:5])})
    return table.keep(~other)


def _repeated_for_each(
    table: Table, column: int, events: np.ndarray, chosen: np.ndarray, options: Options
) -> np.ndarray:
    """Mark the events that only repeat another under another value of the column, as for each analyte."""
    rows = np.concatenate([np.flatnonzero(events & chosen), np.flatnonzero(events & ~chosen)])
    keys = [
        per_cell(table.columns[i][rows], word)
        for role in _OF_DOSES
        for i in role_columns(table, role, options)
    ]
    labels = pd.Series(per_cell(table.columns[column][rows], word))
    repeated = np.zeros(len(events), bool)
    repeated[rows] = labels != labels.groupby(keys).transform("first")
    return repeated


def _is_drug(text: str, values: list[str]) -> bool:
    """Say whether a cell names one of the drugs in ``values``.

    A drug's name may go on, as with its strength; and a well-known drug has several names.
    """
    drug = dialects.drug_in(text.partition(" ")[0])
    return any(
        re.fullmatch(rf"{re.escape(value)}(\W.*)?", text)
        or (drug and value.isalpha() and dialects.drug_in(value) == drug)
        for value in values
    )


def the_drug(tables: Iterable[Table], options: Options) -> str | None:
    """Return the one drug that the tables name, or None if they name none. Several drugs are refused."""
    drugs: dict[str, str] = {}
    for table in tables:
        for i in role_columns(table, "DRUG", options):
            for cell in distinct(np.asarray(table.columns[i]))[1]:
                name = re.match(r"[^\W\d]+", word(cell))
                if name and name[0] != "placebo":
                    drugs.setdefault(dialects.drug_in(name[0]) or name[0], str(cell).strip())
            if len(drugs) > 1:
                first = next(iter(drugs.values()))
                cause = (
                    f"{table.names[i]} names several drugs ({', '.join(map(shown, [*drugs.values()][:8]))}); "
                )
                cause += "choose one with " + hint("keep", {table.names[i]: first.split()[0]})
                raise RecordsError(cause + ", or pass " + set_aside("DRUG") + " if all are the model's drug")
    return next(iter(drugs), None)
