"""Values that repeat in turn, such as the amounts or the intervals of a regimen."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, TypeVar

from pkpred import arguments, limits
from pkpred.errors import PkpredError
from pkpred.quantities import quantity_of
from pkpred.units import spoken_lengths, unit_for

Value = TypeVar("Value")
Turns = float | tuple[float, ...]  # one number, or a cycle of them


def turns(value: Value | tuple[Value, ...]) -> tuple[Value, ...]:
    """Return the values of a cycle. A lone value is a cycle of one."""
    return value if isinstance(value, tuple) else (value,)


def shortest(values: Sequence[Value]) -> Value | tuple[Value, ...]:
    """Return the shortest run that repeats to give ``values``; a run of one is the value itself."""
    values = tuple(values)
    count = len(values)
    length = next(n for n in range(1, count + 1) if count % n == 0 and values[n:] == values[:-n])
    return values[0] if length == 1 else values[:length]


def read_turns(values: Any, name: str, least: float) -> Turns:
    """Read one number, or several that are taken in turn. None may be below ``least``."""
    listed = arguments.listed(values)
    if not listed:
        raise PkpredError(f"{name} is empty; give a number, or several that are taken in turn")
    limits.check(len(listed), limits.CYCLE, f"values in {name}")
    return shortest([arguments.between(value, name, least) for value in listed])


def plain_turns(value: Any) -> Any:
    """Return a cycle as a list, as JSON and R hold it. Anything else stays as it is."""
    return list(value) if isinstance(value, tuple) else value


def in_turn(values: Any, unit: str = "") -> str:
    """Return text such as "3 and 2 mg in turn", or "3 mg" for one value. Values are numbers, or text."""
    listed = values if isinstance(values, list) else turns(values)
    texts = [value if isinstance(value, str) else _number_text(value) for value in listed]
    bare = [position for position, text in enumerate(texts) if not quantity_of(text)]
    if len(bare) == len(texts):
        bare = bare[-1:]  # one unit at the end serves them all
    for position in bare:
        texts[position] = f"{texts[position]} {unit_for(listed[position], unit)}".rstrip()
    return f"{', '.join(texts[:-1])} and {texts[-1]} in turn" if len(texts) > 1 else texts[0]


def lengths_in_turn(lengths: Any, unit: str) -> str:
    """Return lengths of time as a person would say them, such as "8 weeks" or "48, 48 and 72 h in turn"."""
    listed = turns(lengths)
    return in_turn(lengths, unit) if str in map(type, listed) else in_turn(*spoken_lengths(listed, unit))


def turned(value: Any, steps: int) -> Any:
    """Return a cycle as it goes on after ``steps`` of its values."""
    if not isinstance(value, tuple):
        return value
    steps %= len(value)
    return value[steps:] + value[:steps]


def mean_of(value: Turns | None) -> float:
    """Return the mean of a cycle of amounts or intervals; 0 for None."""
    return sum(value) / len(value) if isinstance(value, tuple) else value or 0.0


def time_to_dose(every: Turns, dose: float) -> float:
    """Return the time from the first dose to the one that comes ``dose`` intervals later."""
    if not isinstance(every, tuple) or dose == math.inf:
        return dose * mean_of(every)
    cycles, rest = divmod(int(dose), len(every))
    return cycles * sum(every) + sum(every[:rest])


def doses_within(every: Turns, length: float) -> float:
    """Return how many doses come before a time ``length`` has passed since the first."""
    intervals = turns(every)
    if length == math.inf:
        return math.inf
    offsets = accumulate(intervals[:-1], initial=0.0)
    period = sum(intervals)
    return sum(max(math.ceil((length - offset) / period - 1e-9), 0) for offset in offsets)


def _number_text(value: float) -> str:
    """Return a number to six digits, or whole if it has more before the point."""
    return f"{value:.6g}" if abs(value) < 1e5 or abs(value) > 1e12 else f"{value:.0f}"
