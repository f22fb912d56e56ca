"""Quantities as people write them, such as "15 mg/kg" or "8 weeks", and their numbers in a model's units."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from pkpred.arguments import Numbers
from pkpred.errors import PkpredError
from pkpred.tables.cells import parse_cell
from pkpred.units import convert, is_like, terms_of, unstated_unit

QuantityLike: TypeAlias = float | str
"""A number in the model's units, or text with a unit, such as "15 mg/kg" or "8 weeks"."""
Quantities: TypeAlias = Numbers | str | Sequence[QuantityLike]
"""One number or quantity, or several."""
_MAY_HAVE_UNITS = (str, dt.timedelta, np.timedelta64)
BODY_COLUMNS = {"kg": ("WT",), "m2": ("BSA", "WT", "HT")}  # what each size of the body may be read from


class Quantity(NamedTuple):
    """A number and its unit."""

    value: float
    unit: str

    def __str__(self) -> str:
        return f"{self.value:.12g} {self.unit}"

    @property
    def per(self) -> str | None:
        """The size of the body, "kg" or "m2", that an amount or a rate is for one of; None for a whole patient."""
        return _body_of(self.unit)[0]


def quantity_of(argument: Any) -> Quantity | None:
    """Read text with a unit, or a timedelta. Anything else, such as a bare number or an expression, gives None."""
    if not isinstance(argument, _MAY_HAVE_UNITS):
        return None
    if not isinstance(argument, str):
        return Quantity(pd.Timedelta(argument).total_seconds(), "s")
    value, censor, unit, problem = parse_cell(argument, None if "," in argument else ".")
    return Quantity(value, unit) if unit and not (censor or problem) else None


def _body_of(unit: str) -> tuple[str | None, str]:
    """Return the size of the body that a unit is divided by, and that divisor as it is written."""
    for term in terms_of(unit)[1:]:
        for size in BODY_COLUMNS:
            if is_like(term, size):
                return size, term
    return None, ""


@dataclass(frozen=True)
class Units:
    """The units of a model's numbers, each "" if it is not known, and the drug's molar mass in g/mol.

    Its methods take the ``values`` of an argument called ``name``: one value, or lists of them. They turn each quantity
    into a number in these units, and leave all else for the caller to check.
    """

    time: str = "h"
    amount: str = "mg"
    concentration: str = "mg/L"
    molar_mass: float | None = None

    def describe(self, of_output: str) -> str:
        """Return the units in words, for an output with this unit."""
        units = {"time": self.time, "amount": self.amount, "concentration": of_output}
        return ", ".join(f"{kind} {unit or 'as in the source'}" for kind, unit in units.items())

    def area(self, of_output: str) -> str:
        """Return the unit of an output's AUC, such as "mg*h/L"; or "" if it is not known."""
        amount, per, volume = of_output.partition("/")
        return f"{amount}*{self.time}{per}{volume}" if amount and self.time else ""

    def lengths(self, values: Any, name: str) -> Any:
        """Convert the lengths of time among the values to the model's unit of time."""
        return _map_quantities(values, lambda quantity: self.number(quantity, self.time, name, "time"))

    def levels(self, values: Any, name: str, unit: str) -> Any:
        """Convert the values of an output, or of a measure of it, whose numbers are in ``unit``."""
        return _map_quantities(values, lambda quantity: self.number(quantity, unit, name, "concentration"))

    def amounts(self, values: Any, name: str, *, per: str | None = None) -> Any:
        """Convert amounts of drug, or rates ``per`` a unit of time.

        One that is for each kg or m² stays text, such as "15 mg/kg", unless the model's own amounts are too.
        """

        def converted(quantity: Quantity) -> float | str:
            """Return one amount or rate as a number in the model's units, or as text if it is for each kg or m²."""
            size = None if _body_of(self.amount)[0] else quantity.per
            if per == "" or not self.amount:
                unstated = "amount" if self.time or per is None else "time"
                self.number(quantity, "", name, unstated)  # raises the error that asks for that unit
            unit = "/".join(filter(None, (self.amount, size, per)))
            value = self.number(quantity, unit, name, "amount")
            return str(Quantity(value, unit)) if size else value

        return _map_quantities(values, converted)

    def number(self, quantity: Quantity, unit: str, name: str, kind: str) -> float:
        """Return a quantity's number in ``unit``. If that is "", the error asks for the model's unit of this kind."""
        if not unit:
            example = {"time": "h", "amount": "mg", "concentration": "mg/L"}[kind]
            raise unstated_unit(f"{name} is in {quantity.unit}", kind, example)
        try:
            return convert(quantity.value, quantity.unit, unit, self.molar_mass)
        except PkpredError as error:
            raise PkpredError(f"{name} is in {quantity.unit}; {error}") from None


def body_sizes_in(values: Any) -> set[str]:
    """Return the sizes of the body, "kg" and "m2", that any of the quantities in some arguments is for one of."""
    quantities: list[Quantity] = []
    _map_quantities(values, quantities.append)
    return {quantity.per for quantity in quantities if quantity.per}


def for_a_body(values: Any, sizes: Mapping[str, float]) -> Any:
    """Return arguments with each quantity per kg or m² as the number for a body of these ``sizes``."""

    def for_the_body(quantity: Quantity) -> float | str:
        return float(f"{quantity.value * sizes[quantity.per]:.12g}") if quantity.per else str(quantity)

    return _map_quantities(values, for_the_body)


def _map_quantities(values: Any, convert_one: Any) -> Any:
    """Return ``values`` with ``convert_one`` applied to each quantity in them, as deep as their lists go."""
    if values is None or type(values) in (int, float):
        return values
    if isinstance(values, np.ndarray | pd.Series | pd.Index):
        return (
            _map_quantities(list(values), convert_one)
            if values.ndim and values.dtype.kind in "OUTm"
            else values
        )
    if isinstance(values, Mapping):  # values and their weights
        return {
            _map_quantities(key, convert_one): _map_quantities(item, convert_one)
            for key, item in values.items()
        }
    if isinstance(values, list | tuple):
        items = [_map_quantities(item, convert_one) for item in values]
        return tuple(items) if isinstance(values, tuple) else items
    quantity = quantity_of(values)
    return values if quantity is None else convert_one(quantity)
