"""The best of a grid of practical regimens, for each subject of a batch."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pkpred.arguments import TableLike, Time, Window
from pkpred.dosing.candidates import Candidates
from pkpred.dosing.choice import Choice, choose
from pkpred.dosing.comparison import Candidate, Comparison, candidates_of
from pkpred.dosing.findings import at_the_edge
from pkpred.dosing.given import given_doses
from pkpred.dosing.in_step import turned_search
from pkpred.dosing.loading import (
    NOT_AT_STEADY_STATE,
    first_day_target,
    has_no_doses,
    least_that_serves,
    loading_search,
    loading_sentences,
    loads_for,
)
from pkpred.dosing.present import Present
from pkpred.dosing.search import NumbersOrCycles, Search, Start
from pkpred.dosing.starts import first_starts, reason_for_start, start_at
from pkpred.dosing.steady_state import NOT_WITH_ADHERENCE
from pkpred.dosing.target import Target, TargetLike, as_target
from pkpred.engine.planner import Planner
from pkpred.engine.routes import pumped_states
from pkpred.engine.sessions import Sessions
from pkpred.errors import Finding, PkpredError, hint
from pkpred.forecasting.adherence import Adherence
from pkpred.forecasting.what_if import supposed_sessions
from pkpred.inference.averaging import AnyPosterior, batch_of
from pkpred.inference.batch import Batch
from pkpred.quantities import Quantities, QuantityLike
from pkpred.records import Regimen
from pkpred.records.codes import ENDLESS
from pkpred.records.cycles import doses_within
from pkpred.units import length_text, unstated_unit, usual_span

_ROUNDS = 3  # of waiting, since the best regimen may differ after a wait


@dataclass(frozen=True, eq=False, repr=False)
class Recommendation(Comparison):
    """A `Comparison` of the candidates that `recommend` made.

    ``wait`` is how long after the start they all begin, because the level is high now. ``start_reason``
    says why they start when they do, unless that was given or a cycle in the records proves it.
    ``first_day`` is the choice of a loading dose for a patient with no doses yet, and the subject's place in it.
    """

    wait: float = 0.0
    start_reason: str = ""
    first_day: tuple[Choice, int] | None = None

    @property
    def safety_sentences(self) -> list[str]:
        """The sentences of a `Comparison`, and what a loading dose does."""
        return [*super().safety_sentences, *(loading_sentences(*self.first_day) if self.first_day else ())]

    def _candidate(self, position: int) -> Candidate:
        """Return the candidate at a position. A wait needs no hold before it, unless the records have doses to stop."""
        plan = self.candidates.plan(position)
        if self.wait and len(plan) == 2:
            doses = given_doses(self.scenario.branches[0].draws.cohort, 0, ENDLESS)
            if all(dose.end < self.scenario.starts[0] for dose in doses):
                return plan[1]
        return super()._candidate(position)

    def _wait_text(self) -> str:
        records = self.scenario.batch.records
        unit = self.scenario.batch.model.units.time
        until = records.time_text(self.scenario.starts[0] + self.wait, unit)
        return f"the level is too high for a dose now, so doses wait {length_text(self.wait, unit)}, until {until}"

    def _notes(self) -> list[str]:
        notes = [self._wait_text()] if self.wait else []
        if self.start_reason:
            scenario = self.choice.scenario
            unit = scenario.batch.model.units.time
            due = scenario.batch.records.time_text(scenario.starts[self.subject], unit, self.subject)
            notes.append(f"the next dose is taken to be due at {due}, since {self.start_reason}")
        return [*notes, *self._session_notes(), *super()._notes()]

    def _session_notes(self) -> Iterator[str]:
        """Yield a note if the doses begin during a session, which takes away part of a dose as it is given."""
        scenario = self.choice.scenario
        begins = float(scenario.starts[self.subject]) + self.wait
        for rule in scenario.branches[0].cohort.rules[self.subject]:
            if isinstance(rule.value, Sessions) and rule.since <= begins < rule.until:
                times, values = rule.value.steps(begins, begins)
                if values[0]:
                    ends = scenario.batch.records.time_text(
                        times[1], scenario.batch.model.units.time, self.subject
                    )
                    yield f"the doses begin during a session of {rule.name}; for doses after it, start at {ends}"

    def _findings_on_candidates(self) -> Iterator[Finding]:
        yield from super()._findings_on_candidates()
        if self.wait:
            yield Finding("waits", self._wait_text())
        if self.best is not None:
            yield from at_the_edge(self.choice, self.subject, self.best)


def check_search(search: Search, target: Target, adherence: Adherence | None) -> None:
    """Refuse uncertain adherence or held doses under a target that is judged only at steady state."""
    if adherence is not None and target.is_steady:
        raise PkpredError(NOT_WITH_ADHERENCE)
    if search.hold and target.is_steady:
        raise PkpredError("a held dose" + NOT_AT_STEADY_STATE)


def recommend_each(
    batch: Batch,
    target: Target,
    search: Search | list[Search],
    starts: list[Any],
    output: str | None,
    **conditions: Any,
) -> list[Recommendation]:
    """Return each subject's recommendation, from its start or, where that is None, from its next dose.

    The best regimen can move the start, by its interval or by needing a wait, so the subjects whose start has moved
    are advised again. ``search`` is one for all, or a list with each subject's, which needs nothing filled in.
    ``conditions`` are those of `choose`.
    """
    cohort = batch.members[0].cohort
    is_new = has_no_doses(cohort.records)
    if isinstance(search, list):
        stated_searches = searches = search
    else:
        stated_searches = [search] * len(batch)
        searches = loads_for(search, cohort, is_new)
    sessions = supposed_sessions(conditions.get("covariates"), batch.models, cohort)
    begins, presents, searches = first_starts(batch, starts, searches, sessions)
    advice: list[Any] = [None] * len(batch)
    subjects = list(range(len(batch)))
    for attempt in range(_ROUNDS + 1):
        candidates = _candidates(batch, target, searches, presents, [begins[i] for i in subjects], output)
        practices = [searches[subject].practice for subject in subjects]
        choices = choose(batch.pick(subjects), target, candidates, practices=practices, **conditions)
        moved = {}
        for subject, (choice, position) in zip(subjects, choices, strict=True):
            start = begins[subject]
            present = presents[subject] if starts[subject] is None else None
            again = partial(
                _recommend_one, target, stated_searches[subject], starts[subject], output, conditions
            )
            reason = reason_for_start(start, present, cohort) if present else ""
            advice[subject] = Recommendation(choice, position, again, start.wait, reason)

            every = choice.first_plans[position][-1].every
            due = present.next_dose(every or 0.0) if present else start.elapsed
            # The advised interval sets the start, which may change the advice. In doubt the start is the later.
            must_move = due > start.elapsed or (due < start.elapsed and attempt == 0)
            if must_move and not start.wait:
                moved[subject] = start_at(batch, subject, due)
            elif stated_searches[subject].hold is None and position in choice.waits:
                moved[subject] = dataclasses.replace(start, wait=start.wait + choice.waits[position])
                skipped = int(doses_within(every, choice.waits[position])) if every else 0
                searches[subject] = turned_search(searches[subject], skipped)
        if not moved:
            break
        subjects = list(moved)
        begins = [moved.get(subject, start) for subject, start in enumerate(begins)]
    new_starts = [
        begins[subject] for subject in np.flatnonzero(is_new).tolist() if searches[subject].first_loads
    ]
    return _with_loading(batch, advice, searches, new_starts, output, conditions)


def _with_loading(
    batch: Batch,
    advice: list[Recommendation],
    searches: Sequence[Search],
    starts: list[Start],
    output: str | None,
    conditions: dict[str, Any],
) -> list[Recommendation]:
    """Return the advice with the best loading dose before the best regimen, for the subjects of these ``starts``."""
    cohort = batch.members[0].cohort
    day = usual_span(batch.model.units.time)
    by_target: dict[Target, dict[int, Candidates]] = {}  # the limits of the first day may differ by subject
    for start in starts:
        search = searches[start.subject]
        steady = advice[start.subject]
        if steady.best is None:
            continue
        regimen = steady.candidates.plan(steady.best)[-1]
        if regimen.goes_on:
            planner = Planner(cohort, start.subject)
            families = loading_search(search, regimen).families(
                start, *_route_to_try(planner, None, search.compartment)
            )
            direction = partial(steady.choice.direction, steady.subject)
            target = first_day_target(steady.target, search.practice.ceilings, regimen, day, direction)
            by_target.setdefault(target, {})[start.subject] = candidates_of(families, target, planner, output)
    if not by_target:
        return advice
    first_days: dict[int, tuple[Choice, int]] = {}
    for target, candidates in by_target.items():
        first_day_choices = choose(
            batch.pick(list(candidates)), target, list(candidates.values()), **conditions
        )
        first_days |= zip(candidates, first_day_choices, strict=True)
    loaded = {choice: list(choice.candidates) for choice in {steady.choice for steady in advice}}
    for subject, (choice, position) in first_days.items():
        steady = advice[subject]
        best_load = least_that_serves(choice, position)
        if best_load is not None and steady.best is not None:
            plans = {steady.best: choice.candidates[position].plan(best_load)}
            loaded[steady.choice][steady.subject] = dataclasses.replace(steady.candidates, loaded=plans)
    choices = {choice: dataclasses.replace(choice, candidates=loaded[choice]) for choice in loaded}
    return [
        dataclasses.replace(steady, choice=choices[steady.choice], first_day=first_days.get(subject))
        for subject, steady in enumerate(advice)
    ]


def _recommend_one(
    target: Target, search: Search, start: Any, output: str | None, conditions: Any, batch: Batch
) -> Recommendation:
    return recommend_each(batch, target, search, [start], output, **conditions)[0]


def _candidates(
    batch: Batch,
    target: Target,
    searches: Sequence[Search],
    presents: Sequence[Present | None],
    starts: list[Start],
    output: str | None,
) -> list[Candidates]:
    """Return the candidates for the subject of each start. Subjects who would have the same ones share them."""
    cohort = batch.members[0].cohort
    by_key: dict[Any, Candidates] = {}
    candidates = []
    for start in starts:
        search = searches[start.subject]
        planner = Planner(cohort, start.subject)
        present = presents[start.subject]
        pumped_only = present and present.rate is not None and not present.route
        if pumped_only and not search.routes and (search.intervals or search.loading):
            raise unstated_unit(
                "without "
                + hint("durations")
                + ", a dose that follows a continuous infusion is given over an hour"
            )
        route, compartment, infusible = _route_to_try(planner, present, search.compartment)
        depends_on_records = cohort.records.clock or target.counts_from_doses or search.course
        sole_subject = start.subject if depends_on_records else None
        key = (search, start.stated, start.wait, planner.key, *route.items(), compartment, sole_subject)
        if key not in by_key:
            by_key[key] = candidates_of(
                search.families(start, route, compartment, infusible), target, planner, output, start.wait
            )
        candidates.append(by_key[key])
    return candidates


def _route_to_try(planner: Planner, present: Present | None, wanted: Any) -> tuple[dict[str, Any], Any, bool]:
    """Return the route and compartment to try, and whether a dose there can be slowed.

    The route is that of the present doses only if they go to the same place, so tablets inherit no infusion time.
    """
    compartment = present.compartment if wanted is None and present else wanted
    state = 0
    if compartment:
        placed = planner.placed_regimens((Regimen(1, start=0, compartment=compartment),))[0]
        state = placed.parts[0].state
    route = present.route if present and (wanted is None or state == present.state) else {}
    return route, compartment, bool(pumped_states(planner.cohort.model)[state])


def recommend(
    posterior: AnyPosterior,
    target: TargetLike,
    *,
    start: Time | None = None,
    amounts: NumbersOrCycles | None = None,
    intervals: NumbersOrCycles | None = None,
    durations: Quantities | None = None,
    continuous: Quantities | None = None,
    loading: Quantities | None = None,
    hold: int | None = None,
    max_dose: QuantityLike | None = None,
    max_daily: QuantityLike | None = None,
    max_rate: QuantityLike | None = None,
    max_exposure: str | None = None,
    count: int | None = None,
    compartment: str | int | None = None,
    window: Window | None = None,
    from_start: bool = False,
    seed: int | None = None,
    threads: int | None = None,
    output: str | None = None,
    adherence: Adherence | None = None,
    covariates: TableLike | None = None,
) -> Recommendation:
    """Find the regimen most likely to meet a target, of all combinations of amounts, intervals and durations.

    If no candidate meets the constraints, ``.regimen`` is None and ``.statement`` says so. Any amount, rate or time
    may be text with its unit, such as "15 mg/kg" or "8 weeks".

    Parameters
    ----------
    target
        A `Target`, its dict or its text, or the name of one of the model's targets.
    start
        When the next dose is due; by default when the present regimen has it, or one advised interval after the
        last if that is shorter or the records prove no regimen. Recorded doses from then on are replaced.
    amounts, intervals, durations
        One number or several of each; a duration of 0 is a bolus or an oral dose. An inner sequence of amounts or
        intervals is a cycle, which is turned to keep the days of the present one unless ``start`` is given. By
        default doses are given like the last recorded one, but no faster than ``max_rate``. What is left out comes
        from the model's [search] table, if it has one.
    continuous
        Rates of continuous infusion to try, as amount per time.
    loading
        Amounts to try as a larger first dose, as well as none. Under a target at steady state they are for a patient
        with no doses yet: the best regimen gets the least that serves the aim over the first day.
    hold
        Also try leaving out the first doses, up to this many. Without it, doses wait while the level is too high.
    max_dose, max_daily, max_rate
        Limits on one dose, on the mean maintenance amount per day, and on the rate of an infusion.
    max_exposure
        A limit such as "P(AUC24 > 600) <= 0.5", or "none". Each of the model's limits holds until it is replaced.
    count, compartment
        Those of each `Regimen`. The default compartment is that of the last recorded dose.

    The other arguments are those of `compare`.
    """
    batch = batch_of(posterior)
    aim = as_target(target, batch.model, window, from_start, output)
    search = Search.read(
        batch.model, target, aim,
        amounts=amounts, intervals=intervals, durations=durations, continuous=continuous, loading=loading,
        hold=hold, max_dose=max_dose, max_daily=max_daily, max_rate=max_rate, count=count, compartment=compartment,
        max_exposure=max_exposure,
    )  # fmt: skip
    check_search(search, aim, adherence)
    conditions = {"seed": seed, "threads": threads, "adherence": adherence, "covariates": covariates}
    return recommend_each(batch, aim, search, [start], output, **conditions)[0]
