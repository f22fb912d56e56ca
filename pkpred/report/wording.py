"""Numbers, units and ranges as people read them."""

from collections.abc import Iterable, Sequence

import numpy as np

from pkpred.quantities import Units
from pkpred.records import Regimen
from pkpred.records.cycles import in_turn, turns
from pkpred.units import factor, hour_length, is_like

# Each unit in which a rough length of time is said, and the hours up to which it is.
_SPOKEN = {"min": 1, "h": 96, "days": 28 * 24, "weeks": np.inf}


def figure(value: float, digits: int = 3) -> str:
    """Return a number to so many significant digits, with trailing zeros kept, and an exponent only for extremes."""
    if not np.isfinite(value):
        return "" if np.isnan(value) else str(value)
    if not value or not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits}g}"
    size = int(np.floor(np.log10(abs(float(f"{value:.{digits}g}")))))
    return f"{value:.{max(0, digits - 1 - size)}f}"


def rounded_text(value: float) -> str:
    """Return a number to three significant digits, with no trailing zeros after the point."""
    return f"{float(f'{value:.3g}'):.10g}"


def percent(probability: float) -> str:
    """Return a probability as a whole percentage that never reads as impossible or certain, which draws cannot
    show.
    """
    if probability < 0.01:
        return "< 1%"
    if probability > 0.99:
        return "> 99%"
    return f"{100 * probability:.0f}%"


def with_dots(text: str) -> str:
    """Return a unit, or a target's words, with the sign of a product as people write it."""
    return text.replace("*", "·")


def in_unit(numbers: str, unit: str) -> str:
    """Return some numbers followed by their unit, if it is known."""
    return f"{numbers} {with_dots(unit)}".rstrip()


def range_text(lower: float | None, upper: float | None, unit: str) -> str:
    """Return a range in words, such as "10 to 20 mg/L" or "above 10 mg/L"."""
    if lower is None:
        return in_unit(f"below {upper:g}", unit)
    return in_unit(f"above {lower:g}" if upper is None else f"{lower:g} to {upper:g}", unit)


def interval_text(ends: Iterable[float], unit: str, level: float | None = None) -> str:
    """Word a lower end, median and upper end, as in "29.1 h (17.0 to 52.3)". A ``level`` is named in the brackets."""
    lower, median, upper = ends
    between = f"{figure(lower)} to {figure(upper) if upper < np.inf else 'no limit'}"
    middle = in_unit(figure(median), unit) if median < np.inf else "without limit"
    if lower == upper:
        return middle
    named_level = f"{100 * level:g}% interval " if level else ""
    return f"{middle} ({named_level}{between})"


def interval_cell(ends: Iterable[float]) -> str:
    """Return a median with its interval on a second line, for a table whose heading has the unit."""
    return interval_text(ends, "").replace(" (", "\n(")


def rough_time_unit(length: float, unit: str) -> tuple[str, float]:
    """Return the unit that suits a length of time which need not be whole, and its size in the model's ``unit``."""
    if not is_like(unit, "h"):
        return unit, 1.0
    spoken = next((name for name, most in _SPOKEN.items() if length * factor(unit, "h") < most), "weeks")
    return spoken, factor(spoken, unit)


def per_kg_text(plan: Sequence[Regimen], units: Units, weight: float | None) -> str:
    """Return the doses of a plan for each kg, such as "25 mg/kg, then 12.5 mg/kg (25 mg/kg a day)"; or nothing."""
    if weight is None:
        return ""
    unit = f"{units.amount}/kg"
    hour = hour_length(units.time)
    parts = []
    for regimen in plan:
        if regimen.pumped and isinstance(regimen.rate, float):
            rate, per = (regimen.rate * hour, "h") if hour else (regimen.rate, units.time or "unit of time")
            parts.append(f"{rounded_text(rate / weight)} {unit}/{per}")
        elif regimen.amount:
            text = in_turn([rounded_text(amount / weight) for amount in turns(regimen.amount)], unit)
            if hour and regimen.goes_on and min(regimen.cycle[1]) < 23.9 * hour:
                daily = sum(regimen.cycle[0]) / regimen.period * 24 * hour
                text += f" ({rounded_text(daily / weight)} {unit} a day)"
            parts.append(text)
    return ", then ".join(parts)


def with_unit(name: str, unit: str) -> str:
    """Return a heading such as "AUC (mg·h/L)"."""
    return f"{name} ({with_dots(unit)})" if unit else name
