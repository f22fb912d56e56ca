"""One patient's way through an arm: the regimen, and when its doses, samples and reviews fall."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from pkpred import arguments, limits
from pkpred.engine.planner import Plan
from pkpred.errors import PkpredError
from pkpred.records import Regimen
from pkpred.records.cycles import Turns, doses_within, in_turn, time_to_dose, turned, turns

MOST_VALUES = 1_000  # of arms, reviews, samples or candidate regimens


class AtDose(NamedTuple):
    """A time that is ``offset`` after a dose is due. Doses are numbered from 1 over the whole course."""

    dose: int
    offset: float = 0.0


When = float | AtDose


class Order(NamedTuple):
    """A measurement still to come: of the ``covariate``, or of the drug's level if that is empty."""

    when: When
    covariate: str = ""


class Route(NamedTuple):
    """How doses are given, with the fields of `Regimen`."""

    duration: float | str | None
    rate: float | str | None
    compartment: str | int | None


def read_times(stated: Any, name: str, *, reviews: bool = False) -> list[When]:
    """Return the times that numbers, and tables such as { dose = 4, offset = -0.5 }, state.

    Only reviews may be at 0, and they have no offset.
    """
    entries = arguments.listed(stated)
    limits.check(len(entries), MOST_VALUES, name)
    times = arguments.floats([x for x in entries if not isinstance(x, Mapping)], name).ravel().tolist()
    if times and (min(times) < 0 or not (reviews or min(times))):
        raise PkpredError(f"{name} has {min(times):g}; each must be {'0 or more' if reviews else 'positive'}")
    tied = []
    for entry in (x for x in entries if isinstance(x, Mapping)):
        if "dose" not in arguments.table(entry, name, ("dose",) if reviews else ("dose", "offset")):
            raise PkpredError(f"{name}: a table needs the number of a dose, as in {{ dose = 4 }}")
        offset = arguments.number(entry.get("offset", 0), f"{name}: offset")
        tied.append(AtDose(arguments.whole(entry["dose"], f"{name}: dose"), offset))
        if tied[-1].dose == 1 and offset <= 0:
            remedy = "write 0" if reviews else "give a positive offset"
            raise PkpredError(f"{name}: the trial begins with dose 1; {remedy}")
    if len({*times, *tied}) < len(times) + len(tied):
        raise PkpredError(f"{name} has the same value twice")
    return [*sorted(times), *sorted(tied)]


def plain_times(times: list[When]) -> list[Any]:
    """Return times as the plain data that `read_times` takes."""
    return [
        {key: value for key, value in when._asdict().items() if value} if isinstance(when, AtDose) else when
        for when in times
    ]


def orders_for(samples: list[When], covariates: Mapping[str, list[When]]) -> tuple[Order, ...]:
    """Return the orders for levels at some times, and for each covariate at its own."""
    return tuple(Order(when, name) for name, times in {"": samples, **covariates}.items() for when in times)


def read_count(entry: Any, name: str, least: int = 1) -> int:
    """Return the number of doses in a fixed course."""
    count = arguments.whole(entry, name, least=least)
    limits.check(count, limits.DOSES, "doses in a course")
    return count


def check_due(review: float, every: Turns, start: float, name: str, count: int | None = None) -> None:
    """Refuse a review at which no dose is due, unless the regimen's ``count`` has run out.

    A new regimen begins at a review, so it must take the place of a dose of the old one.
    """
    length = max(review - start, 0)
    if count is not None and length >= time_to_dose(every, count):
        return
    doses = doses_within(every, length)
    limits.check(doses, limits.DOSES, "doses before a review")
    if abs(time_to_dose(every, doses) - length) > 1e-9 * sum(turns(every)):
        raise PkpredError(
            f"{name}: with doses every {in_turn(every)} from {start:g}, none is due at the review at {review:g}"
        )


@dataclass(frozen=True)
class Course:
    """A patient in one period, from ``start`` to the next review.

    Attributes
    ----------
    amount, every : as in `Regimen`. A cycle is turned to the first dose of the period, which may be the loading dose.
    wait, loading : how long after the start the doses begin, and the size of the first if it differs.
    count : how many doses are left from the start, the loading dose included; None if they have no end.
    reviews, orders : those still to come.
    reviewed : whether the period begins with a review.
    doses, sampled : how many doses were due before the start, held ones included; and when levels were taken.
    """

    amount: Turns
    every: Turns
    route: Route
    reviews: tuple[When, ...]
    orders: tuple[Order, ...]
    reviewed: bool
    loading: float | None = None
    count: int | None = None
    wait: float = 0.0
    period: int = 1
    start: float = 0.0
    doses: int = 0
    sampled: tuple[float, ...] = ()

    def time_of(self, when: When) -> float:
        """Return the time of a review or sample, if this regimen were to continue."""
        if not isinstance(when, AtDose):
            return when
        since_first = time_to_dose(self.every, when.dose - self.doses - 1)
        return round(self.start + self.wait + since_first + when.offset, 9)

    @cached_property
    def end(self) -> float:
        """The time of the next review; infinity if there is none."""
        return min(map(self.time_of, self.reviews), default=math.inf)

    @cached_property
    def due(self) -> list[tuple[float, str]]:
        """The time and covariate of each order that falls in this period."""
        timed = {(self.time_of(when), covariate) for when, covariate in self.orders}
        return sorted(order for order in timed if self.start < order[0] <= self.end)

    @cached_property
    def samples(self) -> list[float]:
        """The times of this period's levels."""
        return [time for time, covariate in self.due if not covariate]

    @cached_property
    def all_samples(self) -> list[float]:
        """The times of earlier levels, of this period's, and of later ones that no dose can move."""
        fixed = {when for when, covariate in self.orders if not covariate and not isinstance(when, AtDose)}
        return [*self.sampled, *self.samples, *sorted(time for time in fixed if time > self.end)]

    @property
    def plan(self) -> Plan:
        return _plan(self.dosing, self.every, self.route, self.start, self.wait, self.loading, self.count)

    @property
    def dosing(self) -> Turns:
        """The amount that is given, which is 0 once a fixed course is over."""
        return 0.0 if self.count == 0 else self.amount

    def following(self) -> "Course":
        """Return the course of the next period, before its review."""
        limits.check(self.period, MOST_VALUES, "reviews of one patient")
        due = int(doses_within(self.every, self.end - self.start - self.wait))
        doses = self.doses + due
        orders = []
        for when, covariate in self.orders:
            if (time := self.time_of(when)) > self.end:
                is_dose_past = isinstance(when, AtDose) and when.dose <= doses
                orders.append(Order(time if is_dose_past else when, covariate))
        return dataclasses.replace(
            self,
            amount=turned(self.amount, due),
            every=turned(self.every, due),
            reviews=tuple(when for when in self.reviews if self.time_of(when) > self.end),
            orders=tuple(orders),
            reviewed=True,
            loading=None,
            count=self.count and max(self.count - due, 0),
            wait=0.0,
            period=self.period + 1,
            start=self.end,
            doses=doses,
            sampled=(*self.sampled, *self.samples),
        )


@lru_cache(maxsize=4096)  # patients who share a plan's object share the work on it
def _plan(
    amount: Turns,
    every: Turns,
    route: Route,
    start: float,
    wait: float,
    loading: float | None,
    count: int | None,
) -> Plan:
    """Return the regimens of one period: any wait, any loading dose, and the maintenance doses."""
    first = start + wait
    plan = [Regimen(0, start=start)] if wait else []
    if loading is not None and count == 1:
        amount = loading
    elif loading is not None and count != 0:
        plan.append(Regimen(loading, start=first, **route._asdict()))
        first += time_to_dose(every, 1)
        amount = turned(amount, 1)
        every = turned(every, 1)
        count = count and count - 1
    return (*plan, Regimen(amount, start=first, every=every, count=count or None, **route._asdict()))
