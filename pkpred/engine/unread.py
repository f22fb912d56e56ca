"""Columns of records that were not read, and that could change the results of a model which does not read them."""

import numpy as np

from pkpred.engine.outputs import position_of
from pkpred.engine.routes import pumped_states
from pkpred.errors import RecordsError
from pkpred.model import Model
from pkpred.records import Records, dialects
from pkpred.records.hints import read_as, set_aside
from pkpred.records.suspicions import OF_DOSES, unread_column, unread_levels
from pkpred.tables.cells import distinct, empty_cells, per_cell, shown


def check_against_model(model: Model, records: Records, *, levels_matter: bool) -> None:
    """Refuse what the reader suspected, if it matters to this model; and doses or levels of another drug."""
    account = records.account
    for header, role, name in account.columns:
        suspected = "ROUTE" if role == "ROUTE" and account.headers("CMT") else account.suspected.get(name)
        if not suspected or name not in records.others or name in records.sources(model.columns):
            continue
        if suspected == "DV":
            if levels_matter and (samples := records.evid == 0).any():
                raise unread_levels(records, header, name, int(samples.argmax()))
        elif suspected == "ROUTE":
            _check_route(model, records, header, name, is_read=bool(role))
        elif (doses := records.is_dose & ~empty_cells(records.others[name])).any():
            cause = OF_DOSES + ". If so, pass " + read_as("DUR", header) + " or " + read_as("RATE", header)
            raise unread_column(records, header, name, int(doses.argmax()), cause)
    if drug := dialects.drug_in(model.name):
        _check_drug(model, records, drug, levels_matter)


def _check_route(model: Model, records: Records, header: str, name: str, *, is_read: bool) -> None:
    """A dose that is said to be intravenous must not go into a depot."""

    def is_depot(label: str | int) -> bool:
        state = position_of(label, model.state_names) if label else model.default_state
        return state is not None and not pumped_states(model)[state]

    wrong = per_cell(records.others[name], lambda cell: dialects.meaning("ROUTE", cell)) == "intravenous"
    wrong &= records.is_dose & per_cell(records.compartment, is_depot, bool)
    if not wrong.any():
        return
    row = int(wrong.argmax())
    if not is_read:
        cause = "the dose would go into the depot, but this may be its route. If so, pass "
        raise unread_column(records, header, name, row, cause + read_as("ROUTE", header))
    cause = f"{header} is {shown(records.others[name][row])}, but CMT is the depot; mend one, or pass "
    raise RecordsError(records.at(row, cause + set_aside("CMT") + " or " + set_aside("ROUTE")))


def _check_drug(model: Model, records: Records, drug: str, levels_matter: bool) -> None:
    """The doses and the levels must not be named after another well-known drug than the model is."""
    for header, role, name in records.account.columns:
        if role == "DV" and dialects.drug_in(header) not in (None, drug) and levels_matter:
            if records.is_level.any():
                raise RecordsError(
                    f"{header} is a level of another drug than that of {model.name}; "
                    "if none of that has been measured, read the records with " + set_aside("DV")
                )
        elif role == "DRUG" and name in records.others:
            for cell in distinct(records.others[name][records.is_dose])[1]:
                if dialects.drug_in(str(cell)) not in (None, drug):
                    row = np.argmax(records.is_dose & (records.others[name] == cell))
                    cause = (
                        f"{header} is {shown(cell)}, but the model is {model.name}; if that is meant, pass "
                    )
                    raise RecordsError(records.at(row, cause + set_aside("DRUG")))
