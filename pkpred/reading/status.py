"""What a column of statuses says of doses and pumps."""

from typing import NamedTuple

import numpy as np

from pkpred.errors import hint
from pkpred.reading.columns import Columns
from pkpred.reading.doses import DoseColumns
from pkpred.reading.selection import mark
from pkpred.records import dialects
from pkpred.records.hints import set_aside
from pkpred.tables.cells import distinct, per_cell, word
from pkpred.units import is_like

_MUST_SAY = "it must say whether the dose was given. "


class Status(NamedTuple):
    """Marks for the rows of a table, by what their statuses say.

    Attributes
    ----------
    held : the dose or rate was not given.
    stops : a pump was stopped.
    goes_on : anything else is said of a pump.
    omitted : a dose was due and not given, whether or not the row states its amount.
    """

    held: np.ndarray
    stops: np.ndarray
    goes_on: np.ndarray
    omitted: np.ndarray


def _varies_within_a_subject(columns: Columns, rows: np.ndarray) -> bool:
    """Say whether some subject has more than one status among these rows."""
    codes = distinct(per_cell(columns.cells["STATUS"], word)[rows])[0]
    subjects = columns.subject[rows]
    return len(np.unique(codes * len(columns.ids) + subjects)) > len(np.unique(subjects))


def _coded(columns: Columns, rows: np.ndarray, meaning: str) -> str:
    """Return the hint that gives the statuses of these rows a meaning."""
    words = distinct(per_cell(columns.cells["STATUS"][rows], word))[1][:8]
    return hint("codes", {columns.written("STATUS"): dict.fromkeys(words, meaning)})


def read_status(columns: Columns, doses: DoseColumns, evid: np.ndarray, measured: np.ndarray) -> Status:
    """Read the statuses. That of a dose or of a ``measured`` level must be understood."""
    none = np.zeros(len(columns), bool)
    if "STATUS" not in columns:
        return Status(none, none, none, none)
    has_amount = (doses.amount > 0) | (evid == 1) | (evid == 4)
    dosing = has_amount | (doses.rate > 0)
    mapped = "STATUS" in columns.options.columns
    words = _meanings(columns, dosing)
    is_known = words.astype(bool)
    is_empty = words == ""
    of_doses = ~is_empty if "RATE" in columns and not has_amount.any() else dosing
    levels = measured & ~dosing & ~is_empty
    is_everywhere = (~of_doses & ~is_empty).any() or of_doses.all() or is_empty.all()
    varies = any(_varies_within_a_subject(columns, rows) for rows in (of_doses, levels))
    if is_everywhere and not (mapped or is_known.any() or varies):
        return Status(none, none, none, none)  # it describes the subject, not the dose
    columns.used.add("STATUS")
    _refuse_unknown_of_doses(columns, dosing & ~is_known & ~is_empty)
    _refuse_unknown_of_levels(columns, levels & ~is_known)
    # An empty cell is a gap only beside stated ones, since a column of remarks names just the exceptions.
    stated = words[dosing] == "given" if mapped else ~is_empty[dosing]
    if stated.any():
        cause = _MUST_SAY + "If all such were, pass " + hint("fill", {"STATUS": "given"})
        columns.refuse(dosing & is_empty, "STATUS", cause)
    _check_actions(columns, doses, words, np.isnan(evid))
    held = np.isin(words, ("held", "no", "stopped", "planned", "void"))
    stops = np.isin(words, ("held", "no", "stopped")) | ((words == "ended") & ~dosing)
    omitted = (words == "held") | ((words == "no") & dosing)
    return Status(dosing & held, stops & ~has_amount, ~(is_empty | held | stops | has_amount), omitted)


def _meanings(columns: Columns, dosing: np.ndarray) -> np.ndarray:
    """Return what each status means, such as "given" or "held": "" if it is empty, None if it is not known."""
    header = columns.header("STATUS")
    if dialects.status_in(header) == "held":  # a column such as Missed marks the exceptions
        is_held = per_cell(columns.cells["STATUS"], lambda cell: mark(cell) is not False, bool)
        return np.where(dosing, np.where(is_held, "held", "given"), "").astype(object)
    words = columns.meanings("STATUS")
    if "STATUS" in columns.options.columns or header != "STATUS":  # in a column Given, 1 can only mean yes
        flags = columns.parse("STATUS").values
        return np.where(flags == 1, "given", np.where(flags == 0, "no", words))
    return words


def _refuse_unknown_of_doses(columns: Columns, rows: np.ndarray) -> None:
    """Refuse these doses, if any, whose statuses are not known, and suggest what each status may mean."""
    if not rows.any():
        return
    remarks = distinct(per_cell(columns.cells["STATUS"][rows], word))[1][:8]
    likely = {remark: "held" if dialects.status_in(remark) else "given" for remark in remarks}
    cause = _MUST_SAY + 'Say whether it means "given" or "held", as in '
    cause += hint("codes", {columns.written("STATUS"): likely})
    columns.refuse(rows, "STATUS", cause + ", or pass " + set_aside("STATUS"))


def _refuse_unknown_of_levels(columns: Columns, rows: np.ndarray) -> None:
    """Refuse these levels, if any, whose statuses are not known."""
    if not rows.any():
        return
    if "STATUS" in columns.options.columns:  # most remarks on a level are of no account
        rows = rows & per_cell(columns.cells["STATUS"], dialects.status_in).astype(bool)
    remedies = _coded(columns, rows, "final") + " if it does, and " + _coded(columns, rows, "cancelled")
    columns.refuse(rows, "STATUS", "it must say whether the level counts. Pass " + remedies + " if not")


def _check_actions(columns: Columns, doses: DoseColumns, words: np.ndarray, unstated: np.ndarray) -> None:
    """Refuse a row whose amount or rate may only be that of an infusion which began earlier.

    A chart may repeat a bag's amount or rate beside each thing that is done to it.
    """
    has_amount = doses.amount > 0
    stopped = words == "stopped"
    has_end = ~columns.empty("END")
    repeats_amount = has_amount & stopped
    if is_like(columns.units.get("AMT", ""), "mg/h"):  # these are rates, which is reported with the units
        return
    if len(set(words[has_amount]) & {"given", "continued", "ended"}) > 1:
        repeats_amount |= has_amount & unstated & ~has_end & np.isin(words, ("continued", "ended"))
    has_only_rate = (doses.rate > 0) & ~has_amount & (doses.duration == 0)
    repeats_rate = has_only_rate & np.where(has_end, stopped, words == "ended")
    for rows, meaning in ((repeats_amount, "held"), (repeats_rate, "stopped")):
        if rows.any():
            cause = "the row may only speak of an infusion that began earlier. Pass "
            cause += _coded(columns, rows, meaning) + " if so, and "
            cause += _coded(columns, rows, "given") + " if not"
            columns.refuse(rows, "STATUS", cause)
