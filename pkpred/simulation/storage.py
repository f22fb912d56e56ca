"""What is stored of a simulation: all that its answers follow from, and no other column of its patients."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from pkpred import arguments
from pkpred.engine.compiler import compile_model
from pkpred.engine.privacy import needed_records, stored_names, with_rounded_ages
from pkpred.forecasting.adherence import Adherence
from pkpred.forecasting.amounts import names_read_by_plan
from pkpred.model import Model
from pkpred.population.population import Population, covariate_units
from pkpred.records import Records, Regimen
from pkpred.records.rows import ROW_FIELDS
from pkpred.running.batches import id_column
from pkpred.simulation.design import Design
from pkpred.simulation.patients import Patients
from pkpred.simulation.values import GivenValues


def with_needed_columns(design: Design) -> Design:
    """Return the design with only the columns of its patients that its models and amounts read."""
    source = design.patients.source
    columns = source.others if isinstance(source, Records) else source.table
    names = {
        *stored_names(design.model, columns),
        *design.included,
        *design.kept_columns,
        *_read_by_amounts(design),
    }
    if isinstance(source, Records):
        return _with_source(design, needed_records(source, sorted(names)))
    return _with_source(design, source.only(map(str.upper, names), ()))


def without_birth_dates(design: Design) -> Design:
    """Return the design with the ages of dated records rounded; or the same object, if none moves."""
    source = design.patients.source
    model = design.model
    if not isinstance(source, Records):
        return design
    exact = {*_read_by_amounts(design), *design.included}
    rounded = with_rounded_ages(model, compile_model(model, design.given_values.inputs(model)), source, exact)
    return design if rounded is source else _with_source(design, rounded)


def _read_by_amounts(design: Design) -> set[str]:
    """Return the names of the covariates that the amounts of a design's plans are worked out from."""
    return names_read_by_plan(regimen for plan in design.plans.values() for regimen in plan)


def _with_source(design: Design, source: Records | Population) -> Design:
    """Return the design with its patients taken from other records, or from another population."""
    return dataclasses.replace(design, patients=dataclasses.replace(design.patients, source=source))


def _records_to_plain(records: Records) -> dict[str, Any]:
    """Return records as plain data without the fields that say nothing, as most do in a table of patients."""
    plain = records.to_plain()
    for name, (dtype, blank) in ROW_FIELDS.items():
        if np.array_equal(
            getattr(records, name), np.full(len(records), blank, dtype), equal_nan=blank != blank
        ):
            del plain[name]
    return plain


def design_to_plain(design: Design) -> dict[str, Any]:
    """Return the whole of a design as the dicts, lists, numbers and times that `design_from_plain` takes."""
    patients = design.patients
    source = design.patients.source
    labels = source.labels if isinstance(source, Population) else {}
    if isinstance(source, Records):
        plain_source = {"records": _records_to_plain(source)}
    else:
        plain_source = {"population": source.to_dict()}
    return {
        "model": design.model.to_dict(),
        **plain_source,
        "patients": len(patients),
        "recorded": patients.recorded,
        "seed": str(patients.seed),
        "plans": {name: [regimen.to_plain() for regimen in plan] for name, plan in design.plans.items()},
        "times": None if design.times is None else arguments.listed(design.times),
        "replicates": design.replicates,
        "output": design.output,
        "included": list(design.included),
        **({"kept": design.kept_columns} if design.kept_columns else {}),
        **({"labels": {name: cells.tolist() for name, cells in labels.items()}} if labels else {}),
        **({"values": design.given_values.to_plain()} if design.given_values.described else {}),
        **({"adherence": dataclasses.asdict(design.adherence)} if design.adherence else {}),
    }


def design_from_plain(plain: Mapping[str, Any]) -> Design:
    """Return the design that `design_to_plain` took apart."""
    model = Model.from_dict(plain["model"])
    seed = int(plain["seed"])
    if "records" in plain:
        stored = plain["records"]
        blanks = {
            name: np.full(stored["offsets"][-1], blank, dtype) for name, (dtype, blank) in ROW_FIELDS.items()
        }
        records = Records.from_plain(blanks | stored)
        patients = Patients(model, records, id_column(records.ids), seed, plain["recorded"])
    else:
        population = Population.from_dict(plain["population"], covariate_units([model]))
        labels = {name: np.array(cells, object) for name, cells in plain.get("labels", {}).items()}
        population = dataclasses.replace(population, labels=labels)
        patients = Patients(model, population, range(1, plain["patients"] + 1), seed)
    plans = {name: tuple(map(Regimen.from_plain, plan)) for name, plan in plain["plans"].items()}
    included = tuple(plain["included"])
    values = GivenValues.from_plain(plain["values"]) if "values" in plain else GivenValues()
    adherence = Adherence(**plain["adherence"]) if "adherence" in plain else None
    kept_columns = tuple(plain.get("kept", ()))
    return Design(
        patients,
        plans,
        plain["times"],
        plain["replicates"],
        plain["output"],
        included,
        values,
        adherence,
        kept_columns,
    )
