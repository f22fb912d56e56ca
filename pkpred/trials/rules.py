"""The regimen that each patient gets at the start, and from a built-in rule at a review."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from pkpred.dosing.recommendation import recommend_each
from pkpred.dosing.search import Search
from pkpred.engine.plans import once_each
from pkpred.errors import PkpredError
from pkpred.inference.batch import Batch
from pkpred.inference.drifting import with_drift
from pkpred.inference.fit import isolating
from pkpred.inference.mode import find_modes
from pkpred.records import Records
from pkpred.records.cycles import Turns, mean_of
from pkpred.trials.arm import Arm
from pkpred.trials.chart import Chart
from pkpred.trials.course import Course, orders_for


def first_courses(chart: Chart, treated: np.ndarray) -> list[Course]:
    """Return each patient's first period, before any review at time 0. Patients who are not ``treated`` get no
    doses.
    """
    arm = chart.arm
    start = chart.arm.start
    patients = np.flatnonzero(treated).tolist()
    recipients = chart.recipients(patients)
    step = start.get("round_to", arm.round_to)

    def by_patient(key: str) -> dict[int, Turns]:
        if key not in start:
            return {}
        return dict(zip(patients, recipients.sized(start[key], step, f"start: {key}"), strict=True))

    amounts = by_patient("amount")
    loadings = by_patient("loading")
    reviews = tuple(when for when in arm.reviews if when)
    orders = orders_for(arm.samples, arm.covariate_samples)
    every = start.get("every", arm.intervals[0])
    undosed = Course(0.0, every, arm.route, reviews, orders, 0 in arm.reviews, count=start.get("count"))
    return [
        replace(undosed, amount=amounts.get(patient, 0.0), loading=cast(float | None, loadings.get(patient)))
        for patient in range(len(treated))
    ]


def searches_for(chart: Chart, patients: np.ndarray, courses: Sequence[Course]) -> list[Search]:
    """Return each patient's candidates under a built-in rule. Patients with the same ones share their search."""
    arm = chart.arm
    recipients = chart.recipients(patients.tolist())
    by_choice = [recipients.sized(amount, arm.round_to, "amounts") for amount in arm.amounts]
    choices = zip(*by_choice, strict=True)
    keys = [(amounts, course.count) for amounts, course in zip(choices, courses, strict=True)]
    route = {} if arm.duration is None else {"duration": arm.duration}

    def search(patient: int) -> Search:
        amounts = sorted(dict.fromkeys(keys[patient][0]), key=mean_of)
        equal = np.array([amount for amount in amounts if not isinstance(amount, tuple)])
        cycles = tuple(amount for amount in amounts if isinstance(amount, tuple))
        count = courses[patient].count
        return Search(equal, arm.intervals, [route], arm.compartment, amount_cycles=cycles, count=count)

    return once_each(keys, search)


def as_advised(
    arm: Arm, batch: Batch, courses: Sequence[Course], searches: Sequence[Search], seed: int
) -> list[Course]:
    """Return each course with the amount, interval and wait that `recommend` ranks first at its review.

    That holds even if they meet no constraint. A choice of no doses keeps the interval that the patient had, and a
    course that is over stays as it is.
    """
    advised = list(courses)
    going = [i for i, course in enumerate(courses) if course.count != 0]
    if not going:
        return advised
    starts = [courses[i].start for i in going]
    going_searches = [searches[i] for i in going]
    recommendations = recommend_each(
        batch.pick(going), arm.target, going_searches, starts, arm.output, seed=seed
    )
    for i, advice in zip(going, recommendations, strict=True):
        family, size = advice.candidates.member(advice.choice.order[advice.subject, 0])
        every = family.unit.every or courses[i].every
        advised[i] = replace(
            courses[i], amount=family.plan(size)[-1].amount, every=every, wait=float(advice.wait)
        )
    return advised


def by_mode(
    arm: Arm, records: Records, courses: list[Course], searches: Sequence[Search], seed: int
) -> np.ndarray:
    """Change the ``courses`` in place by each posterior mode. Return why that failed for each patient, or ""."""
    model = with_drift([arm.model], arm.drift)[0][0]
    failures = np.full(len(courses), "", object)

    def attempt(positions: np.ndarray) -> list[Course]:
        modes = Batch.of(find_modes(model, records.pick(positions)))
        return as_advised(arm, modes, [courses[i] for i in positions], [searches[i] for i in positions], seed)

    for positions, advised in isolating(attempt, np.arange(len(courses))):
        if isinstance(advised, PkpredError):
            failures[positions] = str(advised)
        else:
            for i, course in zip(positions, advised, strict=True):
                courses[i] = course
    return failures
