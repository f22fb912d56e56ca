"""Walking a long run of equal doses over many occasions only as far back as each draw remembers.

Where the kinetics are linear, what earlier doses leave does not depend on the later ones. So a washout from the
start of an occasion shows all that the occasions before it could change. If that is nothing, the draw can start
from that occasion's steady state. No event moves, so the occasions that are walked keep their random effects.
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
_WASHOUT_SHARES = np.array([1, 2, 4, 8]) / 14  # of the run, for the washouts to try in turn
# The share of a level that a washout may leave. The margin is for occasions whose levels differ a thousandfold.
_OF_RTOL = 1e-3
_OF_ROUNDING = 1e-14


class _DoseRun(NamedTuple):
    """A subject's long run of equal doses from a steady state.

    Attributes
    ----------
    events : all of the subject's.
    steady, doses : the positions among them of the steady state, and of the doses that follow it.
    first_question : the position of the first event that asks for a level or opens a window.
    """

    events: np.ndarray
    steady: int
    doses: np.ndarray
    first_question: int

    def occasion(self, share: float) -> np.ndarray:
        """Return the positions of the doses on the occasion that lies some share of the run back."""
        doses = self.events[self.doses]
        dose = doses[int(len(doses) * (1 - share))]
        return self.doses[(doses["occasion"] == dose["occasion"]) & (doses["day"] == dose["day"])]

    def _steady_at(self, dose: int) -> np.ndarray:
        """Return one event that puts the run's regimen at steady state at the dose in this position."""
        steady = self.events[[dose]]
        for name in ("kind", "slot", "interval"):
            steady[name] = self.events[name][self.steady]
        return steady

    def shortened(self, share: float) -> np.ndarray:
        """Return the events with a steady state at the last dose of the occasion that lies some share of the run back.

        A walk passes over what comes before a steady state.
        """
        dose = self.occasion(share)[-1]
        return np.concatenate([self.events[:dose], self._steady_at(dose), self.events[dose:]])

    def washout(self, share: float) -> np.ndarray:
        """Return events that stop the doses as the occasion that lies some share of the run back starts.

        They ask for the level then and at the run's end. Both levels are just before a dose is due, so doses
        that a long lag holds back are seen too.
        """
        first = self.occasion(share)[0]
        last = self.doses[-1]
        levels = self.events[[first, last]]
        levels["kind"] = Kind.OUTPUT
        levels["state"] = self.events["state"][self.first_question]
        levels["slot"] = 0, 1
        between = self.events[first:last]
        changes = between[between["kind"] == Kind.CONTEXT]
        return np.concatenate([self.events[:first], self._steady_at(first), levels[:1], changes, levels[1:]])


def walk_remembered(
    schedule: Schedule, inputs: np.ndarray, threshold: np.ndarray | None, walk: Walk
) -> Walked:
    """Walk a schedule, and shorten each draw's long run of doses as far as leaves its values the same."""
    runs = _long_runs(schedule)
    if not runs:
        return walk(schedule, inputs, threshold)
    compiled = schedule.cohort.compiled
    tolerance = _OF_ROUNDING if compiled.to_rounding else _OF_RTOL * schedule.cohort.model.solver.rtol
    needs_whole_run = np.ones(inputs[:, 0].shape, bool)
    may_forget = np.zeros_like(needs_whole_run)  # both are (subjects, draws)
    may_forget[list(runs)] = True
    parts = []
    for share in _WASHOUT_SHARES:
        if not may_forget.any():
            break
        remains = _shares_remaining(_washouts(schedule, runs, share), inputs, may_forget, walk)
        forgets = may_forget & (remains <= tolerance)
        if forgets.any():
            shortened = {subject: run.shortened(share) for subject, run in runs.items()}
            parts.append((_with_events(schedule, shortened), forgets))
        needs_whole_run &= ~forgets
        # At this rate of decay, a draw that keeps more would be far from forgetting even in the longest washout.
        may_forget &= needs_whole_run & (remains <= tolerance ** (0.5 * share / _WASHOUT_SHARES[-1]))
    return _walk_parts([*parts, (schedule, needs_whole_run)], inputs, threshold, walk)


def _long_runs(schedule: Schedule) -> dict[int, _DoseRun]:
    """Return by subject the long runs of planned doses from a steady state, in which only the occasion changes."""
    cohort = schedule.cohort
    compiled = cohort.compiled
    is_planned = schedule.events["row"] >= np.diff(cohort.records.offsets)[schedule.subject_index]
    is_steady = is_planned & (schedule.events["kind"] == Kind.STEADY)
    steady_counts = np.bincount(schedule.subject_index[is_steady], minlength=len(schedule.extents))
    may_have_run = (
        (steady_counts == 1) & (schedule.extents["columns"] > 0) & (schedule.extents["resumed_at"] == 0)
    )
    if not may_have_run.any():
        return {}
    if compiled.interpolates or cohort.drawn_ages or reads_time(cohort.model, compiled.inputs):
        return {}
    runs = {subject: _run_of(schedule, subject) for subject in np.flatnonzero(may_have_run).tolist()}
    return {subject: run for subject, run in runs.items() if run}


def _run_of(schedule: Schedule, subject: int) -> _DoseRun | None:
    """Return a subject's run of doses from its last steady state on; None if it cannot be shortened."""
    events = schedule.of_subject(subject)
    steady = np.flatnonzero(events["kind"] == Kind.STEADY)[-1]
    (questions,) = np.nonzero((events["kind"] == Kind.OUTPUT) | (events["kind"] == Kind.OPEN_WINDOW))
    run = events[steady + 1 : questions[0] if len(questions) else 0]
    is_dose = run["kind"] == Kind.DOSE
    if is_dose.sum() < _FEWEST_DOSES:
        return None
    if not _repeats_steady_dose(events[steady], run[is_dose], events["time"][questions[0]]):
        return None
    contexts = schedule.cohort.contexts[run["context"]]
    has_other_events = (~is_dose & (run["kind"] != Kind.CONTEXT)).any()
    if has_other_events or (contexts != contexts[0]).any():
        return None
    outputs = events["state"][questions]
    if (outputs != outputs[0]).any() or not schedule.cohort.compiled.outputs[outputs[0]].proportional:
        return None
    return _DoseRun(events, steady, steady + 1 + np.flatnonzero(is_dose), questions[0])


def _repeats_steady_dose(steady: np.void, doses: np.ndarray, until: float) -> bool:
    """Say whether some doses repeat that of a ``steady`` event, on time and with none missing ``until`` a time."""
    due = steady["time"] + steady["interval"] * np.arange(len(doses) + 1)
    are_on_time = np.allclose(doses["time"], due[:-1], rtol=1e-13, atol=0)
    has_no_gap = until <= due[-1] + 1e-9 * steady["interval"]
    are_the_same = (doses["row"] == steady["row"]) & (doses["amount"] == steady["amount"])
    are_certain = doses["slot"] < 0
    replaces_history = steady["slot"] == 1  # as SS=1 does; SS=2 adds to it
    return bool(replaces_history and are_on_time and has_no_gap and (are_the_same & are_certain).all())


def _with_events(schedule: Schedule, events: Mapping[int, np.ndarray]) -> Schedule:
    """Return a schedule in which some subjects have other events."""
    parts = [events.get(subject, schedule.of_subject(subject)) for subject in range(len(schedule.extents))]
    extents = schedule.extents.copy()
    extents["events"] = list(map(len, parts))
    extents["first_event"] = extents["events"].cumsum() - extents["events"]
    return dataclasses.replace(
        schedule, events=np.concatenate(parts, dtype=kernels.EVENT_TYPE), extents=extents
    )


def _washouts(schedule: Schedule, runs: Mapping[int, _DoseRun], share: float) -> Schedule:
    """Return the schedule of every run's washout, with two columns a subject: the levels before and after it."""
    washouts = _with_events(schedule, {subject: run.washout(share) for subject, run in runs.items()})
    washouts.extents["columns"] = 2
    washouts.extents["first_column"] = 2 * np.arange(len(schedule.extents))
    return dataclasses.replace(washouts, columns=2 * len(schedule.extents))


def _shares_remaining(washouts: Schedule, inputs: np.ndarray, chosen: np.ndarray, walk: Walk) -> np.ndarray:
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
        # Each subject's chosen draws come first. Others pad the rows to one length, and their values are dropped.
        draws = np.argsort(~chosen, axis=1, kind="stable")[:, : chosen.sum(axis=1).max()]
        is_chosen = np.take_along_axis(chosen, draws, 1)
        extents = schedule.extents.copy()
        extents["columns"] *= chosen.any(axis=1)
        part_values, part_sds, part_faults = walk(
            dataclasses.replace(schedule, extents=extents),
            np.array([rows.take(index, axis=1) for rows, index in zip(inputs, draws, strict=True)]),
            None if threshold is None else np.take_along_axis(threshold, draws, 1),
        )
        for fault in part_faults:
            subject, place = fault[:2]
            if is_chosen[subject, place]:
                faults.append((subject, int(draws[subject, place]), *fault[2:]))
        owners = np.arange(len(extents)).repeat(np.diff(extents["first_column"], append=schedule.columns))
        columns, places = is_chosen[owners].nonzero()
        cells = (columns, draws[owners[columns], places])
        values[cells] = part_values[columns, places]
        if part_sds is not None:
            sds = np.zeros(values.shape) if sds is None else sds
            sds[cells] = part_sds[columns, places]
    return values, sds, faults
