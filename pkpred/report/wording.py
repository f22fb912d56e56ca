"""Numbers and ranges as people read them."""

import numpy as np


def figure(value: float, digits: int = 3) -> str:
    """Significant digits, with trailing zeros kept, and an exponent only for extremes."""
    if not np.isfinite(value):
        return "" if np.isnan(value) else str(value)
    if not value or not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits}g}"
    size = int(np.floor(np.log10(abs(float(f"{value:.{digits}g}")))))
    return f"{value:.{max(0, digits - 1 - size)}f}"


def percent(probability: float) -> str:
    """A whole percentage that never reads as impossible or certain, which draws cannot show."""
    return "< 1%" if probability < 0.01 else "> 99%" if probability > 0.99 else f"{100 * probability:.0f}%"


def range_text(lower: float | None, upper: float | None, unit: str) -> str:
    """Such as "10 to 20 mg/L" or "above 10 mg/L"."""
    if lower is None:
        return f"below {upper:g} {unit}".rstrip()
    return (f"above {lower:g} {unit}" if upper is None else f"{lower:g} to {upper:g} {unit}").rstrip()


def with_unit(name: str, unit: str) -> str:
    return f"{name} ({unit.replace('*', '·')})" if unit else name
