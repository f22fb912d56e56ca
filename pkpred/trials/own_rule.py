"""The user's own rule: what it is shown at a review, and what its answer does to a patient's course."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pkpred import arguments
from pkpred.arguments import Arrays
from pkpred.dosing.comparison import Comparison
from pkpred.errors import FitError, Message, PkpredError, Place, SolverError, at
from pkpred.forecasting.amounts import follows_covariates
from pkpred.records import Records, Regimen, regimen_list
from pkpred.records.cycles import plain_turns, read_turns, time_to_dose, turned
from pkpred.running.batches import check_plans
from pkpred.trials.amounts import Amount, read_amount, read_dose, texts_in
from pkpred.trials.arm import Arm, check_changing, check_measurable, in_units, read_covariate_samples
from pkpred.trials.chart import Chart
from pkpred.trials.course import (
    AtDose,
    Course,
    Route,
    When,
    check_due,
    orders_for,
    read_count,
    read_times,
)

_ANSWERS = ("amount", "every", "regimen", "loading", "count", "samples", "covariate_samples", "next_review")


def by_function(chart: Chart, patients: np.ndarray, records: Records, courses: list[Course]) -> np.ndarray:
    """Change the ``courses`` in place by the user's rule. Return why it failed for each patient, or ""."""
    arm = chart.arm
    failures = np.full(len(courses), "", object)
    rule: Callable[[dict[str, Any]], Any] = arm.rule  # type: ignore[assignment]
    columns = _columns(arm, records)
    for i, (id, course) in enumerate(zip(records.ids, courses, strict=True)):
        if chart.lacks_a_level(patients[i]):
            failures[i] = "true model: a level could not be simulated, so the rule was not asked"
            continue
        patient = _shown_to_rule(chart, patients[i], course, records, i, columns)
        try:
            answer = rule(patient)
        except (FitError, SolverError) as error:
            failures[i] = str(error)
            continue
        except Exception as error:
            _name_the_review(error, failed_review(patient))
            raise
        place = f"subject {id}, at {course.start:g}: the rule's answer"
        courses[i] = _answered(chart, patients[i], course, answer, place)
    return failures


def _columns(arm: Arm, records: Records) -> Arrays:
    """Return the columns of the records that a rule is shown, under the names that a data set gives them."""
    return {
        "TIME": records.time,
        "EVID": records.evid,
        "AMT": records.amount,
        "RATE": records.rate,
        "DUR": records.duration,
        "II": records.interval,
        "ADDL": records.addl,
        "DV": records.level,
        "CENS": records.censor,
        **({"DVID": records.output} if arm.output else {}),
        **records.others,
    }


def _shown_to_rule(
    chart: Chart, patient: int, course: Course, records: Records, subject: int, columns: Arrays
) -> dict[str, Any]:
    """Return a rule's argument for one ``patient`` of the chart, who is that ``subject`` of the records."""
    id = records.ids[subject]
    rows = slice(records.offsets[subject], records.offsets[subject + 1])
    measured = ~np.isnan(records.level[rows])
    routed = chart.arm.compartment or any(records.compartment[rows])
    return {
        "id": id,
        "time": course.start,
        "dose": course.doses + 1,
        "amount": plain_turns(course.amount),
        "every": plain_turns(course.every),
        "count": course.count,
        "covariates": chart.latest(patient),
        "level_times": records.time[rows][measured].tolist(),
        "levels": records.level[rows][measured].tolist(),
        "records": {
            "ID": [id] * len(measured),
            **{name: values[rows].tolist() for name, values in columns.items()},
            **({"CMT": records.compartment[rows].tolist()} if routed else {}),
        },
    }


def failed_review(patient: Mapping[str, Any]) -> Message:
    """Return the words that lead an error of a rule, given the rule's argument."""
    return at(Place(patient["id"], detail=f"review at {patient['time']:g}"), "the rule failed")


def _name_the_review(error: Exception, review: Message) -> None:
    """Lead an error's message with the review, or else add that as a note. It keeps its class and its traceback."""
    if len(error.args) == 1 and isinstance(error.args[0], str):
        message = review + ": " + error.args[0]
        error.args = (message if isinstance(error, PkpredError) else str(message),)
    if review not in str(error):
        error.add_note(str(review))


def _answered(chart: Chart, patient: int, course: Course, answer: Any, place: str) -> Course:
    """Return the course as a rule's answer changes it."""
    if not isinstance(answer, Mapping):
        parts = answer if isinstance(answer, list | tuple) else [answer]
        is_regimen = any(isinstance(part, Regimen | Comparison) for part in parts)
        answer = {"regimen" if is_regimen else "amount": answer}
    if isinstance(answer.get("regimen"), Comparison):
        answer = {**answer, "regimen": answer["regimen"].regimen}
    answer = {key: x for key, x in arguments.table(answer, place, _ANSWERS).items() if x is not None}
    arm = chart.arm
    answer = in_units(answer, arm.model.units, f"{place}: ")

    def sized(amount: Amount, round_to: float | None, name: str) -> Any:
        if round_to is None and not texts_in([amount]):
            return amount
        return chart.recipients([patient]).sized(amount, round_to, f"{place}: {name}")[0]

    if "regimen" in answer:
        if answer.keys() & {"amount", "every"}:
            raise PkpredError(f"{place} has a regimen, so it cannot have amount or every")
        if "count" in answer and any(
            getattr(part, "count", None) for part in arguments.listed(answer["regimen"])
        ):
            raise PkpredError(f"{place} has a count, and so has its regimen; give one")
        course = _on_regimen(arm, course, answer["regimen"], sized, place)
    changes: dict[str, Any] = {}
    for key, read in (("amount", read_amount), ("loading", read_dose)):
        if key in answer:
            changes[key] = sized(read(answer[key], f"{place}: {key}"), arm.round_to, key)
    if "every" in answer:
        changes["every"] = read_turns(answer["every"], f"{place}: every", 1e-9)
    if "count" in answer:
        changes["count"] = read_count(answer["count"], f"{place}: count", 0)
    course = replace(course, **changes)
    if course.count is None and arm.judges_whole_course:
        raise PkpredError(f"{place} needs a count, since the target is over the course and start has none")
    if answer.keys() & {"samples", "covariate_samples", "next_review"}:
        course = _with_visits(chart, course, answer, place)
    if course.end in course.reviews:  # one that is tied to a dose cannot miss it
        check_due(course.end, course.every, course.start + course.wait, place, course.count)
    return course


def _with_visits(chart: Chart, course: Course, answer: Mapping[str, Any], place: str) -> Course:
    """Return the course with the samples and the review that a rule's answer asks for."""
    samples = read_times(answer.get("samples", []), f"{place}: samples")
    covariates = read_covariate_samples(answer.get("covariate_samples", {}), f"{place}: covariate_samples")
    check_changing(covariates, chart.participants.changing, f"{place}: covariate_samples")
    if samples:
        check_measurable(chart.arm)
    orders = orders_for(samples, covariates)
    for when, name in orders:
        _check_ahead(course, when, f"{place}: the sample of {name or 'the level'}")
    course = replace(course, orders=course.orders + orders)
    if "next_review" in answer:
        reviews = read_times(answer["next_review"], f"{place}: next_review", reviews=True)
        if len(reviews) != 1:
            raise PkpredError(f"{place}: next_review has {len(reviews)} values; give one")
        _check_ahead(course, reviews[0], f"{place}: next_review")
        later = (when for when in course.reviews if course.time_of(when) > course.time_of(reviews[0]))
        course = replace(course, reviews=(reviews[0], *later))
    return course


def _check_ahead(course: Course, when: When, place: str) -> None:
    """Refuse a sample or review that does not come after the review that asks for it."""
    if isinstance(when, AtDose) and when.dose <= course.doses:
        raise PkpredError(f"{place} is tied to dose {when.dose}, but the next is dose {course.doses + 1}")
    if course.time_of(when) <= course.start:
        raise PkpredError(f"{place} is at {course.time_of(when):g}; it must be later than this review")


def _on_regimen(arm: Arm, course: Course, answer: Any, sized: Callable[..., Any], place: str) -> Course:
    """Return the course on the regimen that a rule answered.

    That may be a list as `recommend` makes it: a hold, a loading dose and the maintenance doses.
    """
    plan = arguments.listed(answer)
    are_regimens = all(isinstance(part, Regimen) for part in plan)
    plan = list(regimen_list(plan, arm.model.units)) if are_regimens else []
    for i, regimen in enumerate(plan):
        if regimen.amount != math.inf:
            amount = sized(regimen.amount, regimen.round_to or arm.round_to, "amount")
            plan[i] = replace(regimen, amount=amount, round_to=None)
    if not plan or follows_covariates(tuple(plan)):
        raise PkpredError(
            f"{place}: a regimen must be a Regimen whose rate, if any, is a number; or a list of them"
        )
    for part in plan:
        if not isinstance(part.start, float) or part.start < course.start:
            raise PkpredError(f"{place}: a regimen starts at {part.start}; give a time from this review on")
    if not plan[0].amount and plan[0].start == course.start:
        plan = plan[1:]
    if not plan:
        return replace(course, amount=0.0)
    first, last = plan[0], plan[-1]
    if last.every is None or last.steady_state:
        raise PkpredError(
            f"{place}: the regimen must repeat until the next review or its count: give it every, and no steady state"
        )
    route = Route(last.duration, last.rate, last.compartment or arm.compartment)
    loading = first.amount if len(plan) > 1 else None
    wait = first.start - course.start
    loaded = int(loading is not None)
    amount = turned(last.amount, -loaded)
    every = turned(last.every, -loaded)
    if loaded and (
        first.every
        or plan
        != [
            replace(last, amount=loading, start=first.start, every=None, count=first.count),
            replace(last, start=first.start + time_to_dose(every, 1)),
        ]
    ):
        raise PkpredError(
            f"{place}: only one loading dose can come before the regimen: one interval earlier, and given alike"
        )
    count = course.count if last.count is None else last.count + loaded
    course = replace(course, amount=amount, every=every, route=route, wait=wait, loading=loading, count=count)
    try:
        for model in (arm.model, arm.true_model) if route != arm.route else ():
            check_plans(model, None, [course.plan])
    except PkpredError as error:
        raise error.within(place) from None
    return course
