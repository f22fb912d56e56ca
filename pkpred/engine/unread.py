"""Columns of records that were not read, and that could change the results of a model which does not read them."""

import numpy as np

from pkpred.engine.outputs import position_of
from pkpred.engine.routes import pumped_states
from pkpred.errors import RecordsError
from pkpred.model import Model
from pkpred.records import Records, dialects
from pkpred.records.account import Reading
from pkpred.records.codes import EXTRAVASCULAR
from pkpred.records.hints import read_as, set_aside
from pkpred.records.suspicions import OF_DOSES, unread_column, unread_levels
from pkpred.tables.cells import distinct, empty_cells, per_cell, shown, truth
from pkpred.units import is_same, unstated_unit


def check_against_model(model: Model, records: Records, *, levels_matter: bool) -> None:
    """Refuse what the reader suspected, if it matters to this model; and doses or levels of another drug."""
    account = records.account
    for header, role, name in account.columns:
        suspected = account.suspected.get(name)
        if (role == "ROUTE" and account.headers("CMT")) or (role == "DRUG" and not account.headers("ROUTE")):
            suspected = "ROUTE"
        if not suspected or name not in records.others or name in records.sources(model.needed_columns):
            continue
        if suspected != "DV":
            _check_doses(model, records, Reading(header, role, name), suspected)
        elif levels_matter and (samples := records.evid == 0).any():
            raise unread_levels(records, header, name, int(samples.argmax()))
    for name, unit in unusual_units(model, records).items():
        cause = f"the records say that {name} is in {unit}"
        raise unstated_unit(cause, name, dialects.usual_unit(name))
    if drug := dialects.drug_in(model.name):
        _check_drug(model, records, drug, levels_matter)


def unusual_units(model: Model, records: Records) -> dict[str, str]:
    """Return the covariates, such as a weight in pounds, whose stated unit another program's model may not expect."""
    if model.conventions.program == "pkpred" or not records.units:
        return {}
    unstated = [name for name, covariate in model.covariates.items() if not covariate.wanted_unit]
    units = {name: records.units.get(column, "") for column, name in records.sources(unstated).items()}
    return {
        name: unit
        for name, unit in units.items()
        if unit and not is_same(unit, dialects.usual_unit(name) or unit)
    }


def _check_doses(model: Model, records: Records, column: Reading, suspected: str) -> None:
    """Refuse a column that may say whether a dose was given, how long it ran, or that it did not go into a depot."""

    def is_depot(label: str | int) -> bool:
        state = position_of(label, model.state_names) if label else model.default_state
        return label == EXTRAVASCULAR or (state is not None and not pumped_states(model)[state])

    header, role, name = column
    cells = records.others[name]
    into_depot = per_cell(records.compartment, is_depot, bool)
    if suspected == "STATUS":
        rows = per_cell(cells, truth) == 0
        cause = "it may say which doses were given. If so, pass " + read_as("STATUS", header)
        cause += ", or if yes leaves the row out, " + read_as("IGNORE", header)
    elif suspected == "ROUTE":
        rows = into_depot & per_cell(cells, dialects.says_intravenous, bool)
        cause = "the dose would go into the depot, but this may be its route. If so, pass "
        cause += set_aside("CMT") if role == "ROUTE" else read_as("ROUTE", header)
    else:
        rows = ~into_depot & ~empty_cells(cells)
        cause = OF_DOSES + ". If so, pass " + read_as("DUR", header) + " or " + read_as("RATE", header)
    rows = rows & records.is_dose
    if rows.any():
        raise unread_column(records, header, name, int(rows.argmax()), cause)


def _check_drug(model: Model, records: Records, drug: str, levels_matter: bool) -> None:
    """Refuse doses or levels that are named after another well-known drug than the model is."""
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
