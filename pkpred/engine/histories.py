"""Walks a history once, so that the futures which share it branch from its state (src/simulation/resuming.pxi)."""

import dataclasses
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from pkpred._kernels import kernels
from pkpred.engine.schedule import Kind, Schedule, last_steady_states
from pkpred.engine.simulation import cost_of_an_event, simulate_with_faults

# The least `cost_of_an_event` at which skipping a shared history saves enough to be worth it.
_LEAST_COST = 4
_WORTH_KEEPING = 200_000  # the cost of a subject's history, over its events and draws
_MOST_VALUES = 2**24  # that are kept at a time


@dataclass(frozen=True, eq=False)
class Histories:
    """What some draws have reached, by the events that led there: states, and the values at steady states."""

    _results: dict[Hashable, np.ndarray] = field(default_factory=dict)

    def resumed(
        self, schedule: Schedule, inputs: np.ndarray, draws: Hashable, threads: int | None
    ) -> tuple[Schedule, np.ndarray]:
        """Return a schedule and inputs with the same results, which go on from the end of each costly history.

        ``draws`` names the inputs: under one name, the same events must read the same values.
        """
        cost = cost_of_an_event(schedule.cohort)
        if cost < _LEAST_COST or schedule.cycles or inputs.shape[2] < kernels.BLOCK_DRAWS:
            return schedule, inputs
        last_shared = _last_shared_events(schedule)
        last_shared[last_shared * cost * inputs.shape[2] < _WORTH_KEEPING] = 0
        if not last_shared.any():
            return schedule, inputs
        # Plans that wait for different times share the records; those that start together share the wait too.
        following = schedule.events["kind"].take(
            schedule.extents["first_event"] + last_shared + 1, mode="clip"
        )
        first_unshared = last_shared + ((last_shared > 0) & (following != Kind.OUTPUT))
        states = inputs[:, :0]
        for ends in (last_shared, first_unshared):
            key = (draws, *_identity(schedule, ends))
            states = self.kept(key, partial(_states_at, schedule, np.hstack([inputs, states]), ends, threads))
            extents = schedule.extents.copy()
            extents["resumed_at"] = ends
            schedule = dataclasses.replace(schedule, extents=extents)
        return schedule, np.hstack([inputs, states])

    def kept(self, key: Hashable, walk: Callable[[], np.ndarray]) -> np.ndarray:
        """Return what ``walk`` gives, which is run only if nothing is kept under this key. It must not be changed."""
        if (values := self._results.get(key)) is None:
            values = walk()
            if values.size + sum(result.size for result in list(self._results.values())) > _MOST_VALUES:
                self._results.clear()
            self._results[key] = values
        return values


def _last_shared_events(schedule: Schedule) -> np.ndarray:
    """Return the position (subjects,) among each subject's events of the last one that other plans will share.

    That is the last recorded dose or change before anything is planned or asked. An integrator stops at every event
    but an output, so resuming there changes no result. It is 0 if a later steady state replaces the history.
    """
    events = schedule.events
    extents = schedule.extents
    subjects = schedule.subject_index
    is_planned = events["row"] >= np.diff(schedule.cohort.records.offsets)[subjects]
    is_future = is_planned | (events["kind"] >= Kind.OUTPUT)
    first_future = extents["first_event"] + extents["events"]
    np.minimum.at(first_future, subjects[is_future], np.flatnonzero(is_future))
    last_shared = first_future - 1
    is_needed = (extents["columns"] > 0) & (last_steady_states(schedule) < last_shared)
    return np.where(is_needed, last_shared - extents["first_event"], 0).clip(0)


def _identity(schedule: Schedule, ends: np.ndarray) -> tuple[Hashable, ...]:
    """Return all that the states on arrival at the ``ends`` depend on, but for the draws."""
    events = schedule.events
    subjects = schedule.subject_index
    arrivals = schedule.extents["first_event"] + ends
    is_shared = np.arange(len(events)) < arrivals[subjects]
    shared = events[is_shared]
    times = events["time"][arrivals[ends > 0]]
    covariates = schedule.cohort.contexts[shared["context"].clip(0)]
    shared["context"] = 0  # plans that change covariates number them differently
    shared["stop"] = shared["stop"].clip(max=times.repeat(ends[ends > 0]))  # a plan stops infusions later
    outputs = np.unique(events["state"][events["kind"] >= Kind.OUTPUT])
    fields = (shared[name].tobytes() for name in kernels.EVENT_TYPE.names or ())
    return (
        schedule.cohort.compiled,
        ends.tobytes(),
        times.tobytes(),
        covariates.tobytes(),
        outputs.tobytes(),
        *fields,
    )


def _states_at(schedule: Schedule, inputs: np.ndarray, ends: np.ndarray, threads: int | None) -> np.ndarray:
    """Walk each subject to its end, and return the states (subjects, rows, draws). An end of 0 leaves rows unset."""
    rows = kernels.kept_rows(schedule.cohort.compiled.program)
    extents = schedule.extents.copy()
    extents["kept_at"] = ends
    extents["columns"] = np.where(ends > 0, rows, 0)
    extents["first_column"] = rows * np.arange(len(extents))
    history = dataclasses.replace(schedule, extents=extents, columns=rows * len(extents))
    return simulate_with_faults(history, inputs, threads=threads)[0].reshape(len(extents), rows, -1)
