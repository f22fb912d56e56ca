"""Changes to a `Writing`: those that must alter its results or be refused, and those that must not."""

import dataclasses
import re

import pandas as pd

NONSENSE = ["zork", "3 zorks", "see chart", "?"]
REMARKS = [
    "not given - NPO",
    "Dose was held",
    "pt refused it",
    "wasn't administered",
    "order cancelled today",
]
_OTHER_UNITS = {
    "h": "min",
    "min": "h",
    "days": "weeks",
    "mg": "ug",
    "g": "mg",
    "mcg": "mg",
    "mg/h": "g/h",
    "mg/min": "mg/day",
    "mg/L": "ug/L",
    "ng/mL": "mg/dL",
    "kg": "lb",
    "lb": "kg",
}
_OTHER_WORDS = {
    "central": "depot",
    "depot": "central",
    "given": "Held",
    "held": "Given",
    "po": "IV",
    "oral": "IV",
}


def _with_table(writing, number, table):
    tables = list(writing.tables)
    tables[number] = table
    return dataclasses.replace(writing, tables=tuple(tables))


def _with_cell(table, header, row, cell):
    table = table.astype({header: object})
    table.loc[row, header] = cell
    return table


def _other_value(cell):
    """Return another value of the same kind."""
    if not isinstance(cell, str):
        return cell + 1 if cell in (0, 1, 2, 3) else cell * 1.25
    if re.search(r"\d:\d\d", cell):
        return re.sub(r":\d\d", ":10", cell)
    if cell.startswith("<"):
        return cell[1:]
    return _OTHER_WORDS.get(cell.lower(), "PO")


_HARMLESS = {
    "SEX": ["M", -99, "F", 0],
    "AGE": [45, 44],
    "Unit": ["ICU", "Ward 4"],
    "Dose (mg/kg)": [1.4, 1.7],
    "Infusion volume (mL)": [250],
    "Noradrenaline rate (ug/kg/min)": [0.1, 0.2],
    "Culture": ["Urine"],
    "Comment": ["given late due to a scan", "no reaction", None],
}


def _changed_columns(rng, writing, number, header):
    """Yield the table with this column changed in each way that applies, and whether that must be refused."""
    table = writing.tables[number]
    filled = table[header].notna()
    name, _, unit = header.removesuffix(")").partition(" (")
    is_id = name in ("ID", "MRN")  # which may be any word
    if rows := [row for row in table.index[filled] if (number, header, row) not in writing.idle]:
        row = rng.choice(rows)
        yield _with_cell(table, header, row, _other_value(table.loc[row, header])), False
        yield _with_cell(table, header, rng.choice(rows), rng.choice(NONSENSE)), not is_id
    if is_id or (name.upper() == "STATUS" and filled.all()):
        return  # one status on every row describes the patient
    if rows:
        yield table.assign(**{header: table[header].astype(object).mask(filled, rng.choice(NONSENSE))}), True
    positive = table.index[pd.to_numeric(table[header], errors="coerce") > 0].tolist()
    if not positive:
        return
    if unit:
        yield table.rename(columns={header: f"{name} ({_OTHER_UNITS[unit]})"}), False
        # The option units says what an unknown unit of the levels is.
        yield table.rename(columns={header: f"{name} ({'cm' if name in ('DV', 'Level') else 'zorks'})"}), True
    if name in ("DUR", "RATE", "Infusion time", "Infusion rate") and len(writing.tables) == 1:
        yield table.rename(columns={header: rng.choice(["Laufzeit", "X7"])}), True
    if name in ("AMT", "Dose") and not {"STATUS", "Status"} & set(table):
        yield (
            _with_cell(table.assign(Comment=None), "Comment", rng.choice(positive), rng.choice(REMARKS)),
            True,
        )
    if name in ("DV", "Level"):
        places = table if "CMT" in table else table.assign(CMT=None)
        yield _with_cell(places, "CMT", rng.choice(positive), rng.choice(["peripheral", 9])), True


def changed(rng, writing):
    """Yield the writing with one change to one column, for every column; and whether that must be refused.

    Any other change must alter the results, or be refused.
    """
    for number, table in enumerate(writing.tables):
        for header in table:
            for other, must_be_refused in _changed_columns(rng, writing, number, header):
                yield _with_table(writing, number, other), must_be_refused


def cluttered(rng, writing):
    """Yield the writing with each of some further columns, which have no bearing on a model of the weight alone."""
    for header, cells in _HARMLESS.items():
        is_of_doses = "(" in header
        number = -1 if is_of_doses else rng.randrange(len(writing.tables))
        table = writing.tables[number]
        column = pd.Series([cells[row % len(cells)] for row in range(len(table))], table.index, object)
        if is_of_doses:
            amounts = table.filter(regex=r"^(AMT|Dose)( \(|$)")
            if amounts.columns.empty or ("(mL)" in header and {"RATE", "Infusion rate"} & set(table)):
                continue  # beside a volume, a rate with no unit could be in mL/h
            column = column.where(amounts.iloc[:, 0] > 0)
        yield _with_table(writing, number, table.assign(**{header: column}))
