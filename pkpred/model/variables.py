"""Values that a model defines and nothing in it reads. One is worked out only when it is asked for."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any

from pkpred import arguments
from pkpred.errors import ModelError
from pkpred.model.expressions import Expression
from pkpred.model.residual import expression

_NEEDS = ("covariates", "parameters", "derived")


@dataclass(frozen=True)
class Variable:
    """An entry of [variables].

    Attributes
    ----------
    refused : why it has no value, if another program's code for it could not be translated.
    needs : the entries that the model's other tables gain when it is asked for, by table.
    doses_into : the states that can then take a dose; empty if that does not change.
    """

    value: Expression = ""
    unit: str = ""
    refused: str = ""
    needs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    doses_into: tuple[str, ...] = ()

    @classmethod
    def from_entry(cls, entry: Any, place: str) -> "Variable":
        """Read an expression, or a table that has one."""
        if not isinstance(entry, Mapping):
            return cls(expression(entry, place))
        keys = ("value", "unit", "refused", "doses_into", *_NEEDS)
        entry = arguments.table(entry, place, keys, error=ModelError)
        if "refused" in entry:
            return cls(refused=str(entry["refused"]))
        needs = {
            key: arguments.table(entry.get(key, {}), f"{place} {key}", error=ModelError) for key in _NEEDS
        }
        return cls(
            value=expression(entry.get("value"), f"{place} value"),
            unit=str(entry.get("unit", "")),
            needs=needs,
            doses_into=tuple(arguments.listed(entry.get("doses_into", []))),
        )


def constant_names(variables: Mapping[str, Variable]) -> list[str]:
    """Return the names of the variables that are plain numbers."""
    return [name for name, variable in variables.items() if not isinstance(variable.value, str)]


def undotted_name(name: str) -> str:
    """Return a name as a model has it, where a dot of R's has become an underscore."""
    return str(name).replace(".", "_")


def names_in(expressions: Iterable[Expression]) -> set[str]:
    """Return the words of some expressions, among which are all the names that they read."""
    return set(re.findall(r"\w+", " ".join(map(str, expressions))))


def steps_to(
    expressions: Iterable[Expression], variables: Mapping[str, Variable], taken: Collection[str]
) -> list[str]:
    """Return the variables that some expressions rest on, each after those that it reads, but for names ``taken``."""

    def read_by(readers: Iterable[Expression]) -> list[str]:
        return sorted(name for name in names_in(readers) if name in variables and name not in taken)

    reads: dict[str, list[str]] = {}
    waiting = read_by(expressions)
    while waiting:
        if (name := waiting.pop()) not in reads:
            reads[name] = read_by([variables[name].value])
            waiting += reads[name]
    try:
        return list(TopologicalSorter(reads).static_order())
    except CycleError as error:
        raise ModelError(f"[variables] {error.args[1][0]} depends on itself") from None


def with_needs(
    spec: Mapping[str, Any], variables: Mapping[str, Variable], steps: list[str], requested: list[str]
) -> dict[str, Any]:
    """Return a model's tables with the ``steps`` as parameters, and with what they and the ``requested`` ones need."""
    tables = {key: dict(spec.get(key, {})) for key in _NEEDS}
    spec = {**spec, **tables}
    for name in (*requested, *steps):
        variable = variables[name]
        if variable.refused:
            raise ModelError(f"the variable {name} could not be translated: {variable.refused}")
        for key, entries in variable.needs.items():
            for entry, value in entries.items():
                stated = tables[key].get(entry)
                are_tables = isinstance(stated, Mapping) and isinstance(value, Mapping)
                tables[key][entry] = {**stated, **value} if are_tables else value  # type: ignore[dict-item]
        if variable.doses_into:
            spec["doses_into"] = list(variable.doses_into)
    tables["parameters"] |= {name: variables[name].value for name in steps}
    return spec
