"""Walks draws through a schedule, and turns the faults of any of them into errors."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from pkpred import limits
from pkpred._kernels import kernels
from pkpred.engine.abreast import ranks_of
from pkpred.engine.cohort import Cohort
from pkpred.engine.forgetting import walk_remembered
from pkpred.engine.level_covariates import split_by_slope
from pkpred.engine.memory import allocate
from pkpred.engine.run_in import NO_STATE, Fault, Walk, Walked, walk_settled
from pkpred.engine.schedule import Kind, Schedule
from pkpred.engine.threads import run_chunks
from pkpred.errors import LimitError, Message, ModelError, PkpredError, Place, SolverError, at
from pkpred.model.residual import BOUNDS

FaultCode = kernels.FaultCode
_WORTH_SORTING = 1024  # draws
_WORTH_SHORTENING = 4e6  # nanoseconds of a subject's walk


def simulate_with_faults(
    schedule: Schedule,
    inputs: np.ndarray,
    *,
    sds: bool = False,
    threshold: np.ndarray | None = None,
    threads: int | None = 1,
) -> Walked:
    """Return the values that the schedule asks for, their residual SDs if ``sds``, and the faults of any draws.

    The values of a faulty draw are meaningless. `simulate` explains the arguments.
    """
    blank = (lambda *shape: np.zeros(shape)) if schedule.cycles else allocate
    walk: Walk = partial(_run_kernels, sds=sds, threads=threads, blank=blank)
    if _may_forget(schedule, inputs.shape[2]):
        walk = partial(walk_remembered, walk=walk)
    if schedule.cycles:
        return walk_settled(schedule, inputs, threshold, walk)
    return walk(schedule, inputs, threshold)


def _may_forget(schedule: Schedule, draws: int) -> bool:
    """Say whether a shorter past could be worth looking for.

    It changes no more than rounding does, unless there are feeds. With those the number of draws must not decide.
    """
    compiled = schedule.cohort.compiled
    if not (compiled.occasion_effects and compiled.exact):
        return False
    cost = len(schedule.events) / len(schedule.extents) * draws * cost_of_an_event(schedule.cohort)
    return (compiled.has_feeds or cost >= _WORTH_SHORTENING) and Kind.STEADY in schedule.events["kind"]


def _run_kernels(
    schedule: Schedule,
    inputs: np.ndarray,
    threshold: np.ndarray | None,
    *,
    sds: bool,
    threads: int | None,
    blank: Callable[..., np.ndarray],
) -> Walked:
    """Run the kernels. ``blank`` makes the arrays that they fill."""
    cohort = schedule.cohort
    draws = inputs.shape[2]
    limits.check_values(schedule.columns * draws, "draws × times")
    if inputs.shape[0] != len(schedule.extents) or inputs.shape[1] < schedule.layout.rows:
        raise ValueError(f"inputs of shape {inputs.shape} do not cover the schedule")
    values = blank(schedule.columns, draws)
    scales = blank(*values.shape) if sds else None

    def walk(cohort: Cohort, extents: np.ndarray, effort: np.ndarray | None = None) -> list[Fault]:
        """Walk the subjects who can go abreast, and then the others."""
        ranks = ranks_of(cohort, schedule.events, extents, draws)
        if ranks:
            extents = extents.copy()  # so that the subjects who went abreast can be asked for nothing more
        program = cohort.compiled.program
        first_slot = schedule.layout.first_slot
        common = (
            program,
            schedule.events,
            extents,
            cohort.contexts,
            inputs,
            first_slot,
            threshold,
            values,
            scales,
        )
        per_event = cost_of_an_event(cohort)
        chunks = []
        for rank in ranks:
            work = partial(kernels.simulate_abreast, *common, rank)
            cost = (10 + int(extents["events"][rank[len(rank) // 2]])) * per_event
            chunks += run_chunks(work, len(rank) * draws, cost, threads, unit=kernels.BLOCK_DRAWS)
            extents["columns"][rank] = 0
        work = partial(kernels.simulate, *common, effort, cohort.drawn_ages)
        cost = (10 + sum(extents["events"].tolist())) * per_event
        chunks += run_chunks(work, draws, cost, threads, unit=kernels.BLOCK_DRAWS)
        return [fault for chunk in chunks for fault in chunk]

    if parts := split_by_slope(schedule):
        faults: list[Fault] = []
        for part, subjects in parts:
            extents = schedule.extents.copy()
            extents["columns"] *= subjects  # nothing is asked of the others
            faults += [fault for fault in walk(part, extents) if subjects[fault[0]]]
        return values, scales, faults

    pilot = None if cohort.compiled.exact or draws < _WORTH_SORTING else _pilot_extents(schedule)
    if pilot is None:
        return values, scales, walk(cohort, schedule.extents)
    # A block takes as many steps as its hardest draw, so draws of like effort go together. A draw's values
    # do not depend on its neighbours.
    effort = np.zeros((len(pilot), draws))
    walk(cohort, pilot, effort)
    order = np.argsort(effort.clip(max=2**16 - 1).astype(np.uint16), kind="stable")  # a radix sort
    inputs = np.array([rows.take(index, axis=1) for rows, index in zip(inputs, order, strict=True)])
    threshold = None if threshold is None else np.take_along_axis(threshold, order, 1)
    faults = walk(cohort, schedule.extents)
    owners = np.arange(len(order)).repeat(np.diff(schedule.extents["first_column"], append=schedule.columns))
    for column, subject in enumerate(owners):
        for rows in (values,) if scales is None else (values, scales):
            rows[column, order[subject]] = rows[column].copy()
    return values, scales, [(fault[0], int(order[fault[:2]]), *fault[2:]) for fault in faults]


def cost_of_an_event(cohort: Cohort) -> float:
    """Return roughly how many nanoseconds one event takes for each draw."""
    if cohort.compiled.closed:
        return 1.5
    return (4 if cohort.compiled.to_rounding else 25) * len(cohort.model.state_names)


def _pilot_extents(schedule: Schedule) -> np.ndarray | None:
    """Return extents that end at each subject's second dose, if that is little of the work; or None.

    A walk that short shows which draws are hard to integrate.
    """
    extents = schedule.extents.copy()
    for subject in range(len(extents)):
        first, last = extents[["resumed_at", "kept_at"]][subject].item()
        kinds = schedule.of_subject(subject)["kind"][first : last or None]
        doses = np.flatnonzero(kinds == Kind.DOSE)
        steady = np.flatnonzero(kinds == Kind.STEADY)
        is_long = len(doses) >= 8 and doses[1] <= len(kinds) / 4
        settles = len(doses) > 1 and len(steady) > 0 and doses[1] < steady[0]  # which takes many intervals
        extents["events"][subject] = first + doses[1] + 1 if is_long or settles else 0
    return extents if extents["events"].any() else None


def simulate(
    schedule: Schedule,
    inputs: np.ndarray,
    *,
    sds: bool = False,
    threshold: np.ndarray | None = None,
    threads: int | None = 1,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the values (columns, draws) that the schedule asks for, and if ``sds`` their residual SDs.

    ``inputs`` are in the schedule's layout. ``threshold`` (subjects, draws) is for a window's time above.
    """
    values, scales, faults = simulate_with_faults(
        schedule, inputs, sds=sds, threshold=threshold, threads=threads
    )
    if faults:
        raise fault_error(schedule, inputs, faults)
    return values, scales


def _why_unsteady(cohort: Cohort, state: int) -> str:
    """Return the cause of a missing steady state, given the number of the state that does not settle."""
    if state == NO_STATE:
        return "the output still changes from one cycle to the next, however many are given"
    model = cohort.model
    name = model.state_names[state]
    if name in model.states:
        return f"the state {name} does not settle, however many doses are given"
    if name == "depot":
        return "KA is 0 or next to it, so the amount in the depot grows without end"
    if cohort.compiled.saturable:
        return "the input exceeds what can be eliminated (VMAX), so the amount grows without end"
    return "CL is 0 or next to it, so the amount grows without end"


def fault_error(
    schedule: Schedule, inputs: np.ndarray, faults: Sequence[Fault], weights: np.ndarray | None = None
) -> PkpredError:
    """Return the error that names the first faulty draw, its values, and how many of its subject's share its fault."""
    cohort = schedule.cohort
    draws = inputs.shape[2]
    subject, draw, code, value, time = min(faults, key=lambda fault: fault[:2])
    alike = [fault[1] for fault in faults if fault[0] == subject and fault[2] == code]
    share = len(alike) / draws if weights is None else weights[subject, alike].sum()
    inputs_text = ", ".join(
        f"{name} = {x:.6g}"
        for name, x in zip(cohort.compiled.inputs[:20], inputs[subject, :, draw], strict=False)
    )
    place = Message(Place(cohort.records.ids[subject]))
    remarks = ""
    if draws > 1:
        place += f", draw {draw + 1}"
        remarks = f" This holds for {len(alike):,} of {draws:,} draws ({100 * share:.3g}%)."
    if inputs_text:
        place += f" ({inputs_text})"

    def when(time: float) -> str:
        return cohort.records.time_text(time, cohort.model.units.time, subject)

    if code == FaultCode.SOLVER_FAILED:
        return SolverError(
            place + f": the equations could not be solved past {when(value)}; "
            f"a state may grow without bound, a rate be undefined, or a condition on a state switch back and forth "
            f"without end.{remarks}"
        )
    if code == FaultCode.NO_STEADY_STATE:
        return SolverError(
            place
            + f": there is no steady state at {when(time)}: {_why_unsteady(cohort, int(value))}.{remarks}"
        )
    if code == FaultCode.TOO_MANY_OVERLAPS:
        return LimitError(
            place
            + f": at steady state one dose takes a span of {value:.0f} intervals to enter; the limit is 2,000"
        )
    if code == FaultCode.NOT_PERIODIC:
        return SolverError(
            place
            + f": there is no steady state at {when(time)}: the equations depend on t, and do not repeat "
            f"with the dosing interval. Give the doses that lead up to it, with ADDL.{remarks}"
        )
    if code == FaultCode.CLOCK_TOO_COARSE:
        return LimitError(
            place
            + f": a dose at {when(time)} is too far from time 0 to be placed exactly; the limit for this "
            f"model is {value:g}. Count the times from the start of treatment"
        )
    records = cohort.records
    if code == FaultCode.NO_EXPOSURE:
        begins = records.time[records.is_current & (records.subject_index == subject)].min()
        if value == 0 and time <= begins:  # the window had no length on the subject's clock
            cause = f"the window precedes the records, which begin at {when(begins)}"
            return PkpredError(at(Place(records.ids[subject]), cause))
        return ModelError(place + f": the output is not finite in the window up to {when(time)}.{remarks}")
    name, rule = cohort.compiled.checks[code - 1]
    row = max(records.last_row(records.time <= time)[subject], records.offsets[subject])
    values = cohort.covariates_at(row)
    since = max(0, time - records.time[row])
    covariates_text = ", ".join(
        f"{name} {values[name] + since * values.get(f'slope {name}', 0):.4g}"
        for name in cohort.compiled.covariates
    )
    remarks += f" The covariates are {covariates_text}." if covariates_text else ""
    return ModelError(place + f": {name} is {value:g} at {when(time)}; {BOUNDS[rule][1]}.{remarks}")
