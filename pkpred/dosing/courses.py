"""Courses of a counted number of doses, and whether a target's window holds them."""

import dataclasses
import math

import numpy as np

from pkpred.dosing.candidates import Candidates, earliest
from pkpred.engine.planner import Plan, Planner
from pkpred.records import Regimen
from pkpred.records.cycles import mean_of, time_to_dose

_INSTANT = 1e-9


def last_dose(regimen: Regimen, planner: Planner) -> tuple[float, float]:
    """Return when a regimen's last dose starts, which is infinite if it has no end, and the interval after that."""
    if regimen.every is None:
        return (math.inf if regimen.amount == math.inf else planner.start(regimen)), 0.0
    if regimen.count is None:
        return math.inf, 0.0
    last = time_to_dose(regimen.every, regimen.count - 1)
    return planner.start(regimen) + last, time_to_dose(regimen.every, regimen.count) - last


def _course(plan: Plan, planner: Planner) -> tuple[float, float, float]:
    """Return the times of a plan's first and last doses, and the interval after the last. With none, all are NaN."""
    dosed = [regimen for regimen in plan if regimen.amount]
    if not dosed:
        return math.nan, math.nan, math.nan
    return min(map(planner.start, dosed)), *max(last_dose(regimen, planner) for regimen in dosed)


def window_end(candidates: Candidates) -> float:
    """Return when the last of the target's windows ends; minus infinity if it has none."""
    return max((criterion.span[1] for criterion in candidates.criteria if criterion.span), default=-math.inf)


def carried_on(present: Regimen, candidates: Candidates) -> Plan | None:
    """Return the present regimen as a plan. Over a whole course, it lasts as long as the longest candidate."""
    if window_end(candidates) < math.inf:
        return (present,)
    planner = candidates.planner
    ends = [sum(last_dose(family.unit, planner)) for family in candidates.families if family.unit.amount]
    length = max(ends, default=-math.inf) - planner.start(present)
    if not (present.every and 0 < length < math.inf):
        return None
    return (dataclasses.replace(present, count=max(round(length / mean_of(present.every)), 1)),)


def left_out(candidates: Candidates) -> np.ndarray | None:
    """Mark the candidates whose counted doses run past a window over which the target adds up the whole course.

    A window is taken to do so if it has an unscaled AUC, and either begins before the candidates, or ends after all
    the doses of one of them. Without such a window the result is None.
    """
    spans = [
        criterion.span
        for criterion in candidates.criteria
        if criterion.span and criterion.target.measure == "auc" and criterion.target.per is None
    ]
    spans = [span for span in spans if span[1] < math.inf]  # a whole course leaves nothing out
    if not spans:
        return None
    begin, end = max(spans, key=lambda span: span[1])
    courses = np.empty((len(candidates), 3))
    for family in candidates.families:
        courses[family.positions] = _course((*family.lead, family.unit), candidates.planner)
    first, last, interval = courses.T
    spare_time = end - last
    start = candidates.planner.start(earliest(candidates.families, candidates.planner))
    if not ((spare_time > _INSTANT) | ((last < math.inf) & (begin < start))).any():
        return None
    # A delay may use up spare time, but none of the last dose's own interval, whose area would go uncounted.
    delay = first - np.nanmin(first)
    return (last < math.inf) & (
        (spare_time <= _INSTANT) | (spare_time + _INSTANT < np.minimum(interval, spare_time + delay))
    )
