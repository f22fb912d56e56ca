"""Patients' weights and surface areas, for amounts that are given per kg or per m²."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pkpred.engine.covariate_expressions import covariate_expression
from pkpred.engine.covariates import Carrier
from pkpred.errors import Place, RecordsError, at
from pkpred.model import Model
from pkpred.quantities import Quantity
from pkpred.records import Records
from pkpred.records.dialects import are_one_covariate
from pkpred.units import convert, is_like

# The unit of each measure, and the least and greatest values that a person can have.
_MEASURES = {"WT": ("kg", 0.2, 650), "HT": ("cm", 20, 280), "BSA": ("m2", 0.03, 6)}
_MOSTELLER = "bsa_mosteller(height_cm=HT, weight_kg=WT)"


class Bodies(NamedTuple):
    """Some patients, whose covariates ``column`` gives by name, each (patients,) and in the model's unit.

    An error names the ``reader`` that needs one.
    """

    model: Model
    ids: Sequence[Any]
    column: Callable[[str], np.ndarray]
    has_area: bool
    reader: str

    def size(self, per: str) -> np.ndarray:
        """Return the weights if ``per`` is "kg"; for "m2", the column BSA, or else Mosteller's areas."""
        if per == "kg" or self.has_area:
            return self._measured("WT" if per == "kg" else "BSA")
        columns = {name: self._measured(name) for name in ("WT", "HT")}
        return covariate_expression(_MOSTELLER, self.reader)(columns, len(self.ids))[0]

    def _measured(self, usual_name: str) -> np.ndarray:
        """Return the measure with this usual name in its usual unit, and refuse a value that nobody can have."""
        unit, least, most = _MEASURES[usual_name]
        units = {name.upper(): covariate.unit for name, covariate in self.model.covariates.items()}
        name = next((name for name in units if are_one_covariate(name, usual_name)), usual_name)
        values = self.column(name)
        if is_like(units.get(name, ""), unit):
            values = convert(values, units[name], unit)
        if (wrong := ~((values >= least) & (values <= most))).any():
            cause = f"{self.reader} needs {name} in {unit}, and nobody has {values[wrong.argmax()]:g}; state its unit"
            raise RecordsError(at(Place(self.ids[int(wrong.argmax())]), cause))
        return values


def column_units(model: Model) -> dict[str, str]:
    """Return the unit to read each column in, by its name in upper case: the model's, or else a body's usual one."""
    units = {name: unit for name, (unit, _, _) in _MEASURES.items()}
    for name, covariate in model.covariates.items():
        if covariate.wanted_unit:
            units[name.upper()] = covariate.wanted_unit
    return units


def with_whole_doses(model: Model, records: Records) -> Records:
    """Return records whose doses are per kg or m² with each as an amount for the body on its row."""
    stated_unit = records.units.get("AMT", "")
    per = Quantity(1, stated_unit).per
    if not per or Quantity(1, model.units.amount).per or not model.units.amount:
        return records
    reader = f"AMT is in {stated_unit}, which"
    if (records.rate > 0).any():
        raise RecordsError(reader + " leaves open what RATE is in; give each infusion its duration")

    def column(name: str) -> np.ndarray:
        if not records.sources([name]):
            raise RecordsError(f"{reader} needs {name}, but there is no such column")
        return Carrier(records).carry(
            records.numbers(name, unit=column_units(model).get(name)), name, "forward"
        )

    ids = np.array(records.ids, object)[records.subject_index].tolist()
    sizes = Bodies(model, ids, column, bool(records.sources(["BSA"])), reader).size(per)
    unit = f"{model.units.amount}/{per}"
    amounts = records.amount * model.units.number(Quantity(1, stated_unit), unit, "AMT", "amount") * sizes
    return dataclasses.replace(records, amount=amounts, units=records.units | {"AMT": model.units.amount})
