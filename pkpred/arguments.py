"""Checks of plain arguments. Whole-number floats count as integers and scalars as vectors, as R sends them."""

import datetime as dt
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from pkpred import limits
from pkpred.errors import PkpredError, suggest

Numbers: TypeAlias = float | Sequence[float] | np.ndarray | pd.Series
"""One number or several."""
Matrix: TypeAlias = Sequence[Sequence[float]] | np.ndarray | pd.DataFrame
"""Rows of numbers."""
Names: TypeAlias = str | Sequence[str]
"""One name or several."""
TableLike: TypeAlias = pd.DataFrame | Mapping[str, Any]
"""A DataFrame, or a dict of columns."""
Arrays: TypeAlias = dict[str, np.ndarray]
"""Arrays by name, such as the columns of a table."""
Time: TypeAlias = float | str | dt.datetime | dt.timedelta | np.datetime64 | np.timedelta64
"""Elapsed time, as a number in the model's unit or as a length of time; or a clock time."""
Times: TypeAlias = Time | Sequence[Time] | np.ndarray | pd.Series | pd.Index
"""One time or several."""
Window: TypeAlias = Sequence[Time] | str
"""A start and an end, or "steady state"."""
Failure = type[PkpredError]


def number(value: Any, name: str, *, error: Failure = PkpredError) -> float:
    """Return the argument ``name`` as one finite float, or raise ``error``."""
    is_real = isinstance(value, int | float | np.integer | np.floating)
    if is_real and not isinstance(value, bool | np.timedelta64):
        if -1e308 < value < 1e308:
            return float(value)
    elif isinstance(value, np.ndarray) and value.size == 1:
        return number(value.item(), name, error=error)
    raise error(f"{name} is {_shown(value)}; it must be a finite number")


def between(
    value: Any, name: str, low: float, high: float = math.inf, *, error: Failure = PkpredError
) -> float:
    """Return the argument ``name`` as one float from ``low`` to ``high``, both included, or raise ``error``."""
    result = number(value, name, error=error)
    if not low <= result <= high:
        allowed = f"{low:g} or more" if high == math.inf else f"from {low:g} to {high:g}"
        raise error(f"{name} is {result:g}; it must be {allowed}")
    return result


def whole(value: Any, name: str, *, least: int = 1, error: Failure = PkpredError) -> int:
    """Return the argument ``name`` as one int, ``least`` or more, or raise ``error``."""
    if number(value, name, error=error) % 1 or value < least:
        raise error(f"{name} is {value}; it must be a whole number, {least} or more")
    return int(np.asarray(value).item())


def floats(values: Any, name: str, *, error: Failure = PkpredError, infinite: bool = False) -> np.ndarray:
    """Return the argument ``name`` as a float64 array of at least one dimension, or raise ``error``.

    No value may be NaN, nor infinite unless ``infinite`` allows it.
    """
    check_length(values, name)
    try:
        if np.asarray(values).dtype.kind in "cmM":  # NumPy would drop the imaginary part, or the unit of time
            raise TypeError
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        array = np.array(values, dtype=np.float64, ndmin=1, copy=None)
    except (TypeError, ValueError, OverflowError):
        raise error(f"{name} is {_shown(values)}; it must be numbers, in rows of equal length") from None
    good = ~np.isnan(array) if infinite else np.isfinite(array)
    if not good.all():
        place = np.unravel_index(np.argmin(good), array.shape)
        where = f" at position {', '.join(str(i + 1) for i in place)}" if array.size > 1 else ""
        raise error(f"{name} is {array[place]}{where}; it must be a{'' if infinite else ' finite'} number")
    return array


def check_length(values: Any, name: str) -> None:
    """Refuse a `range` that is too long to hold as an array. It takes no memory until it is read."""
    if isinstance(values, range):
        limits.check_values(abs((values.stop - values.start) // values.step), name, copies=6)


def flag(value: Any, name: str, *, error: Failure = PkpredError) -> bool:
    """Return the argument ``name`` as a bool, from true, false, 1 or 0, or raise ``error``.

    A word such as "no" is refused, since Python would take it as true.
    """
    if not (isinstance(value, int | float | np.bool_ | np.integer) and value in (0, 1)):
        raise error(f"{name} is {_shown(value)}; it must be true or false")
    return bool(value)


def choice(value: Any, name: str, choices: Iterable[str], *, error: Failure = PkpredError) -> str:
    """Return the argument ``name`` if it is one of the words in ``choices``, or raise ``error``."""
    if not isinstance(value, str) or value not in choices:
        raise error(f"{name} is {_shown(value)}; choose from {', '.join(choices)}")
    return value


def table(
    value: Any, name: str, keys: Iterable[str] | None = None, *, error: Failure = PkpredError
) -> Mapping[str, Any]:
    """Return the argument ``name`` if it is a mapping from text, or raise ``error``.

    No key may lie outside ``keys``, if those are given. R's empty list counts as an empty mapping.
    """
    if isinstance(value, list) and not value:
        return {}
    if not isinstance(value, Mapping):
        raise error(f"{name} is {_shown(value)}; it must be a table of names and values")
    for key in value:
        if not isinstance(key, str) or (keys is not None and key not in keys):
            raise error(f"{name}: unknown key {key!r}; {suggest(key, keys or ())}")
    return value


def listed(value: Any) -> list[Any]:
    """Return a sequence as a list, and a single value as a list of one."""
    check_length(value, "values in a range")
    return list(value) if isinstance(value, list | tuple) or np.ndim(value) else [value]


def _shown(value: Any) -> str:
    """Return a value as a message quotes it, cut to 60 characters."""
    text = repr(value)
    return text if len(text) < 60 else f"{text[:56]} ..."
