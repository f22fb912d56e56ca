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


class Status(NamedTuple):
    """Rows whose dose or rate was not given; that stop a pump; and that say anything else of one.

    ``omitted`` are those where a dose was due and not given, whether or not they state its amount.
    """

    held: np.ndarray
    stops: np.ndarray
    goes_on: np.ndarray
    omitted: np.ndarray


def _varies_within_a_subject(columns: Columns, rows: np.ndarray) -> bool:
    codes = distinct(per_cell(columns.cells["STATUS"], word)[rows])[0]
    subjects = columns.subject[rows]
    return len(np.unique(codes * len(columns.ids) + subjects)) > len(np.unique(subjects))


def _coded(columns: Columns, rows: np.ndarray, meaning: str) -> str:
    """The hint that gives the statuses of these rows a meaning."""
    words = distinct(per_cell(columns.cells["STATUS"][rows], word))[1][:8]
    return hint("codes", {columns.written("STATUS"): dict.fromkeys(words, meaning)})


def read_status(columns: Columns, doses: DoseColumns, evid: np.ndarray, measured: np.ndarray) -> Status:
    """Read the statuses. That of a dose or of a ``measured`` level must be understood."""
    none = np.zeros(len(columns), bool)
    if "STATUS" not in columns:
        return Status(none, none, none, none)
    amount = (doses.amount > 0) | (evid == 1) | (evid == 4)
    dosing = amount | (doses.rate > 0)
    words, mapped = columns.meanings("STATUS"), "STATUS" in columns.options.columns
    if dialects.status_in(columns.header("STATUS")) == "held":  # a column such as Missed marks the exceptions
        is_held = per_cell(columns.cells["STATUS"], lambda cell: mark(cell) is not False, bool)
        words = np.where(dosing, np.where(is_held, "held", "given"), "").astype(object)
    elif mapped or columns.header("STATUS") != "STATUS":  # in a column Given, 1 can only mean yes
        flags = columns.parse("STATUS").values
        words = np.where(flags == 1, "given", np.where(flags == 0, "no", words))
    known, empty = words.astype(bool), words == ""
    about = ~empty if "RATE" in columns and not amount.any() else dosing
    levels = measured & ~dosing & ~empty
    is_everywhere = (~about & ~empty).any() or about.all() or empty.all()
    varies = any(_varies_within_a_subject(columns, rows) for rows in (about, levels))
    if is_everywhere and not (mapped or known.any() or varies):
        return Status(none, none, none, none)  # it describes the subject, not the dose
    columns.used.add("STATUS")
    cause = "it must say whether the dose was given. "
    if (unknown := dosing & ~known & ~empty).any():
        remarks = distinct(per_cell(columns.cells["STATUS"][unknown], word))[1][:8]
        likely = {remark: "held" if dialects.status_in(remark) else "given" for remark in remarks}
        cause += 'Say whether it means "given" or "held", as in ' + hint(
            "codes", {columns.written("STATUS"): likely}
        )
        columns.refuse(unknown, "STATUS", cause + ", or pass " + set_aside("STATUS"))
    if (unknown := levels & ~known).any():
        if mapped:  # most remarks on a level are of no account
            unknown &= per_cell(columns.cells["STATUS"], dialects.status_in).astype(bool)
        remedies = (
            _coded(columns, unknown, "final") + " if it does, and " + _coded(columns, unknown, "cancelled")
        )
        columns.refuse(
            unknown, "STATUS", "it must say whether the level counts. Pass " + remedies + " if not"
        )
    if (
        words[dosing] == "given" if mapped else ~empty[dosing]
    ).any():  # a column of remarks names only the exceptions
        columns.refuse(
            dosing & empty, "STATUS", cause + "If all such were, pass " + hint("fill", {"STATUS": "given"})
        )
    _check_actions(columns, doses, words, np.isnan(evid))
    held = np.isin(words, ("held", "no", "stopped", "planned", "void"))
    stops = np.isin(words, ("held", "no", "stopped")) | ((words == "ended") & ~dosing)
    omitted = (words == "held") | ((words == "no") & dosing)
    return Status(dosing & held, stops & ~amount, ~(empty | held | stops | amount), omitted)


def _check_actions(columns: Columns, doses: DoseColumns, words: np.ndarray, unstated: np.ndarray) -> None:
    """A chart may repeat a bag's amount or rate beside each thing that is done to it."""
    amount, stopped, bounded = doses.amount > 0, words == "stopped", ~columns.empty("END")
    again = amount & stopped
    if is_like(columns.units.get("AMT", ""), "mg/h"):  # these are rates, which is reported with the units
        return
    if len(set(words[amount]) & {"given", "continued", "ended"}) > 1:
        again |= amount & unstated & ~bounded & np.isin(words, ("continued", "ended"))
    rate = (doses.rate > 0) & ~amount & (doses.duration == 0)
    for rows, meaning in ((again, "held"), (rate & np.where(bounded, stopped, words == "ended"), "stopped")):
        if rows.any():
            cause = "the row may only speak of an infusion that began earlier. Pass " + _coded(
                columns, rows, meaning
            )
            columns.refuse(
                rows, "STATUS", cause + " if so, and " + _coded(columns, rows, "given") + " if not"
            )
