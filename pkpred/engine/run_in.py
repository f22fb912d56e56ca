"""Reaches the steady state of a cycle by repeating its events into the past.

Where doses add up and covariates stay, each dose of the cycle has a steady state of its own, and their sum is exact.
Otherwise the cycle is run ever more often, and a draw is done once twice as many cycles no longer change its values.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from pkpred._kernels import kernels
from pkpred.engine.schedule import Kind, Schedule
from pkpred.engine.steady_cycles import SteadyCycle, find_mark
from pkpred.errors import PkpredError

Fault = tuple[int, int, int, float, float]  # subject, draw, code, value, time
Walked = tuple[np.ndarray, np.ndarray | None, list[Fault]]  # values (columns, draws), their SDs, and faults
Walk = Callable[[Schedule, np.ndarray, np.ndarray | None], Walked]  # of a schedule, inputs and thresholds
NO_STATE = -1  # as the state that does not settle, where only the output was seen not to
_FEWEST_CYCLES = 8
_MOST_CYCLES = 4096
_MOST_EVENTS = 30_000  # of one subject's past
_NEARLY_SETTLED = 1e-3  # the change that is let pass when no more cycles can be run


def walk_settled(schedule: Schedule, inputs: np.ndarray, threshold: np.ndarray | None, walk: Walk) -> Walked:
    """Walk a schedule that has steady states of cycles. ``walk`` must leave unwanted columns at zero."""
    compiled = schedule.cohort.compiled
    extents = schedule.extents
    owners = np.arange(len(extents)).repeat(extents["columns"])
    counts = np.full(len(extents), _FEWEST_CYCLES)
    most_cycles = np.zeros(len(extents))
    for subject, cycle in schedule.cycles.items():
        if not (compiled.linear and _is_still(schedule, cycle)):
            most_cycles[subject] = min(
                _MOST_CYCLES, max(4 * _FEWEST_CYCLES, _MOST_EVENTS / len(cycle.events))
            )
    values, sds, faults = walk(_with_past(schedule, counts, most_cycles > 0), inputs, threshold)
    unsettled = (most_cycles > 0)[:, None].repeat(inputs.shape[2], axis=1)
    while True:
        for subject, draw, *_ in faults:
            unsettled[subject, draw] = False
        if not unsettled.any():
            return values, sds, [_not_before_the_start(schedule, fault) for fault in faults]
        counts = 2 * counts * unsettled.any(axis=1)
        draws = np.argsort(~unsettled, axis=1, kind="stable")[:, : unsettled.sum(axis=1).max()]
        is_open = np.take_along_axis(unsettled, draws, 1)
        later, later_sds, later_faults = walk(
            _with_past(schedule, counts, most_cycles > 0),
            np.take_along_axis(inputs, draws[:, None], 2),
            None if threshold is None else np.take_along_axis(threshold, draws, 1),
        )
        for fault in later_faults:
            if is_open[fault[:2]]:
                faults.append((fault[0], int(draws[fault[:2]]), *fault[2:]))

        columns, places = is_open[owners].nonzero()
        cells = (columns, draws[owners[columns], places])
        change = _relative_change(values[cells], later[columns, places], owners[columns], cells[1], unsettled)
        values[cells] = later[columns, places]
        if sds is not None and later_sds is not None:
            sds[cells] = later_sds[columns, places]
        is_last = (2 * counts > most_cycles)[:, None]
        for subject, draw in np.argwhere(is_last & (change > _NEARLY_SETTLED)).tolist():
            faults.append((subject, draw, kernels.FaultCode.NO_STEADY_STATE, NO_STATE, -np.inf))
        unsettled = ~is_last & (change > 10 * schedule.cohort.model.solver.rtol)


def _relative_change(
    before: np.ndarray, after: np.ndarray, subjects: np.ndarray, draws: np.ndarray, like: np.ndarray
) -> np.ndarray:
    """Return each draw's greatest change (subjects, draws). Values near 0 are judged against its largest one."""
    largest, change = np.zeros((2, *like.shape))
    with np.errstate(all="ignore"):  # the values of a faulty draw are meaningless
        np.fmax.at(largest, (subjects, draws), np.abs(after))
        sizes = np.abs(after) + 1e-4 * largest[subjects, draws]
        np.fmax.at(change, (subjects, draws), np.abs(after - before) / sizes)
    return change


def _not_before_the_start(schedule: Schedule, fault: Fault) -> Fault:
    """Place a fault of the past at the steady state, since the user knows of no earlier time."""
    cycle = schedule.cycles.get(fault[0])
    return fault if cycle is None else (*fault[:4], max(fault[4], float(cycle.events["time"][0])))


def _is_still(schedule: Schedule, cycle: SteadyCycle) -> bool:
    """Say whether the model's parameters stay the same throughout a cycle."""
    contexts = schedule.cohort.contexts[cycle.events["context"]]
    return bool((contexts == contexts[0]).all())


def _with_past(schedule: Schedule, counts: np.ndarray, is_run_in: np.ndarray) -> Schedule:
    """Return the schedule with ``counts`` (subjects,) of cycles for each mark. With 0, a subject is not walked."""
    parts = []
    for subject, count in enumerate(counts.tolist()):
        events = schedule.of_subject(subject)
        if count and subject in schedule.cycles:
            cycle = schedule.cycles[subject]
            if not is_run_in[subject]:
                past = _each_at_steady_state(cycle)
            else:
                past = _repeated(cycle, count, _is_still(schedule, cycle))
            events = _spliced(events, cycle, past)
        parts.append(events)
    extents = schedule.extents.copy()
    extents["events"] = list(map(len, parts))
    extents["first_event"] = extents["events"].cumsum() - extents["events"]
    extents["columns"] *= counts > 0
    events = np.concatenate(parts, dtype=kernels.EVENT_TYPE)
    return dataclasses.replace(schedule, events=events, extents=extents, cycles={})


def _each_at_steady_state(cycle: SteadyCycle) -> np.ndarray:
    """Return the last cycle, with each dose put at its own steady state, to be added to the others."""
    past = cycle.events[cycle.events["kind"] == Kind.DOSE].repeat(2)
    past["time"] -= cycle.period
    steady = past[::2]
    steady["kind"] = Kind.STEADY
    steady["interval"] = cycle.period
    steady["slot"] = 2
    return past


def _repeated(cycle: SteadyCycle, count: int, is_still: bool) -> np.ndarray:
    """Return the last ``count`` cycles. Before them come equal doses at steady state, if those can stand in."""
    doses = cycle.events[cycle.events["kind"] == Kind.DOSE]
    events = doses if is_still else cycle.events
    past = events[np.tile(np.arange(len(events)), count)]
    past["time"] -= cycle.period * np.arange(count, 0, -1).repeat(len(events))
    if not is_still or (doses["state"] != doses["state"][0]).any():
        return past
    # With the same mean rate and the same centre of mass, they leave the same amount in a patient who forgets
    # slowly, and they have a steady state just if the cycle has one.
    interval = cycle.period / len(doses)
    centre = np.average(doses["time"], weights=doses["amount"]) - (count + 1) * cycle.period
    equal = doses[:1].repeat(1 + len(doses))
    equal["amount"] = doses["amount"].mean()
    equal["time"] = centre + interval * (np.append(0, np.arange(len(doses))) - (len(doses) - 1) / 2)
    equal["kind"][0] = Kind.STEADY
    equal["interval"][0] = interval
    equal["slot"][0] = 1
    past = np.concatenate([equal, past])
    return past[np.argsort(past["time"], kind="stable")]


def _spliced(events: np.ndarray, cycle: SteadyCycle, past: np.ndarray) -> np.ndarray:
    """Return a subject's events with the ``past`` in place of the mark, on a clock that is turned back for it."""
    mark = find_mark(events)
    assert mark is not None
    if mark == len(events) - 1:  # nothing is asked after it
        return events[:mark]
    is_question = np.isin(events["kind"][:mark], (Kind.OUTPUT, Kind.OPEN_WINDOW, Kind.CLOSE_WINDOW))
    if is_question.any() and events["kind"][:mark][is_question][-1] == Kind.OPEN_WINDOW:
        raise PkpredError("the window opens before the cycle is at steady state; let it open at its start")
    turn_back = cycle.events[:1].copy()
    turn_back["time"] = past["time"][0]
    turn_back["slot"] = 1
    later = events[mark:].copy()
    later["kind"][0] = Kind.CONTEXT
    later["slot"][0] = -1
    return np.concatenate([events[: mark * is_question.any()], turn_back, past, later])
