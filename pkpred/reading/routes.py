"""Where each dose goes, by its CMT, its route or the dialect of its table."""

import re

import numpy as np

from pkpred.errors import hint
from pkpred.reading.columns import Columns
from pkpred.reading.doses import DoseColumns
from pkpred.records import dialects
from pkpred.records.codes import EXTRAVASCULAR, INTRAVENOUS, label
from pkpred.records.hints import either, set_aside
from pkpred.tables.cells import distinct, per_cell, word


def read_compartments(columns: Columns, doses: DoseColumns, dose: np.ndarray) -> np.ndarray:
    """Return each row's compartment: its CMT, or for a dose that has none, what its route says.

    A route that the user has coded comes before CMT.
    """
    compartment = columns.labels("CMT")
    places = np.full(len(columns), "", object)
    headers = {columns.header(name) for name in ("AMT", "DV", "ROUTE")}
    dialect = dialects.dialects()
    if not headers.isdisjoint(dialect["intravenous_doses"]):
        places[dose] = INTRAVENOUS
    elif not headers.isdisjoint(dialect["intravenous_infusions"]):
        places[doses.duration > 0] = INTRAVENOUS
    if "ROUTE" not in columns or not dose.any():
        return np.where(compartment == "", places, compartment) if "CMT" in columns else places
    columns.used.add("ROUTE")
    written = per_cell(columns.cells["ROUTE"], word)
    routes = columns.meanings("ROUTE")
    header = columns.header("ROUTE")
    codes = columns.options.codes
    coded_routes = {word(value) for key in ("ROUTE", header) for value in codes.get(key, {}).values()} - {""}
    is_known_route = routes.astype(bool)
    coded = per_cell(written, coded_routes.__contains__, bool)
    places[is_known_route] = np.where(routes[is_known_route] == "intravenous", INTRAVENOUS, EXTRAVASCULAR)
    named = (coded & ~is_known_route) | (written == "depot") | (written == "central")
    places[named] = per_cell(written[named], label)
    _check_lengths(columns, written, dose & (routes == "intravenous") & (doses.duration == 0))
    unplaced = dose & (compartment == "") & ~is_known_route & ~named
    compartment = np.where(dose & (coded | (compartment == "")), places, compartment)
    kinds = np.where(is_known_route, routes, written)
    if len(distinct(kinds[dose])[1]) > 1:
        unplaced |= _sharing_a_place(kinds, compartment, dose & ~named & (kinds != ""))
        _refuse(columns, unplaced, "the doses have several routes")
    elif not _is_default(columns, kinds[dose][0]):
        _refuse(columns, unplaced, "that is not a route that pkpred knows")
    return compartment


def _check_lengths(columns: Columns, routes: np.ndarray, rows: np.ndarray) -> None:
    """Refuse those of these doses whose route says that they are infusions, if nothing says how long they ran."""
    rows = rows & per_cell(routes, re.compile(dialects.entry("ROUTE")["infused"]).search, bool)
    if rows.any():
        rows &= columns.empty("DUR") & columns.empty("RATE") & columns.empty("END")
        cause = "an infusion needs its duration or rate. Add a column, or give all doses one, as in "
        columns.refuse(rows, "ROUTE", cause + hint("fill", {"DUR": 1}))


def _is_default(columns: Columns, route: str) -> bool:
    """Say whether the one route of all the doses needs no reading.

    Monolix's ADM and Pmetrics' INPUT count a model's inputs from 1, and a model may read the route for itself.
    """
    header = columns.header("ROUTE")
    return not route or (route == "1" and "ROUTE" not in header) or header in columns.options.covariates


def _sharing_a_place(kinds: np.ndarray, compartment: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Mark those of the rows whose compartment another kind of route goes into too."""
    shared = np.zeros(len(rows), bool)
    for kind in distinct(kinds[rows])[1]:
        alike = rows & (kinds == kind)
        shared |= alike & per_cell(compartment, set(compartment[rows & ~alike]).__contains__, bool)
    return shared


def _refuse(columns: Columns, rows: np.ndarray, cause: str) -> None:
    """Refuse the first of these doses, if there is one, with the ways to say where it goes."""
    if not rows.any():
        return
    route = word(columns.cells["ROUTE"][rows.argmax()])
    if route:
        remedies = [
            hint("codes", {columns.header("ROUTE"): {route: place}}) for place in ("central", "depot")
        ]
    else:
        remedies = [hint("fill", {"ROUTE": usual}) for usual in ("IV", "PO")]
    cause += ". Say where this dose goes, as in " + either(remedies)
    columns.refuse(rows, "ROUTE", cause + ", or pass " + set_aside("ROUTE") + " if it makes no difference")
