"""A regimen of future doses: how it is checked, converted, described and stored."""

import ast
import dataclasses
import datetime as dt
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pkpred import arguments, limits
from pkpred.errors import RecordsError, hint
from pkpred.quantities import QuantityLike, Units, quantity_of
from pkpred.records.codes import EXTRAVASCULAR, INTRAVENOUS, label
from pkpred.records.cycles import in_turn, lengths_in_turn, plain_turns, shortest, turns
from pkpred.tables.cells import is_empty, is_number
from pkpred.tables.dates import read_cell
from pkpred.units import quantity_text, rate_text

_VERSION = 1
_IN_A_CYCLE = "doses in a regimen's cycle"
StartTime = float | str | dt.date | np.datetime64


@dataclass(frozen=True, repr=False)
class Regimen:
    """Doses that repeat a cycle of amounts and intervals.

    A number is in the model's units. Any amount, rate or time may be text with its own, such as "1 g", "15 mg/kg",
    "500 mg/m2" or "8 weeks".

    Parameters
    ----------
    amount
        Each dose. 0 holds all doses from ``start`` on. Text such as "15 * WT" is an expression of the
        subject's covariates, as they are at ``start``. Several amounts, such as ``[3, 2]``, are given in
        turn, and a 0 among them is a dose left out.
    start
        The time of the first dose: a number, or a clock time if the records have dates.
    every
        The interval; or several in turn, such as ``[48, 48, 72]``. The first follows the first dose.
    count
        The number of doses. By default 1 without ``every``; with it, as many as any question reaches.
    duration, rate
        Either makes each dose an infusion. "model" takes the value from the model.
    compartment
        A name or NONMEM's number. By default doses go in as the last recorded ones of their kind did.
    steady_state
        Whether the subject has already had this regimen for ever at ``start``.
    round_to
        Rounds the amount to the nearest multiple of this.
    pumped
        Marks a continuous infusion, which ends an earlier one where a single dose would add to it.
        `Regimen.continuous` sets it.
    """

    # Each is one value, or a tuple of several in its shortest form. Before any dose is planned, `regimen_list`
    # converts text with a unit, and forecasting/amounts.py works out what follows from covariates.
    amount: Any
    _: dataclasses.KW_ONLY
    start: StartTime
    every: Any = None
    count: int | None = None
    duration: float | str | None = None
    rate: float | str | None = None
    compartment: str | int | None = None
    steady_state: bool = False
    round_to: float | str | None = None
    pumped: bool = False

    def __post_init__(self) -> None:
        endless = isinstance(self.amount, float) and self.amount == math.inf
        step = None if self.round_to is None else _number("round_to", self.round_to)
        amount = math.inf if endless else _cycle("amount", self.amount, _amount, step)
        every = None if self.every is None else _cycle("every", self.every, _number)
        if isinstance(amount, tuple):
            if every is None:
                raise RecordsError("regimen: amounts in turn need an interval; give " + hint("every"))
            limits.check(math.lcm(len(amount), len(turns(every))), limits.CYCLE, _IN_A_CYCLE)
        count = None if self.count is None else _count(self.count)
        duration = _infusion("duration", self.duration)
        rate = _infusion("rate", self.rate)
        if endless and type(rate) is float and type(duration) is float:
            vars(self)["pumped"] = True
            amount = rate * duration
            duration = None
            endless = False
        if duration is not None and rate is not None and not endless:
            raise RecordsError("regimen: give a duration or a rate, not both")
        if every is None and count is not None and count > 1:
            raise RecordsError(f"regimen: {count} doses need an interval; give " + hint("every"))
        constant = every is None and rate not in (None, "model")
        if endless and not constant:
            raise _wrong(
                "amount", amount, "it must be finite; for an endless infusion use Regimen.continuous"
            )
        steady_state = arguments.flag(self.steady_state, "regimen: steady_state", error=RecordsError)
        pumped = arguments.flag(self.pumped, "regimen: pumped", error=RecordsError)
        if pumped and amount and not constant:
            raise RecordsError("regimen: only an infusion with a rate and no interval is pumped")
        if steady_state and every is None and not constant:
            raise RecordsError("regimen: a steady state needs an interval; give " + hint("every"))
        try:
            compartment = None if self.compartment is None else label(self.compartment) or None
        except ValueError as error:
            raise _wrong("compartment", self.compartment, str(error)) from None
        vars(self).update(
            amount=amount,
            start=_start(self.start),
            every=every,
            count=count,
            duration=duration,
            rate=rate,
            compartment=compartment,
            steady_state=steady_state,
            round_to=step if step and str in map(type, (step, *turns(amount))) else None,
            pumped=constant and (endless or pumped),
        )

    def __repr__(self) -> str:
        names = [
            field.name for field in dataclasses.fields(self) if field.name != "round_to" or self.round_to
        ]
        return f"Regimen({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    @classmethod
    def continuous(
        cls,
        rate: QuantityLike,
        *,
        start: StartTime,
        duration: QuantityLike | None = None,
        compartment: str | int | None = None,
        steady_state: bool = False,
    ) -> "Regimen":
        """Return a constant infusion of ``rate`` (amount per time) for ``duration``, or without end."""
        rate = _number("rate", rate, zero=True)
        length = None if duration is None else _number("duration", duration)
        return cls(
            math.inf if rate else 0.0, start=start, rate=rate, duration=length if rate else None,
            compartment=compartment, steady_state=steady_state, pumped=True,
        )  # fmt: skip

    @property
    def cycle(self) -> tuple[tuple[Any, ...], tuple[float, ...]]:
        """The amounts of one whole cycle, and the interval after each. With no ``every``, that is infinite."""
        amounts = turns(self.amount)
        intervals = turns(self.every or math.inf)
        length = math.lcm(len(amounts), len(intervals))
        return amounts * (length // len(amounts)), intervals * (length // len(intervals))

    @property
    def period(self) -> float:
        """The time after which the doses repeat; infinite if they do not. With units of their own, it is in hours."""
        intervals = self.cycle[1]
        return sum(Units().lengths(intervals, "regimen: every") if str in map(type, intervals) else intervals)

    @property
    def goes_on(self) -> bool:
        """Whether the regimen repeats or runs continuously, and is not a single dose."""
        return self.amount != 0 and (self.pumped or (self.every is not None and self.count != 1))

    def describe(self, amount_unit: str = "", time_unit: str = "") -> str:
        """Return the regimen in words: "750 mg over 1 h every 12 h from 48 h, 4 doses"."""
        start = (
            quantity_text(self.start, time_unit) if isinstance(self.start, float) else _clock_text(self.start)
        )
        if self.amount == 0:
            return f"no doses from {start}"
        once = self.every is None and self.rate is None
        parts = [f"{self.describe_dosing(amount_unit, time_unit)} {'at' if once else 'from'} {start}"]
        if self.count and self.every:
            parts.append("1 dose" if self.count == 1 else f"{self.count} doses")
        if self.steady_state:
            parts.append("at steady state")
        return ", ".join(parts)

    def describe_dosing(self, amount_unit: str = "", time_unit: str = "") -> str:
        """Return the regimen in words, without when it starts or ends: "750 mg over 1 h every 12 h"."""
        rate = rate_text(self.rate, amount_unit, time_unit) if isinstance(self.rate, float) else self.rate
        words = [f"{rate} continuously" if self.amount == math.inf else in_turn(self.amount, amount_unit)]
        if self.round_to:
            words += [f"(to the nearest {in_turn(self.round_to)})"]
        if self.duration is not None:
            modelled = self.duration == "model"
            words += [
                "over",
                "the model's duration" if modelled else lengths_in_turn(self.duration, time_unit),
            ]
        if rate is not None and self.amount != math.inf:
            words += ["at", "the model's rate" if rate == "model" else rate]
        if self.compartment in (INTRAVENOUS, EXTRAVASCULAR):
            words.append(f"{self.compartment}ly")
        elif self.compartment is not None:
            words += [
                "into compartment" if isinstance(self.compartment, int) else "into",
                str(self.compartment),
            ]
        if self.every is not None:
            words += ["every", lengths_in_turn(self.every, time_unit)]
        return " ".join(words)

    def to_plain(self) -> dict[str, Any]:
        """Return the regimen as a dict fit for JSON. An endless amount is None, and a clock time is text."""
        start = self.start.isoformat() if isinstance(self.start, dt.date) else self.start
        amount = None if self.amount == math.inf else self.amount
        plain = {"version": _VERSION, **vars(self), "amount": amount, "start": start}
        plain = {name: plain_turns(value) for name, value in plain.items()}
        if not self.pumped or amount is None:
            del plain["pumped"]
        if self.round_to is None:
            del plain["round_to"]
        return plain

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Regimen":
        """Return the regimen that `to_plain` stored. Options that have defaults may be left out."""
        try:
            fields = dict(plain)
            version = fields.pop("version", _VERSION)
            amount = fields.pop("amount", None)
            if version != _VERSION:
                raise ValueError(f"it has version {version}, and this pkpred reads {_VERSION}")
            return cls(math.inf if amount is None else amount, **fields)
        except (TypeError, ValueError) as error:
            raise RecordsError(f"the stored regimen cannot be read: {error}") from error


def is_cycle(regimen: Regimen) -> bool:
    """Say whether a regimen's amounts or intervals differ from dose to dose."""
    return isinstance(regimen.amount, tuple) or isinstance(regimen.every, tuple)


def regimen_list(doses: Any, units: Units | None = None) -> tuple[Regimen, ...]:
    """Return None, one `Regimen` or a list of them as a tuple; with a model's ``units``, in those."""
    if doses is None:
        return ()
    regimens = tuple(doses) if isinstance(doses, list | tuple) else (doses,)
    for regimen in regimens:
        if not isinstance(regimen, Regimen):
            raise RecordsError(
                f"doses must be a Regimen or a list of them, such as Regimen(750, start=48, every=12), "
                f"not {type(regimen).__name__}"
            )
    return regimens if units is None else tuple(_in_units(regimen, units) for regimen in regimens)


def _in_units(regimen: Regimen, units: Units) -> Regimen:
    """Return a regimen with numbers for its quantities, except for those that are for each kg or m²."""
    changes = {}
    for name in ("start", "every", "duration", "amount", "round_to", "rate"):
        value = getattr(regimen, name)
        if type(value) is str or (type(value) is tuple and str in map(type, value)):
            rate_in = partial(units.amounts, per=units.time)
            readers: dict[str, Any] = {"amount": units.amounts, "round_to": units.amounts, "rate": rate_in}
            changes[name] = readers.get(name, units.lengths)(value, f"regimen: {name}")
    if not changes:
        return regimen
    if isinstance(changes.get("round_to"), str):
        raise _wrong("round_to", regimen.round_to, "it must be a whole patient's amount, such as 250 mg")
    is_same = all(value == getattr(regimen, name) for name, value in changes.items())
    return regimen if is_same else dataclasses.replace(regimen, **changes)


def rounded(amounts: Any, step: float) -> Any:
    """Round amounts to the nearest multiple of ``step``; a half goes up."""
    return np.floor(amounts / step + 0.5 + 1e-9) * step


def _cycle(name: str, values: Any, read: Callable[..., Any], *options: Any) -> Any:
    """Read one value, or several that are taken in turn."""
    if type(values) in (float, int, str):
        return read(name, values, *options)
    values = arguments.listed(values)
    if not values:
        raise _wrong(name, values, "it needs at least one value")
    limits.check(len(values), limits.CYCLE, _IN_A_CYCLE)
    return shortest([read(name, value, *options) for value in values])


def _amount(name: str, value: Any, step: float | str | None) -> float | str:
    """Read one amount. A number is rounded to ``step``; a quantity or an expression stays text."""
    if isinstance(value, str) and not quantity_of(value):
        if not _names_something(value):
            raise _wrong(
                name,
                value,
                "it must be a number, a quantity such as '15 mg/kg', or an expression such as '15 * WT'",
            )
        return value.strip()
    amount = _number(name, value, zero=True)
    if not (isinstance(step, float) and isinstance(amount, float) and amount):
        return amount
    if not rounded(amount, step):
        raise _wrong(name, value, f"to the nearest {step:g} that is no dose")
    return float(rounded(amount, step))


def _names_something(text: str) -> bool:
    """Say whether text is an expression with a name in it, such as "15 * WT"."""
    limits.check(len(text), limits.EXPRESSION_CHARACTERS, "characters in a regimen's amount")
    try:
        return any(isinstance(node, ast.Name) for node in ast.walk(ast.parse(text.strip(), mode="eval")))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False


def _wrong(name: str, value: Any, cause: str) -> RecordsError:
    """Return the error for a wrong value of the regimen's argument ``name``."""
    return RecordsError(f"regimen: {name} is {value if is_number(value) else repr(value)}; {cause}")


def _finite(name: str, value: Any) -> float:
    """Return the regimen's argument ``name`` as a float, and refuse anything but a finite number."""
    if type(value) not in (int, float) and (not is_number(value) or isinstance(value, bool | np.bool_)):
        raise _wrong(
            name, value, "it must be a number in the model's units, or text with a unit that pkpred knows"
        )
    if not -1e300 < value < 1e300:
        raise _wrong(name, value, "it must be finite")
    return float(value)


def _number(name: str, value: Any, *, zero: bool = False) -> float | str:
    """Return a number that is positive, or may be ``zero``. One with a unit stays text, unless it is 0."""
    quantity = quantity_of(value)
    number = _finite(name, quantity.value if quantity else value)
    if number < 0 or (number == 0 and not zero):
        raise _wrong(name, value, "it cannot be negative" if zero else "it must be positive")
    return str(quantity) if quantity and number else number


def _count(value: Any) -> int:
    """Read the number of doses, which must be whole, positive and within the limit."""
    count = _number("count", value)
    if isinstance(count, str) or not count.is_integer():
        raise _wrong("count", value, "it must be a whole number")
    limits.check(count, limits.DOSES, "doses in a regimen")
    return int(count)


def _infusion(name: str, value: Any) -> float | str | None:
    """Read a duration or a rate, which may be "model". 0 gives None, since it means a bolus, as in the records."""
    if isinstance(value, str) and value.lower() == "model":
        return "model"
    return None if value is None else _number(name, value, zero=True) or None


def _start(start: Any) -> Any:
    """Read a regimen's start: a number, a time with its unit, or a clock time with its date."""
    if quantity := quantity_of(start):
        return str(quantity)
    if isinstance(start, np.datetime64):
        start = start.astype("datetime64[us]").item()
    if not isinstance(start, str | dt.date):
        return _finite("start", start)
    try:
        return _finite("start", float(start))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        pass
    try:
        dated = not is_empty(start) and read_cell(start).readings
    except ValueError as error:
        raise _wrong("start", start, str(error)) from None
    if not dated:
        raise _wrong(
            "start", start, "it must be a number, a time with its unit, or a clock time with its date"
        )
    return start


def _clock_text(start: Any) -> str:
    """Return a start that is no plain number in words, such as "2026-03-05 07:30"."""
    return f"{start:%Y-%m-%d %H:%M %Z}".rstrip() if isinstance(start, dt.datetime) else str(start)
