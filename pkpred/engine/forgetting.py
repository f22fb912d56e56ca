"""Walks a long run of equal doses over many occasions only as far back as each draw remembers.

Where the kinetics are linear, what earlier doses leave does not hang on the later ones. So a washout from the start of
an occasion shows all that the occasions before it could change. If that is nothing, the draw can start from that
occasion's own steady state. No event moves, so the occasions that are walked keep their random effects.
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pkpred._kernels import kernels
from pkpred.engine.run_in import Fault, Walk, Walked
from pkpred.engine.schedule import Kind, Schedule
from pkpred.engine.steady_cycles import reads_time

_FEWEST_DOSES = 24  # of a run that is worth shortening
_SHARES = np.array([1, 2, 4, 8]) / 14  # of the run, for the washouts to try in turn
# The share of a level that a washout may leave. The margin is for occasions whose levels differ a thousandfold.
_OF_RTOL = 1e-3
_OF_ROUNDING = 1e-14


class _Run(NamedTuple):
    """A subject's ``events``, with the positions of a steady state, its later ``doses``, and the first question."""

    events: np.ndarray
    steady: int
    doses: np.ndarray
    asked: int

    def occasion(self, share: float) -> np.ndarray:
        """Return the positions of the doses on the occasion that lies some share of the run back."""
        doses = self.events[self.doses]
        dose = doses[int(len(doses) * (1 - share))]
        return self.doses[(doses["occasion"] == dose["occasion"]) & (doses["day"] == dose["day"])]

    def _steady_at(self, dose: int) -> np.ndarray:
        steady = self.events[[dose]]
        for name in ("kind", "slot", "interval"):
            steady[name] = self.events[name][self.steady]
        return steady

    def shortened(self, share: float) -> np.ndarray:
        """Return the events with a steady state at that occasion's last dose. A walk passes over what comes before."""
        dose = self.occasion(share)[-1]
        return np.concatenate([self.events[:dose], self._steady_at(dose), self.events[dose:]])

    def washout(self, share: float) -> np.ndarray:
        """Return events that stop the doses as that occasion starts, and ask for the level then and at the run's end.

        Both levels are just before a dose is due, so doses that a long lag holds back are seen too.
        """
        first, last = self.occasion(share)[0], self.doses[-1]
        levels = self.events[[first, last]]
        levels["kind"] = Kind.OUTPUT
        levels["state"] = self.events["state"][self.asked]
        levels["slot"] = 0, 1
        between = self.events[first:last]
        changes = between[between["kind"] == Kind.CONTEXT]
        return np.concatenate([self.events[:first], self._steady_at(first), levels[:1], changes, levels[1:]])


def walk_remembered(
    schedule: Schedule, inputs: np.ndarray, threshold: np.ndarray | None, walk: Walk
) -> Walked:
    """Walk a schedule, with each draw's run of doses as short as leaves its values the same."""
    runs = _runs(schedule)
    if not runs:
        return walk(schedule, inputs, threshold)
    compiled = schedule.cohort.compiled
    tolerance = _OF_ROUNDING if compiled.to_rounding else _OF_RTOL * schedule.cohort.model.solver.rtol
    is_left = np.ones(inputs[:, 0].shape, bool)
    may_forget = is_left & np.isin(np.arange(len(inputs)), list(runs))[:, None]
    parts = []
    for share in _SHARES:
        if not may_forget.any():
            break
        remains = _remains(_washouts(schedule, runs, share), inputs, may_forget, walk)
        forgets = may_forget & (remains <= tolerance)
        if forgets.any():
            parts.append(
                (_with_events(schedule, {i: run.shortened(share) for i, run in runs.items()}), forgets)
            )
        is_left &= ~forgets
        may_forget &= is_left & (remains <= tolerance ** (0.5 * share / _SHARES[-1]))
    return _walk_parts([*parts, (schedule, is_left)], inputs, threshold, walk)


def _runs(schedule: Schedule) -> dict[int, _Run]:
    """Return by subject the long runs of planned doses from a steady state, in which only the occasion changes."""
    cohort, compiled = schedule.cohort, schedule.cohort.compiled
    is_planned = schedule.events["row"] >= np.diff(cohort.records.offsets)[schedule.subject_index]
    is_steady = is_planned & (schedule.events["kind"] == Kind.STEADY)
    counts = np.bincount(schedule.subject_index[is_steady], minlength=len(schedule.extents))
    is_plain = (counts == 1) & (schedule.extents["columns"] > 0) & (schedule.extents["resumed_at"] == 0)
    if (
        not is_plain.any()
        or compiled.interpolates
        or cohort.drawn_ages
        or reads_time(cohort.model, compiled.inputs)
    ):
        return {}
    runs = {subject: _run_of(schedule, subject) for subject in np.flatnonzero(is_plain).tolist()}
    return {subject: run for subject, run in runs.items() if run}


def _run_of(schedule: Schedule, subject: int) -> _Run | None:
    events = schedule.of_subject(subject)
    steady = np.flatnonzero(events["kind"] == Kind.STEADY)[-1]
    (questions,) = np.nonzero((events["kind"] == Kind.OUTPUT) | (events["kind"] == Kind.OPEN_WINDOW))
    run = events[steady + 1 : questions[0] if len(questions) else 0]
    is_dose = run["kind"] == Kind.DOSE
    if is_dose.sum() < _FEWEST_DOSES:
        return None
    start, doses, output = events[steady], run[is_dose], events["state"][questions[0]]
    due = start["time"] + start["interval"] * np.arange(len(doses) + 1)
    is_regular = np.allclose(doses["time"], due[:-1], rtol=1e-13, atol=0) and (
        events["time"][questions[0]] <= due[-1] + 1e-9 * start["interval"]
    )
    contexts = schedule.cohort.contexts[run["context"]]
    is_plain = (
        start["slot"] == 1
        and (
            (doses["row"] == start["row"]) & (doses["amount"] == start["amount"]) & (doses["slot"] < 0)
        ).all()
        and (is_dose | (run["kind"] == Kind.CONTEXT)).all()
        and (contexts == contexts[0]).all()
        and (events["state"][questions] == output).all()
        and schedule.cohort.compiled.outputs[output].proportional
    )
    return (
        _Run(events, steady, steady + 1 + np.flatnonzero(is_dose), questions[0])
        if is_regular and is_plain
        else None
    )


def _with_events(schedule: Schedule, events: Mapping[int, np.ndarray]) -> Schedule:
    """Return a schedule in which some subjects have other events."""
    parts = [events.get(subject, schedule.of_subject(subject)) for subject in range(len(schedule.extents))]
    extents = schedule.extents.copy()
    extents["events"] = list(map(len, parts))
    extents["first_event"] = extents["events"].cumsum() - extents["events"]
    return dataclasses.replace(
        schedule, events=np.concatenate(parts, dtype=kernels.EVENT_TYPE), extents=extents
    )


def _washouts(schedule: Schedule, runs: Mapping[int, _Run], share: float) -> Schedule:
    washouts = _with_events(schedule, {subject: run.washout(share) for subject, run in runs.items()})
    washouts.extents["columns"] = 2
    washouts.extents["first_column"] = 2 * np.arange(len(schedule.extents))
    return dataclasses.replace(washouts, columns=2 * len(schedule.extents))


def _remains(washouts: Schedule, inputs: np.ndarray, chosen: np.ndarray, walk: Walk) -> np.ndarray:
    """Return the share (subjects, draws) of its level that each ``chosen`` draw keeps; NaN if it has none, or fails."""
    levels, _, faults = _walk_parts([(washouts, chosen)], inputs, None, walk)
    with np.errstate(all="ignore"):
        remains = np.abs(levels[1::2] / levels[::2])
    for subject, draw, *_ in faults:
        remains[subject, draw] = np.nan
    return remains


def _walk_parts(
    parts: list[tuple[Schedule, np.ndarray]], inputs: np.ndarray, threshold: np.ndarray | None, walk: Walk
) -> Walked:
    """Walk each schedule with the draws (subjects, draws) that are marked for it. The others' values are 0."""
    values = np.zeros((parts[0][0].columns, inputs.shape[2]))
    sds = None
    faults: list[Fault] = []
    for schedule, chosen in parts:
        if not chosen.any():
            continue
        draws = np.argsort(~chosen, axis=1, kind="stable")[:, : chosen.sum(axis=1).max()]
        is_chosen = np.take_along_axis(chosen, draws, 1)
        extents = schedule.extents.copy()
        extents["columns"] *= chosen.any(axis=1)
        part_values, part_sds, part_faults = walk(
            dataclasses.replace(schedule, extents=extents),
            np.array([rows.take(index, axis=1) for rows, index in zip(inputs, draws, strict=True)]),
            None if threshold is None else np.take_along_axis(threshold, draws, 1),
        )
        faults += [(x[0], int(draws[x[:2]]), *x[2:]) for x in part_faults if is_chosen[x[:2]]]
        owners = np.arange(len(extents)).repeat(np.diff(extents["first_column"], append=schedule.columns))
        columns, places = is_chosen[owners].nonzero()
        cells = (columns, draws[owners[columns], places])
        values[cells] = part_values[columns, places]
        if part_sds is not None:
            sds = np.zeros(values.shape) if sds is None else sds
            sds[cells] = part_sds[columns, places]
    return values, sds, faults
