"""The units that a user states for a model whose source leaves them out."""

from collections.abc import Mapping, Sequence
from typing import Any

from pkpred import arguments
from pkpred.errors import ModelError
from pkpred.model.model import Model
from pkpred.units import is_like, is_same, is_unit

# Units of every kind that each key of [units] may be in.
_EXAMPLES = {
    "time": ("h",),
    "amount": ("mg", "umol", "IU", "mg/kg", "umol/kg", "IU/kg", "mg/m2", "umol/m2", "IU/m2"),
    "concentration": ("mg/L", "umol/L", "IU/L", "mg/kg", "umol/kg", "IU/kg", "mg", "umol", "IU"),
}


def with_units(model: Model, units: Mapping[str, str] | None) -> Model:
    """Return the model with the units that its source does not state. No number is converted.

    The keys of ``units`` are "time", "amount", "concentration", "molar_mass", and the names of covariates, of
    variables and of several outputs. Outputs that have no unit of their own take that of "concentration".
    An unknown key or unit raises `ModelError`, as does a unit that contradicts the source.
    """
    return each_with_units([model], units)[0]


def each_with_units(models: Sequence[Model], units: Mapping[str, str] | None) -> list[Model]:
    """Apply `with_units` to several models, of which only one need have a covariate or an output that is named."""
    if units is None:
        return list(models)
    names = [name for model in models for name in (*model.columns, *_named_outputs(model), *model.variables)]
    arguments.table(units, "units", (*_EXAMPLES, "molar_mass", *names), error=ModelError)
    return [_with_known_keys(model, units) for model in models]


def joined_units(first: Any, second: Any) -> dict[str, str] | None:
    """Return the ``units`` that two places state together, such as a file and an option. Either may be None."""
    one = arguments.table({} if first is None else first, "units", error=ModelError)
    other = arguments.table({} if second is None else second, "units", error=ModelError)
    for key in one.keys() & other.keys():
        if one[key] != other[key]:
            raise ModelError(f"units: {key} is stated twice, as {one[key]!r} and as {other[key]!r}")
    return {**one, **other} or None


def _named_outputs(model: Model) -> dict[str, str]:
    """Return the unit of each output that has a table of its own."""
    return {output.name: output.unit for output in model.outputs if output.name != "concentration"}


def _with_known_keys(model: Model, units: Mapping[str, str]) -> Model:
    """Return the model with those of ``units`` that concern it, and pass over the keys that it does not have."""
    spec = model.to_dict()
    # For each key: the unit that the model has, and the table and entry of its file that hold it.
    places = {
        **{name: (variable.unit, spec["variables"], name) for name, variable in model.variables.items()},
        **{name: (covariate.unit, spec["covariates"], name) for name, covariate in model.covariates.items()},
        **{name: (unit, spec["outputs"], name) for name, unit in _named_outputs(model).items()},
        **{key: (getattr(model.units, key), spec, "units") for key in _EXAMPLES},
    }
    of_outputs = [output.unit for output in model.outputs]
    if all(
        map(is_unit, of_outputs)
    ):  # no output is left to take the unit of concentration, so it must match one
        alike = [unit for unit in of_outputs if is_same(unit, str(units.get("concentration")))]
        places["concentration"] = ((alike or of_outputs)[0], spec, "units")
    for key in filter(places.__contains__, units):
        stated, table, entry = places[key]
        _check(model, key, units[key], stated)
        if not is_unit(stated):
            keys = table.get(entry, {})
            keys = keys if isinstance(keys, Mapping) else {"value": keys}
            table[entry] = {**keys, key if key in _EXAMPLES else "unit": units[key]}
    for name, variable in model.variables.items():
        for key in units.keys() & variable.needs.get("covariates", {}).keys() - model.covariates.keys():
            covariate = spec["variables"][name]["covariates"][key]
            _check(model, key, units[key], covariate.get("unit", ""))
            covariate["unit"] = units[key]
    if "molar_mass" in units:
        place = "units: molar_mass"
        mass = arguments.number(arguments.floats(units["molar_mass"], place), place)
        if model.units.molar_mass not in (None, mass):
            raise ModelError(
                f"units: molar_mass is {mass:g}, but model {model.name} has {model.units.molar_mass:g}"
            )
        spec["units"] = {**spec.get("units", {}), "molar_mass": mass}
    return Model.from_dict(spec)


def _check(model: Model, key: str, unit: str, stated: str) -> None:
    """Refuse a unit that is unknown, is of the wrong kind, or contradicts the one that the model has ``stated``."""
    if not isinstance(unit, str) or not is_unit(unit):
        raise ModelError(f"units: {key} is {unit!r}, which is not a unit that pkpred knows")
    if key in _EXAMPLES and not any(is_like(unit, example) for example in _EXAMPLES[key]):
        raise ModelError(f"units: {key} is {unit!r}; it must be a unit of {key}, such as {_EXAMPLES[key][0]}")
    if is_unit(stated) and not is_same(stated, unit):
        raise ModelError(
            f"units: {key} is {unit!r}, but model {model.name} has it in {stated}. This option states what a "
            "source leaves out, and converts nothing; if the model is wrong, correct its file"
        )
