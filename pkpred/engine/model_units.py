"""Records in a model's units, and the refusal of units that the model cannot take."""

from typing import Any

import numpy as np

from pkpred.engine.bodies import with_whole_doses
from pkpred.engine.unread import check_against_model
from pkpred.errors import RecordsError, hint
from pkpred.model import Model
from pkpred.reading import as_records
from pkpred.records import Records
from pkpred.records.records import MEASURED
from pkpred.units import is_like, is_same, unstated_unit

# The kinds of unit that each column is measured in, as a model's [units] names them.
_KINDS: dict[str, tuple[str, ...]] = dict.fromkeys(("TIME", "II", "DUR"), ("time",))
_KINDS |= {"AMT": ("amount",), "RATE": ("amount", "time"), "DV": ("concentration",)}


def one_subject(model: Model, records: Any) -> Records:
    """Return records in the model's units, and refuse those of more than one subject."""
    records = in_model_units(model, records)
    if len(records.ids) > 1:
        raise RecordsError(
            f"a posterior is of one subject, but the records have {len(records.ids)}; choose one with "
            + hint("subject", records.ids[0])
            + ", or forecast or recommend for many at once"
        )
    return records


def in_model_units(model: Model, records: Any, *, levels_matter: bool = True) -> Records:
    """Read records, a path or a DataFrame, and return them as records in the model's units."""
    records = as_records(records, model.needed_columns, levels_matter=levels_matter)
    units = model.units
    check_against_model(model, records, levels_matter=levels_matter)
    level_unit = _level_unit(model, records.units.get("DV"))
    if records.units or records.clock:
        check_units_are_known(records, units.time, units.amount, level_unit)
        records = with_whole_doses(model, records)
    return records.in_units(
        time=units.time, amount=units.amount, concentration=level_unit, molar_mass=units.molar_mass
    )


def _level_unit(model: Model, stated_unit: str | None) -> str:
    """Return the unit, of those of the outputs, that levels in the ``stated_unit`` are converted to."""
    units = [output.unit for output in model.measured]
    if stated_unit and len(units) > 1:
        units.sort(key=lambda unit: (not is_same(stated_unit, unit), not is_like(stated_unit, unit)))
    return units[0]


def check_level_units(model: Model, records: Records, outputs: np.ndarray) -> None:
    """Refuse a level whose output, at its position in ``outputs``, has another unit than the column of levels."""
    stated_unit = records.units.get("DV")
    if not stated_unit or len(model.measured) < 2:
        return
    for position, output in enumerate(model.measured):
        if is_same(stated_unit, output.unit):
            continue
        rows = records.is_level & (outputs == position)
        if rows.any():
            cause = f"this level of {output.name} is under the unit {stated_unit}"
            if not output.unit:
                raise unstated_unit(records.at(int(rows.argmax()), cause), output.name, stated_unit)
            cause += f", but the model has it in {output.unit}; give each level in its output's unit, and state none"
            raise RecordsError(records.at(int(rows.argmax()), cause))


def check_units_are_known(records: Records, time: str, amount: str, concentration: str) -> None:
    """Refuse records that state a unit which a model, whose units these are, has nothing to convert to."""
    if records.clock and not is_like(time, "h"):
        raise unstated_unit("the records have clock times")
    model_units = {"time": time, "amount": amount, "concentration": concentration}
    for name in filter(records.units.get, _KINDS):
        stated_unit = records.units[name]
        kinds = _KINDS[name]
        for kind, example in zip(kinds, stated_unit.rsplit("/", len(kinds) - 1), strict=False):
            if not model_units[kind] and np.any(getattr(records, MEASURED[name]) > 0):
                raise unstated_unit(f"the records say that {name} is in {stated_unit}", kind, example)
