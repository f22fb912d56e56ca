"""The units that a user states for a model whose source leaves them out."""

from collections.abc import Mapping

from pkpred import arguments
from pkpred.errors import ModelError, suggest
from pkpred.model.model import Model
from pkpred.units import factor, is_like, is_unit

# Units of every kind that each key of [units] may be in.
_EXAMPLES = {
    "time": ("h",),
    "amount": ("mg", "umol", "IU", "mg/kg", "umol/kg", "IU/kg", "mg/m2", "umol/m2", "IU/m2"),
    "concentration": ("mg/L", "umol/L", "IU/L", "mg/kg", "umol/kg", "IU/kg", "mg", "umol", "IU"),
}


def with_units(model: Model, units: Mapping[str, str] | None) -> Model:
    """Return the model with the units that its source does not state. No number is converted.

    The keys of ``units`` are "time", "amount", "concentration", and the names of covariates and of several outputs.
    An unknown key or unit raises `ModelError`, as does a unit that contradicts the source.
    """
    if units is None or not arguments.table(units, "units", error=ModelError):
        return model
    spec = model.to_dict()
    # For each key: the unit that the model has, and the table and entry of its file that hold it.
    places = {
        **{name: (x.unit, spec["covariates"], name) for name, x in model.covariates.items()},
        **{x.name: (x.unit, spec["outputs"], x.name) for x in model.outputs if spec.get("outputs")},
        **{key: (getattr(model.units, key), spec, "units") for key in _EXAMPLES},
    }
    for key, unit in units.items():
        if key not in places:
            raise ModelError(f"units: unknown key {key!r}; {suggest(key, reversed(places))}")
        stated, table, entry = places[key]
        _check(key, unit, stated)
        if not is_unit(stated):
            table[entry] = {**table.get(entry, {}), key if key in _EXAMPLES else "unit": unit}
    return Model.from_dict(spec)


def _check(key: str, unit: str, stated: str) -> None:
    if not isinstance(unit, str) or not is_unit(unit):
        raise ModelError(f"units: {key} is {unit!r}, which is not a unit that pkpred knows")
    if key in _EXAMPLES and not any(is_like(unit, example) for example in _EXAMPLES[key]):
        raise ModelError(f"units: {key} is {unit!r}; it must be a unit of {key}, such as {_EXAMPLES[key][0]}")
    if is_unit(stated) and not (is_like(stated, unit) and factor(stated, unit) == 1):
        raise ModelError(
            f"units: {key} is {unit!r}, but the model has it in {stated}. This option states what a model leaves "
            "out, and converts nothing; if the model is wrong, correct its file"
        )
