"""The values that have a special meaning in the rows of records and in regimens."""

from typing import Any

from pkpred.tables.cells import parse_cell

# Labels of a compartment that is known only by the route. The model says which of its states that is.
INTRAVENOUS = "intravenous"
EXTRAVASCULAR = "extravascular"

ENDLESS = 1e9  # how long, in units of time, an infusion without an end runs
LONGEST_REAL = ENDLESS / 1e4  # a longer infusion is one without an end, in whatever unit it was read

WRITTEN_DVID = "DVID_AS_WRITTEN"  # among the other columns, if outputs were counted from 0


def label(cell: Any) -> str | int:
    """Return the label of a compartment or output: a name, a number, or "" for the default.

    Raises ValueError with the cause.
    """
    value, censor, unit, problem = parse_cell(cell, ".")
    if isinstance(cell, str) and (problem or censor or unit):
        name = cell.strip().lower()
        if not name.startswith("-"):
            return "" if name in ("(default)", "(obs)") else name
        value = -1
        problem = ""
    if value < 0:
        raise ValueError("switching a compartment off is not supported")
    if problem or value % 1 > 0:
        raise ValueError("it must be a name or a whole number")
    return int(value) if value > 0 else ""
