"""The units of a target's fields: as they were stated, as a model's numbers, and back in words."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pkpred.dosing.target_text import SHARES
from pkpred.dosing.thresholds import Threshold
from pkpred.errors import PkpredError
from pkpred.quantities import Quantity, Units, quantity_of
from pkpred.units import convert, is_like, is_same, is_unit, spoken_lengths, terms_of, unit_for

Fields = Mapping[str, Any]  # those of a target, by name
_RANGE = ("above", "below")
_LEVELS = ("level", "upper", "mic")


class Wording(NamedTuple):
    """The units that a target's range and levels are worded in, each with its size in the model's own unit.

    A unit is None if there is none to say. ``time`` is the model's.
    """

    unit: str | None
    size: float
    level_unit: str | None
    level_size: float
    time: str


def units_apart(fields: Fields, names: Sequence[str], key: str) -> dict[str, Any]:
    """Return the fields with these ``names`` as bare numbers, and under ``key`` the one unit that they are in."""
    unit = fields[key]
    numbers = {}
    for name in names:
        if quantity := quantity_of(fields[name]):
            unit = unit or quantity.unit
            numbers[name] = Units().number(quantity, unit, f"target: {name}", "concentration")
        elif isinstance(fields[name], str):
            raise PkpredError(
                f"target: {name} is {fields[name]!r}; it must be a number, or one with a unit that pkpred knows"
            )
    if unit is not None and not (isinstance(unit, str) and is_unit(unit)):
        raise PkpredError(f"target: {unit!r} is not a unit that pkpred knows")
    return {**numbers, key: unit}


def in_numbers(fields: Fields, units: Units, of_output: str, window: Any) -> tuple[dict[str, Any], Wording]:
    """Return the fields that have units as numbers in a model's, and how to word them again.

    ``of_output`` is the unit of the output that is judged, and ``window`` is where.
    """
    numbers = {name: units.lengths(fields[name], f"target: {name}") for name in ("at", "after", "window")}
    numbers["per"] = units.lengths(_auc_length(fields), "target: per")
    unit, size = _range_unit(fields, units, of_output, window)
    level_unit, level_size = _unit_and_size(
        fields["level_unit"], of_output, units, "the level", "concentration"
    )
    numbers |= {name: _scaled(fields[name], size if fields["unit"] else 1) for name in _RANGE}
    numbers |= {name: _scaled(fields[name], level_size) for name in _LEVELS}
    if not any(fields[name] for name in _LEVELS):
        level_unit = None
    wording = Wording(unit, size, level_unit, level_size, units.time)
    return numbers | {"unit": None, "level_unit": None}, wording


def in_words(fields: Fields, wording: Wording) -> dict[str, Any]:
    """Return the fields that `in_numbers` converted, with their units again."""
    words: dict[str, Any] = {"unit": wording.unit, "level_unit": wording.level_unit}
    words |= {name: _scaled(fields[name], 1 / wording.size) for name in _RANGE}
    words |= {name: _scaled(fields[name], 1 / wording.level_size) for name in _LEVELS}
    if not is_like(wording.time, "h"):
        return words
    if isinstance(window := fields["window"], tuple):
        words["window"] = [_with_unit(time, wording.time) for time in window]
    words["at"] = _with_unit(fields["at"], wording.time)
    for name in filter(fields.get, ("after", "per")):
        (length,), unit = spoken_lengths([fields[name]], wording.time)
        words[name] = _with_unit(length, unit)
    if fields["per"] and (is_same(wording.time, "h") or (words["per"] == "24 h" and wording.unit)):
        hours = convert(fields["per"], wording.time, "h")
        if hours == 24 or not wording.unit or _is_in_hours(wording.unit):
            words["per"] = hours
    return words


def _with_unit(time: Any, unit: str) -> Any:
    return str(Quantity(time, unit_for(time, unit))) if type(time) is float else time


def _is_in_hours(area: str) -> bool:
    return any(is_same(term, "h") for term in terms_of(area))


def _auc_length(fields: Fields) -> Any:
    """Return the length that an AUC is scaled to. Beside a stated unit, the 24 of AUC24 is hours."""
    per = fields["per"]
    unit = fields["unit"]
    if type(per) is not float or unit is None:
        return per
    if per != 24 and not _is_in_hours(unit):
        raise PkpredError(
            f"target: AUC{per:g} in {unit} could be over {per:g} hours or another unit of time; "
            f"write which, as in AUC{per:g}h or AUC{per:g}d"
        )
    return f"{per!r} h"


def _range_unit(fields: Fields, units: Units, of_output: str, window: Any) -> tuple[str | None, float]:
    """Return the unit that the range is worded in, and what one of it is as a number of the measure."""
    stated = fields["unit"]
    measure = fields["measure"]
    if measure not in SHARES and fields["mic"] is None:
        model_unit = units.area(of_output) if measure == "auc" else of_output
        return _unit_and_size(
            stated, model_unit, units, "the range", "concentration" if units.time else "time"
        )
    if measure in SHARES and stated in (None, "%"):
        return "%", 0.01
    if stated is None:
        return None, 1.0
    if not is_like(stated, "h") or measure not in ("auc", *SHARES):
        raise PkpredError(
            f"target: this range is a ratio, so it cannot be in {stated}; a level's unit follows it"
        )
    size = _unit_and_size(stated, units.time, units, "the range", "time")[1]
    if measure == "auc":
        return stated, size
    ends = units.lengths(window, "target: window")
    if not (isinstance(ends, tuple) and all(type(end) is float for end in ends) and ends[1] > ends[0]):
        raise PkpredError(
            f"target: a time in {stated} needs a window of known length, such as 'over 0-7 days from start'; "
            "or give it as a share, such as 10%"
        )
    return stated, size / (ends[1] - ends[0])


def _unit_and_size(
    stated: str | None, model_unit: str, units: Units, name: str, kind: str
) -> tuple[str | None, float]:
    """Return the ``stated`` unit and its size in the ``model_unit``; or with none, the model's unit and 1."""
    if stated is None:
        return model_unit if is_unit(model_unit) else None, 1.0
    return stated, units.number(Quantity(1, stated), model_unit, f"target: {name}", kind)


def _scaled(value: Threshold | None, size: float) -> Threshold | None:
    """Return a number or a distribution times ``size``, without the last digits that converting it back would add."""
    if value is None or size == 1:
        return value
    if isinstance(value, tuple):
        return tuple((float(f"{level * size:.14g}"), weight) for level, weight in value)
    return float(f"{value * size:.14g}")
