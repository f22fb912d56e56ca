"""Opening a stored posterior with the numbers that it was fitted to, even where its input would now be refused."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from pkpred.engine.compiler import compile_model
from pkpred.engine.outputs import read_outputs
from pkpred.engine.unread import unusual_units
from pkpred.engine.usual_covariates import with_usual_range
from pkpred.errors import RecordsError
from pkpred.model import Model
from pkpred.records import Records
from pkpred.tables.cells import per_cell
from pkpred.units import is_like, is_unit


def as_accepted(spec: Mapping[str, Any], records: Records, drawn: tuple[str, ...]) -> tuple[Model, Records]:
    """Return a stored model and its records, which state outright what was taken on trust when they were fitted.

    ``drawn`` are the names that the posterior's draws bind.
    """
    if "drift" in spec and not is_like(spec.get("units", {}).get("time", "h"), "h"):
        spec = {
            **spec,
            "units": {**spec["units"], "time": "h"},
        }  # its drift was fitted with a day of 24 time units
    model = Model.from_dict(spec)
    records = dataclasses.replace(records, units=_units_as_taken(model, records))
    return _with_values_possible(model, records), _with_levels_as_taken(model, records, drawn)


def _with_levels_as_taken(model: Model, records: Records, drawn: tuple[str, ...]) -> Records:
    """Return the records with a CMT and DVID on each level that name the output which it was fitted to."""
    with contextlib.suppress(RecordsError):
        read_outputs(model, compile_model(model, drawn), records)
        return records
    if len(model.outputs) == 1:
        records = dataclasses.replace(records, output=np.where(records.is_level, "", records.output))
        places = np.full(len(records), "", object)
    else:  # a level was fitted to the output that reads its state, whatever that output's `when`
        states = {number: name.lower() for number, name in enumerate(model.state_names, 1)}
        places = per_cell(records.compartment, lambda label: states.get(label, label))
    return dataclasses.replace(records, compartment=np.where(records.is_level, places, records.compartment))


def _units_as_taken(model: Model, records: Records) -> dict[str, str]:
    """Return the units of the records without those that were never related to the model's."""
    unrelated = records.sources(unusual_units(model, records))
    units = {column: unit for column, unit in records.units.items() if column not in unrelated}
    if len({output.unit for output in model.outputs}) > 1:
        units.pop("DV", None)
    for column, name in records.sources(model.covariates).items():
        stated = units.get(column, "")
        wanted = model.covariates[name].unit
        if wanted and not is_like(stated, wanted) and (wanted == "fraction" or not is_unit(stated)):
            units.pop(column, None)
    return units


def _with_values_possible(model: Model, records: Records) -> Model:
    """Return the model with a range of its own for each covariate whose values leave the usual range."""
    ranges = {}
    for name in records.sources(model.covariates).values():
        usual = with_usual_range(name, model.covariates[name])
        if usual.possible and usual != model.covariates[name]:
            # `join` refuses a column that cannot be read, if it is needed.
            with contextlib.suppress(RecordsError):
                values = np.append(records.numbers(name, unit=usual.wanted_unit), usual.possible)
                if usual.refusal(name, values):
                    ranges[name] = [np.nanmin(values), np.nanmax(values)]
    if not ranges:
        return model
    spec = model.to_dict()
    for name, possible in ranges.items():
        spec["covariates"][name]["possible"] = possible
    return Model.from_dict(spec)
