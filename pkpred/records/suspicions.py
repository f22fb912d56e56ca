"""The errors for a column that was not read, and may have a meaning."""

from pkpred.errors import RecordsError, hint
from pkpred.records.hints import read_as, set_aside
from pkpred.records.rows import Rows
from pkpred.tables.cells import shown

OF_DOSES = "it may say how long or how fast the doses ran"


def unread_column(records: Rows, header: str, name: str, row: int, cause: str) -> RecordsError:
    """Return the error for a column that may have a meaning, with the way to say that it has none."""
    cause = f"{header} is {shown(records.others[name][row])}; " + cause
    return RecordsError(records.at(row, cause + "; if not, pass " + hint("covariates", [header])))


def unread_levels(records: Rows, header: str, name: str, row: int) -> RecordsError:
    """Return the error for a column that may hold the levels."""
    cause = "no column is named as the levels, and this one may hold them. Pass " + read_as("DV", header)
    cause += " if so, and " + set_aside("DV") + " if not"
    return RecordsError(records.at(row, f"{header} is {shown(records.others[name][row])}; " + cause))
