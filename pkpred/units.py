"""Conversion between the units that dose records and models are written in."""

import re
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
_TERM = re.compile(r"(\d{1,4}(?:\.\d{1,4})?)?([a-z]+)([23])?")


def _spelling(unit: str) -> str:
    text = "".join(unit.translate(_SYMBOLS).replace(" per ", "/").split()).removesuffix("(SI)")
    return _SHORT.get(text, text).lower()


@lru_cache(maxsize=512)
def _parse(unit: str) -> tuple[dict[str, int], Fraction] | None:
    """The power of each kind of quantity in ``unit`` and its size, or None if it is unknown."""
    powers: dict[str, int] = {}
    size = Fraction(1)
    for index, term in enumerate(_spelling(unit).split("/", 4)):
        match = _TERM.fullmatch(term)
        known = match and (_UNITS.get(match[2]) or _UNITS.get(match[2].removesuffix("s")))
        if not match or not known or match[2] == "ms" or not Fraction(match[1] or 1):
            return None
        sign, power = -1 if index else 1, int(match[3] or 1)
        powers[known[0]] = powers.get(known[0], 0) + sign * power
        size *= (Fraction(match[1] or 1) * known[1] ** power) ** sign
    return {kind: power for kind, power in powers.items() if power}, size


def is_unit(text: str) -> bool:
    """Whether ``text`` is a unit that can be converted."""
    return not text[:1].isdigit() and _parse(text) is not None


def is_same(first: str, second: str) -> bool:
    """Return whether two units are spelt alike, or are known to be equal, as "h" and "hours" are."""
    return _spelling(first) == _spelling(second) or (is_like(first, second) and _ratio(first, second) == 1)


def is_like(first: str, second: str) -> bool:
    """Whether two units are known and measure the same thing."""
    one, other = _parse(first), _parse(second)
    return one is not None and other is not None and one[0] == other[0]


@lru_cache(maxsize=512)
def _ratio(given: str, wanted: str) -> Fraction:
    if _spelling(given) == _spelling(wanted):
        return Fraction(1)
    source, target = _parse(given), _parse(wanted)
    if source is None or target is None:
        cause = f"{given if source is None else wanted!r} is not a unit that pkpred knows"
    elif source[0] == target[0]:
        return source[1] / target[1]
    elif source[0].keys() ^ target[0].keys() == {"mass", "moles"}:
        cause = "that needs the molar mass, so convert the values yourself"
    else:
        cause = "they measure different things"
    raise PkpredError(f"cannot convert {given} to {wanted}: {cause}")


def factor(given: str, wanted: str) -> float:
    """What a value in the unit ``given`` is multiplied by to be in the unit ``wanted``.

    Identical spellings give 1 even if the unit is unknown. Otherwise an unknown unit, or units that
    measure different things, raise `PkpredError`.
    """
    return float(_ratio(given, wanted))


def convert(values: _Values, given: str, wanted: str) -> _Values:
    """``values`` in the unit ``wanted``, with less rounding than multiplying by `factor`."""
    ratio = _ratio(given, wanted)
    if ratio == 1:
        return values
    with np.errstate(over="ignore"):
        converted = values * float(ratio.numerator) / float(ratio.denominator)
    if np.isinf(converted).any():
        raise PkpredError(f"cannot convert {given} to {wanted}: a value is too large")
    return converted


def quantity_text(value: float, unit: str) -> str:
    """Return text such as "12 h", or the bare number if the unit is not known."""
    return f"{value:g} {unit}".rstrip()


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
