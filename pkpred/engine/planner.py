"""What a list of regimens means for one subject: when each starts and ends, and where its doses go."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pkpred._kernels import kernels
from pkpred.engine.cohort import Cohort, dosed_state
from pkpred.engine.routes import DosePart, Routes, pumped_states
from pkpred.errors import RecordsError, hint
from pkpred.records import Regimen
from pkpred.records.codes import ENDLESS

Plan = tuple[Regimen, ...]
ALL = slice(None)
_DEFAULT_ROUTES = Routes()


class PlannedRow(NamedTuple):
    """The kernels' RecordRow (src/simulation/schedule.pxi). As it is by default, it gives no dose."""

    time: float
    amount: float = 0.0
    rate: float = 0.0
    duration: float = 0.0
    interval: float = 0.0
    level: float = math.nan
    doses: float = 1
    stop: float = math.inf
    period: int = 0
    evid: int = 1
    state: int = 0
    steady: int = 0
    output: int = 0
    censor: int = 0
    occasion: int = 0
    context: int = 0
    uncertain: bool = False
    subject: int = -1


@dataclass(slots=True)
class PlacedRegimen:
    """The regimen at position ``number`` of a plan. ``end`` is when a later one ends it."""

    number: int
    regimen: Regimen
    start: float
    parts: tuple[DosePart, ...]
    end: float = math.inf


class Planner(NamedTuple):
    """For the subject at one position of a cohort."""

    cohort: Cohort
    subject: int = 0

    @property
    def routes(self) -> Routes:
        return _DEFAULT_ROUTES if self.cohort.routes is None else self.cohort.routes[self.subject]

    @property
    def key(self) -> Hashable:
        """Equal for subjects to whom every plan means the same."""
        clock = self.cohort.records.clock
        return (clock and int(clock.origins[self.subject]), self.routes)

    def start(self, regimen: Regimen) -> float:
        """In elapsed time."""
        if isinstance(regimen.start, float):
            return regimen.start
        return float(self.cohort.records.elapsed(regimen.start, self.subject)[0])

    def placed_regimens(self, plan: Plan) -> list[PlacedRegimen]:
        """By start."""
        placed_regimens = [
            PlacedRegimen(number, each, self.start(each), self._parts(each))
            for number, each in enumerate(plan)
        ]
        if len(placed_regimens) > 1:
            placed_regimens.sort(key=lambda placed: (placed.start, not placed.regimen.steady_state))
            running: list[PlacedRegimen] = []
            for later in placed_regimens:
                for earlier in running:
                    if self._ends(later, earlier):
                        earlier.end = later.start
                running = [
                    placed
                    for placed in (*running, later)
                    if min(placed.end, _counted_end(placed)) > later.start
                ]
        return placed_regimens

    def _ends(self, later: PlacedRegimen, earlier: PlacedRegimen) -> bool:
        """A hold ends everything before it. A regimen that goes on ends one with no count into the same state,
        unless the two interleave."""
        first, second, gap = earlier.regimen, later.regimen, later.start - earlier.start
        if second.amount == 0:
            return gap > 0
        shared = {part.state for part in earlier.parts} & {part.state for part in later.parts}
        if not (shared and first.goes_on and first.count is None and second.goes_on):
            return False
        if first.every is None or second.every is None or gap >= first.every * (1 - 1e-12):
            return gap > 0
        if first.every != second.every:
            units = self.cohort.model.units
            one, other = (each.describe(units.amount, units.time) for each in (first, second))
            raise RecordsError(
                f"regimen: {other} starts within the first interval of {one}, so it may replace that or add to it; "
                "give the first a " + hint("count")
            )
        return False

    def _parts(self, regimen: Regimen) -> tuple[DosePart, ...]:
        rate, duration = _as_written(regimen)
        label, routes = regimen.compartment, self.routes
        if label is None and (rate > 0 or duration):
            return (DosePart(routes.infused, 1.0, rate, duration),)
        if label is None and (not rate or any(part.rate == rate for part in routes.given)):
            return routes.given
        try:
            return (
                DosePart(
                    dosed_state(self.cohort.model, self.cohort.compiled, label, rate, 0), 1.0, rate, duration
                ),
            )
        except ValueError as error:
            raise RecordsError("regimen: " + error.args[0]) from None

    def maintained(self, plan: Plan) -> Plan:
        """The regimens that go on, and still run when the last of those starts."""
        repeating = tuple(each for each in plan if each.amount and (each.every or each.amount == math.inf))
        if len(repeating) < 2:
            return repeating
        latest = max(map(self.start, repeating))
        placed_regimens = [placed for placed in self.placed_regimens(plan) if placed.regimen in repeating]
        return tuple(
            placed.regimen
            for placed in placed_regimens
            if min(placed.end, _counted_end(placed)) > latest + 1e-9
        )

    def rows(self, plan: Plan, *, uncertain: bool = False, only: slice = ALL) -> np.ndarray:
        """In the kernels' form, by start. Regimens outside ``only`` give no doses, but still end the others."""
        rows: list[PlannedRow] = []
        steady_since, dosing = None, range(len(plan))[only]
        for placed in self.placed_regimens(plan):
            regimen, start = placed.regimen, placed.start
            if placed.number not in dosing:
                rows.append(PlannedRow(start))
                continue
            count = regimen.count or math.inf if regimen.every and regimen.amount else 1
            if regimen.every and placed.end < math.inf:
                count = min(count, math.ceil((placed.end - start) / regimen.every * (1 - 1e-12)))
            for state, share, rate, duration in placed.parts:
                steady = 0 if not regimen.steady_state else 2 if start == steady_since else 1
                if steady:
                    steady_since = start
                    self._check_steady(steady)
                if (
                    steady and regimen.every is None
                ):  # a constant infusion: its steady state, and then more of it
                    rows.append(PlannedRow(start, rate=rate, state=state, steady=steady))
                    steady = 0
                pumped = (
                    placed.end < math.inf
                    and rate >= 0
                    and (regimen.pumped or pumped_states(self.cohort.model)[state])
                )
                amount = (
                    share * regimen.amount
                    if regimen.amount < math.inf
                    else rate * min(placed.end - start, ENDLESS)
                )
                stop = placed.end if pumped else math.inf
                row = PlannedRow(
                    start, amount, rate, duration, regimen.every or 0,
                    doses=count, stop=stop, state=state, steady=steady, uncertain=uncertain,
                )  # fmt: skip
                rows.append(row)
        return np.array(rows, kernels.ROW_TYPE)

    def _check_steady(self, steady: int) -> None:
        if steady == 2 and not self.cohort.compiled.linear:
            raise RecordsError("regimen: steady states side by side add together only in a linear model")

    def describe(self, plan: Plan) -> str:
        """In words, with what was taken from the records and what ends each regimen."""
        model, words, placed_regimens = self.cohort.model, [], self.placed_regimens(plan)
        for placed in sorted(placed_regimens, key=lambda placed: placed.number):
            regimen = placed.regimen
            text = regimen.describe(model.units.amount, model.units.time)
            if (
                regimen.amount
                and regimen.compartment is None
                and placed.parts != (DosePart(0, 1.0, *_as_written(regimen)),)
            ):
                text += (
                    ", into "
                    + " and ".join(_part_text(part, model.state_names) for part in placed.parts)
                    + (" as recorded" if self.cohort.records.is_dose.any() else "")
                )
            elif regimen.compartment is None and any(placed.parts[0][2:]) and not pumped_states(model)[0]:
                text += f", into {model.state_names[0]}"
            if regimen.amount and placed.end < _counted_end(placed):
                text += f", until {self.cohort.records.time_text(placed.end, model.units.time, self.subject)}"
            if regimen.goes_on and any(_runs_on_beside(earlier, placed) for earlier in placed_regimens):
                text += ", as well as the earlier doses"
            words.append(text)
        return "; ".join(words)


def _as_written(regimen: Regimen) -> tuple[float, float]:
    """RATE and DUR."""
    rate = (
        -1.0 if regimen.rate == "model" else -2.0 if regimen.duration == "model" else float(regimen.rate or 0)
    )
    return rate, regimen.duration if isinstance(regimen.duration, float) else 0.0


def _part_text(part: DosePart, names: tuple[str, ...]) -> str:
    notes = [f"{100 * part.share:.3g}%"] if part.share < 1 else []
    if part.rate < 0:
        notes.append("at the model's rate" if part.rate == -1 else "over the model's duration")
    return f"{names[part.state]} ({', '.join(notes)})" if notes else names[part.state]


def _runs_on_beside(earlier: PlacedRegimen, later: PlacedRegimen) -> bool:
    return earlier.regimen.goes_on and earlier.start < later.start < min(earlier.end, _counted_end(earlier))


def _counted_end(placed: PlacedRegimen) -> float:
    """When a regimen would be over if nothing ended it."""
    regimen, part = placed.regimen, placed.parts[0]
    if regimen.every:
        return placed.start + (regimen.count or math.inf) * regimen.every
    return placed.start + (regimen.amount / part.rate if part.rate > 0 else part.duration)
