"""Reads the doses of a simulation as named plans, which every patient gets in turn."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from pkpred.engine.planner import Plan
from pkpred.errors import PkpredError, RecordsError, hint
from pkpred.forecasting.event_tables import read_doses
from pkpred.records import Regimen, regimen_list
from pkpred.simulation.patients import Patients
from pkpred.tables.cells import id_text


def read_plans(doses: Any, patients: Patients) -> dict[str, Plan]:
    """Return the plans by name, from one plan, a dict of plans, or a list of plans that are each a list."""
    units = patients.model.units

    def plan_of(course: Any) -> Plan:
        regimens, covariates = read_doses(course, None, [patients.model])
        if covariates is not None:
            raise RecordsError("doses: the event table has covariates; those belong to the subjects")
        return regimen_list(regimens, units)

    if isinstance(doses, Mapping):
        plans = {str(name): plan_of(plan) for name, plan in doses.items()}
    else:
        has_several = isinstance(doses, list | tuple) and any(
            isinstance(plan, list | tuple) for plan in doses
        )
        listed_plans = [plan_of(plan) for plan in (doses if has_several else [doses])]
        if not has_several and not isinstance(doses, pd.DataFrame):
            _check_one_plan(listed_plans[0])
        names = [
            "; ".join(regimen.describe(units.amount, units.time) for regimen in plan) for plan in listed_plans
        ]
        plans = {name or "as recorded": plan for name, plan in zip(names, listed_plans, strict=True)}
    if not plans or not (patients.recorded or all(plans.values())):
        raise PkpredError(
            "patients from a population or a table of covariates have no doses of their own; give "
            + hint("doses")
            + ", with an amount of 0 for none"
        )
    return plans


def check_not_by_id(doses: Any, patients: Patients) -> None:
    """Refuse doses that `forecast_many` would deal out by ID, since here every patient gets every plan."""
    if isinstance(doses, Mapping):
        labels = set(map(id_text, doses))
    elif isinstance(doses, pd.DataFrame):
        labels = {id_text(id) for name, ids in doses.items() if str(name).upper() == "ID" for id in ids}
    else:
        return
    if patients.identified:
        named = [id for id in map(str, patients.ids) if id in labels]
    else:  # their numbers are not the user's, and names such as 500 and 1000 may be among them by chance
        everybody = len(labels) == len(patients) and labels == set(map(str, patients.ids))
        named = sorted(labels) if everybody else []
    if named and len(patients) > 1:
        raise PkpredError(
            f"doses: {named[0]} is a patient's ID, but every patient gets all the doses. Put each patient's own doses "
            f"in the records; for doses that all get, use a name that is no ID, such as 'regimen {named[0]}', "
            "and no column ID"
        )


def _check_one_plan(plan: tuple[Regimen, ...]) -> None:
    """Refuse a plan in which two like regimens start together, since alternatives that were listed so would be
    added up.
    """
    kinds = set()
    for regimen in plan:
        is_bolus = regimen.duration is None and regimen.rate is None
        kinds.add((regimen.start, regimen.compartment, regimen.goes_on, regimen.pumped, is_bolus))
    if len(kinds) < len(plan):
        raise PkpredError(
            "doses: a list of regimens is one course of treatment, but two of these start together. To compare them, "
            "give each a name; to give both, put the whole list under one name"
        )
