"""Readers for the single tables of a model file. Each checks one table; `Model` checks them against each other."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from pkpred import arguments, limits
from pkpred.errors import ModelError
from pkpred.model.covariate import Covariate
from pkpred.model.expressions import Expression
from pkpred.model.parts import Output, Solver, Structure
from pkpred.model.residual import ErrorModel, expression
from pkpred.model.usual import Setting, read_search
from pkpred.quantities import Units

model_table = partial(arguments.table, error=ModelError)


def plain_copy(value: Any, depth: int) -> Any:
    """Return a copy of nested tables in Python's own types. None counts as left out."""
    limits.check(depth, 10, "depth of the model's tables")
    if isinstance(value, Mapping):
        return {key: plain_copy(item, depth + 1) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [plain_copy(item, depth + 1) for item in value]
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value


def read_string(value: Any, place: str) -> str:
    """Return a value that must be text."""
    if not isinstance(value, str):
        raise ModelError(f"{place} is {value!r}; it must be text")
    return value


def read_units(spec: Mapping[str, Any]) -> Units:
    """Check a model's [units] table, and return its units."""
    names = {key: read_string(unit, f"[units] {key}") for key, unit in spec.items() if key != "molar_mass"}
    mass = spec.get("molar_mass")
    if mass is not None:
        mass = arguments.between(mass, "[units] molar_mass, in g/mol,", 1, 1e8, error=ModelError)
    return Units(**names, molar_mass=mass)


def read_expressions(tables: Mapping[str, Any], table: str) -> dict[str, Expression]:
    """Return the numbers and expressions of one of a model's tables, by name."""
    return {name: expression(value, f"[{table}] {name}") for name, value in tables[table].items()}


def read_structure(tables: Mapping[str, Any]) -> Structure | None:
    """Return the built-in compartments of [structure], or None for a model that has only [states]."""
    spec = tables["structure"]
    if not spec and tables["states"]:
        return None
    compartments = spec.get("compartments")
    absorption = spec.get("absorption", False)
    if compartments not in (1, 2, 3):
        stated = "missing" if compartments is None else repr(compartments)
        raise ModelError(f"[structure] compartments is {stated}; it must be 1, 2 or 3, or else give [states]")
    return Structure(
        int(compartments), arguments.flag(absorption, "[structure] absorption", error=ModelError)
    )


def read_covariate_entry(place: str, entry: Any, further: tuple[str, ...] = ()) -> Covariate:
    """Check an entry of [covariates] or [derived], which may have the usual keys and the ``further`` ones."""
    spec = model_table(entry, place, ("unit", "description", "studied", "possible", "values", *further))
    fields: dict[str, Any] = {
        key: read_string(spec[key], f"{place} {key}") for key in ("unit", "description") if key in spec
    }
    if "default" in spec:
        fields["default"] = arguments.number(spec["default"], f"{place} default", error=ModelError)
    if "lasts" in spec:
        fields["lasts"] = arguments.between(spec["lasts"], f"{place} lasts", 1e-6, error=ModelError)
    for key in (spec.keys() & further) - fields.keys():
        fields[key] = arguments.flag(spec[key], f"{place} {key}", error=ModelError)
    for key in spec.keys() - fields.keys():
        fields[key] = tuple(arguments.floats(spec[key], f"{place} {key}", error=ModelError).ravel().tolist())
        if key != "values" and (len(fields[key]) != 2 or fields[key][0] > fields[key][1]):
            raise ModelError(f"{place} {key} is {spec[key]}; it must be [lowest, highest]")
    covariate = Covariate(**fields)
    if covariate.lasts and (covariate.advances or covariate.constant or covariate.refusal("", np.zeros(1))):
        raise ModelError(
            f"{place} lasts for a time and is then 0, which the rest of its entry does not allow"
        )
    return covariate


def without_search(target: Any) -> Any:
    """Return an entry of [targets] without its search table."""
    return (
        {key: value for key, value in target.items() if key != "search"}
        if isinstance(target, Mapping)
        else target
    )


def read_searches(tables: Mapping[str, Any]) -> dict[str | None, dict[str, Setting]]:
    """Return the grid of doses for each target, which adds to [search]; and under None that of [search] alone."""
    searches: dict[str | None, dict[str, Setting]] = {
        None: read_search(tables["search"], "[search]", tables["covariates"])
    }
    for name, target in tables["targets"].items():
        of_target = target.get("search", {}) if isinstance(target, Mapping) else {}
        searches[name] = searches[None] | read_search(
            of_target, f"[targets.{name}.search]", tables["covariates"]
        )
    return searches


def read_occasion_every(spec: Mapping[str, Any]) -> str | float | None:
    """Return what starts an occasion: "dose", a length of time or a column's name; or None without [occasion]."""
    if spec and "every" not in spec:
        raise ModelError('[occasion] needs every: "dose", a length of time, or the name of a column')
    every = spec.get("every")
    if every is None or isinstance(every, str):
        return every
    return arguments.between(every, "[occasion] every", 1e-6, error=ModelError)


def read_outputs(spec: Mapping[str, Any], tables: Mapping[str, Any], units: Units) -> tuple[Output, ...]:
    """Return the outputs of [outputs], or without that table the one that concentration and [error] describe."""
    if not tables["outputs"]:
        if "concentration" not in spec and not tables["structure"]:
            raise ModelError('a model of [states] needs concentration = "...", or [outputs]')
        value = expression(spec.get("concentration", "C"), "concentration")
        error = ErrorModel.from_dict(tables["error"], "[error]")
        return (Output("concentration", value, units.concentration, error),)
    if "concentration" in spec or tables["error"]:
        raise ModelError(
            "with [outputs], each output has its own value and error; remove concentration and [error]"
        )
    outputs = []
    for name, stated in tables["outputs"].items():
        place = f"[outputs.{name}]"
        entry = model_table(stated, place, ("value", "unit", "error", "when"))
        error = ErrorModel.from_dict(entry.get("error", {}), f"{place} error")
        if error.correlation is not None and len(tables["outputs"]) > 1:
            raise ModelError(f"{place} error: with several outputs use correlation_time, not correlation")
        unit = read_string(entry.get("unit", units.concentration), f"{place} unit")
        value = expression(entry.get("value"), f"{place} value")
        outputs.append(Output(name, value, unit, error, _when(entry.get("when", {}), f"{place} when")))
    columns = {column for output in outputs for column in output.when} - {"CMT"}
    if len(columns) > 1:
        raise ModelError(
            f"[outputs] when may name CMT and one other column, not {' and '.join(sorted(columns))}"
        )
    return tuple(outputs)


def _when(stated: Any, place: str) -> dict[str, tuple[float, ...]]:
    """Return the codes that select an output's levels, by column in upper case."""
    return {
        read_string(column, place).upper(): tuple(
            arguments.floats(codes, f"{place} {column}", error=ModelError).ravel().tolist()
        )
        for column, codes in model_table(stated, place).items()
    }


def read_solver(spec: Mapping[str, Any], carry: str) -> Solver:
    """Check a model's [solver] table, and return it with its defaults filled in."""
    # Interpolated covariates take a linear model out of closed form; it should stay as good as exact.
    rtol = spec.get("rtol", 1e-9 if carry == "linear" else 1e-6)
    return Solver(
        arguments.choice(spec.get("method", "auto"), "[solver] method", ("auto", "ode"), error=ModelError),
        arguments.between(rtol, "[solver] rtol", 1e-12, 1e-2, error=ModelError),
        arguments.between(spec.get("atol", 0), "[solver] atol", 0, error=ModelError),
    )
