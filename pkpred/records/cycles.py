"""Values that repeat in turn, such as the amounts or the intervals of a regimen."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, TypeVar

Value = TypeVar("Value")


def turns(value: Value | tuple[Value, ...]) -> tuple[Value, ...]:
    """Return the values of a cycle. A lone value is a cycle of one."""
    return value if isinstance(value, tuple) else (value,)


def shortest(values: Sequence[Value]) -> Value | tuple[Value, ...]:
    """Return the shortest run that repeats to give ``values``; a run of one is the value itself."""
    values = tuple(values)
    count = len(values)
    length = next(n for n in range(1, count + 1) if count % n == 0 and values[n:] == values[:-n])
    return values[0] if length == 1 else values[:length]


def in_turn(values: Any, unit: str = "") -> str:
    """Return text such as "3 and 2 mg in turn", or "3 mg" for one value. Values are numbers, or text."""
    listed = values if isinstance(values, list) else turns(values)
    *earlier, last = (value if isinstance(value, str) else f"{value:g}" for value in listed)
    last = f"{last} {unit}".rstrip()
    return f"{', '.join(earlier)} and {last} in turn" if earlier else last


def turned(value: Any, steps: int) -> Any:
    """Return a cycle as it goes on after ``steps`` of its values."""
    values = turns(value)
    steps %= len(values)
    return shortest(values[steps:] + values[:steps])


def mean_of(value: float | tuple[float, ...] | None) -> float:
    """Return the mean of a cycle of amounts or intervals; 0 for None."""
    return sum(value) / len(value) if isinstance(value, tuple) else value or 0.0


def time_to_dose(every: float | tuple[float, ...], dose: float) -> float:
    """Return the time from the first dose to the one that comes ``dose`` intervals later."""
    intervals = turns(every)
    if dose == math.inf:
        return math.inf
    cycles, rest = divmod(int(dose), len(intervals))
    return cycles * sum(intervals) + sum(intervals[:rest])


def doses_within(every: float | tuple[float, ...], length: float) -> float:
    """Return how many doses come before a time ``length`` has passed since the first."""
    intervals = turns(every)
    if length == math.inf:
        return math.inf
    offsets = accumulate(intervals[:-1], initial=0.0)
    period = sum(intervals)
    return sum(max(math.ceil((length - offset) / period - 1e-9), 0) for offset in offsets)
