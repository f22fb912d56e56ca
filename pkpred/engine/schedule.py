"""The flat list of events that answers one question about a cohort (src/simulation/schedule.pxi)."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pkpred import limits
from pkpred._kernels import kernels
from pkpred.engine.cohort import Cohort
from pkpred.engine.inputs import Layout
from pkpred.engine.steady_cycles import (
    STEADY_CYCLE,
    SteadyCycle,
    cycle_spans,
    find_mark,
    first_cycle,
    kept_up,
)
from pkpred.errors import RecordsError
from pkpred.records.codes import LONGEST_REAL

Kind = kernels.Kind
Question = kernels.Question

NO_PLAN = np.empty(0, kernels.ROW_TYPE)
_NO_TIMES = np.empty((1, 0))


@dataclass(frozen=True, eq=False)
class Schedule:
    """The events that the kernels walk to answer one question about a cohort.

    Attributes
    ----------
    events : those of all subjects, in turn.
    extents : for each subject, its events, columns of results, occasions and uncertain doses.
    columns : the total number of columns of results.
    layout : that of the inputs, with room for any subject.
    cycles : by subject, what repeats in a steady state that the kernels cannot settle.
    """

    cohort: Cohort
    events: np.ndarray
    extents: np.ndarray
    columns: int
    layout: Layout
    cycles: Mapping[int, SteadyCycle] = dataclasses.field(default_factory=dict)

    @property
    def subject_index(self) -> np.ndarray:
        """Each event's subject."""
        return np.arange(len(self.extents)).repeat(self.extents["events"])

    def of_subject(self, subject: int) -> np.ndarray:
        """Return one subject's events."""
        extent = self.extents[subject]
        return self.events[extent["first_event"] :][: extent["events"]]

    def in_use(self) -> np.ndarray:
        """Return a mask (subjects, occasions, kinds) of the effects that each subject's events read."""
        layout = self.layout
        by_occasion = [self.extents["occasions"]] * (layout.kinds - layout.drifting)
        by_day = [self.extents["days"]] * layout.drifting
        counts = np.array(by_occasion + by_day, int).reshape(layout.kinds, len(self.extents))
        return np.arange(layout.occasions)[:, None] < counts.T[:, None]

    def of_kind(self, kind: Kind) -> np.ndarray:
        """Return the events of one kind, of all subjects."""
        return self.events[self.events["kind"] == kind]

    def of_outputs(self, outputs: Sequence[int]) -> "Schedule":
        """Return a schedule of times that asks at each for these outputs in turn; with none, this one."""
        if not outputs:
            return self
        copies = np.where(self.events["kind"] == Kind.OUTPUT, len(outputs), 1)
        events = self.events.repeat(copies)
        positions = np.flatnonzero(events["kind"] == Kind.OUTPUT)
        turns = np.arange(len(positions)) % len(outputs)
        events["state"][positions] = np.array(outputs)[turns]
        events["slot"][positions] = events["slot"][positions] * len(outputs) + turns
        extents = self.extents.copy()
        extents["events"] = np.bincount(self.subject_index, copies, len(extents))
        extents["first_event"] = extents["events"].cumsum() - extents["events"]
        extents["columns"] *= len(outputs)
        extents["first_column"] *= len(outputs)
        return dataclasses.replace(self, events=events, extents=extents, columns=self.columns * len(outputs))

    def with_doses_taken(self, taken: np.ndarray) -> "Schedule":
        """Return the schedule with the recorded doses of each row taken (1) or missed (0).

        A missed dose still opens its occasion.
        """
        events = self.events.copy()
        offsets = self.cohort.records.offsets
        rows = events["row"] + offsets[self.subject_index]
        recorded = (events["kind"] == Kind.DOSE) & (rows < offsets[self.subject_index + 1])
        events["amount"][recorded] *= taken[rows[recorded]]
        return dataclasses.replace(self, events=events)


def last_steady_states(schedule: Schedule) -> np.ndarray:
    """Return the position (subjects,) of the last steady state before anything is asked, or -1 if there is none.

    It replaces all that came before it.
    """
    events = schedule.events
    subjects = schedule.subject_index
    index = np.arange(len(events))
    is_question = np.isin(events["kind"], (Kind.OUTPUT, Kind.OPEN_WINDOW))
    first_question = np.full(len(schedule.extents), len(events))
    np.minimum.at(first_question, subjects[is_question], index[is_question])
    replaces = (events["kind"] == Kind.STEADY) & (events["slot"] == 1) & (index < first_question[subjects])
    last = np.full(len(schedule.extents), -1)
    np.maximum.at(last, subjects[replaces], index[replaces])
    return last


def dose_lengths(events: np.ndarray) -> np.ndarray:
    """Return how long each dose runs, as far as its row says; 0 for other events."""
    lengths = np.divide(
        events["amount"], events["rate"], out=events["duration"].copy(), where=events["rate"] > 0
    )
    return np.minimum(lengths, events["stop"] - events["time"])


def build_schedule(
    cohort: Cohort,
    question: Question,
    *,
    times: np.ndarray = _NO_TIMES,
    output: int = 0,
    planned: np.ndarray = NO_PLAN,
) -> Schedule:
    """Return the schedule that answers a question about a cohort.

    ``times`` is (subjects, times), or (1, times) for all. ``planned`` rows replace later recorded doses.
    """
    schedule = _list_events(cohort, question, times, output, planned)
    if STEADY_CYCLE not in planned["steady"].tolist():
        return schedule
    spans = cycle_spans(cohort, planned)
    ahead = _list_events(cohort, Question.TIMES, spans[:, 1:].copy(), output, kept_up(planned))
    scheduled = schedule.cohort
    cycles = {}
    for subject, (_, begin, end) in enumerate(spans.tolist()):
        events = schedule.of_subject(subject)
        if (mark := find_mark(events)) is not None:
            cycles[subject] = first_cycle(
                ahead.of_subject(subject), events[mark], end - begin, len(scheduled.contexts)
            )
    covariates = {
        name: np.append(values, ahead.cohort.covariates[name])
        for name, values in scheduled.covariates.items()
    }
    contexts = np.vstack([scheduled.contexts, ahead.cohort.contexts])
    joined_cohort = dataclasses.replace(scheduled, covariates=covariates, contexts=contexts)
    return dataclasses.replace(schedule, cohort=joined_cohort, cycles=cycles)


def _list_events(
    cohort: Cohort, question: Question, times: np.ndarray, output: int, planned: np.ndarray
) -> Schedule:
    """Have the kernels list the events, and return their schedule, as yet without the cycles of steady states."""
    model = cohort.model
    occasion_effects = cohort.compiled.occasion_effects
    every = model.occasion_every if occasion_effects else None
    length = every if isinstance(every, float) else 0.0
    drifting = len(set(occasion_effects).intersection(model.drift.names)) if occasion_effects else 0
    backward = model.covariate_carry == "backward"
    events, extents = kernels.build_schedule(
        cohort.rows,
        cohort.records.offsets,
        planned,
        times,
        question,
        output,
        _occasion_rule(every),
        length,
        model.drift.day if drifting else 0.0,
        cohort.drift_held,
        backward,
        model.conventions,
        cohort.sized_by_row,
        limits.DOSES,
    )
    if events is None:
        limits.check(
            extents, limits.DOSES, "doses and occasions of one subject up to the last time asked for"
        )
    if cohort.compiled.reads_dose:
        _check_amounts(events)
    if cohort.compiled.transit_states:
        _check_transit_doses(cohort, events)
    cohort, events, extents = cohort.aged(events, extents)
    _, _, first_column, columns, occasions, slots, *_, scales = extents[-1].item()
    if len(extents) > 1:
        occasions, slots, scales = (int(extents[name].max()) for name in ("occasions", "slots", "scales"))
    limits.check(occasions, limits.OCCASIONS, "occasions of one subject")
    layout = Layout(len(cohort.compiled.inputs), len(occasion_effects), occasions, slots, drifting, scales)
    return Schedule(cohort, events, extents, first_column + columns, layout)


def _check_amounts(events: np.ndarray) -> None:
    """Refuse a continuous infusion, which has no amount for a model that reads ``dose``."""
    constant = (events["kind"] == Kind.STEADY) & (events["amount"] == 0) & (events["rate"] != 0)
    endless = constant | (dose_lengths(events) > LONGEST_REAL)
    if endless.any():
        raise RecordsError(
            f"the continuous infusion at time {events['time'][endless][0]:g} has no amount, but the model reads "
            "dose; give it as doses with an amount and a duration"
        )


def _check_transit_doses(cohort: Cohort, events: np.ndarray) -> None:
    """Refuse an infusion that would go by transit, and a dose into a state for which transit is ambiguous."""
    names = cohort.model.state_names
    source, *others = cohort.compiled.transit_states
    doses = events[np.isin(events["kind"], (Kind.DOSE, Kind.STEADY))]
    infused = (doses["state"] == source) & ((doses["rate"] != 0) | (doses["duration"] > 0))
    if infused.any():
        raise RecordsError(
            f"the dose at time {doses['time'][infused][0]:g} is an infusion into {names[source]}, whose doses go by "
            "transit(); give it no rate or duration, or name another compartment"
        )
    astray = doses[np.isin(doses["state"], others)]
    if len(astray):
        dose = astray[0]
        raise RecordsError(
            f"the dose at time {dose['time']:g} goes into {names[dose['state']]}, whose equation reads transit(); "
            f"but transit() carries only the doses into {names[source]}"
        )


def _occasion_rule(every: str | float | None) -> kernels.OccasionRule:
    if every is None:
        return kernels.OccasionRule.NO_OCCASIONS
    if every == "dose":
        return kernels.OccasionRule.EVERY_DOSE
    if isinstance(every, str):
        return kernels.OccasionRule.BY_COLUMN
    return kernels.OccasionRule.EVERY_PERIOD
