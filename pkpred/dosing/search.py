"""The grid of practical regimens that `recommend` tries."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from pkpred import arguments, limits
from pkpred.dosing.candidates import MOST_CANDIDATES, Family, resized
from pkpred.dosing.ceilings import read_ceilings
from pkpred.dosing.criteria import first_dose
from pkpred.dosing.present import Present
from pkpred.dosing.search_arguments import read_cycles, read_options, with_model_units
from pkpred.dosing.target import Target
from pkpred.dosing.usual import Practice, usual_arguments, usual_settings
from pkpred.engine.cohort import Cohort
from pkpred.engine.planner import Plan
from pkpred.engine.plans import once_each
from pkpred.errors import Message, PkpredError, Place, at, hint
from pkpred.forecasting.body import body_size
from pkpred.model import Model
from pkpred.quantities import BODY_COLUMNS, Quantities, Units, body_sizes_in, for_a_body
from pkpred.records import Records, Regimen
from pkpred.records.cycles import Turns, mean_of, time_to_dose, turned, turns
from pkpred.units import day_length, quantity_text, rate_text

NumbersOrCycles: TypeAlias = Quantities | Sequence[Quantities]
"""One number or quantity, or several. An inner sequence is a cycle, whose values are taken in turn."""
InfusionOptions = dict[str, Any]  # a duration or a rate, as arguments of `Regimen`
Shapes = Iterator[tuple[Plan, Regimen, np.ndarray]]  # the lead, unit and sizes of families
_USUAL_SIZE = 100  # about as many candidates as a model's own grid has
_LONGEST_PAUSE = 1.5  # days, or intervals if those are longer, within one course
_SLACK = 1 + 1e-9  # a limit that is met exactly is met, whatever the rounding


@dataclass(frozen=True)
class Start:
    """When one subject's candidates begin: as it was ``stated``, and as ``elapsed`` time.

    Their doses ``wait`` longer.
    """

    stated: Any
    elapsed: float
    records: Records
    subject: int
    hour: float | None  # in the model's unit of time, if that is known
    wait: float = 0.0

    def after(self, delay: float = 0.0) -> Any:
        """Return the time of a dose that is a ``delay`` after the start and its wait, on the clock if the start is."""
        if not delay and not self.wait:
            return self.stated
        time = self.elapsed + self.wait + delay
        clock = None if isinstance(self.stated, float) else self.records.clock_times(time, self.subject)
        return time if clock is None else clock[0]


@dataclass(frozen=True, eq=False)
class Search:
    """The checked arguments of `recommend`. Limits that were not given are infinite.

    Attributes
    ----------
    amounts, amount_cycles : those that are the same at every dose, and those that are taken in turn.
    routes, compartment : without them, doses are given like each subject's last.
    usual_routes : the model's, for a subject who has had no separate doses to copy.
    rates : of continuous infusions.
    count, course : without a count, doses go on for what is left of the course's length, or for ever.
    loading, first_loads : the loading doses. Under a target at steady state they are ``first_loads``, which are
        only for a patient with no doses yet.
    must_load : whether the user gave the loading doses, and not the model.
    max_mean_rate : ``max_daily``, as an amount per unit of the model's time.
    unfilled : the arguments of `usual_settings`, while some values wait for each subject's covariates.
    """

    amounts: np.ndarray
    intervals: Sequence[Turns]
    routes: list[InfusionOptions]
    compartment: Any = None
    rates: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))
    amount_cycles: tuple[tuple[float, ...], ...] = ()
    loading: tuple[float, ...] = ()
    hold: int | None = None
    count: int | None = None
    max_dose: float = math.inf
    max_rate: float = math.inf
    max_mean_rate: float = math.inf
    practice: Practice = dataclasses.field(default_factory=Practice)
    usual_routes: list[InfusionOptions] = dataclasses.field(default_factory=list)
    course: float | None = None
    first_loads: tuple[float, ...] = ()
    must_load: bool = False
    units: Units = dataclasses.field(default_factory=Units)
    unfilled: tuple[str | None, dict[str, Any]] | None = None  # the arguments of `usual_settings`

    @classmethod
    def read(cls, model: Model, target: Any, aim: Target, **options: Any) -> "Search":
        """Check the options of `recommend`, and return their search. ``target`` is the ``aim`` as the user named it.

        What follows from covariates is filled in later, by `for_subjects`.
        """
        must_load = options["loading"] is not None
        options = with_model_units(options, model.units) | {"aim": aim, "must_load": must_load}
        target_name = target if isinstance(target, str) and target in model.targets else None
        unfilled = (target_name, options)
        usual = usual_settings(model, *unfilled)
        stand_ins = {key: 1.0 for key in ("amounts", "intervals", "continuous") if key in usual}
        search = cls._checked(model, for_a_body(options, dict.fromkeys(BODY_COLUMNS, 1.0)) | stand_ins)
        for_separate_doses = {
            "count": search.count is not None,
            "hold": search.hold,
            "durations": search.routes and not (search.loading or search.first_loads or "loading" in usual),
        }
        for name, is_given in for_separate_doses.items():
            if is_given and not search.intervals:
                raise PkpredError(
                    hint(name) + " is for separate doses, but the only candidates are continuous infusions"
                )
        return dataclasses.replace(search, unfilled=unfilled) if usual or body_sizes_in(options) else search

    def for_subjects(self, cohort: Cohort) -> list["Search"]:
        """Return each subject's search, with the model's usual values for what was not given."""
        if self.unfilled is None:
            return [self] * len(cohort.records.ids)
        model = cohort.model
        options = self.unfilled[1]
        usual = usual_arguments(usual_settings(model, *self.unfilled), cohort)
        usual = usual or [()] * len(cohort.records.ids)
        now = np.full(len(usual), np.inf)
        sizes = {
            per: body_size(cohort, per, now, reader=f"an amount per {per}") for per in body_sizes_in(options)
        }
        bodies = [
            {per: float(values[subject]) for per, values in sizes.items()} for subject in range(len(usual))
        ]
        return once_each(
            [(settings, *body.values()) for settings, body in zip(usual, bodies, strict=True)],
            lambda subject: self._checked(model, for_a_body(options, bodies[subject]) | dict(usual[subject])),
        )

    @classmethod
    def _checked(cls, model: Model, options: dict[str, Any]) -> "Search":
        """Return the search for options that are all in the model's units, or refuse them."""
        most_dose, most_rate, most_daily = (
            math.inf if options[name] is None else arguments.between(options[name], name, 1e-12)
            for name in ("max_dose", "max_rate", "max_daily")
        )
        amounts = read_cycles(options["amounts"], "amounts", 0)
        intervals = read_cycles(options["intervals"], "intervals")
        lengths = read_options(options["durations"], "durations", 0)
        loading = read_options(options["loading"], "loading", 0)
        loads = tuple(filter(None, loading))
        rates = read_options(options["continuous"], "continuous")
        if bool(amounts) != bool(intervals) or not (intervals or rates):
            raise PkpredError(
                "recommend needs "
                + hint("amounts")
                + " and "
                + hint("intervals")
                + ", or rates as "
                + hint("continuous")
            )
        hold = options["hold"]
        if hold is not None:
            hold = int(hold) if isinstance(hold, bool) else arguments.whole(hold, "hold", least=0)
        if most_daily < math.inf:
            most_daily /= day_length(model.units.time, hint("max_daily") + " is an amount per day")
        search = cls(
            amounts=np.array([amount for amount in amounts if not isinstance(amount, tuple)]),
            amount_cycles=tuple(amount for amount in amounts if isinstance(amount, tuple)),
            intervals=intervals,
            routes=[{"duration": length} for length in lengths],
            compartment=options["compartment"],
            rates=np.array(rates),
            loading=() if options["aim"].is_steady else loads,
            first_loads=loads if options["aim"].is_steady else (),
            must_load=options["must_load"],
            units=model.units,
            course=options.get("course"),
            usual_routes=[{"duration": length} for length in options.get("usual_durations", ())],
            hold=hold,
            count=options["count"],
            max_dose=most_dose,
            max_rate=most_rate,
            max_mean_rate=most_daily,
            practice=Practice(
                read_ceilings(options.get("max_exposure"), model), options.get("usual_interval")
            ),
        )
        limits.check(search.size, MOST_CANDIDATES, "candidate regimens")
        return search

    @property
    def size(self) -> int:
        """The most candidates that a subject can have; a guess while the model has yet to fill some in."""
        amounts = len(self.amounts) + len(self.amount_cycles)
        shapes = len(self.intervals) * max(len(self.routes), 1) * amounts + len(self.rates)
        if self.unfilled and any(self.unfilled[1][name] is None for name in ("amounts", "intervals")):
            shapes = max(shapes, _USUAL_SIZE)
        return shapes * (1 + len(self.loading) + (self.hold or 0))

    def families(
        self, start: Start, last_route: InfusionOptions, compartment: Any, infusible: bool
    ) -> list[Family]:
        """Return one subject's candidates.

        Giving no dose is one candidate, whatever the interval. It is there if an amount is 0, or a course has begun.
        """
        max_rate = self.max_rate if infusible or last_route or self.routes else math.inf
        rates = self.rates[self.rates <= min(self.max_rate, self.max_mean_rate) * _SLACK]
        search = dataclasses.replace(self, compartment=compartment, max_rate=max_rate, rates=rates)
        shapes = list(search._shapes(start, self.routes or [last_route]))
        hold = (Regimen(0, start=start.stated),) if start.wait else ()
        offered = [((*hold, *lead), unit, sizes[sizes > 0]) for lead, unit, sizes in shapes if sizes.any()]
        may_stop = self.course and self._time_on_course(start)
        if may_stop or not all(sizes.all() for _, _, sizes in shapes):
            offered.insert(0, ((), Regimen(0, start=start.stated), np.zeros(1)))
        if not offered:
            raise self._no_candidate_error(start)
        families = []
        first = 0
        for lead, unit, sizes in offered:
            families.append(Family(lead, unit, sizes, np.arange(first, first + len(sizes))))
            first += len(sizes)
        return families

    def _no_candidate_error(self, start: Start) -> PkpredError:
        """Return the error for a search that leaves nothing to try, with each limit that may be the cause."""
        units = self.units
        daily = self.max_mean_rate * 24 * (start.hour or 1)
        bounds = [
            ("max_dose", self.max_dose, quantity_text(self.max_dose, units.amount)),
            ("max_daily", self.max_mean_rate, rate_text(daily, units.amount, "day")),
            ("max_rate", self.max_rate, rate_text(self.max_rate, units.amount, units.time)),
        ]
        message = Message("no candidate is left: each outlasts its interval")
        for name, most, text in bounds:
            if most < math.inf:
                message += f", or exceeds {text} (" + hint(name) + ")"
        return PkpredError(message + ". A model's own limits hold until you replace them by name")

    def _count(self, start: Start, every: Turns) -> int | None:
        """Return how many doses to give at this interval; None if they have no end."""
        if self.course is None:
            return self.count
        return max(round((self.course - self._time_on_course(start)) / mean_of(every)), 0)

    def _time_on_course(self, start: Start) -> float:
        """Return the time from the subject's first dose to the start; 0 if there is none."""
        return start.elapsed - first_dose(start.records, start.elapsed, start.subject)

    def after(self, present: Present | None, start: Start) -> "Search":
        """Return the search for a subject who is on ``present``.

        A course that has paused, as after a test dose, is refused: it may have begun with any of the doses.
        """
        if present and self.course and self.intervals:
            pause = max([*present.gaps, start.elapsed - present.time])
            if pause > _LONGEST_PAUSE * max(24 * (start.hour or 0), *map(mean_of, self.intervals)):
                cause = "the doses pause, as after a test dose, so the model's course does not say how many are left"
                raise PkpredError(
                    at(Place(start.records.ids[start.subject]), cause + "; give their " + hint("count"))
                )
        if self.usual_routes and (present is None or present.rate is not None):
            return dataclasses.replace(self, routes=self.usual_routes)
        return self

    def _shapes(self, start: Start, routes: list[InfusionOptions]) -> Shapes:
        """Yield the lead, unit and sizes of each family.

        Amounts that need longer infusions have families of their own.
        """
        if len(self.rates):
            yield from self._continuous(start, routes[0])
        sized: list[tuple[Turns, np.ndarray]] = [(1.0, self.amounts)] if len(self.amounts) else []
        sized += [(cycle, np.array([mean_of(cycle)])) for cycle in self.amount_cycles]
        for every, route, (amount, sizes) in product(self.intervals, routes, sized):
            usual = route.get("duration", 0.0)
            if self.max_rate == math.inf or usual == "model" or "rate" in route:
                yield from self._intermittent(start, amount, sizes, every, route)
                continue
            lengths = np.array(
                [self._slow_enough(start, dose, usual) for dose in _largest_doses(amount, sizes).tolist()]
            )
            for length in [usual] if self.routes else dict.fromkeys(lengths.tolist()):
                way = {"duration": length} if length else route
                yield from self._intermittent(start, amount, sizes[lengths == length], every, way)

    def _slow_enough(self, start: Start, amount: float, usual: float) -> float:
        """Return an infusion's ``usual`` length; or if that is too fast, the next round length that is not."""
        if amount <= self.max_rate * usual * _SLACK or self.max_rate == math.inf:
            return usual
        length = amount / self.max_rate
        if start.hour is None:
            step = 10.0 ** math.floor(math.log10(length)) / 2
        else:
            step = start.hour / (2 if length > start.hour / 2 else 12)
        return math.ceil(length / step / _SLACK) * step

    def _loading_doses(self, start: Start, route: InfusionOptions) -> Iterator[Regimen]:
        """Yield the loading doses, infused for longer where the highest rate demands it."""
        for amount in self.loading:
            if amount <= self.max_dose * _SLACK:
                way = route
                if "rate" not in route and isinstance(usual := route.get("duration", 0.0), float):
                    length = self._slow_enough(start, amount, usual)
                    way = {"duration": length} if length else route
                yield Regimen(amount, start=start.after(), compartment=self.compartment, **way)

    def _intermittent(
        self, start: Start, amount: Turns, sizes: np.ndarray, every: Turns, route: InfusionOptions
    ) -> Shapes:
        """Yield the shapes of separate doses at one interval: alone, after each loading dose, and after each hold.

        ``sizes`` are mean amounts, and ``amount`` gives the proportions of their cycle.
        """
        duration = route.get("duration")
        rate = route.get("rate")
        shortest_gap = min(turns(every))
        doses = self._count(start, every)
        if (isinstance(duration, float) and duration > shortest_gap) or (self.course and not doses):
            return
        most = min(self.max_dose, rate * shortest_gap if type(rate) is float else math.inf)
        sizes = sizes[_largest_doses(amount, sizes) <= most * _SLACK]
        sizes = sizes[sizes <= self.max_mean_rate * mean_of(every) * _SLACK]

        def unit(skipped: int, count: int | None) -> Regimen:
            """Return the doses of size 1 that follow the first few of the cycle."""
            regimen = Regimen(
                turned(amount, skipped),
                start=start.after(time_to_dose(every, skipped)),
                every=turned(every, skipped),
                count=count,
                compartment=self.compartment,
                **route,
            )
            return resized(regimen, 1.0)

        yield (), unit(0, doses), sizes
        for load in self._loading_doses(start, route):
            if doses != 1 and _infusion_length(load) <= turns(every)[0]:
                smaller = sizes[_largest_doses(amount, sizes) < load.amount]
                yield (load,), unit(1, doses and doses - 1), smaller
        for held_doses in range(1, (self.hold or 0) + 1):
            yield (Regimen(0, start=start.stated),), unit(held_doses, doses), sizes

    def _continuous(self, start: Start, route: InfusionOptions) -> Shapes:
        """Yield the shapes of continuous infusions: alone, and after each loading dose."""
        yield (), Regimen.continuous(1, start=start.after(), compartment=self.compartment), self.rates
        for load in self._loading_doses(start, route):
            if self.rates.min() * _infusion_length(load) >= load.amount:
                raise PkpredError(
                    f"a loading dose of {load.amount:g} over {_infusion_length(load):g} is no faster than the "
                    "infusion that follows it; give its length as " + hint("durations")
                )
            begins = start.after(_infusion_length(load))
            yield (load,), Regimen.continuous(1, start=begins, compartment=self.compartment), self.rates


def _infusion_length(dose: Regimen) -> float:
    if isinstance(dose.rate, float):
        return dose.amount / dose.rate
    return dose.duration if isinstance(dose.duration, float) else 0.0


def _largest_doses(amount: Turns, sizes: np.ndarray) -> np.ndarray:
    """Return the largest dose of a cycle at each of some mean amounts."""
    return sizes * (max(turns(amount)) / mean_of(amount))
