"""Conversion between the units that dose records and models are written in."""

import re
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from typing import TypeVar

import numpy as np

from pkpred.errors import PkpredError, RecordsError, hint

_Values = TypeVar("_Values", float, np.ndarray)

# Sizes are exact fractions, so that 720 min is exactly 12 h and ties between times survive conversion.
_SIZES = {
    "time": {
        "s sec second": "1/3600",
        "min minute": "1/60",
        "h hr hour": "1",
        "d day": "24",
        "w wk week": "168",
        "mo month": "730.5",
        "y yr year": "8766",
    },
    "mass": {
        "kg kilogram": "1e3",
        "g gm gram": "1",
        "mg milligram": "1e-3",
        "ug mcg microg microgram": "1e-6",
        "ng nanogram": "1e-9",
        "pg picogram": "1e-12",
        "lb pound": "453.59237",
        "oz ounce": "28.349523125",
        "st stone": "6350.29318",
    },
    "moles": {"mol mole": "1", "mmol": "1e-3", "umol micromol": "1e-6", "nmol": "1e-9", "pmol": "1e-12"},
    "activity": {"iu u unit": "1"},
    "volume": {"l liter litre": "1", "dl": "1e-1", "cl": "1e-2", "ml cc": "1e-3", "ul mcl": "1e-6"},
    "length": {"m meter metre": "1", "cm": "1e-2", "mm": "1e-3", "in inch inches": "0.0254", "ft": "0.3048"},
}
_UNITS = {
    spelling: (kind, Fraction(size))
    for kind, sizes in _SIZES.items()
    for spellings, size in sizes.items()
    for spelling in spellings.split()
}
_SHORT = {"mM": "mmol/L", "uM": "umol/L", "nM": "nmol/L", "pM": "pmol/L", "mg%": "mg/dL", "g%": "g/dL"}
# The unit of a covariate that states none, but lies within 0 to 1. Only a percentage is converted to it.
SHARE = "share"
# A ratio of like quantities has no kind.
_SHORT |= {"%": "cL/L", "percent": "cL/L", "fraction": "L/L", SHARE: "L/L"}
_SYMBOLS = str.maketrans({"\u00b5": "u", "\u03bc": "u", "\u039c": "u", "²": "2", "³": "3", "^": None})
# The ways to write a product, as in "mg*h/L", "mg.h/L" or "uM x min".
_TIMES = re.compile(r" ?[*·⋅×] ?|(?<=[a-zA-Z])(?: x |[ .-])(?=(?:min|h|hr|d|day)\b)")
_WORDS_OF_TIME = ("second", "minute", "hour", "day", "week", "month", "year")
_TERM = re.compile(r"(\d{1,4}(?:\.\d{1,4})?)?([a-z]+)([23])?")


def _spelling(unit: str) -> str:
    """Return a unit in one standard spelling: in lower case, without blanks, with * for products and uM spelt out."""
    factors = _TIMES.split(unit.translate(_SYMBOLS).replace(" per ", "/"), 4)
    texts = ("".join(text.split()).removesuffix("(SI)") for text in factors)
    return "*".join(_SHORT.get(text, text).lower() for text in texts)


@lru_cache(maxsize=512)
def _parse(unit: str) -> tuple[dict[str, int], Fraction] | None:
    """Return the power of each kind of quantity in ``unit``, and its size; or None if the unit is unknown."""
    powers: dict[str, int] = {}
    size = Fraction(1)
    for quotient in _spelling(unit).split("*", 4):
        for index, term in enumerate(quotient.split("/", 4)):
            match = _TERM.fullmatch(term)
            if not match or match[2] == "ms":  # which is no plural of m
                return None
            simple_unit = _UNITS.get(match[2]) or _UNITS.get(match[2].removesuffix("s"))
            multiple = Fraction(match[1] or 1)  # as in 1.73 m2
            if not simple_unit or not multiple:
                return None
            kind, simple_size = simple_unit
            sign = -1 if index else 1
            power = int(match[3] or 1)
            powers[kind] = powers.get(kind, 0) + sign * power
            size *= (multiple * simple_size**power) ** sign
    return {kind: power for kind, power in powers.items() if power}, size


def terms_of(unit: str) -> list[str]:
    """Return the simple units that a unit is made of, such as mg, h and l for "mg*h/L"."""
    return re.split("[*/]", _spelling(unit))


def is_unit(text: str) -> bool:
    """Say whether ``text`` is a unit that can be converted."""
    return not text[:1].isdigit() and _parse(text) is not None


def is_same(first: str, second: str) -> bool:
    """Return whether two units are spelt alike, or are known to be equal, as "h" and "hours" are."""
    return _spelling(first) == _spelling(second) or (is_like(first, second) and _ratio(first, second) == 1)


def is_like(first: str, second: str) -> bool:
    """Say whether two units are known and measure the same thing."""
    one = _parse(first)
    other = _parse(second)
    return one is not None and other is not None and one[0] == other[0]


@lru_cache(maxsize=512)
def _ratio(from_unit: str, to_unit: str, molar_mass: float | None = None) -> Fraction:
    """Return the exact size of one ``from_unit`` in ``to_unit``, or raise the error that says why there is none."""
    if _spelling(from_unit) == _spelling(to_unit):
        return Fraction(1)
    source = _parse(from_unit)
    target = _parse(to_unit)
    if source is None or target is None:
        unknown = from_unit if source is None else to_unit
        raise PkpredError(
            f"cannot convert {from_unit} to {to_unit}: {unknown!r} is not a unit that pkpred knows"
        )
    from_powers, from_size = source
    to_powers, to_size = target
    kinds = from_powers.keys() | to_powers.keys()
    differences = {kind: from_powers.get(kind, 0) - to_powers.get(kind, 0) for kind in kinds}
    lost = {kind: power for kind, power in differences.items() if power}
    if not lost:
        return from_size / to_size
    if lost not in ({"moles": 1, "mass": -1}, {"moles": -1, "mass": 1}):
        raise PkpredError(f"cannot convert {from_unit} to {to_unit}: they measure different things")
    if molar_mass is None:
        raise PkpredError(
            f"cannot convert {from_unit} to {to_unit}: that needs the molar mass. For a drug, state it in g/mol as "
            "molar_mass in the model's [units]; otherwise convert the values yourself"
        )
    return from_size / to_size * Fraction(str(molar_mass)) ** lost["moles"]


def factor(from_unit: str, to_unit: str) -> float:
    """Return what a value in ``from_unit`` is multiplied by to be in ``to_unit``.

    Identical spellings give 1 even if the unit is unknown. Otherwise an unknown unit, or units that
    measure different things, raise `PkpredError`.
    """
    return float(_ratio(from_unit, to_unit))


def convert(values: _Values, from_unit: str, to_unit: str, molar_mass: float | None = None) -> _Values:
    """Convert ``values`` from ``from_unit`` to ``to_unit``, with less rounding than multiplying by `factor`.

    A ``molar_mass``, in g/mol, converts between mass and moles.
    """
    ratio = _ratio(from_unit, to_unit, molar_mass)
    if ratio == 1:
        return values
    with np.errstate(over="ignore"):
        converted = values * float(ratio.numerator) / float(ratio.denominator)
    if np.isinf(converted).any():
        raise PkpredError(f"cannot convert {from_unit} to {to_unit}: a value is too large")
    return converted


def quantity_text(value: float, unit: str) -> str:
    """Return text such as "12 h" or "3 days", or the bare number if the unit is not known."""
    return f"{value:g} {unit_for(value, unit)}".rstrip()


def unit_for(value: float, unit: str) -> str:
    """Return a unit as it is written after a number: a word for a time takes its plural."""
    return f"{unit}s" if unit in _WORDS_OF_TIME and value != 1 else unit


def spoken_lengths(lengths: Sequence[float], unit: str) -> tuple[list[float], str]:
    """Return lengths of time in the one unit that a person would say them in, and that unit.

    Whole weeks count from two, and whole days from seven, or from two where times are kept in days.
    Minutes stand in for hours that would need more than two decimals.
    """
    if not is_like(unit, "h"):
        return list(lengths), unit
    hours = [convert(length, unit, "h") for length in lengths]
    least_days = 2 if factor(unit, "d") >= 1 else 7

    def are_whole(size: float) -> bool:
        return all(abs(length / size - round(length / size)) < 1e-7 for length in hours)

    if min(hours) >= 2 * 168 and are_whole(168):
        spoken = "week"
    elif min(hours) >= 24 * least_days and (are_whole(24) or (least_days == 2 and min(hours) >= 168)):
        spoken = "day"
    elif max(hours) < 4 and are_whole(1 / 60) and not are_whole(1 / 4):
        spoken = "min"
    else:
        spoken = "h"
    return [float(f"{convert(length, unit, spoken):.9g}") for length in lengths], spoken


def length_text(length: float, unit: str) -> str:
    """Return a length of time as a person would say it, such as "2 h" or "6 weeks"."""
    (number,), spoken = spoken_lengths([length], unit)
    return quantity_text(number, spoken)


def rate_text(rate: float, amount_unit: str, time_unit: str) -> str:
    """Return text such as "50 mg/h", or the bare number unless both units are known."""
    return quantity_text(rate, f"{amount_unit}/{time_unit}" if amount_unit and time_unit else "")


def unstated_unit(need: str, kind: str = "time", example: str = "h") -> RecordsError:
    """Return the error for something, ``need``, that has no meaning until a model's unit of this kind is known."""
    return RecordsError(
        need
        + f", but the model's unit of {kind} is not known. State the unit that it was written in where you "
        "load it, as in " + hint("model_units", {kind: example})
    )


def hour_length(unit: str) -> float | None:
    """Return an hour in a model's unit of time, or None if that unit is not known."""
    return factor("h", unit) if is_like("h", unit) else None


def day_length(unit: str, need: str) -> float:
    """Return a day in a model's unit of time. If that is not known, the error says what has ``need`` of it."""
    if not is_like("d", unit):
        raise unstated_unit(need)
    return factor("d", unit)


def usual_span(unit: str) -> float:
    """Return the length of time that scales a search or a picture: a day, or 24 of a unit that is not known.

    Use it only where any other length would give a true result too, and never call it a day.
    """
    return factor("d", unit) if is_like("d", unit) else 24.0
